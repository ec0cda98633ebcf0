"""ResNets (He et al., 2016). The layers have the names and the order that keras-hub gives them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import keras
from keras import layers

from runner.models.blocks import channel_axis
from runner.models.encoders.contract import Encoder, LayerWeights, dropping_path
from runner.models.encoders.resnet_config import EXPANSION, ResNetConfig
from runner.models.encoders.resnet_weights import read_weights
from runner.models.encoders.stem import adapt_stem, for_standardised_input, with_colours_at
from runner.models.seeds import seeded
from runner.plan.encoder_spec import EncoderSpec
from runner.plan.sections import Model
from runner.support.tensor import Tensor

_ALL_LEVELS = 5


class _Convolution(NamedTuple):
    filters: int
    size: int
    stride: int


class ResNet(Encoder):
    def __init__(self, config: ResNetConfig, spec: EncoderSpec, folder: str | None) -> None:
        self._config = config
        self._spec = spec
        self._folder = folder

    def build_layers(self, shape: tuple[int, ...], model: Model, dense: bool) -> keras.Model:
        inputs = keras.Input(shape)
        builder = _Builder(self._config, not model.pretrained, lambda name: self.drop_rate(self.depth_of(name), model))
        return keras.Model(inputs, builder.features(inputs, model.depth), name="encoder")

    def published_weights(self, shape: tuple[int, ...], model: Model, dense: bool) -> LayerWeights:
        assert self._folder
        if self._config.source == "keras-hub":
            weights = dict(self._read_keras_file(self._folder))
        else:
            weights = dict(read_weights(self._folder, self._config))
        kernel, shift = for_standardised_input(weights[self._spec.stem][0], self._spec)
        bands = (None, *shape)[channel_axis()]
        assert bands
        weights[self._spec.stem] = [with_colours_at(adapt_stem(kernel, bands), model.rgb)]
        gamma, beta, mean, variance = weights["conv1_bn"]
        weights["conv1_bn"] = [gamma, beta, mean - shift, variance]
        yield from weights.items()

    def _read_keras_file(self, folder: str) -> LayerWeights:
        """Keras reads such a file only into a model with all of its layers, for three bands."""
        shape = (3, None, None) if channel_axis() == 1 else (None, None, 3)
        inputs = keras.Input(shape)
        with seeded(0):  # so that the layers after the encoder start alike, whatever its file
            whole = keras.Model(inputs, _Builder(self._config).features(inputs, _ALL_LEVELS)[-1])
        whole.load_weights(Path(folder, "model.weights.h5"))
        for layer in whole.layers:
            yield layer.name, layer.get_weights()

    def depth_of(self, layer: str) -> int:
        place = re.match(r"stack(\d+)_block(\d+)", layer)
        if not place:
            return 0
        stage = int(place[1])
        block = int(place[2])
        return sum(self._config.blocks[:stage]) + block + 1

    def blocks(self, model: Model) -> int:
        return sum(self._config.blocks[: model.depth - 1])


def load(config: ResNetConfig, spec: EncoderSpec, folder: str | None) -> ResNet:
    return ResNet(config, spec, folder)


@dataclass(frozen=True)
class _Builder:
    config: ResNetConfig
    is_from_scratch: bool = False
    drop_rate_of: Callable[[str], float] = lambda block: 0.0

    def features(self, x: Tensor, levels: int) -> list[Tensor]:
        """At strides 2, 4 and so on."""
        for number, (filters, size) in enumerate(self.config.stem, 1):
            x = self._convolve(x, _Convolution(filters, size, stride=2 if number == 1 else 1), f"conv{number}")
            x = layers.Activation("relu", name=f"conv{number}_relu")(x)
        features = [x]
        x = layers.ZeroPadding2D(1, name="pool1_pad")(x)
        x = layers.MaxPooling2D(3, strides=2, name="pool1_pool")(x)
        # Stages that are left out are built all the same, as they take random numbers that later layers follow.
        for stage, blocks in enumerate(self.config.blocks):
            for block in range(blocks):
                x = self._block(x, stage, block, is_kept=stage < levels - 1)
            features.append(x)
        return features[:levels]

    def _block(self, x: Tensor, stage: int, block: int, is_kept: bool) -> Tensor:
        config = self.config
        name = f"stack{stage}_block{block}"
        filters = config.filters[stage]
        stride = 2 if stage > 0 and block == 0 else 1
        if config.is_bottleneck:
            convolutions = [
                _Convolution(filters, size=1, stride=1),
                _Convolution(filters, size=3, stride=stride),
                _Convolution(EXPANSION * filters, size=1, stride=1),
            ]
        else:
            convolutions = [_Convolution(filters, size=3, stride=stride), _Convolution(filters, size=3, stride=1)]
        width = convolutions[-1].filters

        shortcut = x
        if stride > 1 and config.pools_shortcut:
            shortcut = layers.AveragePooling2D(2, padding="same", name=f"{name}_0_pool")(x)
            shortcut = self._convolve(shortcut, _Convolution(width, size=1, stride=1), f"{name}_0")
        elif stride > 1 or (block == 0 and config.projects_first):
            shortcut = self._convolve(x, _Convolution(width, size=1, stride=stride), f"{name}_0")

        for number, convolution in enumerate(convolutions, 1):
            is_last = number == len(convolutions)
            x = self._convolve(x, convolution, f"{name}_{number}", starts_at_zero=is_last)
            if not is_last:
                x = layers.Activation("relu", name=f"{name}_{number}_relu")(x)
        if is_kept:
            x = dropping_path(x, self.drop_rate_of(name))
        x = layers.Add(name=f"{name}_add")([shortcut, x])
        return layers.Activation("relu", name=f"{name}_out")(x)

    def _convolve(self, x: Tensor, convolution: _Convolution, name: str, starts_at_zero: bool = False) -> Tensor:
        """With its batch norm. From scratch, each block starts as its shortcut alone (Goyal et al., 2017)."""
        filters, size, stride = convolution
        padding = "same" if size > 1 and stride == 1 else "valid"
        if size > 1 and stride > 1:  # "same" would pad only after the image, and PyTorch pads on both sides
            x = layers.ZeroPadding2D((size - 1) // 2, name=f"{name}_pad")(x)
        kernel: str | keras.Initializer = "glorot_uniform"
        if self.is_from_scratch:
            kernel = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
        x = layers.Conv2D(
            filters, size, stride, padding, use_bias=False, kernel_initializer=kernel, name=f"{name}_conv"
        )(x)
        gamma = "zeros" if starts_at_zero and self.is_from_scratch else "ones"
        settings = {"epsilon": 1e-5, "momentum": 0.9, "gamma_initializer": gamma}
        return layers.BatchNormalization(axis=channel_axis(), **settings, name=f"{name}_bn")(x)
