"""The third part of a task: how the outputs for one target are scored."""

import abc
from typing import Any, ClassVar, NamedTuple

import numpy as np

from runner.support.tensor import Tensor
from runner.tasks.critic import Critic
from runner.tasks.scores import Scores


class Baseline(NamedTuple):
    """Doing nothing."""

    name: str
    predicted: np.ndarray  # as `Evaluator.predicted` would give it


class Evaluator(abc.ABC):
    needs_calibration: ClassVar[bool] = False

    def predicted(self, outputs: Tensor, ops: Any = np) -> Tensor:
        """What `scores` and the pictures take. `ops` is NumPy, or `keras.ops` on the device."""
        return outputs

    @abc.abstractmethod
    def scores(self, watched_class: str = "") -> Scores:
        """Empty scores for one split. `watched_class` gets its own metric however many classes there are."""

    def tallies(self, targets: Tensor, predicted: Tensor, counted: Tensor, ops: Any) -> Tensor | None:
        """On the device, in validation: sums for each example, which add up over the parts of a sample.

        Only they then cross to the host. With None, the targets and predictions cross, and go into `scores`.
        """
        return None

    def metrics_of_tallies(self, tallies: np.ndarray, watched_class: str) -> dict[str, float]:
        """What `scores` would give, from the tallies of each sample."""
        raise NotImplementedError

    @abc.abstractmethod
    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        """For a batch of raw images, whose targets have this shape."""

    def never_predicted(self, details: dict[str, Any]) -> list[str]:
        """The classes that a split has, and that the model never predicted in it."""
        return []

    def rows(self, details: dict[str, Any]) -> list[dict[str, Any]]:
        """The table of a split's details: a row for each class or output, named in its first cell."""
        return []

    def critic(self) -> Critic | None:
        """Without one, a task's labels cannot be reviewed."""
        return None

    def calibration(self, validation: Scores | None) -> dict[str, Any]:
        """What is chosen on validation once the weights stand, as fields of the run's result."""
        return {}
