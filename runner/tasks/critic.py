"""What a prediction says about a sample's label, and how sure it is. An `Evaluator` gives one for `runner review`.

A prediction here is probabilities or values, or objects, including those below their threshold.
"""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.grid import Size

_SHARE_WRONG = 0.1  # of the labels, before any is looked at


class Judgement(NamedTuple):
    suspicion: float  # from 0 to 1
    kind: str  # what is suspected, in words that many samples share; empty if nothing is
    reason: str  # the same for this sample
    score: float  # the critic's `score_name`
    classes: Sequence[int] = ()  # that the label has
    confusion: Mapping[tuple[int, int], int] = {}  # by labelled and predicted class


class Critic(abc.ABC):
    score_name: str
    has_confidence = False

    @property
    def confusion_names(self) -> Sequence[str]:
        """Empty if judgements have no confusion."""
        return ()

    @abc.abstractmethod
    def judge(self, target: Any, predicted: Any) -> Judgement: ...

    def confidence(self, predicted: Any) -> float:
        """From 0 to 1."""
        return math.nan

    def as_values(self, target: np.ndarray) -> np.ndarray | None:
        """A target as the perfect prediction, with NaN in its gaps. None if a linear model could not learn it."""
        return None

    def errors(self, target: Any, predicted: Any, size: Size) -> np.ndarray:
        """For a target on a grid of this size: from 0 where the two agree to 1."""
        raise NotImplementedError


def chance_of_a_slip(by_chance: float, by_model: float) -> float:
    """By Bayes' rule, from the logarithms of how likely a label is at random, and for this image."""
    odds_against = math.log((1 - _SHARE_WRONG) / _SHARE_WRONG) + by_model - by_chance
    return float(np.exp(-np.logaddexp(0, odds_against)))


def logarithm(chances: Any) -> Any:
    return np.log(np.maximum(chances, 1e-12))
