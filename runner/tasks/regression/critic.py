"""Suspects a measurement that is far from its prediction."""

from dataclasses import dataclass

import numpy as np

from runner.tasks.critic import Critic, Judgement

_FAR = 0.5  # standard deviations of the training targets


@dataclass(frozen=True)
class MeasurementCritic(Critic):
    score_name = "mae"

    names: tuple[str, ...]
    std: tuple[float, ...]

    def judge(self, target: np.ndarray, predicted: np.ndarray) -> Judgement:
        errors = np.abs(predicted - target)
        distances = errors / np.array(self.std)
        worst = int(distances.argmax())
        suspicion = float(distances[worst] / (distances[worst] + _FAR))
        if distances[worst] < _FAR:
            return Judgement(suspicion, "", "", float(errors.mean()))
        reason = f"{self.names[worst]} is {target[worst]:.4g}, and looks like {predicted[worst]:.4g}"
        return Judgement(suspicion, "another value", reason, float(errors.mean()))

    def as_values(self, target: np.ndarray) -> np.ndarray:
        return target
