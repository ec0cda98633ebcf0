"""Vision transformers: the plain ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023)."""

import math
import re
from typing import Any

import keras
import numpy as np
from keras import layers

from runner.models.encoders.contract import Encoder, LayerWeights, dropping_path
from runner.models.encoders.patch_grid import resized_patches, resized_positions
from runner.models.encoders.stem import adapt_stem, for_standardised_input, only_for_colours
from runner.models.encoders.transformer_config import SECOND_STEM, TransformerConfig, blocks_read
from runner.models.encoders.transformer_weights import TransformerWeights
from runner.models.weights import variable_names
from runner.plan.encoder_spec import EncoderSpec
from runner.plan.sections import Model
from runner.support.tensor import Tensor

_COLOURS = 3


class Transformer(Encoder):
    def __init__(self, config: TransformerConfig, spec: EncoderSpec, weights: TransformerWeights | None) -> None:
        self._config = config
        self._spec = spec
        self._weights = weights
        self._scales = weights.layer_scales() if weights else {}

    def _patches(self, shape: tuple[int, ...], model: Model, dense: bool) -> tuple[int, tuple[int, int]]:
        """The side of a patch, and how many rows and columns of them cover the image."""
        patch = model.token_stride if dense else self._config.patch
        height, width = model.enlarged or shape[:2]
        return patch, (math.ceil(height / patch), math.ceil(width / patch))

    def build_layers(self, shape: tuple[int, ...], model: Model, dense: bool) -> keras.Model:
        patch, grid = self._patches(shape, model, dense)
        inputs = keras.Input(shape)
        image = inputs
        if model.enlarged:
            image = layers.Resizing(*model.enlarged, data_format="channels_last", dtype="float32")(inputs)
        patches = self._cut_up(image, patch, grid)
        stems = (self._spec.stem, SECOND_STEM)[: model.band_sets]
        embedded = [layers.Dense(self._config.width, name=stem, **self._start())(patches) for stem in stems]
        # `call` lays the same layers into this model, once for each set of bands.
        after_stem = self._after_stem(grid, model, dense)
        return keras.Model(inputs, _joined([after_stem.call(x) for x in embedded]), name="encoder")

    def _cut_up(self, x: Tensor, patch: int, grid: tuple[int, int]) -> Tensor:
        """A row for each patch, so that the stem is a matrix product. For one image, oneDNN's convolution is slow."""
        height, width, bands = x.shape[1:]
        rows, columns = grid
        if (rows * patch, columns * patch) != (height, width):
            margins = ((0, rows * patch - height), (0, columns * patch - width))
            x = layers.ZeroPadding2D(margins, data_format="channels_last")(x)
        x = layers.Reshape((rows, patch, columns, patch * bands))(x)
        x = layers.Permute((1, 3, 2, 4))(x)
        return layers.Reshape((rows * columns, patch * patch * bands))(x)

    def _after_stem(self, grid: tuple[int, int], model: Model, dense: bool) -> keras.Model:
        config = self._config
        inputs = keras.Input((math.prod(grid), config.width), dtype=keras.config.dtype_policy().compute_dtype)
        outputs = [self._placed(inputs)]
        for number in range(config.blocks):
            outputs.append(self._block(outputs[-1], f"block{number}", self.drop_rate(number + 1, model)))
        norm = layers.LayerNormalization(epsilon=config.epsilon, name="norm")
        read = [norm(outputs[block]) for block in blocks_read(config.blocks, model)]
        of_patches = layers.Cropping1D((1 + config.registers, 0))
        if dense:
            return keras.Model(inputs, layers.Reshape((*grid, -1))(of_patches(_joined(read))))

        def class_token(x: Tensor) -> Tensor:
            return layers.Reshape((config.width,))(layers.Cropping1D((0, config.registers + math.prod(grid)))(x))

        # Class tokens beside the mean of the patches, as in DINOv2's linear evaluation.
        mean = layers.GlobalAveragePooling1D(data_format="channels_last")(of_patches(read[-1]))
        return keras.Model(inputs, _joined([*map(class_token, read), mean]))

    def _placed(self, x: Tensor) -> Tensor:
        """The class token, any registers, and then the patches' tokens, row by row."""
        x = layers.ZeroPadding1D((1 + self._config.registers, 0), data_format="channels_last")(x)
        # The bias of this layer is the position embedding. It gives the empty first tokens their values too.
        start = {} if self._weights else {"kernel_initializer": "ones", "bias_initializer": _small_normal()}
        return layers.EinsumDense("atc,c->atc", x.shape[1:], bias_axes="tc", name="position", **start)(x)

    def _start(self) -> dict[str, Any]:
        """How a kernel starts if no published one takes its place."""
        return {} if self._weights else {"kernel_initializer": _small_normal()}

    def _block(self, x: Tensor, name: str, drop_rate: float) -> Tensor:
        config = self._config
        head_width = config.width // config.heads
        attention = layers.MultiHeadAttention(config.heads, head_width, name=f"{name}_attention", **self._start())
        normed = self._norm(x, f"{name}_norm1")
        x = self._added(x, attention(normed, normed), f"{name}_attention", drop_rate)

        def dense(width: int, activation: str | None, part: str) -> Any:
            return layers.Dense(width, activation, name=f"{name}_{part}", **self._start())

        normed = self._norm(x, f"{name}_norm2")
        if config.is_gated:
            gate = dense(config.mlp_width, "silu", "gate")(normed)
            hidden = layers.Multiply()([gate, dense(config.mlp_width, None, "fc1")(normed)])
        else:
            hidden = dense(config.mlp_width, "gelu", "fc1")(normed)
        return self._added(x, dense(config.width, None, "fc2")(hidden), f"{name}_fc2", drop_rate)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return layers.LayerNormalization(epsilon=self._config.epsilon, name=name)(x)

    def _added(self, x: Tensor, change: Tensor, layer: str, drop_rate: float) -> Tensor:
        """Ends a residual branch, whose last layer is `layer`."""
        if layer in self._scales:
            # Keras has no stock layer that learns a scale for each channel, so these stay as published.
            change = layers.Rescaling(self._scales[layer].tolist(), name=f"{layer}_scale")(change)
        return layers.Add()([x, dropping_path(change, drop_rate)])

    def published_weights(self, shape: tuple[int, ...], model: Model, dense: bool) -> LayerWeights:
        assert self._weights
        patch, grid = self._patches(shape, model, dense)
        yield self._spec.stem, self._stem(patch, shape[-1], model.rgb)
        if model.second_rgb:
            yield SECOND_STEM, self._stem(patch, shape[-1], model.second_rgb)
        leading, positions = self._weights.positions()
        positions = resized_positions(positions, grid, self._config.antialiases)
        yield "position", [np.ones(self._config.width), np.vstack([leading, positions])]
        yield from self._weights.blocks_and_norm()

    def _stem(self, patch: int, bands: int, rgb: tuple[int, int, int] | None) -> list[np.ndarray]:
        assert self._weights
        kernel, bias = self._weights.stem()
        kernel, shift = for_standardised_input(kernel, self._spec)
        kernel = resized_patches(kernel, patch)
        if rgb is None and bands < _COLOURS:
            kernel = adapt_stem(kernel, bands)
        else:
            kernel = only_for_colours(kernel, bands, rgb)
        return [kernel.reshape(-1, self._config.width), bias + shift]

    def depth_of(self, layer: str) -> int:
        if layer == "norm":
            return self._config.blocks + 1
        block = re.match(r"block(\d+)_", layer)
        return int(block[1]) + 1 if block else 0

    def blocks(self, model: Model) -> int:
        return self._config.blocks


