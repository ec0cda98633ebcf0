"""Between masks of single objects and images that number them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from runner.grid import Size, Window
from runner.objects import Objects, Patch, united

_STRIP_PIXELS = 1 << 22


def masks_in(strips: Iterable[np.ndarray]) -> dict[int, Patch]:
    """By every number but 0, in rising order. The strips run from top to bottom."""
    from scipy import ndimage

    parts = defaultdict(list)
    top = 0
    for strip in strips:
        is_set = strip != 0
        numbers, positions = np.unique(strip[is_set], return_inverse=True)
        counted_up = np.zeros(strip.shape, np.int32)
        counted_up[is_set] = positions + 1
        for position, (rows, columns) in enumerate(ndimage.find_objects(counted_up) if len(numbers) else ()):
            where = counted_up[rows, columns] == position + 1
            parts[int(numbers[position])].append(Patch(top + rows.start, columns.start, where))
        top += len(strip)
    return {number: united(parts[number]) for number in sorted(parts)}


def connected_parts(mask: Patch) -> list[Patch]:
    """Pixels that meet at a corner belong together."""
    from scipy import ndimage

    numbers, _ = ndimage.label(mask.where, np.ones((3, 3)))
    parts = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        parts.append(Patch(mask.top + rows.start, mask.left + columns.start, numbers[rows, columns] == number))
    return parts


def numbered_strips(objects: Objects, size: Size) -> Iterator[np.ndarray]:
    """An image in which each mask has its position plus one, from top to bottom."""
    dtype = np.uint16 if len(objects) < 2**16 else np.uint32
    rows = max(1, _STRIP_PIXELS // size[1])
    for top in range(0, size[0], rows):
        window = Window.whole(size).strip(top, rows)
        strip = np.zeros(window.size, dtype)
        for position in np.flatnonzero((objects.boxes[:, 1] < top + rows) & (objects.boxes[:, 3] > top)).tolist():
            if mask := objects.masks[position]:
                mask.paint(strip, window, position + 1)
        yield strip
