"""Grids of any rank, and windows on them. Axes run from the slowest to the fastest: depth, rows, columns."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, ...]  # a length along each axis
Point = tuple[int, ...]


class Window(NamedTuple):
    start: Point
    size: Size

    @classmethod
    def whole(cls, size: Sequence[int]) -> "Window":
        return cls((0,) * len(size), tuple(size))

    @property
    def stop(self) -> Point:
        return tuple(map(operator.add, self.start, self.size))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def within(self, outer: "Window | None") -> "Window":
        """This window, given relative to `outer`, in the coordinates that `outer` is in."""
        if outer is None:
            return self
        return Window(tuple(map(operator.add, self.start, outer.start)), self.size)

    def relative_to(self, outer: "Window") -> "Window":
        """The reverse of `within`."""
        return Window(tuple(map(operator.sub, self.start, outer.start)), self.size)

    def strip(self, offset: int, length: int) -> "Window":
        """A part along the first axis, which is whole along the others."""
        start = (self.start[0] + offset, *self.start[1:])
        size = (min(length, self.size[0] - offset), *self.size[1:])
        return Window(start, size)

    # The last two axes, for the code that reads pictures and maps.

    @property
    def top(self) -> int:
        return self.start[-2]

    @property
    def left(self) -> int:
        return self.start[-1]

    @property
    def height(self) -> int:
        return self.size[-2]

    @property
    def width(self) -> int:
        return self.size[-1]

    @property
    def corners(self) -> np.ndarray:
        """Four pairs of column and row."""
        columns = self.left, self.left + self.width
        rows = self.top, self.top + self.height
        return np.array(list(itertools.product(columns, rows)), np.float64)


def as_size(values: Any) -> Size:
    """Plain integers, from the result of arithmetic on arrays."""
    return tuple(np.asarray(values).tolist())


def size_text(size: Sequence[object]) -> str:
    return "×".join(map(str, size))


def fits_in(size: Size, other: Size) -> bool:
    return all(map(operator.le, size, other))


def smaller_sides(size: Size, other: Size) -> Size:
    return tuple(map(min, size, other))


def rounded_up(size: Size, multiple: int) -> Size:
    return tuple(side + -side % multiple for side in size)


def cell_counts(size: Size, cell: Size) -> Size:
    """How many cells it takes to cover each axis."""
    return tuple((side + step - 1) // step for side, step in zip(size, cell, strict=True))


def cells(size: Size, cell: Size) -> list[Window]:
    """Windows that cover a grid once, in reading order. The last along each axis may be smaller."""
    starts = [range(0, side, step) for side, step in zip(size, cell, strict=True)]
    windows = []
    for start in itertools.product(*starts):
        remaining = tuple(map(operator.sub, size, start))
        windows.append(Window(start, smaller_sides(cell, remaining)))
    return windows


def around(windows: Sequence[Window]) -> Window:
    """The smallest window that holds them all."""
    start = np.min([window.start for window in windows], axis=0)
    stop = np.max([window.stop for window in windows], axis=0)
    return Window(as_size(start), as_size(stop - start))


def middle(size: Size, shape: Size) -> Window:
    """The largest window in the middle of a picture that has the proportions of `shape`."""
    extent = middle_sides(size, shape, min, max)
    return Window(tuple((side - part) // 2 for side, part in zip(size, extent, strict=True)), extent)


def middle_sides(size: Any, shape: Size, smaller: Callable[..., Any], larger: Callable[..., Any]) -> tuple[Any, Any]:
    """In whole numbers, so that a graph, with its own minimum and maximum, gets the same."""
    height = size[0]
    width = size[1]
    fitting_height = (width * shape[0] + shape[1] // 2) // shape[1]
    fitting_width = (height * shape[1] + shape[0] // 2) // shape[0]
    return smaller(height, larger(fitting_height, 1)), smaller(width, larger(fitting_width, 1))


def padded(values: np.ndarray, size: Size, fill: float | None, first_axis: int = 0) -> np.ndarray:
    """Grown at the far end of each axis of the grid to at least `size`. Without a `fill`, the edge is repeated."""
    margins = [(0, 0)] * values.ndim
    for axis, side in enumerate(size, first_axis):
        margins[axis] = (0, max(side - values.shape[axis], 0))
    if not any(after for _, after in margins):
        return values
    if fill is None:
        return np.pad(values, margins, "edge")
    return np.pad(values, margins, constant_values=fill)


def nearest_places(side: int, new_side: int) -> np.ndarray:
    """For each place along a resampled axis, the old one that holds its middle."""
    return (2 * np.arange(new_side) + 1) * side // (2 * new_side)


def nearest(values: np.ndarray, size: Size) -> np.ndarray:
    """Resampled by nearest neighbour, which makes no value that was not there."""
    for axis, side in enumerate(size):
        values = values.take(nearest_places(values.shape[axis], side), axis)
    return values


def regrouped(strips: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """Strips of any heights as strips of one. The last may be lower."""
    held = None
    for strip in strips:
        held = strip if held is None or not len(held) else np.concatenate([held, strip])
        while len(held) >= rows:
            yield held[:rows]
            held = held[rows:]
    if held is not None and len(held):
        yield held


def as_plane(values: np.ndarray, rank: int) -> np.ndarray:
    """The planes of a volume one below another, for what is measured on rows and columns."""
    return values.reshape(-1, *values.shape[rank - 1 :])
