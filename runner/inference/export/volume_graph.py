"""`data/intensities.py` and `resampling.py` as a graph, for a volume that fits in memory."""

import numpy as np
import tensorflow as tf

from runner.data.intensities import LEAST_SPREAD, MOST_PLANES
from runner.inference.export.formats.resize_ops import along
from runner.plan.schema import Plan
from runner.support.tensor import Tensor

_VOXELS = (1, 2, 3)  # the axes of a batch


def standardized(volumes: Tensor, plan: Plan) -> Tensor:
    intensities = plan.bands.intensities
    if not intensities:
        return volumes
    depth = tf.shape(volumes)[1]
    planes = tf.gather(volumes, tf.range(0, depth, (depth + MOST_PLANES - 1) // MOST_PLANES), axis=1)
    is_absent = tf.math.is_nan(planes)
    count = tf.maximum(tf.reduce_sum(1 - tf.cast(is_absent, tf.float32), _VOXELS, keepdims=True), 1.0)
    own_mean = tf.reduce_sum(tf.where(is_absent, 0.0, planes), _VOXELS, keepdims=True) / count
    own_std = tf.sqrt(tf.reduce_sum(tf.where(is_absent, 0.0, planes - own_mean) ** 2, _VOXELS, keepdims=True) / count)
    own_std = tf.where(own_std > LEAST_SPREAD, own_std, 1.0)

    is_own = np.array([fixed is None for fixed in intensities])
    low, high, mean, std = np.array([fixed or (-3e38, 3e38, 0, 1) for fixed in intensities], np.float32).T
    clipped = tf.where(volumes < low, low, tf.where(volumes > high, high, volumes))  # which keeps NaN in every runtime
    return (clipped - tf.where(is_own, own_mean, mean)) / tf.where(is_own, own_std, std)


def size_as_read(size: Tensor, spacing: Tensor | None, plan: Plan) -> Tensor:
    geometry = plan.geometry
    if not (plan.dense and geometry.keeps_scale):
        return tf.constant(geometry.size)
    if spacing is None:
        return size
    sides = tf.cast(size, tf.float32) * spacing / np.array(geometry.spacing, np.float32)
    return tf.maximum(tf.cast(tf.floor(sides + 0.5), tf.int32), 1)


def resampled(volumes: Tensor, size: Tensor) -> Tensor:
    def plain(values: Tensor) -> Tensor:
        for axis in _VOXELS:
            values = along(values, size[axis - 1], axis)
        return values

    def around_gaps() -> Tensor:
        is_absent = tf.math.is_nan(volumes)
        cover = plain(1 - tf.cast(is_absent, tf.float32))
        return tf.where(cover > 0.5, plain(tf.where(is_absent, 0.0, volumes)) / tf.maximum(cover, 0.5), np.nan)

    result = tf.cond(tf.reduce_all(tf.shape(volumes)[1:4] == size), lambda: volumes, around_gaps)
    return tf.ensure_shape(result, (None, None, None, None, volumes.shape[-1]))
