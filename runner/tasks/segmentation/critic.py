"""Suspects a mask of being shifted or empty, or of giving a region another class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.data.spec import IGNORED
from runner.grid import Size
from runner.tasks.critic import Critic, Judgement
from runner.tasks.shared.shifts import Shift, best_shift, thinning_step

_SMALL_REGION = 0.02  # of the pixels; a model misses such regions even where the label is right
_PLAIN_REGRET = 0.6  # as of 80% against 20%
_NOISE = 0.01  # of the pixels
_WORTH_SAYING = 0.3
_LEAST_IN_A_CELL = 0.001  # of the pixels, for a sample to be found under that cell of the confusion matrix


@dataclass(frozen=True)
class MaskCritic(Critic):
    score_name = "miou"
    has_confidence = True

    names: tuple[str, ...]
    shares: np.ndarray  # of the training pixels
    has_background: bool

    @property
    def confusion_names(self) -> Sequence[str]:
        return self.names

    def judge(self, target: np.ndarray, predicted: np.ndarray) -> Judgement:
        is_counted = target != IGNORED
        if not is_counted.any():
            return Judgement(0, "", "", np.nan)
        best = predicted.argmax(axis=-1)
        labels = target[is_counted]
        # Only the classes that occur are compared, as there may be thousands.
        present, (labelled, guessed) = np.unique(np.stack([labels, best[is_counted]]), return_inverse=True)
        cells = labelled * len(present) + guessed

        def matrix(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(cells, weights, len(present) ** 2).reshape(len(present), -1) / len(cells)

        shares = matrix(None)
        # By how much the model prefers its own class. That is little along an outline, and wherever it is in doubt.
        regrets = predicted.max(axis=-1) - np.take_along_axis(predicted, target[..., None], axis=-1)[..., 0]
        small = np.minimum(_SMALL_REGION, self.shares[present] / 2)
        regions = np.minimum((shares.sum(axis=1) + small)[:, None], shares.sum(axis=0) + small)
        evidence = matrix(np.minimum(regrets[is_counted] / _PLAIN_REGRET, 1)) / regions
        row, column = divmod(int(evidence.argmax()), len(present))

        shift = self._shift(target, predicted)
        if shift.explained > max(evidence.max(), _WORTH_SAYING) / 2:
            kind, reason = "shifted", str(shift)
        elif evidence.max() > _WORTH_SAYING:
            is_empty = bool((labels == 0).all())
            kind, reason = self._in_words(present[row], present[column], shares[row, column], is_empty)
        else:
            kind = reason = ""

        hits = np.diag(shares)
        confusion = {
            (int(present[actual]), int(present[other])): round(shares[actual, other] * len(cells))
            for actual, other in np.argwhere(shares >= _LEAST_IN_A_CELL)
        }
        return Judgement(
            suspicion=1 - float(np.prod(1 - evidence)) * (1 - min(shift.explained, 1)),
            kind=kind,
            reason=reason,
            score=float(np.mean(hits / (shares.sum(axis=0) + shares.sum(axis=1) - hits))),
            classes=present[shares.any(axis=1)].tolist(),
            confusion=confusion,
        )

    def _shift(self, target: np.ndarray, predicted: np.ndarray) -> Shift:
        step = thinning_step(target.shape)
        thinned = (slice(None, None, step),) * target.ndim
        target = target[thinned]
        predicted = predicted[thinned]
        classes = np.unique(target[target != IGNORED])
        if len(classes) < 2:
            return Shift((0,) * target.ndim, 0)
        regrets = predicted.max(axis=-1, keepdims=True) - predicted[..., classes]
        return best_shift((target[..., None] == classes).astype(np.float32), regrets, step, _NOISE * target.size)

    def _in_words(self, labelled: int, predicted: int, share: float, is_empty: bool) -> tuple[str, str]:
        where = f"{share:.1%} of the pixels"
        if is_empty:
            return "empty", f"the mask is all {self.names[labelled]}, and {where} look like {self.names[predicted]}"
        if self.has_background and labelled == 0:
            return "missing object", f"{where} look like {self.names[predicted]}, and have no label"
        kind = "extra object" if self.has_background and predicted == 0 else "another class"
        return kind, f"{where} are labelled {self.names[labelled]}, and look like {self.names[predicted]}"

    def confidence(self, predicted: np.ndarray) -> float:
        """Each class counts by the root of its area, so that a wide background does not hide all doubt."""
        chances = predicted.reshape(-1, predicted.shape[-1])
        best = chances.argmax(axis=-1)
        return float(np.average(chances.max(axis=-1), weights=np.bincount(best)[best] ** -0.5))

    def as_values(self, target: np.ndarray) -> np.ndarray:
        ids = target[..., None]
        return np.where(ids == IGNORED, np.float32(np.nan), ids == np.arange(len(self.names)))

    def errors(self, target: np.ndarray, predicted: np.ndarray, size: Size) -> np.ndarray:
        return np.asarray((target != IGNORED) & (target != predicted.argmax(axis=-1)), np.float32)
