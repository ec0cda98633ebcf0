"""Keeps every n-th place of a grid that comes in strips, so that a whole scene or volume can be looked at."""

import math

import numpy as np

from runner.grid import Size

_LONGEST_SIDE = 4096
_MOST_VALUES = 1 << 26


def step_for(size: Size, channels: int) -> int:
    """1 for all but large grids."""
    for_memory = (math.prod(size) * channels / _MOST_VALUES) ** (1 / len(size))
    return math.ceil(max(max(size) / _LONGEST_SIDE, for_memory))


class Thinned:
    def __init__(self, rank: int, step: int) -> None:
        self._across = (slice(None, None, step),) * (rank - 1)
        self._step = step
        self._top = 0
        self._strips: list[np.ndarray] = []

    def add(self, strip: np.ndarray) -> None:
        self._strips.append(strip[-self._top % self._step :: self._step, *self._across].copy())
        self._top += len(strip)

    def whole(self) -> np.ndarray:
        return np.concatenate(self._strips)
