"""Resizing and padding. Preparation and the exported model share these, so they cannot disagree."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from runner.grid import Size, middle_sides
from runner.plan.sections import ZOOM_STEPS, Geometry
from runner.support.tensor import Tensor

NAN = float("nan")


def scaled_size(size: Tensor, geometry: Geometry) -> Tensor:
    """The height and width that an image is resized to, before any padding."""
    if geometry.fit != "letterbox":
        return tf.constant(geometry.size)
    size = tf.cast(size, tf.float64)
    factor = tf.reduce_min(tf.minimum(tf.constant(geometry.size, tf.float64) / size, 1))
    return tf.maximum(tf.cast(tf.round(size * factor), tf.int32), 1)


def zoomed_size(size: Tensor, geometry: Geometry) -> Tensor:
    """As `Geometry.zoomed`."""
    return tf.maximum((size * round(geometry.zoom * ZOOM_STEPS) + ZOOM_STEPS // 2) // ZOOM_STEPS, 1)


def cropped(images: Tensor, geometry: Geometry) -> Tensor:
    """The part that is resized: for `crop` the middle, and otherwise all."""
    if geometry.fit != "crop":
        return images
    size = tf.shape(images)[1:3]
    height, width = middle_sides(size, geometry.size, tf.minimum, tf.maximum)
    top = (size[0] - height) // 2
    left = (size[1] - width) // 2
    return images[:, top : top + height, left : left + width]


def _antialiased(images: Tensor, size: Tensor) -> Tensor:
    return tf.image.resize(images, size, antialias=True)


class Resizer(NamedTuple):
    """The two steps whose TensorFlow ops a converter may lack."""

    scaled_size: Callable[[Tensor, Geometry], Tensor] = scaled_size
    resampled: Callable[[Tensor, Tensor], Tensor] = _antialiased  # from images and a size


USUAL = Resizer()


def resize(images: Tensor, size: Tensor, whole_numbers: bool, resizer: Resizer = USUAL) -> Tensor:
    """Bilinear and antialiased. Missing values neither spread nor darken their neighbours."""

    def plain(values: Tensor) -> Tensor:
        return resizer.resampled(values, size)

    def around_gaps() -> Tensor:
        cover = plain(tf.cast(~absent, tf.float32))
        return tf.where(cover > 0.5, plain(tf.where(absent, 0.0, images)) / cover, NAN)

    absent = tf.math.is_nan(images)
    resized = tf.cond(tf.reduce_any(absent), around_gaps, lambda: plain(images))
    # Records keep the files' integer type, so prediction has to round as well.
    return tf.round(resized) if whole_numbers else resized


def pad(images: Tensor, size: Size) -> Tensor:
    """With NaN, at the far end of each axis, to at least `size`."""
    lacking = tf.maximum(size - tf.shape(images)[1 : 1 + len(size)], 0)
    margins = [[0, lacking[axis]] for axis in range(len(size))]
    return tf.pad(images, [[0, 0], *margins, [0, 0]], constant_values=NAN)
