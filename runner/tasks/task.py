"""A task is four parts: its targets, and for each target an objective, an evaluator and a writer.

The targets are planned for a data set and stored in the plan. The other parts are made from them. A check imports no
Keras, so a method that needs it imports it itself.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runner.data.labels.formats import RasterFormat, TargetFormat
from runner.tasks.evaluator import Evaluator
from runner.tasks.objective import Objective
from runner.tasks.targets import Targets
from runner.tasks.writer import Writer

# Changes after which only a label for the whole image is still right.
KEYS_FOR_LABELS = ("augment.randaugment", "augment.mixup", "augment.cutmix")


class Parts(NamedTuple):
    """Of one target."""

    objective: Objective
    evaluator: Evaluator
    writer: Writer


@dataclass(frozen=True)
class Task:
    """All that is known before any data is read."""

    name: str
    target_format: TargetFormat  # what a target is in the user's data
    targets: type[Targets]
    parts: Callable[[Any], dict[str, Parts]]  # from the planned targets; by the name of each
    head: str  # the raw outputs, in words
    model: str  # the default
    losses: tuple[str, ...]
    default_losses: tuple[str, ...]
    metrics: Mapping[str, str]  # name → min or max; the first picks the best weights
    class_metric: str | None = None  # the metric that each class has, as in val/iou/road
    augment: Mapping[str, object] = field(default_factory=dict)  # what cannot change the right answer
    raw_metrics: tuple[str, ...] = ()  # of `metrics`: those of `Objective.metrics`, which have no baseline
    own_keys: tuple[str, ...] = ()  # config keys that only some tasks use, and this one does

    @property
    def dense(self) -> bool:
        """Whether the targets lie on the input's grid."""
        return isinstance(self.target_format, RasterFormat)

    @property
    def finds_objects(self) -> bool:
        return isinstance(self.target_format, RasterFormat) and self.target_format.takes_objects

    @property
    def unit(self) -> str:
        """What there is a target for, in the plural."""
        if self.finds_objects:
            return "objects"
        return "pixels" if self.dense else "samples"

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))
