"""How far the colours, the texture and the classes of a raster lie from its middle. That tells whether up matters."""

import numpy as np

from runner.grid import Window
from runner.io.raster import Raster

Centroids = tuple[tuple[int, float, float], ...]  # for each trait: its number, and its offset downward and to the right
_SMALLEST_SIDE = 64  # smaller images are not views of a scene
_SMALLEST_VOLUME_SIDE = 16
_SAMPLED_SIDE = 32
_MOST_BANDS = 4
_MOST_CLASSES = 32


class CentroidSampler:
    """Every few pixels of a raster, collected strip by strip."""

    def __init__(self, raster: Raster, window: Window | None) -> None:
        smallest = _SMALLEST_VOLUME_SIDE if raster.is_volume else _SMALLEST_SIDE
        self._is_wanted = window is None and min(raster.size[-2:]) >= smallest
        self._steps = [max(1, side // _SAMPLED_SIDE) for side in raster.size]
        self._strips: list[np.ndarray] = []

    def add(self, strip: Window, pixels: np.ndarray) -> None:
        if self._is_wanted:
            places = [
                slice((step // 2 - start) % step, None, step)
                for start, step in zip(strip.start, self._steps, strict=True)
            ]
            self._strips.append(pixels[*places].copy())

    def of_picture(self) -> Centroids:
        """The traits are the first bands, how the first and last differ, and the texture."""
        if not self._strips:
            return ()
        bands = np.nan_to_num(np.concatenate(self._strips)[..., :_MOST_BANDS].astype(np.float64)).clip(-1e30, 1e30)
        texture = np.hypot(*np.gradient(bands.mean(-1), axis=(-2, -1)))
        traits = [*np.moveaxis(bands, -1, 0), bands[..., 0] - bands[..., -1], texture]
        centroids = []
        for number, trait in enumerate(traits):
            standardized = (trait - trait.mean()) / (trait.std() + 1e-30)
            down, right = _centroid(standardized, trait.size)
            centroids.append((number, down, right))
        return tuple(centroids)

    def of_mask(self) -> Centroids:
        """The traits are its codes."""
        if not self._strips:
            return ()
        codes = np.concatenate(self._strips)
        values = np.unique(codes).tolist()
        if not 1 < len(values) <= _MOST_CLASSES:
            return ()
        return tuple((value, *_centroid(codes == value, (codes == value).sum())) for value in values)


def _centroid(weights: np.ndarray, total: float) -> tuple[float, float]:
    height, width = weights.shape[-2:]
    weights = weights.reshape(-1, height, width).sum(axis=0)  # a volume is seen along its depth
    down = weights.sum(axis=1) @ np.linspace(-1, 1, height)
    right = weights.sum(axis=0) @ np.linspace(-1, 1, width)
    return round(float(down / total), 3), round(float(right / total), 3)


def restore_centroids(rows: list[list[float]]) -> Centroids:
    return tuple((int(trait), down, right) for trait, down, right in rows)
