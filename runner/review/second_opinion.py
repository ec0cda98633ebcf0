"""Predictions for the samples that a run was trained on, and may know by heart: a probe on its frozen features."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from runner.data.opener import Opener
from runner.data.sample import Sample
from runner.grid import Size, Window, as_size
from runner.io.raster import Raster, ReadOptions
from runner.plan.schema import Plan
from runner.resampling import resampled
from runner.review import seen
from runner.review.features import Features
from runner.review.probe import Design, Probe
from runner.review.textures import Textures, local_statistics
from runner.support.parallel import in_threads
from runner.support.progress import Progress
from runner.tasks.critic import Critic

_MOST_ROWS = 60_000  # samples or pixels that the probe is fitted to
_MOST_PIXELS = 2000  # of one sample
_FEWEST_ROWS = 20
_FEWEST_GROUPS = 5
_FULL_SKILL = 2 / 3  # below it, a probe's own errors would hide those of the masks


class _Examples(NamedTuple):
    """Of one sample."""

    tokens: np.ndarray
    statistics: np.ndarray  # of the pixels; without columns where one label describes the image
    targets: np.ndarray


class _Judge(NamedTuple):
    probe: Probe
    groups: dict[str, int]  # by sample; the probe forgets that group


class SecondOpinion:
    """One probe forgets the sample, and another all that a split keeps together with it.

    Near copies are the best witnesses against a label, unless they share the mistake.
    """

    def __init__(self, features: Features, textures: Textures | None, judges: Sequence[_Judge]) -> None:
        self._features = features
        self._textures = textures
        self._judges = judges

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
        """None where a probe cannot learn the task, or has too little to learn from."""
        chosen = range(0, len(samples), math.ceil(len(samples) / _MOST_ROWS))
        pixels = min(_MOST_ROWS // len(chosen), _MOST_PIXELS)

        def examples_of(number: int) -> _Examples | None:
            sample = samples[number]
            with Opener(options) as opener:
                rasters = opener.open(sample)
                own = seen.read(sample, rasters, plan, is_labelled=True)
                values = critic.as_values(own.target)
                if values is None:
                    return None
                parts = features.parts(rasters[0], sample.window or rasters[0][0].whole)
                if plan.dense:
                    return _some_pixels(own, values, parts, pixels, np.random.default_rng(number))
                return _Examples(next(parts)[1][None], np.zeros((1, 0)), values[None])

        if examples_of(0) is None:
            return None
        examples = list(filter(None, progress.track("features", in_threads(examples_of, chosen), len(chosen))))
        x, statistics, y = map(np.concatenate, zip(*examples, strict=True))
        of_row = np.repeat(chosen, [len(own.targets) for own in examples])
        if len(x) < _FEWEST_ROWS or len(set(of_row)) < _FEWEST_GROUPS:
            return None
        textures = Textures(statistics) if plan.dense else None
        if textures:
            x = np.concatenate([x, textures(statistics)], axis=1)
        design = Design(x)
        groupings: list[Sequence[int]] = [range(len(samples))]
        if _FEWEST_GROUPS <= len(set(units)) < len(samples):
            groupings.append(units)
        judges = []
        for groups in groupings:
            probe = Probe(design, y, np.array(groups)[of_row], plan.main.objective.activation)
            judges.append(_Judge(probe, {sample.id: group for sample, group in zip(samples, groups, strict=True)}))
        return cls(features, textures, judges)

    def corrected(
        self, sample: Sample, rasters: Sequence[Raster], image: np.ndarray, predicted: np.ndarray, is_held_out: bool
    ) -> list[np.ndarray]:
        """Each probe's prediction. It replaces that of a run that has seen the label, and is averaged with another."""
        area = sample.window or rasters[0].whole
        results = [predicted.copy() for _ in self._judges]
        for window, tokens in self._features.parts(rasters, area):
            for result, (probe, groups) in zip(results, self._judges, strict=True):
                fit = probe.without(groups[sample.id])
                share = min(probe.skill / _FULL_SKILL, 1)
                if self._textures:
                    place = _scaled(window, area.size, predicted.shape[:-1])
                    part = result[place.slices]
                    outputs = _resized(fit(tokens), place.size)
                    outputs += self._textures.through(fit.of_last, image[place.slices])
                else:
                    part = result
                    outputs = fit(tokens)
                    share = share if is_held_out else 1
                part += share / (2 if is_held_out else 1) * (probe.activated(outputs) - part)
        return results


def _some_pixels(
    own: seen.Seen, values: np.ndarray, parts: Iterable[tuple[Window, np.ndarray]], count: int, rng: np.random.Generator
) -> _Examples:
    """Drawn from those that have a label, each with the token that covers it."""
    labelled = np.flatnonzero(~np.isnan(values[..., 0]))
    drawn = rng.choice(labelled, min(count, len(labelled)), replace=False)
    positions = np.stack(np.unravel_index(drawn, values.shape[:-1]), axis=1)
    examples = []
    for window, tokens in parts:
        place = _scaled(window, own.size, values.shape[:-1])
        inside = positions[((positions >= place.start) & (positions < place.stop)).all(axis=1)] - place.start
        cells = inside * tokens.shape[:-1] // place.size
        statistics = local_statistics(own.image[place.slices])
        examples.append((tokens[*cells.T], statistics[*inside.T], values[place.slices][*inside.T]))
    return _Examples(*map(np.concatenate, zip(*examples, strict=True)))


def _scaled(window: Window, size: Size, new_size: Size) -> Window:
    start = np.multiply(window.start, new_size) // size
    stop = np.multiply(window.stop, new_size) // size
    return Window(as_size(start), as_size(np.maximum(stop - start, 1)))


def _resized(values: np.ndarray, size: Size) -> np.ndarray:
    return resampled(lambda window: values[window.slices], values.shape[:-1], size, Window.whole(size))
