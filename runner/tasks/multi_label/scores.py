"""Scores of any number of classes for each image, and the thresholds that decide which are predicted."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.chances import sigmoid
from runner.tasks.scores import Resampler, Row, Scores, by_class_columns, drawn_rows
from runner.tasks.scores.auc import Auc
from runner.tasks.scores.classes import by_class_name, class_rows

UNKNOWN = -1.0  # the target of a class that does not count for a sample
USUAL_THRESHOLD = 0.5
# With fewer validation samples of a class, a threshold of its own would only learn those by heart.
_FEWEST_FOR_OWN_THRESHOLD = 10


class LabelSetScores(Scores):
    """Means leave out a class that is neither in the targets nor predicted; `map`, one that is not in the targets."""

    error_name = "classes wrong"

    def __init__(self, names: Sequence[str], thresholds: Sequence[float], watched: str = "") -> None:
        self.names = names
        self._thresholds = np.array(thresholds)
        self._watched = watched
        self._actual: dict[int, np.ndarray] = {}
        self._logits: dict[int, np.ndarray] = {}

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        if counted[0]:
            self._actual[sample] = targets[0] > 0.5
            self._logits[sample] = np.where(targets[0] == UNKNOWN, np.nan, np.nan_to_num(predicted[0]))

    def merge(self, other: Self) -> None:
        self._actual |= other._actual
        self._logits |= other._logits

    def as_arrays(self) -> Arrays:
        return {
            "samples": np.array(list(self._actual)),
            "actual": np.array(list(self._actual.values())),
            "logits": np.array(list(self._logits.values())),
        }

    def restore(self, arrays: Arrays) -> None:
        self._actual = dict(zip(arrays["samples"].tolist(), arrays["actual"], strict=True))
        self._logits = dict(zip(self._actual, arrays["logits"], strict=True))

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Which classes each sample has, and their probabilities. Both are samples × classes.

        An unknown class is absent, with a probability of NaN, which reaches no threshold.
        """
        shape = (len(self._actual), len(self.names))
        actual = np.array(list(self._actual.values()), bool).reshape(shape)
        with np.errstate(invalid="ignore"):
            return actual, sigmoid(np.array(list(self._logits.values()), np.float64).reshape(shape))

    def _per_class(self, actual: np.ndarray, chances: np.ndarray) -> dict[str, np.ndarray]:
        guessed = chances >= self._thresholds
        present = actual.sum(axis=0)
        predicted = guessed.sum(axis=0)
        hits = np.where(present + predicted > 0, (actual & guessed).sum(axis=0), np.nan)
        return {
            "f1": 2 * hits / np.maximum(present + predicted, 1),
            "precision": hits / np.maximum(predicted, 1),
            "recall": hits / np.maximum(present, 1),
            "ap": np.array([_average_precision(*column) for column in zip(actual.T, chances.T, strict=True)]),
        }

    def metrics(self) -> dict[str, float]:
        actual, chances = self._arrays()
        per_class = self._per_class(actual, chances)
        auc = Auc(actual, chances).metrics(np.ones(len(actual)))
        return _means(per_class) | auc | by_class_name("f1", self.names, per_class["f1"], self._watched)

    def resampler(self) -> Resampler:
        actual, chances = self._arrays()
        samples = list(self._actual)
        auc = Auc(actual, chances)

        def metrics_of(draws: np.ndarray) -> dict[str, float]:
            rows = drawn_rows(samples, draws)
            return _means(self._per_class(actual[rows], chances[rows])) | auc.metrics(draws[samples])

        return metrics_of

    def details(self) -> dict[str, Any]:
        actual, chances = self._arrays()
        figures = self._per_class(actual, chances) | {"threshold": self._thresholds}
        return {"per_class": class_rows(self.names, actual.sum(axis=0), figures)}

    def by_sample(self) -> dict[int, float]:
        actual, chances = self._arrays()
        wrong = (actual != (chances >= self._thresholds)).sum(axis=1)
        return dict(zip(self._actual, map(float, wrong), strict=True))

    def rows(self) -> dict[int, Row]:
        names = np.array(self.names)
        rows: dict[int, Row] = {}
        for sample, actual, chances in zip(self._actual, *self._arrays(), strict=True):
            guessed = chances >= self._thresholds
            either = int(actual.sum() + guessed.sum())
            rows[sample] = {
                "f1": 2 * int((actual & guessed).sum()) / either if either else 1.0,
                "missed": ";".join(names[actual & ~guessed]),
                "wrong": ";".join(names[guessed & ~actual]),
                **by_class_columns("probability", self.names, chances),
            }
        return rows

    def best_thresholds(self) -> list[float]:
        """For each class the one with the best F1. Classes with few samples share the best for all together."""
        actual, chances = self._arrays()
        shared = _best_threshold(actual.ravel(), chances.ravel())
        thresholds = []
        for class_actual, class_chances in zip(actual.T, chances.T, strict=True):
            if class_actual.sum() >= _FEWEST_FOR_OWN_THRESHOLD:
                thresholds.append(_best_threshold(class_actual, class_chances))
            else:
                thresholds.append(shared)
        return thresholds


def _means(per_class: dict[str, np.ndarray]) -> dict[str, float]:
    means = {}
    for metric, values in per_class.items():
        if not np.isnan(values).all():
            name = "map" if metric == "ap" else metric
            means[name] = float(np.nanmean(values))
    return means


def _curve(actual: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each different probability from the highest down, how many samples reach it, and how many of those are right."""
    order = np.argsort(-chances, kind="stable")[: np.count_nonzero(~np.isnan(chances))]  # NaN sorts last
    ranked = chances[order]
    ends = np.flatnonzero(np.diff(ranked, append=-1))
    return ranked[ends], ends + 1, np.cumsum(actual[order])[ends]


def _average_precision(actual: np.ndarray, chances: np.ndarray) -> float:
    if not actual.any():
        return np.nan
    _, taken, hits = _curve(actual, chances)
    return float((np.diff(hits, prepend=0) * hits / taken).sum() / hits[-1])


def _best_threshold(actual: np.ndarray, chances: np.ndarray) -> float:
    """Halfway between the last probability that is taken and the next, which leaves room on both sides."""
    if not actual.any():
        return USUAL_THRESHOLD
    levels, taken, hits = _curve(actual, chances)
    best = int(np.argmax(hits / (taken + hits[-1])))  # half of F1
    next_level = np.append(levels, 0)[best + 1]
    return float((levels[best] + next_level) / 2)
