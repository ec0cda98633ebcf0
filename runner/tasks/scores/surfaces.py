"""How far the surfaces of predicted structures lie from the labelled ones, as MedPy defines it."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from runner.grid import Size

_MOST_POINTS = 2_000_000  # of one surface; a larger one is thinned out
_MOST_MEASURED = 200_000


class Distances(NamedTuple):
    hd95: float  # the 95th percentile of the distances from each surface to the other
    assd: float  # their mean


class Surfaces:
    """The voxels of each class that have a neighbour of another, collected strip by strip."""

    def __init__(self, size: Size, first_class: int) -> None:
        self._size = size
        self._first_class = first_class
        self._held = np.full((1, *size[1:]), -1, np.int16)  # the last plane that is done, and one that is not
        self._depth = 0
        self._places: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, ids: np.ndarray) -> None:
        planes = np.concatenate([self._held, ids.astype(np.int16)])
        inner = planes[1:-1]
        is_surface = (inner != planes[:-2]) | (inner != planes[2:])
        for axis in (1, 2):
            changes = np.diff(inner, axis=axis, prepend=np.int16(-1), append=np.int16(-1)) != 0
            is_surface |= np.delete(changes, 0, axis) | np.delete(changes, -1, axis)
        places = np.flatnonzero(is_surface & (inner >= self._first_class))
        classes = inner.ravel()[places]
        for class_id in np.unique(classes).tolist():
            self._places[class_id].append(places[classes == class_id] + self._depth * math.prod(self._size[1:]))
        self._depth += len(inner)
        self._held = planes[-2:].copy()

    def points(self, spacing: tuple[float, ...]) -> dict[int, np.ndarray]:
        """By class, once all strips are in."""
        self.add(np.full((1, *self._size[1:]), -1))
        points = {}
        for class_id, parts in self._places.items():
            places = _thinned(np.concatenate(parts), _MOST_POINTS)
            points[class_id] = np.stack(np.unravel_index(places, self._size), axis=1) * spacing
        return points


class SurfaceDistances:
    """Of one volume."""

    metrics = Distances._fields

    def __init__(self, size: Size, spacing: tuple[float, ...], classes: int, first_class: int) -> None:
        self._labelled = Surfaces(size, first_class)
        self._predicted = Surfaces(size, first_class)
        self._spacing = spacing
        self._classes = classes
        self._diagonal = math.hypot(*np.multiply(size, spacing))

    def add(self, labelled: np.ndarray, predicted: np.ndarray) -> None:
        self._labelled.add(labelled)
        self._predicted.add(predicted)

    def table(self) -> np.ndarray:
        """Classes × metrics, once all strips are in. NaN for a class that neither has."""
        labelled = self._labelled.points(self._spacing)
        predicted = self._predicted.points(self._spacing)
        table = np.full((self._classes, len(self.metrics)), np.nan)
        for class_id in labelled | predicted:
            table[class_id] = distances(labelled.get(class_id), predicted.get(class_id), self._diagonal)
        return table


def _thinned(values: np.ndarray, most: int) -> np.ndarray:
    return values[:: math.ceil(len(values) / most)]


def distances(labelled: np.ndarray | None, predicted: np.ndarray | None, diagonal: float) -> Distances:
    """A structure that only one of the two has is as far off as can be."""
    from scipy.spatial import KDTree

    if labelled is None or predicted is None:
        return Distances(diagonal, diagonal)
    step = math.ceil((len(labelled) + len(predicted)) / _MOST_MEASURED)
    both_ways = np.concatenate(
        [KDTree(labelled).query(predicted[::step])[0], KDTree(predicted).query(labelled[::step])[0]]
    )
    return Distances(float(np.percentile(both_ways, 95)), float(both_ways.mean()))
