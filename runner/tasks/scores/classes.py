"""Scores of one class for each image or pixel."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.scores import MOST_PER_CLASS_METRICS, Resampler, Scores

_MOST_CLASSES_IN_A_MATRIX = 500  # it grows with their square


class _Cells(NamedTuple):
    """Equally long arrays, with a place for each cell of each sample."""

    samples: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray


class ClassTotals(NamedTuple):
    """For each class: how often it was predicted rightly, was the target, and was predicted."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    def per_class(self) -> dict[str, np.ndarray]:
        """NaN for a class that is neither in the targets nor predicted."""
        either = self.actual + self.predicted
        hits = np.where(either == 0, np.nan, self.hits)
        return {
            "iou": hits / np.maximum(either - self.hits, 1),
            "f1": 2 * hits / np.maximum(either, 1),
            "precision": hits / np.maximum(self.predicted, 1),
            "recall": hits / np.maximum(self.actual, 1),
        }

    def means(self, dense: bool) -> dict[str, float]:
        if not self.actual.any():
            return {}
        means = {name: float(np.nanmean(values)) for name, values in self.per_class().items()}
        means["accuracy"] = float(self.hits.sum() / self.actual.sum())
        miou = means.pop("iou")
        if dense:
            means["miou"] = miou
            means["dice"] = means["f1"]
        return means

    def metrics(self, names: Sequence[str], dense: bool, watched: str) -> dict[str, float]:
        key = "iou" if dense else "f1"
        return self.means(dense) | by_class_name(key, names, self.per_class()[key], watched)


class ClassScores(Scores):
    """Everything follows from each sample's confusion matrix, of which only the cells in use are held."""

    error_name = "share wrong"

    def __init__(self, names: Sequence[str], dense: bool, watched: str = "") -> None:
        self.names = names
        self.dense = dense
        self._watched = watched
        self._entries = array("q")  # of four numbers each: sample, actual class, predicted class, count

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        pairs = targets[counted].astype(np.int64) * len(self.names) + predicted[counted]
        if len(self.names) ** 2 <= pairs.size:  # counting is then faster than sorting
            counts = np.bincount(pairs)
            cells = np.flatnonzero(counts)
            counts = counts[counts > 0]
        else:
            cells, counts = np.unique(pairs, return_counts=True)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            self._entries.extend((sample, *divmod(cell, len(self.names)), count))

    def merge(self, other: Self) -> None:
        self._entries += other._entries

    def as_arrays(self) -> Arrays:
        return {"cells": np.array(self._entries, np.int64)}

    def restore(self, arrays: Arrays) -> None:
        self._entries = array("q", arrays["cells"].tolist())

    def _cells(self) -> _Cells:
        return _Cells(*np.array(self._entries, np.int64).reshape(-1, 4).T)

    def _totals(self, cells: _Cells) -> ClassTotals:
        right = cells.counts * (cells.actual == cells.predicted)
        classes = len(self.names)
        return ClassTotals(
            np.bincount(cells.actual, right, classes),
            np.bincount(cells.actual, cells.counts, classes),
            np.bincount(cells.predicted, cells.counts, classes),
        )

    def metrics(self) -> dict[str, float]:
        return self._totals(self._cells()).metrics(self.names, self.dense, self._watched)

    def resampler(self) -> Resampler:
        cells = self._cells()

        def of_draws(draws: np.ndarray) -> dict[str, float]:
            drawn = cells._replace(counts=cells.counts * draws[cells.samples])
            return self._totals(drawn).means(self.dense)

        return of_draws

    def details(self) -> dict[str, Any]:
        cells = self._cells()
        classes = len(self.names)
        totals = self._totals(cells)
        rows = class_rows(self.names, totals.actual, totals.per_class())

        used, positions = np.unique(cells.actual * classes + cells.predicted, return_inverse=True)
        counts = np.bincount(positions, cells.counts).astype(np.int64)
        if classes > _MOST_CLASSES_IN_A_MATRIX:
            return {"per_class": rows, "confusion_cells": np.stack([*divmod(used, classes), counts], 1).tolist()}
        matrix = np.zeros(classes**2, np.int64)
        matrix[used] = counts
        return {"per_class": rows, "confusion": matrix.reshape(classes, classes).tolist()}

    def by_sample(self) -> dict[int, float]:
        cells = self._cells()
        wrong = np.bincount(cells.samples, cells.counts * (cells.actual != cells.predicted))
        totals = np.bincount(cells.samples, cells.counts)
        return {sample: float(wrong[sample] / totals[sample]) for sample in np.flatnonzero(totals).tolist()}


def by_class_name(metric: str, names: Sequence[str], values: np.ndarray, watched: str) -> dict[str, float]:
    """Metrics such as `f1/cat`. Of very many classes, only the watched one gets its own."""
    are_few = len(names) <= MOST_PER_CLASS_METRICS
    metrics = {}
    for name, value in zip(names, values.tolist(), strict=True):
        if (are_few or name == watched) and not math.isnan(value):
            metrics[f"{metric}/{name}"] = value
    return metrics


def class_rows(names: Sequence[str], support: np.ndarray, figures: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = []
    for index, name in enumerate(names):
        row: dict[str, Any] = {"class": name, "support": int(support[index])}
        for key, values in figures.items():
            row[key] = None if np.isnan(values[index]) else float(values[index])
        rows.append(row)
    return rows
