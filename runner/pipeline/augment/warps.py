"""Zooming, rotating, shifting and elastic bending of batch × rows × columns × channels."""

import math

import numpy as np

from runner.grid import Size
from runner.pipeline.augment.draw_table import KNOTS, Draws, signed
from runner.pipeline.ops import Ops
from runner.plan.sections import Augment
from runner.support.tensor import Tensor

Places = tuple[Tensor, Tensor]  # the row and the column that each pixel comes from: batch × rows × columns
_CUBIC_STEPS = 1024  # between two knots, as in TensorFlow's bicubic resizing


def affine_matrices(draws: Draws, augment: Augment, size: Size, ops: Ops) -> Tensor:
    """Batch × 6: two rows that map an output pixel's `(x, y, 1)` to its place in the input."""
    height, width = size
    kept = 1 - draws.crop * (1 - augment.crop)
    step = kept / (1 + signed(draws.zoom, augment.scale))
    angle = signed(draws.angle, math.radians(augment.rotate))
    cos = step * ops.cos(angle)
    sin = step * ops.sin(angle)
    middle_y = (height - 1) / 2
    middle_x = (width - 1) / 2
    # Whole pixels, so that a shift alone does not blur.
    move_y = ops.round(height * (signed(draws.shift_y, augment.shift) + signed(draws.crop_y, 0.5) * (1 - kept)))
    move_x = ops.round(width * (signed(draws.shift_x, augment.shift) + signed(draws.crop_x, 0.5) * (1 - kept)))
    from_x = middle_x + move_x - cos * middle_x + sin * middle_y
    from_y = middle_y + move_y - sin * middle_x - cos * middle_y
    return ops.stack([cos, -sin, from_x, sin, cos, from_y], axis=1)


def warped(images: Tensor, matrices: Tensor, interpolate: bool, ops: Ops) -> Tensor:
    """Beyond its edges, an image is mirrored."""
    if ops.affine_kernel:
        return ops.affine_kernel(images, matrices, interpolate)
    height, width = images.shape[1:3]
    y, x = _straight_places(height, width)
    x_by_x, x_by_y, from_x, y_by_x, y_by_y, from_y = ops.unstack(matrices[:, :, None, None], axis=1)
    rows = _mirrored(y_by_x * x + y_by_y * y + from_y, height, ops)
    columns = _mirrored(x_by_x * x + x_by_y * y + from_x, width, ops)
    return sampled(images, (rows, columns), interpolate, ops)


def _straight_places(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)


def _mirrored(places: Tensor, side: int, ops: Ops) -> Tensor:
    within_period = places - 2 * side * ops.floor((places + 0.5) / (2 * side))
    mirrored = ops.where(within_period < side - 0.5, within_period, 2 * side - 1 - within_period)
    return ops.clip(mirrored, 0, side - 1)


def bent_places(draws: Tensor, share: float, size: Size, ops: Ops) -> Places:
    """`draws` is batch × knots × knots × 2."""
    height, width = size
    knots = signed(draws, share) * min(size)
    along_rows = ops.einsum("bijd,xj->bdix", knots, _cubic_weights(width))
    moves = ops.einsum("bdix,yi->bdyx", along_rows, _cubic_weights(height))
    y, x = _straight_places(height, width)
    return ops.clip(moves[:, 0] + y, 0, height - 1), ops.clip(moves[:, 1] + x, 0, width - 1)


def _cubic_weights(side: int) -> np.ndarray:
    """Side × knots: Keys's cubic interpolation, between knots at the centres of equal cells."""
    places = (np.arange(side) + 0.5) * KNOTS / side - 0.5
    places = np.rint(places * _CUBIC_STEPS) / _CUBIC_STEPS
    distance = np.abs(places[:, None] - np.arange(KNOTS))
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    weights = np.select([distance <= 1, distance < 2], [near, far])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def sampled(images: Tensor, places: Places, interpolate: bool, ops: Ops) -> Tensor:
    """All places lie within the image."""
    batch, height, width, channels = images.shape
    pixels = ops.reshape(images, (-1, channels))
    first_rows = np.arange(batch, dtype=np.int32)[:, None, None] * height

    def at(row: Tensor, column: Tensor) -> Tensor:
        return ops.take(pixels, (ops.cast(row, "int32") + first_rows) * width + ops.cast(column, "int32"), axis=0)

    rows, columns = places
    if not interpolate:
        return at(ops.floor(rows + 0.5), ops.floor(columns + 0.5))
    top = ops.floor(rows)
    bottom = ops.ceil(rows)
    left = ops.floor(columns)
    right = ops.ceil(columns)
    down = (rows - top)[..., None]
    across = (columns - left)[..., None]
    upper = at(top, left) * (1 - across) + at(top, right) * across
    lower = at(bottom, left) * (1 - across) + at(bottom, right) * across
    return upper * (1 - down) + lower * down
