"""Scores of predicted numbers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner.tasks.scores import MOST_PER_CLASS_METRICS, Resampler, Scores, drawn_rows
from runner.tasks.scores.similarity import ssim_sums

_MOST_POINTS = 500


class PixelScores(Scores):
    """Errors are pooled over the split; PSNR and SSIM are means over images."""

    error_name = "mean absolute error"

    def __init__(self, peak: float, as_written: Callable[[np.ndarray], np.ndarray] = np.asarray) -> None:
        self.peak, self._as_written = peak, as_written
        self._sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3))  # |error|, error², count
        self._similarities: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))  # sum, count

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        written = self._as_written(predicted)
        error = written[counted].astype(np.float64) - targets[counted]
        similar, windows = ssim_sums(written[0] / self.peak, targets[0] / self.peak, counted[0])
        if windows:
            self._similarities[sample] += similar, windows
        if error.size:
            self._sums[sample] += np.abs(error).sum(), np.square(error).sum(), error.size

    def _rows(self) -> np.ndarray:
        """For each sample: its sums, and then those of its similarity."""
        rows = [(*sums, *self._similarities.get(sample, (0, 0))) for sample, sums in self._sums.items()]
        return np.array(rows).reshape(-1, 5)

    def _metrics_of(self, rows: np.ndarray) -> dict[str, float]:
        if not len(rows):
            return {}
        absolute, squared, count, similar, windows = rows.T
        # A perfect image counts as 100 dB, not as infinity.
        psnr = -10 * np.log10(np.maximum(squared / count / self.peak**2, 1e-10))
        mse = float(squared.sum() / count.sum())
        found = {"mae": float(absolute.sum() / count.sum()), "mse": mse, "rmse": mse**0.5, "psnr": float(psnr.mean())}
        if windows.any():
            found["ssim"] = float(np.mean(similar[windows > 0] / windows[windows > 0]))
        return found

    def metrics(self) -> dict[str, float]:
        return self._metrics_of(self._rows())

    def resampler(self) -> Resampler:
        rows, samples = self._rows(), list(self._sums)
        return lambda draws: self._metrics_of(rows[drawn_rows(samples, draws)])

    def details(self) -> dict[str, Any]:
        return {}

    def by_sample(self) -> dict[int, float]:
        return {sample: float(absolute / count) for sample, (absolute, _, count) in self._sums.items()}


class MeasurementScores(Scores):
    """Each metric is a plain mean over the outputs, as in scikit-learn."""

    error_name = "mean absolute error"

    def __init__(self, names: Sequence[str], as_written: Callable[[np.ndarray], np.ndarray] = np.asarray) -> None:
        self.names, self._as_written = names, as_written
        self._pairs: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        if counted[0]:
            self._pairs[sample] = targets[0].astype(np.float64), self._as_written(predicted[0]).astype(np.float64)

    def _arrays(self) -> np.ndarray:
        """Targets and predictions, each samples × outputs."""
        return np.array(list(self._pairs.values())).reshape(-1, 2, len(self.names)).swapaxes(0, 1)

    def _per_output(self, actual: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        squared, variance = np.square(predicted - actual).mean(axis=0), actual.var(axis=0)
        found = {"mae": np.abs(predicted - actual).mean(axis=0), "mse": squared, "rmse": np.sqrt(squared)}
        if len(actual) > 1:
            # Where the targets are all alike, a perfect prediction scores 1 and any other 0.
            unexplained = np.divide(squared, variance, out=np.sign(squared), where=variance > 0)
            found["r2"] = 1 - unexplained
        return found

    def metrics(self) -> dict[str, float]:
        if not self._pairs:
            return {}
        per_output = self._per_output(*self._arrays())
        found = {metric: float(values.mean()) for metric, values in per_output.items()}
        if 1 < len(self.names) <= MOST_PER_CLASS_METRICS:
            found |= {f"mae/{name}": value for name, value in zip(self.names, per_output["mae"].tolist(), strict=True)}
        return found

    def resampler(self) -> Resampler:
        arrays, samples = self._arrays(), list(self._pairs)

        def metrics_of(draws: np.ndarray) -> dict[str, float]:
            per_output = self._per_output(*arrays[:, drawn_rows(samples, draws)])
            return {metric: float(values.mean()) for metric, values in per_output.items()}

        return metrics_of

    def details(self) -> dict[str, Any]:
        if not self._pairs:
            return {"per_output": []}
        per_output = self._per_output(*self._arrays())
        rows = [
            {"output": name} | {metric: float(values[index]) for metric, values in per_output.items()}
            for index, name in enumerate(self.names)
        ]
        actual, predicted = self._arrays()[:, :: -(-len(self._pairs) // _MOST_POINTS)]
        return {"per_output": rows, "points": {"actual": actual.tolist(), "predicted": predicted.tolist()}}

    def by_sample(self) -> dict[int, float]:
        return {sample: float(np.abs(predicted - actual).mean()) for sample, (actual, predicted) in self._pairs.items()}
