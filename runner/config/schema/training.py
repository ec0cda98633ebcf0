"""What is trained, and how."""

from typing import Annotated, Any, Literal

from pydantic import Field

from runner.config.schema.base import Amount, Auto, Components, Count, Filters, Fraction, Index, Positive, Section, key
from runner.support import usercode

_BUILT_IN = ("unet", "fpn", "hybrid", "cnn")


class AugmentConfig(Section):
    kind: Literal["auto", "none"] = key(
        "auto", "`auto` fills in what is safe for the task; `none` leaves off all that is not set."
    )
    flip: Literal["auto", "none", "horizontal", "vertical", "both"] | bool = key("auto", "Random flips.")
    turns: Auto | bool = key("auto", "Random quarter turns. Needs a square input.")
    crop: Annotated[float, Field(gt=0, le=1)] = key(
        1.0, "Random crops, resized back: the smallest share of each side that is kept."
    )
    area: Auto | Annotated[float, Field(gt=0, le=1)] = key(
        "auto", "Random resized crops from the whole photo: the smallest share of its area that is kept. 1 is off."
    )
    shift: Auto | Fraction = key("auto", "Largest random shift, as a share of the side.")
    rotate: Annotated[float, Field(ge=0, le=180)] = key(0.0, "Largest random rotation, in degrees.")
    scale: Auto | Fraction = key("auto", "Largest random zoom in or out; 0.2 is ±20%.")
    brightness: Auto | Amount = key("auto", "Largest brightness change, in standard deviations of the band.")
    contrast: Auto | Fraction = key("auto", "Largest contrast change; 0.1 is ±10%.")
    color: Auto | Fraction = key("auto", "Like `brightness` and `contrast` together, drawn for each band by itself.")
    blur: Annotated[float, Field(ge=0, le=10)] = key(0.0, "Largest standard deviation of a Gaussian blur, in pixels.")
    noise: Amount = key(0.0, "Largest Gaussian noise, in standard deviations of the band.")
    elastic: Annotated[float, Field(ge=0, le=0.2)] = key(
        0.0, "Largest smooth local displacement, as a share of the side."
    )
    randaugment: Annotated[float, Field(ge=0, le=10)] = key(
        0.0, "The magnitude of RandAugment, such as 9: two random changes to each 8-bit photo."
    )
    erase: Annotated[float, Field(ge=0, le=1)] = key(0.0, "The share of images in which a random box is blanked.")
    mixup: Annotated[float, Field(ge=0, le=100)] = key(
        0.0, "Blend pairs of images and their labels: alpha, such as 0.8."
    )
    cutmix: Annotated[float, Field(ge=0, le=100)] = key(
        0.0, "Paste a box from another image, and blend the labels: alpha, such as 1. With `mixup`, each gets half."
    )

    def asks_for(self, *changes: str) -> bool:
        """Whether the job itself turns any of these on."""
        for change in changes:
            off_values = ("auto", 1) if change in ("crop", "area") else ("auto", "none", 0)
            if getattr(self, change) not in off_values:
                return True
        return False


class ModelConfig(Section):
    kind: str = key("auto", "`unet`, `fpn`, `hybrid`, `cnn` or `custom`; follows the task and the encoder.")
    filters: Auto | Filters = key("auto", "Filters of the first level; each level doubles them.", kinds=_BUILT_IN)
    depth: Auto | Annotated[int, Field(ge=1, le=8)] = key(
        "auto", "How often the resolution is halved.", kinds=_BUILT_IN
    )
    upsampling: Literal["nearest", "bilinear", "transposed"] = key(
        "bilinear", "How the decoder doubles the resolution.", kinds=("unet", "fpn", "hybrid")
    )
    by_slices: Auto | bool = key(
        "auto",
        "Run a 2-D model on each slice of a volume with its two neighbours. `auto` does if that model is asked for.",
        kinds=("unet", "fpn", "hybrid"),
    )
    norm: Literal["batch", "group", "none"] = key("batch", "Normalisation layers.", kinds=_BUILT_IN)
    dropout: Fraction = key(0.0, "Dropout rate.", kinds=_BUILT_IN)
    sync_batch_norm: bool = key(False, "Take batch norm's statistics over all replicas, and not on each by itself.")
    drop_path: Fraction = key(
        0.0, "How often the encoder's last block is skipped in training. Earlier blocks get less.", kinds=_BUILT_IN
    )
    residual: Auto | bool = key(
        "auto",
        "Add the input to the output, so that the model learns only the change. `auto` does for restoration.",
        kinds=("unet", "fpn", "hybrid"),
    )
    encoder: str | None = key(
        "auto",
        "Pretrained weights: a name such as `dinov2_small`, `vit_base` or `resnet50`, a hub name or a local folder. "
        "`null` trains from scratch, and never downloads.",
        read="code",
        kinds=_BUILT_IN,
    )
    pretrained: bool = key(
        True, "`false` takes the layers of `model.encoder` with random weights, and downloads nothing.", kinds=_BUILT_IN
    )
    fine_tune: Auto | bool = key(
        "auto",
        "Train the encoder too. `auto` does, except for a transformer on a CPU or with very few labels.",
        kinds=_BUILT_IN,
    )
    encoder_bits: Literal["auto", 8, 32] = key(
        "auto",
        "The bits in which a CPU runs a frozen transformer. `auto` is 8 for `dinov2_small`, except on small images.",
        kinds=_BUILT_IN,
    )
    band_sets: Literal["auto", 1, 2] = key(
        "auto",
        "How many sets of three bands a transformer looks at. `auto` takes 2 for two dates, or from six bands on.",
        kinds=_BUILT_IN,
    )
    freeze_epochs: Auto | Index = key(
        "auto",
        "Keep the encoder fixed for this many epochs. `auto` does for a transformer, while the new layers settle.",
        kinds=_BUILT_IN,
    )
    builder: str | None = key(
        None, "`file.py:function` or `package.function` that returns a model.", read="code", kinds=("custom",)
    )
    args: dict[str, Any] = key({}, "More keywords for the builder.", kinds=("custom",))

    @property
    def declared_encoder(self) -> str | None:
        return None if self.encoder == "auto" else self.encoder