def portable_weights(encoder: keras.Model) -> dict[str, Any]:
    """All that another runtime needs to build it again: its variables, and as arrays the settings of its layers."""
    names = variable_names(encoder)
    weights = {names[id(variable)]: variable.value for variable in encoder.weights}
    weights["epsilon"] = np.array(encoder.get_layer("norm").epsilon, np.float32)
    for layer in encoder.layers:
        if isinstance(layer, layers.Rescaling):
            weights[layer.name] = np.array(layer.scale, np.float32)
        elif isinstance(layer, layers.Normalization):
            weights["mean"] = np.array(layer.input_mean, np.float32)
            weights["std"] = np.sqrt(layer.input_variance).astype(np.float32)
    return weights


def _joined(tensors: list[Tensor]) -> Tensor:
    return layers.Concatenate()(tensors) if len(tensors) > 1 else tensors[0]


def _small_normal() -> keras.Initializer:
    """As in timm. Each layer needs one of its own, or layers of one shape would start alike."""
    return keras.initializers.RandomNormal(stddev=0.02)


def load(config: TransformerConfig, spec: EncoderSpec, folder: str | None) -> Transformer:
    if folder is None:
        return Transformer(config, spec, None)
    weights = TransformerWeights(folder, config)
    # A config.json need not state this width.
    return Transformer(config._replace(mlp_width=weights.mlp_width()), spec, weights)
