"""The F1 score of the outlines in a plane (Csurka et al., 2013), collected strip by strip."""

import itertools
import math

import numpy as np

TOLERANCE = 2  # pixels
_CONTEXT = TOLERANCE + 1
_OFFSETS = [
    offset
    for offset in itertools.product(range(-TOLERANCE, TOLERANCE + 1), repeat=2)
    if math.hypot(*offset) <= TOLERANCE
]
_NONE = -1


class BoundaryMatches:
    """An outline is where a class meets another. The image's edge and what is ignored make none."""

    metrics = ("boundary_f1",)

    def __init__(self, width: int, classes: int) -> None:
        self._held = np.full((2, _CONTEXT, width), _NONE, np.int16)  # the last rows of the label and the prediction
        self._pixels = np.zeros((2, classes))
        self._matched = np.zeros((2, classes))

    def add(self, labelled: np.ndarray, predicted: np.ndarray) -> None:
        rows = np.concatenate([self._held, np.stack([labelled, predicted]).astype(np.int16)], axis=1)
        self._held = rows[:, -2 * _CONTEXT :].copy()
        outlines = np.pad(_outlines(rows), ((0, 0), (0, 0), (TOLERANCE, TOLERANCE)), constant_values=_NONE)
        for side, (own, other) in enumerate((outlines, outlines[::-1])):
            down, across = np.nonzero(own[_CONTEXT:-_CONTEXT] != _NONE)
            down += _CONTEXT
            classes = own[down, across]
            is_matched = np.zeros(len(classes), bool)
            for lower, further in _OFFSETS:
                is_matched |= other[down + lower, across + further] == classes
            self._pixels[side] += np.bincount(classes, minlength=self._pixels.shape[1])
            self._matched[side] += np.bincount(classes, is_matched, self._pixels.shape[1])

    def table(self) -> np.ndarray:
        """Classes × metrics, once all strips are in. NaN for a class that has no outline in either."""
        self.add(*np.full((2, _CONTEXT, self._held.shape[-1]), _NONE))
        recall, precision = self._matched / np.maximum(self._pixels, 1)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        return np.where(self._pixels.any(axis=0), f1, np.nan)[:, None]


def _outlines(ids: np.ndarray) -> np.ndarray:
    """Each pixel on an outline keeps its class."""
    is_outline = np.zeros(ids.shape, bool)
    for first, second in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:, :, :-1], np.s_[:, :, 1:])):
        differ = (ids[first] != ids[second]) & (ids[first] != _NONE) & (ids[second] != _NONE)
        is_outline[first] |= differ
        is_outline[second] |= differ
    return np.where(is_outline, ids, np.int16(_NONE))
