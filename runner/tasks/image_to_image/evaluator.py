"""Scoring of predicted images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.support.tensor import Tensor
from runner.tasks.evaluator import Baseline, Evaluator
from runner.tasks.image_to_image.critic import PictureCritic
from runner.tasks.image_to_image.scores import PixelScores, pixel_metrics
from runner.tasks.image_to_image.similarity import ssim_sums_in_step
from runner.tasks.shared.values import mean_baseline


@dataclass(frozen=True)
class PictureEvaluator(Evaluator):
    mean: tuple[float, ...]
    peak: float
    as_written: Callable[[np.ndarray], np.ndarray] = np.asarray  # scores are of what a file would hold
    restores: bool = False
    rounded: Callable[[Tensor, Any], Tensor] | None = None  # `as_written` on the device

    def scores(self, watched_class: str = "") -> PixelScores:
        return PixelScores(self.peak, self.as_written)

    def tallies(self, targets: Tensor, predicted: Tensor, counted: Tensor, ops: Any) -> Tensor:
        """Batch × a row of `pixel_metrics`."""
        axes = tuple(range(1, len(targets.shape)))
        written = self.rounded(predicted, ops) if self.rounded else predicted
        counted = counted[..., None]
        error = ops.where(counted, written - targets, 0)
        count = ops.sum(ops.cast(counted, "float32"), axis=axes) * targets.shape[-1]
        similar, windows = ssim_sums_in_step(written / self.peak, targets / self.peak, counted, ops)
        absolute = ops.sum(ops.abs(error), axis=axes)
        squared = ops.sum(ops.square(error), axis=axes)
        return ops.stack([absolute, squared, count, similar, windows], axis=1)

    def metrics_of_tallies(self, tallies: np.ndarray, watched_class: str) -> dict[str, float]:
        counts = tallies[:, 2]
        return pixel_metrics(tallies[counts > 0], self.peak)

    def baseline(self, images: np.ndarray, shape: tuple[int, ...]) -> Baseline:
        if self.restores and images.shape == shape:
            return Baseline("the input itself", np.where(np.isnan(images), self.mean, images))
        return mean_baseline(self.mean, shape)

    def critic(self) -> PictureCritic:
        return PictureCritic(self.peak)
