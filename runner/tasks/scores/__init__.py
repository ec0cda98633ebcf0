"""Metrics, summed in 64 bits on the host so that they depend on neither batch size nor replicas."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from runner.support.tensor import Arrays

MOST_PER_CLASS_METRICS = 50
Row = dict[str, float | str]  # by column; NaN leaves a cell empty
# From how often each sample is drawn, by its number, to the metrics of that draw. Those of single classes are left out.
Resampler = Callable[[np.ndarray], dict[str, float]]


class Scores(abc.ABC):
    """Of one split."""

    error_name: str  # what `by_sample` gives, in words
    shares_of_samples: tuple[str, ...] = ()  # the metrics that count each sample as right or wrong

    def expect(self, size: tuple[int, ...], spacing: tuple[float, ...] | None) -> None:  # noqa: B027
        """Comes before samples of this size are added at their own resolution, whole or in strips."""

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

    def rows(self) -> dict[int, Row]:
        """Each sample's own scores, for `samples.csv`."""
        return {sample: {"error": error} for sample, error in self.by_sample().items()}

    def as_arrays(self) -> Arrays:
        """All that was added. It is stored with a run, so that runs can be compared without their data."""
        return {}

    def restore(self, arrays: Arrays) -> None:  # noqa: B027
        """Fills empty scores from `as_arrays`."""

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


def by_class_columns(metric: str, names: Sequence[str], values: np.ndarray) -> Row:
    """Columns such as `iou/road`, unless the classes are very many."""
    if len(names) > MOST_PER_CLASS_METRICS:
        return {}
    return {f"{metric}/{name}": value for name, value in zip(names, values.tolist(), strict=True)}
