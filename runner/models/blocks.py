"""Pieces that the built-in models share. They follow Keras's current image data format."""

import math

import keras
from keras import layers

from runner.grid import Size
from runner.plan.sections import Model
from runner.support.tensor import Tensor

_WIDEST = 512


def channel_axis() -> int:
    return 1 if keras.config.image_data_format() == "channels_first" else -1


def width(model: Model, level: int) -> int:
    return min(model.filters << level, max(_WIDEST, model.filters))


def _convolution(x: Tensor) -> type[layers.Layer]:
    return layers.Conv3D if len(x.shape) == 5 else layers.Conv2D


def convolve(
    x: Tensor,
    filters: int,
    model: Model,
    name: str,
    times: int = 1,
    size: int | Size = 3,
    stride: int | Size = 1,
    dilation: int = 1,
) -> Tensor:
    # Without a norm layer, only He's scale keeps the signal alive through many layers.
    initializer = "he_normal" if model.norm == "none" else "glorot_uniform"
    settings = {
        "padding": "same",
        "dilation_rate": dilation,
        "use_bias": model.norm != "batch",
        "kernel_initializer": initializer,
    }
    for number in range(1, times + 1):
        layer_stride = stride if number == 1 else 1
        x = _convolution(x)(filters, size, layer_stride, **settings, name=f"{name}_conv{number}")(x)
        if model.norm == "batch":
            x = layers.BatchNormalization(axis=channel_axis(), momentum=0.9, name=f"{name}_norm{number}")(x)
        elif model.norm == "group":
            x = layers.GroupNormalization(math.gcd(filters, 4), axis=channel_axis(), name=f"{name}_norm{number}")(x)
        x = layers.ReLU()(x)
    return x


def upsample(x: Tensor, filters: int, model: Model, name: str) -> Tensor:
    if model.upsampling == "transposed":
        return layers.Conv2DTranspose(filters, 2, strides=2, name=f"{name}_up")(x)
    if x.shape[channel_axis()] != filters:
        # Narrowing first does the same as narrowing after, on a quarter of the pixels.
        x = layers.Conv2D(filters, 1, name=f"{name}_narrow")(x)
    if model.upsampling == "nearest":
        return layers.UpSampling2D()(x)
    return bilinear(x)


def bilinear(x: Tensor, factor: int = 2) -> Tensor:
    """In float32: for a 16-bit input XLA gives a float32 gradient, and then rejects its own program."""
    return layers.UpSampling2D(factor, interpolation="bilinear", dtype="float32")(x)


def dropout(x: Tensor, model: Model) -> Tensor:
    return layers.Dropout(model.dropout)(x) if model.dropout else x


def pixel_head(x: Tensor, outputs: int, model: Model) -> Tensor:
    """A residual model starts by changing nothing."""
    initializer = "zeros" if model.residual else "glorot_uniform"
    return _convolution(x)(outputs, 1, kernel_initializer=initializer, dtype="float32", name="head")(x)
