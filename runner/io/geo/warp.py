"""Brings a raster to the grid of another that covers the same ground."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from runner.grid import Window
from runner.io.geo.placement import Placement, crs_name, reprojected
from runner.io.raster import APART, BadFile, Raster
from runner.io.volumes.align import on_volume

# How `Raster.regridding` starts.
RESAMPLED = "resampled"

_PIXELS_AT_A_TIME = 1 << 20
_LATTICE = 32  # pixels between the points that are reprojected exactly; a projection is straight over so few
_LEAST_OVERLAP = 0.5  # below this, a raster of the same size is likelier placed wrongly than cut elsewhere


def finest(rasters: list[Raster]) -> Raster:
    """The one whose grid the others are brought to: the first, unless another is clearly finer."""
    best = rasters[0]
    for raster in rasters[1:]:
        if best.placement and raster.placement and raster.placement.pixel_metres < 0.9 * best.placement.pixel_metres:
            best = raster
    return best


def on_grid(raster: Raster, grid: Raster) -> Raster:
    """`raster` itself if it is on that grid, or if the two cannot be compared. Sizes may then still differ."""
    if grid.is_volume:
        return on_volume(raster, grid)
    source = raster.placement
    target = grid.placement
    if source is None or target is None:
        return raster

    has_same_size = raster.whole == grid.whole
    steps = np.linspace(0, 1, 9)
    probes = np.stack(np.meshgrid(steps * grid.width, steps * grid.height), axis=-1).reshape(-1, 2)
    has_same_numbers = has_same_size and np.abs(source.to_pixels(target.to_map(probes)) - probes).max() <= 0.5
    in_source = _in_pixels_of(source, target, probes)
    distance = np.abs(in_source - probes).max()
    # With the same numbers in two systems, someone has named a system carelessly. Its pixels belong together.
    tolerance = 1.5 if has_same_numbers else 0.5
    if has_same_size and distance <= tolerance:
        return raster

    overlap = ((in_source >= 0) & (in_source <= (raster.width, raster.height))).all(axis=1).mean()
    if source.crs != target.crs:
        where = f"it is in {crs_name(source.crs)}, and its image in {crs_name(target.crs)}"
    else:
        where = "it lies elsewhere on the map than its image"
    if has_same_numbers or (has_same_size and overlap < _LEAST_OVERLAP):
        return replace(raster, regridding=f"{APART}: {where}")
    if not overlap and not _lies_within(raster, grid):
        raise BadFile(
            f"{where}, and they do not overlap", "geo-mismatch", "check the pairing and their coordinate systems"
        )
    return _resampled(raster, grid, source, target)


def _lies_within(raster: Raster, grid: Raster) -> bool:
    assert raster.placement and grid.placement
    middle = _in_pixels_of(grid.placement, raster.placement, np.array([[raster.width / 2, raster.height / 2]]))
    return bool(((middle >= 0) & (middle <= (grid.width, grid.height))).all())


def _in_pixels_of(placement: Placement, origin: Placement, points: np.ndarray) -> np.ndarray:
    """From columns and rows of `origin` to those of `placement`."""
    return placement.to_pixels(reprojected(origin.to_map(points), origin.crs, placement.crs))


def _knots(places: np.ndarray) -> np.ndarray:
    """The middles of the lattice's pixels along one axis, from before the first of `places` to after the last."""
    return np.arange(places[0] // _LATTICE, places[-1] // _LATTICE + 2) * _LATTICE + 0.5


def _sources(source: Placement, target: Placement, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of the window, the row and the column that its middle lies in."""
    # The lattice is that of the whole grid, so that a pixel is the same in every window. GDAL's warper approximates
    # each window anew, and its pixels would not give the fingerprints of stored runs.
    rows, columns = map(np.arange, window.start, window.stop)
    lattice = np.stack(np.meshgrid(_knots(columns), _knots(rows)), axis=-1)
    points = _in_pixels_of(source, target, lattice)
    for axis, places in enumerate((rows, columns)):
        before = places // _LATTICE - places[0] // _LATTICE
        share = np.expand_dims(places % _LATTICE / _LATTICE, (1, 2) if axis == 0 else 1)
        points = points.take(before, axis) * (1 - share) + points.take(before + 1, axis) * share
    whole = np.floor(np.clip(np.nan_to_num(points + 1e-6, nan=-1), -1, 2**31 - 2)).astype(np.int32)
    return whole[..., 1], whole[..., 0]


def _resampled(raster: Raster, grid: Raster, source: Placement, target: Placement) -> Raster:
    """Nearest neighbour, which keeps classes, nodata and the type. What the raster does not cover is missing."""
    shrinking = max(1.0, target.pixel_metres / source.pixel_metres)

    def sampled(read: Callable[[Window], np.ndarray], window: Window) -> np.ndarray:
        side = max(1, int(math.sqrt(_PIXELS_AT_A_TIME) / shrinking))
        bottom = window.top + window.height
        right = window.left + window.width
        strips = []
        for top in range(window.top, bottom, side):
            parts = []
            for left in range(window.left, right, side):
                size = min(side, bottom - top), min(side, right - left)
                parts.append(sampled_part(read, Window((top, left), size)))
            strips.append(np.concatenate(parts, axis=1))
        return np.concatenate(strips)

    def sampled_part(read: Callable[[Window], np.ndarray], window: Window) -> np.ndarray:
        rows, columns = _sources(source, target, window)
        inside = (rows >= 0) & (rows < raster.height) & (columns >= 0) & (columns < raster.width)
        rows = rows.clip(0, raster.height - 1)
        columns = columns.clip(0, raster.width - 1)
        top = int(rows.min())
        left = int(columns.min())
        values = read(Window((top, left), (int(rows.max()) - top + 1, int(columns.max()) - left + 1)))
        values = values[rows - top, columns - left]
        return np.asarray(values & inside if values.ndim == 2 else values)

    def present(window: Window) -> np.ndarray:
        return raster.valid(window) if raster.valid else np.ones(window.size, bool)

    if source.crs != target.crs:
        origin = f"from {crs_name(source.crs)}"
    else:
        origin = f"from pixels of {source.pixel_metres:.3g} m"
    return replace(
        raster,
        size=grid.size,
        decode=lambda window: sampled(raster.read_stored, window),
        valid=lambda window: sampled(present, window),
        geo_tags=grid.geo_tags,
        placement=target,
        segment_rows=1,
        regridding=f"{RESAMPLED}: {origin}",
    )
