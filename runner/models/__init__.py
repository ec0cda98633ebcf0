"""Keras 3 models. This table needs no Keras, so that a check can read it."""

from typing import NamedTuple


class ModelKind(NamedTuple):
    module: str  # has `build(inputs, outputs, model, tokens)`, from tensors to a tensor
    dense: bool  # predicts every pixel, rather than something of the whole image
    # New plans get this version. When the layers change, raise it, and keep building the earlier ones for their runs.
    version: int = 1
    has_volume_form: bool = False  # in `volumes.py`


MODELS = {
    "unet": ModelKind("runner.models.decoders.unet", dense=True, has_volume_form=True),
    "fpn": ModelKind("runner.models.decoders.fpn", dense=True),
    "hybrid": ModelKind("runner.models.decoders.hybrid", dense=True),
    "cnn": ModelKind("runner.models.cnn", dense=False, has_volume_form=True),
}


class Family(NamedTuple):
    """Pretrained encoders of one architecture."""

    module: str  # has `load(architecture, spec, folder)`, which gives an `Encoder`; without a folder, no weights
    rate_share: float  # of the learning rate, when it is fine-tuned


FAMILIES = {
    "resnet": Family("runner.models.encoders.resnet", rate_share=1.0),
    "vit": Family("runner.models.encoders.transformer", rate_share=0.05),
    "dinov2": Family("runner.models.encoders.transformer", rate_share=0.05),
}
