"""Scoring of measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.tasks.evaluator import Baseline, Evaluator
from runner.tasks.regression.critic import MeasurementCritic
from runner.tasks.regression.scores import MeasurementScores
from runner.tasks.shared.values import mean_baseline


@dataclass(frozen=True)
class MeasurementEvaluator(Evaluator):
    names: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...] = (1.0,)

    def scores(self, watched_class: str = "") -> MeasurementScores:
        return MeasurementScores(self.names)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        return mean_baseline(self.mean, shape)

    def rows(self, details: dict[str, Any]) -> list[dict[str, Any]]:
        return list(details["per_output"])

    def critic(self) -> MeasurementCritic:
        return MeasurementCritic(self.names, self.std)
