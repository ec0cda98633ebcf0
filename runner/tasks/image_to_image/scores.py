"""Scores of predicted images."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.image_to_image.similarity import ssim_sums
from runner.tasks.scores import Resampler, Row, Scores, drawn_rows


class PixelScores(Scores):
    """Errors are pooled over the split; PSNR and SSIM are means over images."""

    error_name = "mean absolute error"

    def __init__(self, peak: float, as_written: Callable[[np.ndarray], np.ndarray] = np.asarray) -> None:
        self.peak = peak
        self._as_written = as_written
        self._sums: dict[int, np.ndarray] = defaultdict(partial(np.zeros, 3))  # |error|, error², count
        self._similarities: dict[int, np.ndarray] = defaultdict(partial(np.zeros, 2))  # sum, count

    def add(self, sample: int, targets: np.ndarray, predicted: np.ndarray, counted: np.ndarray) -> None:
        written = self._as_written(predicted)
        error = written[counted].astype(np.float64) - targets[counted]
        similar, windows = ssim_sums(written[0] / self.peak, targets[0] / self.peak, counted[0])
        if windows:
            self._similarities[sample] += similar, windows
        if error.size:
            self._sums[sample] += np.abs(error).sum(), np.square(error).sum(), error.size

    def merge(self, other: Self) -> None:
        self._sums |= other._sums
        self._similarities |= other._similarities

    def as_arrays(self) -> Arrays:
        return {"samples": np.array(list(self._sums)), "sums": self._tallies()}

    def restore(self, arrays: Arrays) -> None:
        for sample, sums in zip(arrays["samples"].tolist(), arrays["sums"], strict=True):
            self._sums[sample], self._similarities[sample] = np.split(sums, [3])

    def rows(self) -> dict[int, Row]:
        by_sample = zip(self._sums, self._tallies(), strict=True)
        return {sample: {**pixel_metrics(sums[None], self.peak)} for sample, sums in by_sample}

    def _tallies(self) -> np.ndarray:
        """For each sample: its sums, and then those of its similarity."""
        rows = [(*sums, *self._similarities.get(sample, (0, 0))) for sample, sums in self._sums.items()]
        return np.array(rows).reshape(-1, 5)

    def metrics(self) -> dict[str, float]:
        return pixel_metrics(self._tallies(), self.peak)

    def resampler(self) -> Resampler:
        rows = self._tallies()
        samples = list(self._sums)
        return lambda draws: pixel_metrics(rows[drawn_rows(samples, draws)], self.peak)

    def details(self) -> dict[str, Any]:
        return {}

    def by_sample(self) -> dict[int, float]:
        return {sample: float(absolute / count) for sample, (absolute, _, count) in self._sums.items()}


def pixel_metrics(rows: np.ndarray, peak: float) -> dict[str, float]:
    """Each sample's row holds its sums of |error| and error², their count, and its `ssim_sums`."""
    if not len(rows):
        return {}
    absolute, squared, count, similar, windows = rows.T
    # A perfect image counts as 100 dB, not as infinity.
    psnr = -10 * np.log10(np.maximum(squared / count / peak**2, 1e-10))
    mse = float(squared.sum() / count.sum())
    metrics = {"mae": float(absolute.sum() / count.sum()), "mse": mse, "rmse": mse**0.5, "psnr": float(psnr.mean())}
    if windows.any():
        metrics["ssim"] = float(np.mean(similar[windows > 0] / windows[windows > 0]))
    return metrics
