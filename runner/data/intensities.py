"""Brings the values of volumes to one scale. A scanner's or a microscope's own mean nothing, but for CT."""

import math
from collections.abc import Sequence

import numpy as np

from runner.data.bands import Bands, read_bands
from runner.io.raster import Raster

MOST_PLANES = 32  # of a volume, from which its mean and spread are taken
LEAST_SPREAD = 1e-20


def standardized(values: np.ndarray, rasters: Sequence[Raster], bands: Bands) -> np.ndarray:
    """`values` are the selected bands in a window of these rasters."""
    if not bands.intensities:
        return values
    key = bands.selected, bands.intensities
    if key not in rasters[0].memo:
        rasters[0].memo[key] = _limits_and_moments(rasters, bands)
    low, high, mean, std = rasters[0].memo[key]
    return np.asarray((values.clip(low, high) - mean) / std)


def _limits_and_moments(rasters: Sequence[Raster], bands: Bands) -> np.ndarray:
    """Four rows, with a column for each band."""
    whole = rasters[0].whole
    sums = np.zeros((3, len(bands.selected)))
    if None in bands.intensities:
        for depth in range(0, whole.size[0], math.ceil(whole.size[0] / MOST_PLANES)):
            plane = (
                read_bands(rasters, whole.strip(depth, 1), bands).reshape(-1, len(bands.selected)).astype(np.float64)
            )
            sums += (~np.isnan(plane)).sum(axis=0), np.nansum(plane, axis=0), np.nansum(plane**2, axis=0)
    mean, mean_square = sums[1:] / np.maximum(sums[0], 1)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))

    columns = []
    for band, fixed in enumerate(bands.intensities):
        columns.append(fixed or (-np.inf, np.inf, mean[band], std[band] if std[band] > LEAST_SPREAD else 1))
    return np.array(columns, np.float32).T
