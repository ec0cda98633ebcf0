"""Scores of one class for each image. To those of the predicted classes it adds what needs their probabilities."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.chances import softmax
from runner.tasks.scores import MOST_PER_CLASS_METRICS, Resampler, Row
from runner.tasks.scores.auc import Auc
from runner.tasks.scores.classes import ClassScores


class LabelScores(ClassScores):
    shares_of_samples = ("accuracy",)

    def __init__(self, names: Sequence[str], watched: str = "") -> None:
        super().__init__(names, dense=False, watched=watched)
        self._has_auc = len(names) <= MOST_PER_CLASS_METRICS
        # For each cell: the probability of the label, the highest one, and for the AUC that of each class.
        self._chances: list[np.ndarray] = []

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        """`predicted` are logits."""
        if not counted[0]:
            return
        super().add(sample, targets, predicted.argmax(axis=-1), counted)
        chances = softmax(np.nan_to_num(predicted[0]).astype(np.float64))
        self._chances.append(np.concatenate([[chances[targets[0]], chances.max()], chances if self._has_auc else []]))

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._chances += other._chances

    def as_arrays(self) -> Arrays:
        return super().as_arrays() | {"chances": np.array(self._chances)}

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._chances = list(arrays["chances"])

    def _auc(self) -> Auc | None:
        if not (self._has_auc and self._chances):
            return None
        return Auc(self._cells().actual[:, None] == np.arange(len(self.names)), np.array(self._chances)[:, 2:])

    def metrics(self) -> dict[str, float]:
        auc = self._auc()
        return super().metrics() | (auc.metrics(np.ones(len(self._chances))) if auc else {})

    def resampler(self) -> Resampler:
        of_classes = super().resampler()
        auc = self._auc()
        samples = self._cells().samples
        return lambda draws: of_classes(draws) | (auc.metrics(draws[samples]) if auc else {})

    def rows(self) -> dict[int, Row]:
        cells = self._cells()
        rows: dict[int, Row] = {}
        for sample, actual, predicted, chances in zip(
            cells.samples.tolist(), cells.actual, cells.predicted, self._chances, strict=True
        ):
            rows[sample] = {
                "accuracy": int(actual == predicted),
                "label": self.names[actual],
                "predicted": self.names[predicted],
                "label_probability": float(chances[0]),
                "confidence": float(chances[1]),
            }
        return rows
