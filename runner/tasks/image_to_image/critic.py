"""Suspects a target image of being shifted or blank, or of belonging to another input."""

from dataclasses import dataclass

import numpy as np

from runner.grid import Size
from runner.tasks.critic import Critic, Judgement
from runner.tasks.shared.shifts import best_shift, thinning_step

_WORTH_SAYING = 0.3
_NOISE = 0.01  # of the variance
_FULL_ERROR = 0.25  # of the peak


@dataclass(frozen=True)
class PictureCritic(Critic):
    score_name = "mae"

    peak: float

    def judge(self, target: np.ndarray, predicted: np.ndarray) -> Judgement:
        is_counted = ~np.isnan(target).any(axis=-1)
        if not is_counted.any():
            return Judgement(0, "", "", np.nan)
        actual = target[is_counted].astype(np.float64)
        errors = predicted[is_counted] - actual
        variance = actual.var(axis=0).sum() + predicted[is_counted].var(axis=0).sum() + (self.peak / 255) ** 2
        misfit = float(np.square(errors).sum(axis=-1).mean())
        unexplained = misfit / (misfit + variance / 2)

        # (a - b)² is a² - 2ab + b², which is a sum of products.
        step = thinning_step(is_counted.shape)
        thinned = (slice(None, None, step),) * is_counted.ndim
        weight = is_counted[thinned][..., None]
        ours = np.nan_to_num(target[thinned] - actual.mean(axis=0))
        theirs = predicted[thinned] - actual.mean(axis=0)
        labelled = np.concatenate([ours**2, ours, np.ones_like(ours)], axis=-1) * weight
        costs = np.concatenate([np.ones_like(theirs), -2 * theirs, theirs**2], axis=-1)
        shift = best_shift(labelled, costs, step, _NOISE * variance * weight.size)

        if shift.explained > _WORTH_SAYING:
            kind, reason = "shifted", str(shift)
        elif unexplained < _WORTH_SAYING:
            kind = reason = ""
        elif not np.ptp(actual, axis=0).any():
            kind, reason = "empty", "the target has one value"
        else:
            kind, reason = "another picture", "the target is unlike the prediction"
        return Judgement(max(unexplained, min(shift.explained, 1)), kind, reason, float(np.abs(errors).mean()))

    def errors(self, target: np.ndarray, predicted: np.ndarray, size: Size) -> np.ndarray:
        errors = np.nan_to_num(np.abs(predicted - target).mean(axis=-1))
        return np.asarray(np.minimum(errors / (_FULL_ERROR * self.peak), 1))
