"""Scoring of masks."""

from dataclasses import dataclass

import numpy as np

from runner.tasks.segmentation.critic import MaskCritic
from runner.tasks.segmentation.scores import MaskScores, means, overlaps
from runner.tasks.shared.one_class import ClassEvaluator


@dataclass(frozen=True)
class MaskEvaluator(ClassEvaluator):
    first_foreground: int  # 1, or 0 where no class is a background

    def scores(self, watched_class: str = "") -> MaskScores:
        return MaskScores(self.names, self.first_foreground, watched_class)

    def metrics_of_tallies(self, tallies: np.ndarray, watched_class: str) -> dict[str, float]:
        by_case = overlaps(tallies[..., self.first_foreground :])
        return super().metrics_of_tallies(tallies, watched_class) | means(by_case, np.ones(len(tallies)))

    def critic(self) -> MaskCritic:
        return MaskCritic(self.names, self.shares, has_background=bool(self.first_foreground))
