"""Scoring of one class for each image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.support.tensor import Tensor
from runner.tasks.classification.critic import LabelCritic
from runner.tasks.classification.scores import LabelScores
from runner.tasks.evaluator import Baseline
from runner.tasks.shared.one_class import ClassEvaluator


@dataclass(frozen=True)
class LabelEvaluator(ClassEvaluator):
    def predicted(self, outputs: Tensor, ops: Any = np) -> Tensor:
        return outputs

    def scores(self, watched_class: str = "") -> LabelScores:
        return LabelScores(self.names, watched_class)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        return Baseline("the commonest class", np.broadcast_to(np.log1p(self.counts), (*shape, len(self.counts))))

    def critic(self) -> LabelCritic:
        return LabelCritic(self.names, self.shares)
