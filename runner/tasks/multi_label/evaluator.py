"""Scoring of several classes for each image, and the choice of their thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.tasks.evaluator import Baseline, Evaluator
from runner.tasks.multi_label.critic import LabelSetCritic
from runner.tasks.multi_label.scores import LabelSetScores
from runner.tasks.scores import Scores


@dataclass(frozen=True)
class LabelSetEvaluator(Evaluator):
    needs_calibration = True

    names: tuple[str, ...]
    thresholds: tuple[float, ...]
    shares: np.ndarray  # of the training samples

    def scores(self, watched_class: str = "") -> LabelSetScores:
        return LabelSetScores(self.names, self.thresholds, watched_class)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        shares = self.shares.clip(1e-6, 1 - 1e-6)
        return Baseline("each class's share in training", np.broadcast_to(np.log(shares / (1 - shares)), shape))

    def never_predicted(self, details: dict[str, Any]) -> list[str]:
        return [row["class"] for row in details["per_class"] if row["support"] and not row["recall"]]

    def rows(self, details: dict[str, Any]) -> list[dict[str, Any]]:
        return list(details["per_class"])

    def critic(self) -> LabelSetCritic:
        return LabelSetCritic(self.names, self.thresholds, self.shares)

    def calibration(self, validation: Scores | None) -> dict[str, Any]:
        chosen: Sequence[float] = self.thresholds
        if isinstance(validation, LabelSetScores):
            chosen = validation.best_thresholds()
        return {"thresholds": dict(zip(self.names, chosen, strict=True))}
