"""Scores of found objects. Average precision is COCO's, without its limit of 100 objects in an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from runner.objects import COUNTED, DIFFICULT, Objects
from runner.support.tensor import Arrays
from runner.tasks.objects import decoding
from runner.tasks.objects.matching import LEAST_IOUS, NEITHER, RIGHT, WRONG, outcomes
from runner.tasks.scores import Resampler, Row, Scores, by_class_columns
from runner.tasks.scores.classes import by_class_name, class_rows

USUAL_THRESHOLD = 0.4
_RECALLS = np.linspace(0, 1, 101)
_FEWEST_FOR_OWN_THRESHOLD = 30  # validation objects of a class


class _Found(NamedTuple):
    """Each array has a row for each found object."""

    samples: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    outcomes: np.ndarray


class _Tally(NamedTuple):
    """Each is samples × classes, at the thresholds and an IoU of 0.5."""

    labelled: np.ndarray
    right: np.ndarray
    wrong: np.ndarray


class ObjectScores(Scores):
    error_name = "objects missed or wrong"

    def __init__(self, names: Sequence[str], thresholds: Sequence[float], with_masks: bool, watched: str = "") -> None:
        self.names = names
        self._thresholds = np.array(thresholds)
        self._with_masks = with_masks
        self._watched = watched
        self._labelled: dict[int, np.ndarray] = {}  # by sample: how many of each class
        self._parts: list[_Found] = []

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        """A window, as validation during training gives it. An object belongs to the window that holds its core."""
        is_counted = counted[0, ..., None]
        size = counted.shape[1:]
        labelled = decoding.objects_in_field(np.where(is_counted, targets[0], 0), self._with_masks)
        labelled = replace(labelled, roles=np.where(labelled.scores < 1, DIFFICULT, COUNTED))
        found = decoding.decoded([np.where(is_counted, predicted[0], 0)], size, size, self._with_masks)
        self.add_objects(sample, labelled, found)

    def add_objects(self, sample: int, labelled: Objects, found: Objects) -> None:
        counts = np.bincount(labelled.classes[labelled.roles == COUNTED].astype(int), minlength=len(self.names))
        self._labelled[sample] = self._labelled.get(sample, 0) + counts
        samples = np.full(len(found), sample)
        self._parts.append(_Found(samples, found.classes.astype(int), found.scores, outcomes(found, labelled)))

    def merge(self, other: Self) -> None:
        self._labelled |= other._labelled
        self._parts += other._parts

    def as_arrays(self) -> Arrays:
        found = _Found(*map(np.concatenate, zip(*self._parts, strict=True)))
        labelled = {"numbers": np.array(list(self._labelled)), "labelled": np.array(list(self._labelled.values()))}
        return labelled | found._asdict()

    def restore(self, arrays: Arrays) -> None:
        self._labelled = dict(zip(arrays["numbers"].tolist(), arrays["labelled"], strict=True))
        self._parts = [_Found(*(arrays[name] for name in _Found._fields))]

    def _found(self) -> _Found:
        """By class, and the best first. A sample is named by its position among those that were added."""
        found = _Found(*map(np.concatenate, zip(*self._parts, strict=True)))
        positions = np.zeros(max(self._labelled) + 1, int)
        positions[list(self._labelled)] = range(len(self._labelled))
        order = np.lexsort((-found.scores, found.classes))
        return _Found(*(values[order] for values in found._replace(samples=positions[found.samples])))

    def _tally(self, found: _Found) -> _Tally:
        labelled = np.array(list(self._labelled.values()))
        is_taken = found.scores >= self._thresholds[found.classes]

        def count(outcome: int) -> np.ndarray:
            chosen = is_taken & (found.outcomes[:, 0] == outcome)
            cells = found.samples[chosen] * len(self.names) + found.classes[chosen]
            return np.bincount(cells, minlength=labelled.size).reshape(labelled.shape)

        return _Tally(labelled, count(RIGHT), count(WRONG))

    def metrics(self) -> dict[str, float]:
        if not self._parts:
            return {}
        found = self._found()
        tally = self._tally(found)
        once = np.ones(len(self._labelled), int)
        precisions = _average_precisions(found, tally, once)
        return _overall(precisions, tally, once) | by_class_name("ap", self.names, precisions.mean(1), self._watched)

    def resampler(self) -> Resampler:
        found = self._found()
        tally = self._tally(found)

        def of_draws(draws: np.ndarray) -> dict[str, float]:
            times = draws[list(self._labelled)]
            return _overall(_average_precisions(found, tally, times), tally, times)

        return of_draws

    @property
    def values_per_draw(self) -> int:
        return len(LEAST_IOUS) * sum(len(part.scores) for part in self._parts)

    def details(self) -> dict[str, Any]:
        found = self._found()
        tally = self._tally(found)
        precisions = _average_precisions(found, tally, np.ones(len(self._labelled), int))
        labelled, right, wrong = (counts.sum(axis=0) for counts in tally)
        figures = {"ap": precisions.mean(axis=1), "ap50": precisions[:, 0]} | _shares(labelled, right, wrong)
        return {"per_class": class_rows(self.names, labelled, figures | {"threshold": self._thresholds})}

    def by_sample(self) -> dict[int, float]:
        labelled, right, wrong = self._tally(self._found())
        return dict(zip(self._labelled, map(float, (labelled - right + wrong).sum(axis=1)), strict=True))

    def rows(self) -> dict[int, Row]:
        rows: dict[int, Row] = {}
        for sample, labelled, right, wrong in zip(self._labelled, *self._tally(self._found()), strict=True):
            overall = _shares(labelled.sum(), right.sum(), wrong.sum())
            rows[sample] = {
                **{name: float(share) for name, share in overall.items()},
                "labelled": int(labelled.sum()),
                "missed": int((labelled - right).sum()),
                "wrong": int(wrong.sum()),
                **by_class_columns("f1", self.names, _shares(labelled, right, wrong)["f1"]),
            }
        return rows

    def best_thresholds(self) -> list[float]:
        """For each class the one with the best F1. Classes with few objects share the best for all together."""
        found = self._found()
        labelled = self._tally(found).labelled.sum(axis=0)
        shared = _best_threshold(found.scores, found.outcomes[:, 0], labelled.sum())
        thresholds = []
        for class_id, count in enumerate(labelled.tolist()):
            own = found.classes == class_id
            has_enough = count >= _FEWEST_FOR_OWN_THRESHOLD
            thresholds.append(
                _best_threshold(found.scores[own], found.outcomes[own, 0], count) if has_enough else shared
            )
        return thresholds


def _average_precisions(found: _Found, tally: _Tally, times: np.ndarray) -> np.ndarray:
    """Classes × IoUs, with each sample counted so many times. NaN for a class that has no labelled object."""
    labelled = times @ tally.labelled
    ends = np.searchsorted(found.classes, np.arange(len(labelled) + 1))
    result = np.full((len(labelled), len(LEAST_IOUS)), np.nan)
    for class_id in np.flatnonzero(labelled).tolist():
        own = slice(ends[class_id], ends[class_id + 1])
        weights = times[found.samples[own]]
        right = np.cumsum((found.outcomes[own].T == RIGHT) * weights, axis=1)
        judged = np.cumsum((found.outcomes[own].T != NEITHER) * weights, axis=1)
        precision = np.pad(right / np.maximum(judged, 1), ((0, 0), (0, 1)))
        best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        for level, recall in enumerate(right / labelled[class_id]):
            result[class_id, level] = best_from_here[level, np.searchsorted(recall, _RECALLS)].mean()
    return result


def _shares(labelled: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> dict[str, np.ndarray]:
    """NaN where nothing is labelled or found."""
    hits = np.where(labelled + wrong > 0, right, np.nan)
    return {
        "f1": 2 * hits / np.maximum(labelled + right + wrong, 1),
        "jaccard": hits / np.maximum(labelled + wrong, 1),
        "precision": hits / np.maximum(right + wrong, 1),
        "recall": hits / np.maximum(labelled, 1),
    }


def _overall(precisions: np.ndarray, tally: _Tally, times: np.ndarray) -> dict[str, float]:
    """Average precision is a mean over the classes. The others pool all objects."""
    labelled, right, wrong = (counts.sum(axis=1) for counts in tally)
    metrics = {}
    if times @ labelled:
        metrics = {"ap": float(np.nanmean(precisions)), "ap50": float(np.nanmean(precisions[:, 0]))}
        metrics |= {
            name: float(share) for name, share in _shares(times @ labelled, times @ right, times @ wrong).items()
        }
    return metrics | {"count_error": float(np.average(np.abs(right + wrong - labelled), weights=times))}


def _best_threshold(scores: np.ndarray, outcome: np.ndarray, labelled: int) -> float:
    """Halfway between the last score that is taken and the next."""
    if not (outcome == RIGHT).any():
        return USUAL_THRESHOLD
    order = np.argsort(-scores, kind="stable")
    half_f1 = np.cumsum(outcome[order] == RIGHT) / (np.cumsum(outcome[order] != NEITHER) + labelled)
    best = int(half_f1.argmax())
    return float(np.append(scores[order], decoding.LEAST_SCORE)[best : best + 2].mean())
