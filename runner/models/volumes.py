"""Models of volumes. Their strides and kernels follow the spacing, so thick slices are not treated as cubes."""

import keras
from keras import layers, ops

from runner.models import blocks
from runner.plan.sections import NEIGHBOURING_SLICES, Model
from runner.support.tensor import Tensor

_WIDEST = 320


def build(inputs: Tensor, outputs: int, model: Model) -> Tensor:
    """A U-Net as in nnU-Net (Isensee et al., 2021), or its first half as a classifier."""
    *skips, x = _encode(inputs, model)
    if model.kind == "cnn":
        x = blocks.dropout(layers.GlobalAveragePooling3D()(x), model)
        return layers.Dense(outputs, dtype="float32", name="head")(x)

    x = blocks.dropout(x, model)
    for level, skip in reversed(list(enumerate(skips))):
        filters = _width(model, level)
        name = f"decoder{level}"
        x = layers.Concatenate(axis=blocks.channel_axis())([_upsample(x, level, model, name), skip])
        x = blocks.convolve(x, filters, model, name, size=model.kernels[level])
    return blocks.pixel_head(x, outputs, model)


def _width(model: Model, level: int) -> int:
    return min(model.filters << level, max(_WIDEST, model.filters))


def _encode(x: Tensor, model: Model) -> list[Tensor]:
    inputs = keras.Input(x.shape[1:])
    features = [inputs]
    for level, (stride, kernel) in enumerate(zip([(1, 1, 1), *model.strides], model.kernels, strict=True)):
        name = f"level{level}"
        features.append(
            blocks.convolve(features[-1], _width(model, level), model, name, times=2, size=kernel, stride=stride)
        )
    return list(keras.tree.flatten(keras.Model(inputs, features[1:], name="encoder")(x)))


def _upsample(x: Tensor, level: int, model: Model, name: str) -> Tensor:
    """Keras has no layer that interpolates a volume, so `bilinear` is transposed too."""
    stride = model.strides[level]
    if model.upsampling == "nearest":
        return layers.UpSampling3D(stride)(layers.Conv3D(_width(model, level), 1, name=f"{name}_narrow")(x))
    return layers.Conv3DTranspose(_width(model, level), stride, strides=stride, name=f"{name}_up")(x)


def by_slices(of_slice: keras.Model, shape: tuple[int, ...]) -> keras.Model:
    """The same layers under the same names, for volumes of this shape. An outer slice is its own neighbour."""
    volumes = keras.Input(shape, name="image")
    outputs = of_slice.call(_to_slices(shape)(volumes))
    if isinstance(outputs, dict):
        outputs = {name: _to_volumes(part, shape[0], f"{name}_to_volumes") for name, part in outputs.items()}
    else:
        outputs = _to_volumes(outputs, shape[0], "to_volumes")
    return keras.Model(volumes, outputs, name="network")


def _to_slices(shape: tuple[int, ...]) -> keras.Model:
    """A model of its own, so that the names of its ops meet none of the other's."""
    depth, *plane, channels = shape
    volumes = keras.Input(shape)
    extended = ops.concatenate([volumes[:, :1], volumes, volumes[:, depth - 1 :]], axis=1)
    shifted = [extended[:, 1 + step : 1 + step + depth] for step in NEIGHBOURING_SLICES]
    by_band = [part[:, :, :, :, band : band + 1] for band in range(channels) for part in shifted]
    slices = ops.reshape(ops.concatenate(by_band, axis=-1), (-1, *plane, len(by_band)))
    return keras.Model(volumes, slices, name="to_slices")


def _to_volumes(slices: Tensor, depth: int, name: str) -> Tensor:
    inputs = keras.Input(slices.shape[1:], dtype=slices.dtype)
    return keras.Model(inputs, ops.reshape(inputs, (-1, depth, *slices.shape[1:])), name=name)(slices)
