"""Scoring of objects, and the choice of the score from which one is reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.support.tensor import Tensor
from runner.tasks.evaluator import Baseline, Evaluator
from runner.tasks.objects.critic import ObjectCritic
from runner.tasks.objects.decoding import IS_ON_OBJECT, condensed
from runner.tasks.objects.scores import ObjectScores
from runner.tasks.scores import Scores

NOTHING = "finding nothing"


@dataclass(frozen=True)
class ObjectEvaluator(Evaluator):
    needs_calibration = True

    names: tuple[str, ...]
    thresholds: tuple[float, ...]
    with_masks: bool

    def predicted(self, outputs: Tensor, ops: Any = np) -> Tensor:
        return condensed(outputs, ops)

    def scores(self, watched_class: str = "") -> ObjectScores:
        return ObjectScores(self.names, self.thresholds, self.with_masks, watched_class)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        return Baseline(NOTHING, np.zeros((*shape[:-1], IS_ON_OBJECT + 1), np.float32))

    def never_predicted(self, details: dict[str, Any]) -> list[str]:
        return [row["class"] for row in details["per_class"] if row["support"] and not row["recall"]]

    def rows(self, details: dict[str, Any]) -> list[dict[str, Any]]:
        return list(details["per_class"])

    def critic(self) -> ObjectCritic:
        return ObjectCritic(self.names, self.thresholds)

    def calibration(self, validation: Scores | None) -> dict[str, Any]:
        chosen: Sequence[float] = self.thresholds
        if isinstance(validation, ObjectScores):
            chosen = validation.best_thresholds()
        return {"thresholds": dict(zip(self.names, chosen, strict=True))}
