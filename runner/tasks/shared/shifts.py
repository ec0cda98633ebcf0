"""Finds the shift by which a label fits its prediction best."""

import math
from typing import NamedTuple

import numpy as np

from runner.support.text import counted

_FARTHEST = 0.3  # as a share of each side
_MOST_PLACES = 128**2
_AXES = (("up", "down"), ("left", "right"))


class Shift(NamedTuple):
    offset: tuple[int, ...]  # of the label, from where it belongs
    explained: float  # the share of the misfit that goes when it is moved back

    def __str__(self) -> str:
        *depth, down, across = self.offset
        parts = [counted(abs(steps), "slice") for steps in depth if steps]
        for steps, words in zip((down, across), _AXES, strict=True):
            if steps:
                parts.append(f"{counted(abs(steps), 'pixel')} {words[steps > 0]}")
        return "seems shifted by about " + " and ".join(parts)


def thinning_step(size: tuple[int, ...]) -> int:
    """So that the search takes milliseconds."""
    return max(1, math.floor((math.prod(size) / _MOST_PLACES) ** (1 / len(size))))


def best_shift(labelled: np.ndarray, costs: np.ndarray, step: int, noise: float) -> Shift:
    """The misfit is the sum of the products of the two, which are a grid × channels, thinned by `step`.

    `noise` is a misfit that means nothing.
    """
    from scipy import signal

    axes = tuple(range(labelled.ndim - 1))
    reach = [int(side * _FARTHEST) for side in labelled.shape[:-1]]
    near = tuple(slice(side - 1 - far, side + far) for side, far in zip(labelled.shape, reach, strict=False))

    def by_offset(of_label: np.ndarray, of_prediction: np.ndarray) -> np.ndarray:
        return np.asarray(signal.fftconvolve(of_label, np.flip(of_prediction, axes), axes=axes)[near].sum(axis=-1))

    # A shift must not gain by pushing the misfit over the edge, so each is held to what it leaves in view.
    misfit = (labelled * costs).sum(axis=-1, keepdims=True)
    everywhere = np.ones_like(misfit)
    before = np.minimum(by_offset(misfit, everywhere), by_offset(everywhere, misfit))
    explained = (before - by_offset(labelled, costs)) / (before.clip(min=0) + noise)
    best = np.unravel_index(explained.argmax(), explained.shape)
    return Shift(tuple(((np.array(best) - reach) * step).tolist()), max(0.0, float(explained[best])))
