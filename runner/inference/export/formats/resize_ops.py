"""Resizing as `pipeline/resizer.py` does it, from ops that ONNX and LiteRT have."""

from collections.abc import Callable

import tensorflow as tf

from runner.pipeline import resizer
from runner.plan.sections import Geometry
from runner.support.tensor import Tensor


def _scaled_size(size: Tensor, geometry: Geometry) -> Tensor:
    """In whole numbers, as LiteRT has no float64."""
    if geometry.fit != "letterbox":
        return tf.constant(geometry.size)
    height, width = geometry.size
    by_height = tf.cast(height * size[1] <= width * size[0], tf.int32)
    old = by_height * size[0] + (1 - by_height) * size[1]
    new = tf.minimum(by_height * height + (1 - by_height) * width, old)
    whole = size * new // old
    twice_the_rest = 2 * (size * new - whole * old)
    is_odd = whole - whole // 2 * 2  # a half is rounded to the even side
    return tf.maximum(whole + tf.cast(twice_the_rest + is_odd > old, tf.int32), 1)


def _resampled(images: Tensor, size: Tensor) -> Tensor:
    """It computes in the order of TensorFlow's kernel. The result may be rounded, and then the last bit counts."""
    with_new_height = along(images, size[0], axis=1)
    return along(with_new_height, size[1], axis=2)


def along(images: Tensor, new: Tensor, axis: int) -> Tensor:
    old = tf.shape(images)[axis]
    step = tf.math.reciprocal(tf.cast(new, tf.float32) / tf.cast(old, tf.float32))
    radius = tf.maximum(step, 1.0)
    middles = (tf.cast(tf.range(new), tf.float32) + 0.5) * step
    first = tf.maximum(tf.cast(tf.math.ceil(middles - radius - 0.5), tf.int32), 0)
    taps = 2 * tf.cast(tf.math.ceil(radius), tf.int32) + 1

    def weight(tap: Tensor) -> Tensor:
        distance = tf.abs((tf.cast(first + tap, tf.float32) + 0.5 - middles) * tf.math.reciprocal(radius))
        return tf.maximum(1 - distance, 0.0) * tf.cast(first + tap < old, tf.float32)

    share = tf.math.reciprocal(_sum(weight, taps))

    def weighted(tap: Tensor) -> Tensor:
        shape = (-1, *(1,) * (len(images.shape) - axis - 1))
        weights = tf.reshape(weight(tap) * share, shape)
        return tf.gather(images, tf.minimum(first + tap, old - 1), axis=axis) * weights

    return _sum(weighted, taps)


def _sum(term: Callable[[Tensor], Tensor], count: Tensor) -> Tensor:
    def add(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        return index + 1, total + term(index)

    first = term(tf.constant(0))
    shapes = (tf.TensorShape(()), first.shape)
    _, total = tf.while_loop(lambda index, _: index < count, add, (1, first), shapes)
    return total


PLAIN = resizer.Resizer(_scaled_size, _resampled)
