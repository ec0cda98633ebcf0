"""Features of each pixel, for what tokens lack: sharp edges, and the bands that the encoder does not see."""

from collections.abc import Callable

import numpy as np

_NEIGHBOURHOOD = 5  # pixels a side
_MIXTURES = 64
_PIXELS_AT_ONCE = 1 << 18


def local_statistics(image: np.ndarray) -> np.ndarray:
    """Each band's mean and standard deviation around each pixel."""
    from scipy import ndimage

    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    mean = ndimage.uniform_filter(values, _NEIGHBOURHOOD, axes=(0, 1))
    variance = ndimage.uniform_filter(np.square(values - mean), _NEIGHBOURHOOD, axes=(0, 1))
    return np.concatenate([mean, np.sqrt(variance.clip(min=0))], axis=-1)


class Textures:
    """Random mixtures of those statistics, rectified, so that a linear model can draw bent borders among colours."""

    def __init__(self, examples: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        count = examples.shape[-1]
        self._mean = examples.mean(axis=0)
        spread = examples.std(axis=0)
        scale = np.where(spread > 0, spread, 1) * np.sqrt(count)
        self._mixing = (rng.normal(size=(count, _MIXTURES)) / scale[:, None]).astype(np.float32)
        self._offsets = rng.normal(0, 0.5, _MIXTURES).astype(np.float32)

    def __call__(self, statistics: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum((statistics - self._mean) @ self._mixing + self._offsets, 0))

    def through(self, linear: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
        """What `linear` makes of the image's textures. All of them at once could take gigabytes."""
        statistics = local_statistics(image)
        strips = np.array_split(statistics, 1 + statistics[..., 0].size // _PIXELS_AT_ONCE)
        return np.concatenate([linear(self(strip)) for strip in strips])
