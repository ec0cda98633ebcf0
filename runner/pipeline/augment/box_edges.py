"""Keeps the boxes in a field of objects true while its pixels move. A crop leaves them as they are."""

import math

import numpy as np

from runner.data.spec import EDGES
from runner.pipeline.ops import Ops
from runner.support.tensor import Tensor

# Each edge's number, on its side of a pixel. Flipping and turning this shows which edge becomes which.
COMPASS = np.array([[-1, 1, -1], [0, -1, 2], [-1, 3, -1]], np.int32)


def edge_order(compass: np.ndarray) -> np.ndarray:
    return np.asarray(compass[[1, 0, 1, 2], [0, 1, 2, 1]])


def reordered(field: Tensor, orders: Tensor, ops: Ops) -> Tensor:
    """`orders` is batch × 4."""
    channels = ops.unstack(field, axis=-1)
    edges = channels[EDGES]
    moved = []
    for source in ops.unstack(orders[:, None, None, :], axis=-1):
        of_near = ops.where(source == 0, edges[0], edges[1])
        of_far = ops.where(source == 2, edges[2], edges[3])
        moved.append(ops.where(source < 2, of_near, of_far))
    return ops.stack([*channels[: EDGES.start], *moved], axis=-1)


def zoomed(field: Tensor, matrices: Tensor, ops: Ops) -> Tensor:
    """For a field that was warped by nearest neighbour. What was mirrored in beyond its edges becomes a gap."""
    step, _, from_x, _, _, from_y = ops.unstack(matrices[:, :, None, None], axis=1)
    height, width = field.shape[1:3]
    x = step * np.arange(width, dtype=np.float32) + from_x
    y = step * np.arange(height, dtype=np.float32)[:, None] + from_y
    columns = ops.floor(x + 0.5)
    rows = ops.floor(y + 0.5)

    channels = ops.unstack(field, axis=-1)
    left, top, right, bottom = channels[EDGES]
    edges = [left + (x - columns), top + (y - rows), right - (x - columns), bottom - (y - rows)]
    field = ops.stack([*channels[: EDGES.start], *(ops.maximum(edge / step, 0.01) for edge in edges)], axis=-1)
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    return ops.where(is_inside[..., None], field, math.nan)
