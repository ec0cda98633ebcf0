"""The operations for a `tf.data` graph, or an export, on a CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.plan.sections import Device
from runner.support.environment import quiet_native_logs
from runner.support.tensor import Tensor

# Broadcasting over a whole row is several times faster than over a few channels.
BROADCASTS_OVER_ROWS = True

all = tf.reduce_all
cast = tf.cast
ceil = tf.math.ceil
clip = tf.clip_by_value
cos = tf.cos
einsum = tf.einsum
exp = tf.exp
floor = tf.floor
isfinite = tf.math.is_finite
maximum = tf.maximum
pad = tf.pad
repeat = tf.repeat
reshape = tf.reshape
round = tf.round
sin = tf.sin
softmax = tf.nn.softmax
sqrt = tf.sqrt
square = tf.square
stack = tf.stack
take = tf.gather
transpose = tf.transpose
unstack = tf.unstack
where = tf.where


def is_float(values: Tensor) -> bool:
    return bool(tf.as_dtype(values.dtype).is_floating)


def depthwise_conv(images: Tensor, kernel: Tensor) -> Tensor:
    return tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "VALID")


def filled(values: Tensor, filler: np.ndarray) -> Tensor:
    # A sum finds NaN much faster than a test of each value, and most batches have none.
    is_whole = tf.math.is_finite(tf.reduce_sum(values))
    return tf.cond(is_whole, lambda: values, lambda: tf.where(tf.math.is_finite(values), values, filler))


def uniform(seeds: Tensor, shape: Sequence[int]) -> Tensor:
    """Batch × `shape`, with a seed for each sample. The step has no such operation, and is sent these numbers."""
    return _random(tf.random.stateless_uniform, seeds, shape)


def normal(seeds: Tensor, shape: Sequence[int]) -> Tensor:
    return _random(tf.random.stateless_normal, seeds, shape)


def _random(generator: Any, seeds: Tensor, shape: Sequence[int]) -> Tensor:
    drawn = tf.map_fn(lambda seed: generator(shape, [seed, 0], alg="philox"), seeds, fn_output_signature=tf.float32)
    return tf.reshape(drawn, (seeds.shape[0], *shape))


def affine_kernel(images: Tensor, matrices: Tensor, interpolate: bool) -> Tensor:
    """`warps.warped` in one kernel, which XLA does not have."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.pad(matrices, [[0, 0], [0, 2]]),  # without perspective
        output_shape=images.shape[1:3],
        fill_value=0.0,
        interpolation="BILINEAR" if interpolate else "NEAREST",
        fill_mode="REFLECT",
    )


def compiled(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """TensorFlow's own gather calls memcpy for each pixel. XLA's gives the same four times as fast."""
    return tf.function(function, jit_compile=device.kind != "tpu" and has_xla(), autograph=False)


@functools.cache
def has_xla() -> bool:
    """The TPU build of TensorFlow, for one, cannot compile for the CPU."""
    try:
        with tf.init_scope(), tf.device("CPU:0"), quiet_native_logs():
            tf.function(lambda value: value + 1, jit_compile=True, autograph=False)(tf.constant(0.0)).numpy()
    except tf.errors.OpError:
        return False
    return True
