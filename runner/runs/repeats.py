"""Runs that differ only in fold or seed are repeats of one setting. Their mean is the setting's score."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

KEYS = ("seed", "data.split.fold", "data.split.seed")


def is_repeat_key(key: str) -> bool:
    return key.lstrip("+") in KEYS


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample's standard deviation; None for one run

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(scores), statistics.stdev(scores) if len(scores) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.4f}" if self.deviation is None else f"{self.mean:.4f} ± {self.deviation:.4f}"
