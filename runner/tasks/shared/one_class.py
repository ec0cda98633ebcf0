"""Training and scoring of a target that is exactly one of the classes."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from runner.support.tensor import Tensor
from runner.tasks.evaluator import Baseline, Evaluator
from runner.tasks.objective import Head, Loss, Objective
from runner.tasks.scores.classes import ClassScores, ClassTotals


@dataclass(frozen=True)
class ClassObjective(Objective):
    activation = "softmax"
    losses: ClassVar[tuple[str, ...]] = ("cross_entropy", "focal")

    classes: int
    class_weights: tuple[float, ...] | None = None

    def takes_one_channel(self, head: Head) -> bool:
        """One sigmoid is the probability of the second of two classes."""
        return head.activation == "sigmoid" and self.classes == 2

    def raw_outputs(self, x: Tensor, head: Head) -> Tensor:
        from runner.tasks.shared import raw_outputs

        return raw_outputs.class_logits(x, head)

    def loss(self, name: str, args: dict[str, Any]) -> Loss:
        from runner.tasks.shared import losses

        return self.weighted(functools.partial(losses.OF_ONE_CLASS[name], **args))

    def weighted(self, loss: Loss) -> Loss:
        from runner.tasks.shared import losses

        return losses.weighted_by_class(loss, self.class_weights) if self.class_weights else loss


@dataclass(frozen=True)
class ClassEvaluator(Evaluator):
    names: tuple[str, ...]
    counts: tuple[int, ...]  # in training
    with_iou: bool

    @property
    def shares(self) -> np.ndarray:
        """None is 0."""
        counts = np.add(self.counts, 1)
        return np.asarray(counts / counts.sum())

    def predicted(self, outputs: Tensor, ops: Any = np) -> Tensor:
        return ops.argmax(outputs, axis=-1)

    def scores(self, watched_class: str = "") -> ClassScores:
        return ClassScores(self.names, dense=self.with_iou, watched=watched_class)

    def tallies(self, targets: Tensor, predicted: Tensor, counted: Tensor, ops: Any) -> Tensor | None:
        """Batch × a `ClassTotals`. By comparing and summing, as a scatter is slow on a TPU."""
        if len(targets.shape) == 1:
            return None  # a label is smaller than its tallies
        by_example = (targets.shape[0], 1, -1)
        predicted = ops.cast(predicted, "int32")
        classes = np.arange(len(self.names), dtype=np.int32)[:, None]

        def histogram(ids: Tensor, where: Tensor) -> Tensor:
            kept = ops.reshape(ops.where(where, ids, -1), by_example)
            return ops.sum(ops.cast(ops.equal(kept, classes), "int32"), axis=-1)

        hits = histogram(targets, counted & ops.equal(targets, predicted))
        return ops.stack([hits, histogram(targets, counted), histogram(predicted, counted)], axis=1)

    def metrics_of_tallies(self, tallies: np.ndarray, watched_class: str) -> dict[str, float]:
        return ClassTotals(*tallies.sum(axis=0)).metrics(self.names, self.with_iou, watched_class)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        return Baseline("the commonest class", np.broadcast_to(np.argmax(self.counts), shape))

    def never_predicted(self, details: dict[str, Any]) -> list[str]:
        if "confusion" in details:
            predicted = set(np.flatnonzero(np.sum(details["confusion"], axis=0)).tolist())
        else:
            predicted = {column for _, column, _ in details["confusion_cells"]}
        rows = enumerate(details["per_class"])
        return [row["class"] for index, row in rows if row["support"] and index not in predicted]

    def rows(self, details: dict[str, Any]) -> list[dict[str, Any]]:
        rows = [dict(row) for row in details["per_class"]]
        if not self.with_iou:
            for row in rows:
                row.pop("iou", None)
        return rows
