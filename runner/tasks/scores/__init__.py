"""Metrics, summed in 64 bits on the host so that they depend on neither batch size nor replicas."""

import abc
from collections.abc import Callable
from typing import Any, Self

import numpy as np

MOST_PER_CLASS_METRICS = 50
# From how often each sample is drawn, by its number, to the metrics of that draw. Those of single classes are left out.
Resampler = Callable[[np.ndarray], dict[str, float]]


class Scores(abc.ABC):
    """Of one split."""

    error_name: str  # what `by_sample` gives, in words

    def expect(self, sample: int, size: tuple[int, ...], spacing: tuple[float, ...] | None) -> None:  # noqa: B027
        """Comes before each part of a sample that is added in strips at its own resolution."""

    @abc.abstractmethod
    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        """Adds a sample, or one of its parts, as a batch of one. Only elements where `counted` is true count."""

    @abc.abstractmethod
    def merge(self, other: Self) -> None:
        """Adds the scores of other samples. They come from another worker, so scores have to pickle."""

    @abc.abstractmethod
    def metrics(self) -> dict[str, float]: ...

    @abc.abstractmethod
    def details(self) -> dict[str, Any]:
        """What `scores.json` holds beyond the metrics."""

    @abc.abstractmethod
    def by_sample(self) -> dict[int, float]:
        """How badly each sample went; higher is worse."""

    def resampler(self) -> Resampler | None:
        """For bootstrap intervals. Scores without one get none."""
        return None

    @property
    def values_per_draw(self) -> int:
        """How many the resampler goes through, where that is more than an output for each sample."""
        return 0


def drawn_rows(samples: list[int], draws: np.ndarray) -> np.ndarray:
    """For arrays with a row for each of `samples`: each row's index, as often as its sample was drawn."""
    return np.repeat(np.arange(len(samples)), draws[samples])
