"""Metrics, summed in 64 bits on the host so that they depend on neither batch size nor replicas."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

_MOST_PER_CLASS_METRICS = 50


class Scores(Protocol):
    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        """Adds a sample, or one of its parts. Only elements where `counted` is true count."""

    def metrics(self) -> dict[str, float]: ...

    def details(self) -> dict[str, Any]: ...

    def by_sample(self) -> dict[int, float]:
        """How badly each sample went; higher is worse."""


class ClassScores:
    """Everything follows from one confusion matrix for the whole split."""

    def __init__(self, names: Sequence[str], dense: bool) -> None:
        self.names, self.dense = names, dense
        self.confusion = np.zeros((len(names), len(names)), np.int64)  # actual × predicted
        self._errors: dict[int, list[int]] = defaultdict(lambda: [0, 0])

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        actual, guessed = targets[counted].astype(np.int64), predicted[counted]
        np.add.at(self.confusion.reshape(-1), actual * len(self.names) + guessed, 1)
        self._errors[sample][0] += int((actual != guessed).sum())
        self._errors[sample][1] += actual.size

    def _per_class(self) -> dict[str, np.ndarray]:
        """NaN for a class that is neither in the targets nor predicted."""
        hits = np.diag(self.confusion).astype(np.float64)
        actual, predicted = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        hits[actual + predicted == 0] = np.nan
        return {
            "iou": hits / np.maximum(actual + predicted - np.nan_to_num(hits), 1),
            "f1": 2 * hits / np.maximum(actual + predicted, 1),
            "precision": hits / np.maximum(predicted, 1),
            "recall": hits / np.maximum(actual, 1),
        }

    def metrics(self) -> dict[str, float]:
        if not self.confusion.any():
            return {}
        per_class = self._per_class()
        found = {name: float(np.nanmean(values)) for name, values in per_class.items()}
        found["accuracy"] = float(np.trace(self.confusion) / self.confusion.sum())
        miou = found.pop("iou")
        if self.dense:
            found |= {"miou": miou, "dice": found["f1"]}
        if len(self.names) <= _MOST_PER_CLASS_METRICS:
            key = "iou" if self.dense else "f1"
            values = zip(self.names, per_class[key].tolist(), strict=True)
            found |= {f"{key}/{name}": value for name, value in values if not math.isnan(value)}
        return found

    def details(self) -> dict[str, Any]:
        per_class = self._per_class()
        rows = [
            {"class": name, "support": int(self.confusion[index].sum())}
            | {key: None if np.isnan(values[index]) else float(values[index]) for key, values in per_class.items()}
            for index, name in enumerate(self.names)
        ]
        return {"per_class": rows, "confusion": self.confusion.tolist()}

    def by_sample(self) -> dict[int, float]:
        return {sample: wrong / total for sample, (wrong, total) in self._errors.items() if total}


class ValueScores:
    """Errors are pooled over the split; PSNR is a mean over images."""

    def __init__(self, peak: float) -> None:
        self.peak = peak
        self._sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3))  # |error|, error², count

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        error = predicted[counted].astype(np.float64) - targets[counted]
        if error.size:
            self._sums[sample] += np.abs(error).sum(), np.square(error).sum(), error.size

    def metrics(self) -> dict[str, float]:
        if not self._sums:
            return {}
        absolute, squared, count = np.array(list(self._sums.values())).T
        # A perfect image counts as 100 dB, not as infinity.
        psnr = -10 * np.log10(np.maximum(squared / count / self.peak**2, 1e-10))
        mse = float(squared.sum() / count.sum())
        return {"mae": float(absolute.sum() / count.sum()), "mse": mse, "rmse": mse**0.5, "psnr": float(psnr.mean())}

    def details(self) -> dict[str, Any]:
        return {}

    def by_sample(self) -> dict[int, float]:
        return {sample: float(sums[0] / sums[2]) for sample, sums in self._sums.items()}
