"""Scores of masks. To those of all pixels together it adds means over the samples, as medical imaging reports them."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from runner.grid import Size
from runner.support.tensor import Arrays
from runner.tasks.scores import Resampler, Row, by_class_columns
from runner.tasks.scores.boundaries import BoundaryMatches
from runner.tasks.scores.classes import ClassScores
from runner.tasks.scores.surfaces import SurfaceDistances


class MaskScores(ClassScores):
    """Outlines are scored only where `expect` says that samples come whole, or in strips from the top."""

    def __init__(self, names: Sequence[str], first_foreground: int, watched: str = "") -> None:
        super().__init__(names, dense=True, watched=watched)
        self._first = first_foreground
        self._grid: tuple[Size, tuple[float, ...] | None] | None = None
        self._open: tuple[int, BoundaryMatches | SurfaceDistances] | None = None  # the sample that is being added
        self._outline_metrics: tuple[str, ...] = ()
        self._outlines: dict[int, np.ndarray] = {}  # by sample: classes × those metrics

    def expect(self, size: Size, spacing: tuple[float, ...] | None) -> None:
        self._grid = size, spacing

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        super().add(sample, targets, predicted, counted)
        if not self._grid:
            return
        if not self._open or self._open[0] != sample:
            self._close()
            self._open = sample, self._new_outlines(*self._grid)
        self._open[1].add(np.where(counted, targets, -1)[0], np.where(counted, predicted, -1)[0])

    def _new_outlines(self, size: Size, spacing: tuple[float, ...] | None) -> BoundaryMatches | SurfaceDistances:
        if len(size) == 2:
            return BoundaryMatches(size[1], len(self.names))
        return SurfaceDistances(size, spacing or (1.0, 1.0, 1.0), len(self.names), self._first)

    def _close(self) -> None:
        if self._open:
            sample, outlines = self._open
            self._outline_metrics = outlines.metrics
            self._outlines[sample] = outlines.table()
            self._open = None

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._close()
        other._close()
        self._outline_metrics = self._outline_metrics or other._outline_metrics
        self._outlines |= other._outlines

    def as_arrays(self) -> Arrays:
        self._close()
        return super().as_arrays() | {
            "outline_metrics": np.array(self._outline_metrics),
            "outlined": np.array(list(self._outlines)),
            "outlines": np.array(list(self._outlines.values())),
        }

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._outline_metrics = tuple(arrays["outline_metrics"].tolist())
        self._outlines = dict(zip(arrays["outlined"].tolist(), arrays["outlines"], strict=True))

    def _tallies(self) -> tuple[np.ndarray, np.ndarray]:
        """The samples' numbers, and samples × a `ClassTotals`."""
        cells = self._cells()
        samples, rows = np.unique(cells.samples, return_inverse=True)
        shape = (len(samples), len(self.names))

        def total(classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return np.bincount(rows * shape[1] + classes, counts, math.prod(shape)).reshape(shape)

        hits = total(cells.actual, cells.counts * (cells.actual == cells.predicted))
        return samples, np.stack([hits, total(cells.actual, cells.counts), total(cells.predicted, cells.counts)], 1)

    def by_case(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The samples' numbers; and by metric, samples × the classes of the foreground, with NaN for an absent one."""
        self._close()
        samples, tallies = self._tallies()
        figures = overlaps(tallies[..., self._first :])
        if self._outlines and len(samples):
            table = np.array([self._outlines[sample][self._first :] for sample in samples.tolist()])
            figures |= dict(zip(self._outline_metrics, np.moveaxis(table, -1, 0), strict=True))
        return samples, figures

    def metrics(self) -> dict[str, float]:
        samples, figures = self.by_case()
        return super().metrics() | means(figures, np.ones(len(samples)))

    def resampler(self) -> Resampler:
        pooled = super().resampler()
        samples, figures = self.by_case()
        return lambda draws: pooled(draws) | means(figures, draws[samples])

    def details(self) -> dict[str, Any]:
        details = super().details()
        samples, figures = self.by_case()
        if self._outline_metrics == SurfaceDistances.metrics:
            for name, values in figures.items():
                by_class = [math.nan] * self._first + _by_class(values, np.ones(len(samples))).tolist()
                for row, mean in zip(details["per_class"], by_class, strict=True):
                    row[name] = None if math.isnan(mean) else mean
        return details

    def rows(self) -> dict[int, Row]:
        samples, figures = self.by_case()
        _, tallies = self._tallies()
        dice, iou = overlaps(tallies).values()
        rows: dict[int, Row] = {}
        for row, sample in enumerate(samples.tolist()):
            hits, actual, _ = tallies[row].sum(axis=1)
            own = means({name: values[row, None] for name, values in figures.items()}, np.ones(1))
            rows[sample] = {
                "miou": float(np.nanmean(iou[row])),
                "accuracy": float(hits / actual),
                **{name: own.get(name, math.nan) for name in figures},
                **by_class_columns("iou", self.names, iou[row]),
                **by_class_columns("dice", self.names, dice[row]),
            }
        return rows


def overlaps(tallies: np.ndarray) -> dict[str, np.ndarray]:
    """From samples × a `ClassTotals`."""
    hits, actual, predicted = np.moveaxis(tallies, 1, 0)
    either = np.where(actual + predicted > 0, actual + predicted, np.nan)
    return {"foreground_dice": 2 * hits / either, "foreground_iou": hits / (either - hits)}


def _by_class(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    counts = times @ ~np.isnan(values)
    return np.asarray(times @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan))


def means(figures: dict[str, np.ndarray], times: np.ndarray) -> dict[str, float]:
    """Over the samples and then over the classes, as nnU-Net takes them."""
    by_class = {name: _by_class(values, times) for name, values in figures.items()}
    return {name: float(np.nanmean(values)) for name, values in by_class.items() if not np.isnan(values).all()}
