"""Suspects an image of lacking a class that it shows, or of having one that it does not."""

from dataclasses import dataclass

import numpy as np

from runner.tasks.critic import Critic, Judgement, chance_of_a_slip, logarithm
from runner.tasks.multi_label.scores import UNKNOWN


@dataclass(frozen=True)
class LabelSetCritic(Critic):
    score_name = "f1"
    has_confidence = True

    names: tuple[str, ...]
    thresholds: tuple[float, ...]
    shares: np.ndarray  # of the training samples

    def judge(self, target: np.ndarray, predicted: np.ndarray) -> Judgement:
        is_known = target != UNKNOWN
        has = target > 0.5
        shows = is_known & (predicted >= np.array(self.thresholds))

        def likelihood(chances: np.ndarray) -> float:
            return float(logarithm(np.where(has, chances, 1 - chances))[is_known].sum())

        names = np.array(self.names)
        missing = ", ".join(names[shows & ~has])
        spare = ", ".join(names[has & ~shows])
        if missing and spare:
            kind, reason = "another class", f"labelled {spare}, and looks like {missing}"
        elif missing:
            kind, reason = "missing class", f"seems to show {missing}"
        elif spare:
            kind, reason = "extra class", f"does not seem to show {spare}"
        else:
            kind = reason = ""
        either = int(has.sum() + shows.sum())
        f1 = 2 * int((has & shows).sum()) / either if either else 1.0
        suspicion = chance_of_a_slip(likelihood(self.shares.clip(1e-3, 1 - 1e-3)), likelihood(predicted))
        return Judgement(suspicion, kind, reason, f1, np.flatnonzero(has).tolist())

    def confidence(self, predicted: np.ndarray) -> float:
        """In its least certain class."""
        return float(np.maximum(predicted, 1 - predicted).min())

    def as_values(self, target: np.ndarray) -> np.ndarray:
        return np.where(target == UNKNOWN, self.shares, target)
