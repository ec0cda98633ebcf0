"""What a family of pretrained encoders has to provide, beside a reader of its `config.json` in `published.py`."""

import abc
import importlib
from collections.abc import Iterator

import keras
import numpy as np
from safetensors import SafetensorError

from runner.findings import cause, refusal
from runner.models import FAMILIES
from runner.models.encoders.published import architecture_of, folder_of, read_architecture
from runner.plan.sections import Model
from runner.support.tensor import Tensor

LayerWeights = Iterator[tuple[str, list[np.ndarray]]]  # a layer's name, and its weights in Keras's order
_OF_BAD_FILES = (OSError, ValueError, LookupError, SafetensorError)


class Encoder(abc.ABC):
    """It takes standardised input, whatever statistics its weights were trained with."""

    @abc.abstractmethod
    def build_layers(self, shape: tuple[int, ...], model: Model, dense: bool) -> keras.Model:
        """A model named `encoder` for images of this shape, with random weights.

        A pyramid gives a feature map for each stride, finest first, in Keras's current layout. Tokens are always
        channels last: a map for a `dense` task, and otherwise one vector. All layers are stock ones, so that an
        export loads without this package. Stored runs rely on their names and their order.
        """

    @abc.abstractmethod
    def published_weights(self, shape: tuple[int, ...], model: Model, dense: bool) -> LayerWeights:
        """For those layers, with the stem adapted to the number of bands."""

    @abc.abstractmethod
    def depth_of(self, layer: str) -> int:
        """Of the weights in a layer: 0 in the stem, and then the number of the block, from 1."""

    @abc.abstractmethod
    def blocks(self, model: Model) -> int:
        """How many of them that model has."""

    def drop_rate(self, block: int, model: Model) -> float:
        """Of stochastic depth (Huang et al., 2016). It rises from 0 in the first block, which is block 1."""
        return model.drop_path * (block - 1) / max(self.blocks(model) - 1, 1)

    def rate_share(self, layer: str, model: Model, decay: float) -> float:
        """Of the learning rate, under layer decay (Clark et al., 2020). What follows the last block gets all of it."""
        return decay ** (self.blocks(model) + 1 - self.depth_of(layer))

    def build(self, shape: tuple[int, ...], model: Model, dense: bool) -> keras.Model:
        """The layers with the published weights, unless the plan wants none."""
        encoder = self.build_layers(shape, model, dense)
        if not model.pretrained:
            return encoder
        waiting = {layer.name: layer for layer in encoder.layers if layer.weights}
        try:
            for name, weights in self.published_weights(shape, model, dense):
                if name in waiting:  # a pyramid may end before its last stage
                    waiting.pop(name).set_weights(weights)
            if waiting:
                raise LookupError(f"it has no weights for {', '.join(waiting)}")
        except _OF_BAD_FILES as error:
            raise _unreadable(model, error) from error
        return encoder


def load_encoder(model: Model) -> Encoder:
    assert model.encoder and model.encoder_spec
    folder = None
    if model.encoder_config:
        architecture = architecture_of(model.encoder_config, model.encoder)
    else:
        folder = folder_of(model)
        architecture = read_architecture(folder, model.encoder)
    if architecture.spec().family != model.encoder_spec.family:
        message = f"{folder} holds another architecture than this run's encoder"
        raise refusal("encoder", message, "set cache.encoders to a copy of that one, or add --fresh")
    module = importlib.import_module(FAMILIES[model.encoder_spec.family].module)
    try:
        encoder: Encoder = module.load(architecture, model.encoder_spec, folder)
    except _OF_BAD_FILES as error:
        raise _unreadable(model, error) from error
    return encoder


def _unreadable(model: Model, error: Exception) -> Exception:
    message = f"model.encoder={model.encoder} cannot be loaded: {cause(error)}"
    return refusal("encoder", message, "download it again, with its config.json and its weights")


def dropping_path(x: Tensor, rate: float) -> Tensor:
    """In training, zeroes a residual branch for that share of the samples, and scales up the others'."""
    if not rate:
        return x
    return keras.layers.Dropout(rate, noise_shape=(None, *(1,) * (len(x.shape) - 1)))(x)
