"""The operations for the step, on either engine. XLA compiles every one of them."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from runner.plan.sections import Device
from runner.support.tensor import Tensor

BROADCASTS_OVER_ROWS = False

affine_kernel = None
all = ops.all
cast = ops.cast
ceil = ops.ceil
clip = ops.clip
cos = ops.cos
einsum = ops.einsum
exp = ops.exp
floor = ops.floor
isfinite = ops.isfinite
maximum = ops.maximum
pad = ops.pad
repeat = ops.repeat
reshape = ops.reshape
round = ops.round
sin = ops.sin
softmax = ops.softmax
sqrt = ops.sqrt
square = ops.square
stack = ops.stack
take = ops.take
transpose = ops.transpose
unstack = ops.unstack
where = ops.where


def is_float(values: Tensor) -> bool:
    return bool(keras.backend.is_float_dtype(values.dtype))


def depthwise_conv(images: Tensor, kernel: Tensor) -> Tensor:
    return ops.depthwise_conv(images, kernel, data_format="channels_last")


def filled(values: Tensor, filler: np.ndarray) -> Tensor:
    return ops.where(ops.isfinite(values), values, filler)


class _GivenSeed(keras.random.SeedGenerator):
    """Has no state. Only in this form does Keras take a tensor as a seed on both engines."""

    def __init__(self, seed: Tensor) -> None:
        self._seed = ops.cast(ops.stack([seed, seed]), "uint32")

    def next(self, ordered: bool = True) -> Tensor:
        return self._seed


def normal(seeds: Tensor, shape: Sequence[int]) -> Tensor:
    """Batch × `shape`, with a seed for each sample. Each engine has a generator of its own."""

    def of_sample(seed: Tensor) -> Tensor:
        return keras.random.normal(tuple(shape), dtype="float32", seed=_GivenSeed(seed))

    return ops.map(of_sample, seeds)


def compiled(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """It is compiled along with the step."""
    return function
