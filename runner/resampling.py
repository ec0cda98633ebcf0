"""Brings a grid of any rank to another size, a window at a time.

It is linear and antialiased, and gives what `pipeline/resizer.py` gives for the whole.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from runner.grid import Size, Window, nearest_places

Read = Callable[[Window], np.ndarray]  # gives the window's size × channels
_MOST_READ = 1 << 22  # places at a time


def resampled(read: Read, size: Size, new_size: Size, window: Window) -> np.ndarray:
    """A window of the new grid. Whole numbers stay whole, and NaN neither spreads nor darkens its neighbours."""
    if size == new_size:
        return read(window)
    read_per_row = math.prod(window.size[1:]) * max(1, math.prod(size) / math.prod(new_size))
    rows = max(1, int(_MOST_READ / read_per_row))
    strips = [_strip(read, size, new_size, window.strip(top, rows)) for top in range(0, window.size[0], rows)]
    return strips[0] if len(strips) == 1 else np.concatenate(strips)


def nearest_of(read: Read, size: Size, new_size: Size, window: Window) -> np.ndarray:
    """The same by nearest neighbour, which makes no value that was not there."""
    places = [nearest_places(*sides)[part] for *sides, part in zip(size, new_size, window.slices, strict=True)]
    source = Window(tuple(int(old[0]) for old in places), tuple(int(old[-1] - old[0]) + 1 for old in places))
    return np.asarray(read(source)[np.ix_(*(old - old[0] for old in places))])


def resampled_strips(strips: Iterable[np.ndarray], size: Size, new_size: Size) -> Iterator[np.ndarray]:
    """The same for strips along the first axis. Only a few are held at a time."""
    if size == new_size:
        yield from strips
        return
    remaining = iter(strips)
    held = next(remaining)
    first = 0

    def read(window: Window) -> np.ndarray:
        nonlocal held, first
        while first + len(held) < window.stop[0]:
            held = np.concatenate([held, next(remaining)])
        held = held[window.start[0] - first :]
        first = window.start[0]
        return held[: window.size[0]]

    rows = max(1, _MOST_READ // 4 // math.prod(new_size[1:]))
    for top in range(0, new_size[0], rows):
        yield resampled(read, size, new_size, Window.whole(new_size).strip(top, rows))


def _strip(read: Read, size: Size, new_size: Size, window: Window) -> np.ndarray:
    starts, matrices = zip(*map(_weights, size, new_size, window.start, window.size), strict=True)
    values = read(Window(starts, tuple(matrix.shape[1] for matrix in matrices)))
    if values.dtype.kind != "f":
        return np.rint(_weighted(values, matrices)).astype(values.dtype)
    is_absent = np.isnan(values)
    if not is_absent.any():
        return _weighted(values, matrices)
    cover = _weighted(~is_absent, matrices)
    total = _weighted(np.where(is_absent, 0, values), matrices)
    return np.where(cover > 0.5, total / np.maximum(cover, 0.5), np.nan)


def _weights(side: int, new_side: int, start: int, length: int) -> tuple[int, Any]:
    """Along one axis: the first old place that is needed, and a sparse matrix of new by old places."""
    from scipy import sparse

    step = side / new_side
    radius = max(step, 1)
    middles = (np.arange(start, start + length)[:, None] + 0.5) * step
    places = np.ceil(middles - radius - 0.5).astype(int) + np.arange(2 * math.ceil(radius) + 1)
    weights = (1 - np.abs(places + 0.5 - middles) / radius).clip(min=0) * ((places >= 0) & (places < side))
    weights /= weights.sum(axis=1, keepdims=True)
    rows, taps = np.nonzero(weights)
    columns = places[rows, taps]
    first = int(columns.min())
    return first, sparse.csr_array((weights[rows, taps].astype(np.float32), (rows, columns - first)))


def _weighted(values: np.ndarray, matrices: Iterable[Any]) -> np.ndarray:
    values = values.astype(np.float32, copy=False)
    for axis, matrix in enumerate(matrices):
        along = np.moveaxis(values, axis, 0)
        product = matrix @ along.reshape(len(along), -1)
        values = np.moveaxis(product.reshape(-1, *along.shape[1:]), 0, axis)
    return values