class OptimizerConfig(Section):
    kind: Literal["adam", "adamw", "sgd"] = key("adam", "The update rule.")
    lr: Auto | Positive = key("auto", "Peak learning rate.")
    encoder_lr: Auto | Positive = key(
        "auto", "That of a pretrained encoder: `lr` for a ResNet, a 20th of it for a transformer."
    )
    layer_decay: Auto | Annotated[float, Field(gt=0, le=1)] = key(
        "auto",
        "Each of the encoder's blocks gets this share of the rate of the next. If it is set, `encoder_lr` is `lr`.",
    )
    schedule: Literal["cosine", "constant"] = key("cosine", "What the rate does after the warm-up.")
    warmup: Auto | Index = key("auto", "Steps of linear warm-up.")
    momentum: Fraction = key(0.9, "SGD's momentum, or Adam's first decay rate.")
    weight_decay: Auto | Amount = key(
        "auto",
        "Decoupled decay of kernels: 0.05 for `adamw`, and for Adam on a transformer or briefly on volumes; else 0.",
    )
    clip_norm: Auto | Positive | None = key(
        "auto", "Largest global norm of the gradient. `auto` is 1 where a transformer is fine-tuned, otherwise none."
    )


class TrainConfig(Section):
    preset: Literal["auto", "quick", "standard", "best"] = key(
        "auto", "How large a model and how long a run `auto` gives: `quick` on a CPU, otherwise `standard`."
    )
    minutes: Annotated[float, Field(gt=0, le=1e6)] | None = key(
        None, "A time budget for the training loop, in place of `epochs`. It is turned into steps when the run starts."
    )
    epochs: Auto | Count = key("auto", "Length of the run.", identity=False)
    steps_per_epoch: Auto | Index = key("auto", "Updates per epoch. The data repeats if it must.")
    loss: Auto | Components = key("auto", "One loss, or a list that is summed by `weight`.", read="code")
    class_weights: Literal["rare", "none", "auto", "balanced"] | tuple[Amount, ...] | dict[str, Amount] = key(
        "rare",
        "`rare` lifts the classes of a mask that would be missed. `balanced` is inverse frequency and `auto` its "
        "square root; or a list, or weights by name.",
    )
    metrics: Components = key((), "Metrics on top of the task's own.", read="code")
    callbacks: Components = key((), "Objects told about the run's progress.", read="code")
    monitor: str = key("auto", "The validation metric that picks the best weights.")
    early_stopping: Count | None = key(
        None, "Stop after this many epochs without a better `train.monitor`. `model.freeze_epochs` do not count."
    )
    ema: Fraction = key(0.0, "Decay of a moving average of the weights, which is then scored and exported.")
    init_from: str | None = key(None, "A finished run whose weights are the starting point.", read="path")
    checkpoint_every: Count | None = key(
        None, "Steps between checkpoints, besides those after each epoch.", identity=False
    )
    checkpoint_seconds: Positive = key(300.0, "Longest time between checkpoints.", identity=False)
    keep_checkpoints: Annotated[int, Field(ge=2)] = key(2, "How many checkpoints are kept.", identity=False)
    profile: tuple[Count, Count] | None = key(
        None, "`[first, last]` step of a profile, written to the run folder.", identity=False
    )

    @property
    def weights_classes(self) -> bool:
        """Whether the job itself asks for class weights."""
        return self.class_weights not in ("rare", "none")

    @property
    def has_own_loss(self) -> bool:
        return self.loss != "auto" and any(usercode.is_reference(loss.name) for loss in self.loss)
