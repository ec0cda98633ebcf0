"""Adds up a split's loss and scores on the host, batch by batch."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.data.spec import weight_of
from runner.plan.schema import Plan
from runner.support.tensor import Arrays
from runner.tasks.scores import Scores


class MetricAccumulator:
    def __init__(self, plan: Plan) -> None:
        watched = plan.objective.watched_class
        self._main = plan.example.main
        self._scores = {name: parts.evaluator.scores(watched) for name, parts in plan.parts.items()}
        self.scores = self._scores[self._main]
        self._sums: dict[str, float] = defaultdict(float)
        self._weight = 0.0

    def add(self, samples: np.ndarray, targets: Arrays, predicted: Arrays, sums: Mapping[str, Any]) -> None:
        """The targets come with their weights. A batch's rows beyond `samples` only fill it."""
        for name, scores in self._scores.items():
            add_to_scores(scores, name, samples, targets, predicted)
        self.add_sums(targets, sums)

    def add_sums(self, targets: Arrays, sums: Mapping[str, Any]) -> None:
        self._weight += float(targets[weight_of(self._main)].sum(dtype=np.float64))
        for name, values in sums.items():
            self._sums[name] += float(np.sum(values, dtype=np.float64))

    def merge(self, other: "MetricAccumulator") -> None:
        for name, scores in self._scores.items():
            scores.merge(other._scores[name])
        self._weight += other._weight
        for name, total in other._sums.items():
            self._sums[name] += total

    def metrics(self, prefix: str) -> dict[str, float]:
        by_target = {name: scores.metrics() for name, scores in self._scores.items()}
        return named_metrics(prefix, self._sums, self._weight, by_target)


def add_to_scores(scores: Scores, name: str, samples: np.ndarray, targets: Arrays, predicted: Arrays) -> None:
    weight = targets[weight_of(name)]
    for row, sample in enumerate(samples.tolist()):
        part = slice(row, row + 1)
        scores.add(sample, targets[name][part], predicted[name][part], weight[part] > 0)


def named_metrics(
    prefix: str, sums: Mapping[str, float], weight: float, by_target: Mapping[str, dict[str, float]]
) -> dict[str, float]:
    """The metrics of any target but the first start with its name, as in `val/distance_mae`."""
    metrics = {name: total / weight for name, total in sums.items() if weight}
    for position, (target, of_target) in enumerate(by_target.items()):
        start = f"{target}_" if position else ""
        metrics |= {start + name: value for name, value in of_target.items()}
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
