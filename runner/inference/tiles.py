"""Covers a large image with overlapping windows, and blends their outputs without seams."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from runner.grid import Size, Window, padded
from runner.support.parallel import chunks

_PIXELS_PER_CALL = 4 * 256**2
_LARGEST_BATCH = 256
_PIXELS_PER_STRIP = 2**22


def batch_size(size: Size) -> int:
    """How many images of this size one device takes at a time."""
    fewest = 2 if math.prod(size) <= _PIXELS_PER_CALL else 1  # on a CPU, a lone image can cost as much as two
    return min(max(fewest, _PIXELS_PER_CALL // math.prod(size)), _LARGEST_BATCH)


def stride(side: int) -> int:
    return max(1, side - side // 4)


def starts(length: int, side: int) -> list[int]:
    last = max(length - side, 0)
    return [*range(0, last, stride(side)), last]


def taper(size: Size) -> np.ndarray:
    """A window's weight: highest in the middle, where it sees most context, and nearly 0 at the edge."""
    along_axes = [np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2 for side in size]
    return functools.reduce(np.multiply.outer, along_axes)[..., None].astype(np.float32)


def blend(
    read: Callable[[Window], np.ndarray],
    size: Size,
    window: Size,
    forward: Callable[[np.ndarray], np.ndarray],
    replicas: int = 1,
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yields the outputs in strips along the first axis. Only one row of windows is in memory at a time."""
    whole = Window.whole(size)
    thickness = window[0]
    row_size = (thickness, *map(max, size[1:], window[1:]))
    corners = itertools.product(*map(starts, row_size, window))
    row = [Window(corner, window).slices for corner in corners]

    most_rows = max(1, _PIXELS_PER_STRIP // math.prod(size[1:]))
    weight = taper(window)
    total = None
    cover = np.zeros((*row_size, 1), np.float32)
    for offset, following in itertools.pairwise([*starts(size[0], thickness), size[0]]):
        pixels = read(whole.strip(offset, thickness))
        if pixels.shape[:-1] != row_size:
            pixels = padded(pixels.astype(np.float32), row_size, np.nan)
        for places in chunks(row, replicas * batch_size(window)):
            outputs = forward(np.stack([pixels[place] for place in places], dtype=np.float32))
            if total is None:
                total = np.zeros((*row_size, outputs.shape[-1]), np.float32)
            for place, output in zip(places, outputs, strict=True):
                total[place] += output * weight
                cover[place] += weight
        del pixels  # or two rows of them would be held while the next is read

        assert total is not None
        done = following - offset
        for top in range(0, done, most_rows):
            strip = whole.strip(offset + top, min(most_rows, done - top))
            finished = whole.strip(top, strip.size[0]).slices
            yield strip, total[finished] / cover[finished]

        # What the next row of windows overlaps moves to the front.
        for running in (total, cover):
            running[: thickness - done] = running[done:]
            running[thickness - done :] = 0
