"""Scores of predicted measurements."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.scores import MOST_PER_CLASS_METRICS, Resampler, Row, Scores, by_class_columns, drawn_rows

_MOST_POINTS = 500


class MeasurementScores(Scores):
    """Each metric is a plain mean over the outputs, as in scikit-learn."""

    error_name = "mean absolute error"

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._pairs: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        if counted[0]:
            self._pairs[sample] = targets[0].astype(np.float64), predicted[0].astype(np.float64)

    def merge(self, other: Self) -> None:
        self._pairs |= other._pairs

    def as_arrays(self) -> Arrays:
        return {"samples": np.array(list(self._pairs)), "pairs": self._arrays()}

    def restore(self, arrays: Arrays) -> None:
        self._pairs = dict(zip(arrays["samples"].tolist(), zip(*arrays["pairs"], strict=True), strict=True))

    def _arrays(self) -> np.ndarray:
        """Targets and predictions, each samples × outputs."""
        return np.array(list(self._pairs.values())).reshape(-1, 2, len(self.names)).swapaxes(0, 1)

    def _per_output(self, actual: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        squared = np.square(predicted - actual).mean(axis=0)
        variance = actual.var(axis=0)
        metrics = {"mae": np.abs(predicted - actual).mean(axis=0), "mse": squared, "rmse": np.sqrt(squared)}
        if len(actual) > 1:
            # Where the targets are all alike, a perfect prediction scores 1 and any other 0.
            unexplained = np.divide(squared, variance, out=np.sign(squared), where=variance > 0)
            metrics["r2"] = 1 - unexplained
        return metrics

    def metrics(self) -> dict[str, float]:
        if not self._pairs:
            return {}
        per_output = self._per_output(*self._arrays())
        metrics = {metric: float(values.mean()) for metric, values in per_output.items()}
        if 1 < len(self.names) <= MOST_PER_CLASS_METRICS:
            metrics |= {
                f"mae/{name}": value for name, value in zip(self.names, per_output["mae"].tolist(), strict=True)
            }
        return metrics

    def resampler(self) -> Resampler:
        arrays = self._arrays()
        samples = list(self._pairs)

        def metrics_of(draws: np.ndarray) -> dict[str, float]:
            per_output = self._per_output(*arrays[:, drawn_rows(samples, draws)])
            return {metric: float(values.mean()) for metric, values in per_output.items()}

        return metrics_of

    def details(self) -> dict[str, Any]:
        if not self._pairs:
            return {"per_output": []}
        per_output = self._per_output(*self._arrays())
        rows = []
        for index, name in enumerate(self.names):
            figures = {metric: float(values[index]) for metric, values in per_output.items()}
            rows.append({"output": name} | figures)
        stride = math.ceil(len(self._pairs) / _MOST_POINTS)
        actual, predicted = self._arrays()[:, ::stride]
        return {"per_output": rows, "points": {"actual": actual.tolist(), "predicted": predicted.tolist()}}

    def by_sample(self) -> dict[int, float]:
        return {sample: float(np.abs(predicted - actual).mean()) for sample, (actual, predicted) in self._pairs.items()}

    def rows(self) -> dict[int, Row]:
        errors = self.by_sample()
        rows: dict[int, Row] = {}
        for sample, (actual, predicted) in self._pairs.items():
            rows[sample] = {
                "mae": errors[sample],
                **by_class_columns("label", self.names, actual),
                **by_class_columns("predicted", self.names, predicted),
            }
        return rows
