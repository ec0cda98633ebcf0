"""Scores of masks. To those of all pixels together it adds means over the samples, as medical imaging reports them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from runner.grid import Size
from runner.tasks.scores import Resampler
from runner.tasks.scores.classes import ClassScores
from runner.tasks.scores.surfaces import Distances, Surfaces, distances
from runner.tasks.shared.one_class import ClassEvaluator


@dataclass(frozen=True)
class MaskEvaluator(ClassEvaluator):
    first_foreground: int  # 1, or 0 where no class is a background

    def scores(self, watched_class: str = "") -> "MaskScores":
        return MaskScores(self.names, self.first_foreground, watched_class)

    def metrics_of_tallies(self, tallies: np.ndarray, watched_class: str) -> dict[str, float]:
        by_case = _overlaps(tallies[..., self.first_foreground :])
        return super().metrics_of_tallies(tallies, watched_class) | _means(by_case, np.ones(len(tallies)))


class _Volume:
    """The one that is being added."""

    def __init__(self, sample: int, size: Size, spacing: tuple[float, ...], first_class: int) -> None:
        self.sample = sample
        self.labelled = Surfaces(size, first_class)
        self.predicted = Surfaces(size, first_class)
        self._spacing = spacing
        self._diagonal = math.hypot(*np.multiply(size, spacing))

    def distances(self) -> dict[int, Distances]:
        labelled = self.labelled.points(self._spacing)
        predicted = self.predicted.points(self._spacing)
        return {key: distances(labelled.get(key), predicted.get(key), self._diagonal) for key in labelled | predicted}


class MaskScores(ClassScores):
    def __init__(self, names: Sequence[str], first_foreground: int, watched: str = "") -> None:
        super().__init__(names, dense=True, watched=watched)
        self._first = first_foreground
        self._volume: _Volume | None = None
        self._distances: dict[int, dict[int, Distances]] = {}  # by sample and class

    def expect(self, sample: int, size: Size, spacing: tuple[float, ...] | None) -> None:
        if len(size) == 3 and not (self._volume and self._volume.sample == sample):
            self._finish_volume()
            self._volume = _Volume(sample, size, spacing or (1.0, 1.0, 1.0), self._first)

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        super().add(sample, targets, predicted, counted)
        if self._volume:
            self._volume.labelled.add(np.where(counted, targets, -1)[0])
            self._volume.predicted.add(np.where(counted, predicted, -1)[0])

    def _finish_volume(self) -> None:
        if self._volume:
            self._distances[self._volume.sample] = self._volume.distances()
            self._volume = None

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._finish_volume()
        other._finish_volume()
        self._distances |= other._distances

    def by_case(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The samples' numbers; and by metric, samples × the classes of the foreground, with NaN for an absent one."""
        self._finish_volume()
        cells = self._cells()
        samples, rows = np.unique(cells.samples, return_inverse=True)
        shape = (len(samples), len(self.names))

        def total(classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return np.bincount(rows * shape[1] + classes, counts, math.prod(shape)).reshape(shape)

        hits = total(cells.actual, cells.counts * (cells.actual == cells.predicted))
        tallies = np.stack([hits, total(cells.actual, cells.counts), total(cells.predicted, cells.counts)], axis=1)
        figures = _overlaps(tallies[..., self._first :])
        if self._distances:
            table = np.full((len(samples), len(self.names), len(Distances._fields)), np.nan)
            for row, sample in enumerate(samples.tolist()):
                for class_id, of_class in self._distances[sample].items():
                    table[row, class_id] = of_class
            figures |= dict(zip(Distances._fields, np.moveaxis(table[:, self._first :], -1, 0), strict=True))
        return samples, figures

    def metrics(self) -> dict[str, float]:
        samples, figures = self.by_case()
        return super().metrics() | _means(figures, np.ones(len(samples)))

    def resampler(self) -> Resampler:
        pooled = super().resampler()
        samples, figures = self.by_case()
        return lambda draws: pooled(draws) | _means(figures, draws[samples])

    def details(self) -> dict[str, Any]:
        details = super().details()
        samples, figures = self.by_case()
        if self._distances:
            for name, values in figures.items():
                means = [math.nan] * self._first + _by_class(values, np.ones(len(samples))).tolist()
                for row, mean in zip(details["per_class"], means, strict=True):
                    row[name] = None if math.isnan(mean) else mean
        return details


def _overlaps(tallies: np.ndarray) -> dict[str, np.ndarray]:
    """From samples × a `ClassTotals`."""
    hits, actual, predicted = np.moveaxis(tallies, 1, 0)
    either = np.where(actual + predicted > 0, actual + predicted, np.nan)
    return {"foreground_dice": 2 * hits / either, "foreground_iou": hits / (either - hits)}


def _by_class(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    counts = times @ ~np.isnan(values)
    return np.asarray(times @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan))


def _means(figures: dict[str, np.ndarray], times: np.ndarray) -> dict[str, float]:
    """Over the samples and then over the classes, as nnU-Net takes them."""
    by_class = {name: _by_class(values, times) for name, values in figures.items()}
    return {name: float(np.nanmean(means)) for name, means in by_class.items() if not np.isnan(means).all()}
