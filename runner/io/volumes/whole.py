"""A volume whose file can only be decoded whole."""

import functools
from collections.abc import Callable

import numpy as np

from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.volumes.frame import Frame

_MOST_STRETCH = 1e6  # of the longest side of a voxel over the shortest


def whole_volume(
    frame: Frame, bands: int, dtype: np.dtype, read: Callable[[], np.ndarray], options: ReadOptions
) -> Raster:
    """`read` gives the voxels by the file's own indices, and then the bands."""
    options.check_size(frame.shape, bands, windowed=False)
    if not np.isfinite(frame.affine).all() or not np.linalg.cond(frame.affine[:3, :3]) < _MOST_STRETCH:
        raise BadFile("its header gives a voxel no size or no direction")
    whole = functools.cache(lambda: frame.oriented(read().astype(dtype, copy=False)))
    return Raster(frame.size, bands, dtype, lambda window: whole()[window.slices], spacing=frame.spacing, frame=frame)
