"""What each sample added to a split's scores, as a run stores it, and the paired comparison that it allows."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.data.survey.samples import Surveyed
from runner.plan.schema import Plan
from runner.support import local_files
from runner.support.digests import digest
from runner.tasks.scores import Scores, bootstrap

_ROUNDING = 1e-12  # two orders of summing differ by less


class SampleScores(NamedTuple):
    """Of one split."""

    keys: list[str]  # a digest of each sample's id, image and target
    units: list[int]  # samples with one number depend on each other
    scores: Scores


class Difference(NamedTuple):
    difference: float
    interval: tuple[float, float]
    samples: int  # that both runs scored

    @property
    def is_beyond_chance(self) -> bool:
        low, high = self.interval
        return low > _ROUNDING or high < -_ROUNDING


def keys_of(samples: Sequence[Surveyed]) -> list[str]:
    return [digest(sample.id, sample.image_digest, sample.target_digest) for sample in samples]


def save(path: Path, by_split: Mapping[str, SampleScores]) -> None:
    arrays: dict[str, np.ndarray] = {}
    for split, (keys, units, scores) in by_split.items():
        own = {"keys": np.array(keys, bytes), "units": np.array(units), **scores.as_arrays()}
        arrays |= {f"{split}/{name}": values for name, values in own.items()}
    with local_files.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load(path: Path, plan: Plan) -> dict[str, SampleScores]:
    """By split. Empty if the file is missing or damaged."""
    arrays: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    try:
        with np.load(path) as file:
            for key, values in file.items():
                split, _, name = key.partition("/")
                arrays[split][name] = values
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return {}

    by_split = {}
    for split, own in arrays.items():
        scores = plan.main.evaluator.scores()
        scores.restore(own)
        by_split[split] = SampleScores(own["keys"].astype(str).tolist(), own["units"].tolist(), scores)
    return by_split


def differences(first: SampleScores, second: SampleScores, outputs: int) -> dict[str, Difference]:
    """The second's metrics less the first's. Each draw takes the same samples from both, so their luck cancels."""
    positions = {key: position for position, key in enumerate(second.keys)}
    in_first = [position for position, key in enumerate(first.keys) if key in positions]
    in_second = [positions[first.keys[position]] for position in in_first]
    of_first = first.scores.resampler()
    of_second = second.scores.resampler()
    if not (in_first and of_first and of_second):
        return {}

    def difference(times: np.ndarray) -> dict[str, float]:
        before = of_first(np.bincount(in_first, times, len(first.keys)).astype(int))
        after = of_second(np.bincount(in_second, times, len(second.keys)).astype(int))
        return {name: after[name] - value for name, value in before.items() if name in after}

    units = np.unique(np.array(first.units)[in_first], return_inverse=True)[1].tolist()
    values_per_draw = max(2 * len(units) * outputs, first.scores.values_per_draw + second.scores.values_per_draw)
    intervals = bootstrap.of_statistic(difference, units, values_per_draw)
    observed = difference(np.ones(len(units)))
    return {name: Difference(observed[name], ends, len(units)) for name, ends in intervals.items()}
