"""Predictions for the samples that a run was trained on, and may know by heart: a probe on its frozen features."""

import math
from collections.abc import Sequence

import numpy as np

from runner.data.opener import Opener
from runner.data.sample import Sample
from runner.grid import Size, Window, as_size
from runner.io.raster import Raster, ReadOptions
from runner.plan.schema import Plan
from runner.resampling import resampled
from runner.review import seen
from runner.review.features import Features
from runner.review.probe import FOLDS, Probe
from runner.support.parallel import in_threads
from runner.support.progress import Progress
from runner.tasks.critic import Critic

_MOST_ROWS = 60_000  # samples or tokens that the probe is fitted to
_FEWEST_ROWS = 4 * FOLDS


class SecondOpinion:
    def __init__(self, features: Features, probe: Probe, folds: dict[str, int]) -> None:
        self._features = features
        self._probe = probe
        self._folds = folds

    @classmethod
    def fitted(
        cls,
        features: Features,
        samples: Sequence[Sample],
        units: Sequence[int],
        plan: Plan,
        critic: Critic,
        options: ReadOptions,
        progress: Progress,
    ) -> "SecondOpinion | None":
        """None where a probe cannot learn the task, or has too little to learn from. A unit shares a fold."""
        if max(units) + 1 < FOLDS:
            return None
        folds = {sample.id: unit % FOLDS for sample, unit in zip(samples, units, strict=True)}
        chosen = samples[:: math.ceil(len(samples) / _MOST_ROWS)]
        most_of_each = _MOST_ROWS // len(chosen)

        def rows_of(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
            with Opener(options) as opener:
                rasters = opener.open(sample)
                own = seen.read(sample, rasters, plan, is_labelled=True)
                values = critic.as_values(own.target)
                if values is None:
                    return None
                parts = list(features.parts(rasters[0], sample.window or rasters[0][0].whole))
            x = np.concatenate([tokens.reshape(-1, tokens.shape[-1]) for _, tokens in parts])
            y = np.concatenate([_for_each_token(values, own.size, window, tokens) for window, tokens in parts])
            kept = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(y).any(axis=1)))[:most_of_each]
            return x[kept], y[kept], np.full(len(kept), folds[sample.id])

        if rows_of(chosen[0]) is None:
            return None
        rows = filter(None, progress.track("features", in_threads(rows_of, chosen), len(chosen)))
        x, y, fold_of_row = map(np.concatenate, zip(*rows, strict=True))
        if len(x) < _FEWEST_ROWS:
            return None
        return cls(features, Probe(x, y, fold_of_row, plan.main.objective.activation), folds)

    def corrected(
        self, sample: Sample, rasters: Sequence[Raster], predicted: np.ndarray, is_held_out: bool
    ) -> np.ndarray:
        """The mean of the run's prediction and the probe's, so that all splits are judged alike.

        A label that the run has seen goes by the probe alone, which for a mask would be too coarse.
        """
        area = sample.window or rasters[0].whole
        fold = self._folds[sample.id]
        parts = self._features.parts(rasters, area)
        share = min(self._probe.skill, 1 / 2)  # a poor probe would only blur the run's prediction
        if predicted.ndim == 1:
            by_probe = self._probe(next(parts)[1], fold)
            return predicted + share * (by_probe - predicted) if is_held_out else by_probe
        result = predicted.copy()
        for window, tokens in parts:
            place = _scaled(window, area.size, predicted.shape[:-1])
            result[place.slices] += share * (_resized(self._probe(tokens, fold), place.size) - result[place.slices])
        return result


def _for_each_token(values: np.ndarray, size: Size, window: Window, tokens: np.ndarray) -> np.ndarray:
    if tokens.ndim == 1:
        return values[None]
    part = values[_scaled(window, size, values.shape[:-1]).slices]
    return _resized(part, tokens.shape[:-1]).reshape(-1, values.shape[-1])


def _scaled(window: Window, size: Size, new_size: Size) -> Window:
    start = np.multiply(window.start, new_size) // size
    stop = np.multiply(window.stop, new_size) // size
    return Window(as_size(start), as_size(np.maximum(stop - start, 1)))


def _resized(values: np.ndarray, size: Size) -> np.ndarray:
    return resampled(lambda window: values[window.slices], values.shape[:-1], size, Window.whole(size))
