"""The objects of one image, whether they were labelled or found.

A box is left, top, right and bottom in pixels, with whole numbers at the pixels' corners.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from runner.grid import Size, Window, nearest_places

# What a labelled object counts as. Finding one of the last two is neither right nor wrong, and neither is missing it.
COUNTED = 0
CROWD = 1  # a region of many objects, or of no label
DIFFICULT = 2
ANY_CLASS = -1  # of a region that does not count


class Patch(NamedTuple):
    """An object's pixels, within a part of the image."""

    top: int
    left: int
    where: np.ndarray

    @property
    def window(self) -> Window:
        return Window((self.top, self.left), self.where.shape)

    @property
    def box(self) -> tuple[int, int, int, int]:
        height, width = self.where.shape
        return self.left, self.top, self.left + width, self.top + height

    def within(self, window: Window) -> "Patch":
        """The part that lies in the window, which may have no pixel."""
        top = max(self.top, window.top)
        left = max(self.left, window.left)
        rows = slice(top - self.top, max(0, window.top + window.height - self.top))
        columns = slice(left - self.left, max(0, window.left + window.width - self.left))
        return Patch(top, left, self.where[rows, columns])

    def tight(self) -> "Patch":
        rows = np.flatnonzero(self.where.any(axis=1)).tolist()
        columns = np.flatnonzero(self.where.any(axis=0)).tolist()
        if not rows:
            return Patch(self.top, self.left, np.zeros((0, 0), bool))
        where = self.where[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Patch(self.top + rows[0], self.left + columns[0], where.copy())

    def paint(self, canvas: np.ndarray, window: Window, value: Any) -> None:
        """`canvas` shows that window of the image."""
        part = self.within(window)
        if part.where.size:
            canvas[part.window.relative_to(window).slices][part.where] = value


def united(patches: Sequence[Patch]) -> Patch:
    if len(patches) == 1:
        return patches[0]
    window = window_around(np.array([patch.box for patch in patches]))
    where = np.zeros(window.size, bool)
    for patch in patches:
        patch.paint(where, window, True)
    return Patch(window.top, window.left, where)


def window_around(boxes: np.ndarray) -> Window:
    """All pixels that these boxes touch."""
    left, top = np.floor(boxes[:, :2].min(axis=0)).astype(int).tolist()
    right, bottom = np.ceil(boxes[:, 2:].max(axis=0)).astype(int).tolist()
    return Window((top, left), (bottom - top, right - left))


def box_of(window: Window) -> np.ndarray:
    return np.array([window.left, window.top, window.left + window.width, window.top + window.height], np.float64)


@dataclass(frozen=True)
class Objects:
    """Each array has a row for each object."""

    boxes: np.ndarray
    classes: np.ndarray  # ids; as they are read from a file, names
    scores: np.ndarray
    roles: np.ndarray
    masks: tuple[Patch | None, ...]  # None where only the box is known

    @classmethod
    def of(cls, boxes: Any, classes: Any, scores: Any = 1.0, roles: Any = COUNTED, masks: Any = None) -> Self:
        """One class, score or role stands for all."""
        boxes = np.array(boxes, np.float64).reshape(-1, 4)
        count = len(boxes)
        return cls(
            boxes,
            np.broadcast_to(classes, count),
            np.broadcast_to(np.asarray(scores, np.float64), count),
            np.broadcast_to(np.asarray(roles, np.int8), count),
            (None,) * count if masks is None else tuple(masks),
        )

    @classmethod
    def of_masks(cls, masks: Sequence[Patch], classes: Any, scores: Any = 1.0, roles: Any = COUNTED) -> Self:
        return cls.of([mask.box for mask in masks], classes, scores, roles, masks)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: Any) -> Self:
        """By their positions, or by a flag for each."""
        rows = np.arange(len(self))[chosen]
        masks = tuple(self.masks[row] for row in rows.tolist())
        return type(self)(self.boxes[rows], self.classes[rows], self.scores[rows], self.roles[rows], masks)

    @property
    def sides(self) -> np.ndarray:
        """Width and height."""
        return np.asarray(self.boxes[:, 2:] - self.boxes[:, :2])

    @property
    def areas(self) -> np.ndarray:
        """Of the mask, or without one of the box."""
        areas = self.sides.prod(axis=1)
        for row, mask in enumerate(self.masks):
            if mask is not None:
                areas[row] = np.count_nonzero(mask.where)
        return np.asarray(areas)

    @property
    def centres(self) -> np.ndarray:
        """The x and y of the mask's centre of mass, or without one of the box's middle."""
        centres = (self.boxes[:, :2] + self.boxes[:, 2:]) / 2
        for row, mask in enumerate(self.masks):
            if mask is not None:
                rows, columns = np.nonzero(mask.where)
                centres[row] = mask.left + columns.mean() + 0.5, mask.top + rows.mean() + 0.5
        return np.asarray(centres)

    def pixels_of(self, row: int) -> Patch:
        """Its mask, or without one all that its box touches."""
        if mask := self.masks[row]:
            return mask
        window = window_around(self.boxes[row : row + 1])
        return Patch(window.top, window.left, np.broadcast_to(True, window.size))

    def without_masks(self) -> Self:
        return replace(self, masks=(None,) * len(self))

    def seen_through(self, window: Window) -> Self:
        """As if the window were the image. What has no area left in it is gone."""
        frame = box_of(window)
        boxes = np.clip(self.boxes, np.tile(frame[:2], 2), np.tile(frame[2:], 2)) - np.tile(frame[:2], 2)
        masks = list(self.masks)
        for row, mask in enumerate(masks):
            if mask is not None:
                part = mask.within(window).tight()
                masks[row] = moved = Patch(part.top - window.top, part.left - window.left, part.where)
                boxes[row] = moved.box
        clipped = replace(self, boxes=boxes, masks=tuple(masks))
        return clipped[(clipped.sides > 0).all(axis=1)]

    def resized(self, size: Size, new_size: Size) -> Self:
        """With their image. Masks go by nearest neighbour, so a thin one may be left without a pixel."""
        if size == new_size:
            return self
        rows, columns = map(nearest_places, size, new_size)
        masks = tuple(None if mask is None else _resampled(mask, rows, columns) for mask in self.masks)
        ratios = np.divide(new_size, size)[::-1]
        return replace(self, boxes=self.boxes * np.tile(ratios, 2), masks=masks)


def _resampled(mask: Patch, rows: np.ndarray, columns: np.ndarray) -> Patch:
    """`rows` and `columns` say where each new one comes from."""
    left, top, right, bottom = mask.box
    first_row, last_row = np.searchsorted(rows, [top, bottom]).tolist()
    first_column, last_column = np.searchsorted(columns, [left, right]).tolist()
    where = mask.where[np.ix_(rows[first_row:last_row] - top, columns[first_column:last_column] - left)]
    return Patch(first_row, first_column, where)
