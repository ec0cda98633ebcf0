"""Suspects an image of being in another class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.tasks.critic import Critic, Judgement, chance_of_a_slip, logarithm


@dataclass(frozen=True)
class LabelCritic(Critic):
    score_name = "label_probability"
    has_confidence = True

    names: tuple[str, ...]
    shares: np.ndarray  # in training

    @property
    def confusion_names(self) -> Sequence[str]:
        return self.names

    def judge(self, target: np.ndarray, predicted: np.ndarray) -> Judgement:
        label = int(target)
        best = int(predicted.argmax())
        # A model that is torn between classes says nothing against a label that it finds likelier than chance.
        differs = best != label and predicted[label] < self.shares[label]
        return Judgement(
            suspicion=chance_of_a_slip(logarithm(self.shares[label]), logarithm(predicted[label])),
            kind="another class" if differs else "",
            reason=f"labelled {self.names[label]}, and looks like {self.names[best]}" if differs else "",
            score=float(predicted[label]),
            classes=[label],
            confusion={(label, best): 1},
        )

    def confidence(self, predicted: np.ndarray) -> float:
        return float(predicted.max())

    def as_values(self, target: np.ndarray) -> np.ndarray:
        return np.asarray(np.arange(len(self.names)) == target, np.float32)
