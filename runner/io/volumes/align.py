"""Brings a volume to the grid of another."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from runner.io.raster import APART, BadFile, Raster

_SAME_PLACE = 0.1  # voxels
_LEAST_OVERLAP = 0.5  # of the smaller volume


def on_volume(raster: Raster, grid: Raster) -> Raster:
    """`raster` itself if it is on that grid, or if the two cannot be compared. Beyond its own extent it is 0."""
    from scipy import ndimage

    own = raster.frame
    other = grid.frame
    if own is None or other is None:
        return raster
    to_own = np.linalg.inv(own.to_world) @ other.to_world
    probes = _probes(grid.size)
    if raster.size == grid.size and np.abs(probes @ to_own.T - probes).max() <= _SAME_PLACE:
        return raster

    if own.shape == other.shape and not (own.is_placed and other.is_placed):
        regridding = f"{APART}: only one of the two says where it lies"
        return _like(raster, grid, lambda: other.oriented(own.as_stored(raster.read_stored())), regridding)

    overlap = max(
        _share_within(probes @ to_own.T, raster), _share_within(_probes(raster.size) @ np.linalg.inv(to_own).T, grid)
    )
    if overlap < _LEAST_OVERLAP:
        fix = "check the pairing; if the two belong together voxel by voxel, copy the image's affine to it"
        raise BadFile(f"only {overlap:.0%} of it lies where its image does", "geo-mismatch", fix)

    def resampled() -> np.ndarray:
        bands = np.moveaxis(raster.read_stored(), -1, 0)
        moved = [
            ndimage.affine_transform(band, to_own, output_shape=grid.size, order=0, mode="grid-constant")
            for band in bands
        ]
        return np.stack(moved, axis=-1)

    return _like(raster, grid, resampled, "resampled: by the affines in their headers")


def _like(raster: Raster, grid: Raster, read: Callable[[], np.ndarray], regridding: str) -> Raster:
    whole = functools.cache(read)
    return replace(
        raster,
        size=grid.size,
        spacing=grid.spacing,
        frame=grid.frame,
        decode=lambda window: whole()[window.slices],
        regridding=regridding,
    )


def _probes(size: tuple[int, ...]) -> np.ndarray:
    """Points all over a volume, each with a fourth coordinate of 1."""
    axes = [np.linspace(0, side - 1, 9) for side in size]
    return np.stack(np.meshgrid(*axes, [1.0], indexing="ij"), axis=-1).reshape(-1, 4)


def _share_within(points: np.ndarray, raster: Raster) -> float:
    return float(((points[:, :3] >= -0.5) & (points[:, :3] <= np.subtract(raster.size, 0.5))).all(axis=1).mean())
