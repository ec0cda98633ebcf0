"""Which objects overlap, and by how much. The time grows with their number, and not with its square."""

import itertools
from typing import Any

import numpy as np

from runner.objects import Objects, Patch

# Boxes that share more of their union than this are taken for one object.
SAME_OBJECT = 0.6


def _tree(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.asarray(width.clip(min=0) * height.clip(min=0))


def box_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = shared_areas(first, second)
    return np.asarray(shared / (box_areas(first) + box_areas(second) - shared))


def overlapping_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the boxes that share some area, in the order of the first."""
    if not (len(first) and len(second)):
        return np.zeros(0, int), np.zeros(0, int)
    ours, theirs = _nearby(first, second)
    more_theirs, more_ours = _nearby(second, first)
    codes = np.unique(np.concatenate([ours, more_ours]) * len(second) + np.concatenate([theirs, more_theirs]))
    ours, theirs = np.divmod(codes, len(second))
    meet = shared_areas(first[ours], second[theirs]) > 0
    return ours[meet], theirs[meet]


def _nearby(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of two boxes that meet, the smaller has its middle within the larger's longest side of the larger's."""
    reach = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    lists = _tree(_middles(others)).query_ball_point(_middles(boxes), reach, p=np.inf)
    counts = list(map(len, lists))
    return np.repeat(np.arange(len(boxes)), counts), np.fromiter(itertools.chain.from_iterable(lists), int)


def _middles(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, :2] + boxes[:, 2:]) / 2)


def shared_pixels(first: Patch, second: Patch) -> int:
    ours = first.within(second.window).where
    theirs = second.within(first.window).where
    return int(np.count_nonzero(ours & theirs)) if ours.size else 0


def suppressed(boxes: np.ndarray, scores: np.ndarray, limit: float = SAME_OBJECT) -> np.ndarray:
    """Non-maximum suppression: the positions of the boxes that stay, best first."""
    if not len(boxes):
        return np.zeros(0, int)
    tree = _tree(boxes)
    # Boxes that overlap by the limit have no edge further apart than this.
    reach = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) * (1 - limit) / limit
    is_gone = np.zeros(len(boxes), bool)
    kept = []
    for position in np.argsort(-scores, kind="stable").tolist():
        if not is_gone[position]:
            kept.append(position)
            near = np.array(tree.query_ball_point(boxes[position], reach[position], p=np.inf), int)
            is_gone[near[box_ious(boxes[near], boxes[position]) > limit]] = True
    return np.array(kept, int)


def count_touching(objects: Objects) -> int:
    """How many masks touch another of their class."""
    from scipy import ndimage

    touching: set[int] = set()
    grown_boxes = objects.boxes + np.array([-1, -1, 1, 1])
    for ours, theirs in zip(*overlapping_pairs(grown_boxes, objects.boxes), strict=True):
        mask = objects.masks[ours]
        other = objects.masks[theirs]
        if ours < theirs and mask and other and objects.classes[ours] == objects.classes[theirs]:
            grown = Patch(mask.top - 1, mask.left - 1, ndimage.binary_dilation(np.pad(mask.where, 1)))
            if shared_pixels(grown, other):
                touching.update((ours, theirs))
    return len(touching)
