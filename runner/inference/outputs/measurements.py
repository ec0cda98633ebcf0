"""The rows of `objects.csv`: each object in pixels, and in micrometres or metres where its file has a scale."""

from collections.abc import Sequence

import numpy as np

from runner.io.geo.placement import WGS84, Placement, reprojected
from runner.io.raster import Raster

_IN_PIXELS = ("left", "top", "right", "bottom", "x", "y", "area")
_IN_UNITS = ("unit", "real_width", "real_height", "real_area")
HEADER = ("object", "class", "score", *_IN_PIXELS, *_IN_UNITS, "longitude", "latitude")
# Of WGS 84.
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


def measurements(table: np.ndarray, source: Raster) -> list[Sequence[object]]:
    """From `ObjectWriter.table`. What the file does not tell is left empty."""
    count = len(table)
    columns = [range(1, count + 1), table["class"].tolist(), table["score"].round(6).tolist()]
    columns += [table[name].round(2).tolist() for name in _IN_PIXELS]

    centres = np.stack([table["x"], table["y"]], axis=1)
    degrees = _in_degrees(centres, source.placement) if count else None
    unit, steps = _pixel_steps(centres, degrees, source)
    if steps is None:
        columns += [[""] * count] * len(_IN_UNITS)
    else:
        width, height = np.linalg.norm(steps, axis=-1).T
        sizes = [
            (table["right"] - table["left"]) * width,
            (table["bottom"] - table["top"]) * height,
            table["area"] * np.abs(np.linalg.det(steps)),
        ]
        columns += [[unit] * count, *([float(f"{size:.6g}") for size in column] for column in sizes)]
    columns += [[""] * count] * 2 if degrees is None else degrees.round(8).T.tolist()
    return list(zip(*columns, strict=True))


def _in_degrees(points: np.ndarray, placement: Placement | None) -> np.ndarray | None:
    if not (placement and placement.crs):
        return None
    degrees = reprojected(placement.to_map(points), placement.crs, WGS84)
    return degrees if np.isfinite(degrees).all() else None


def _pixel_steps(centres: np.ndarray, degrees: np.ndarray | None, source: Raster) -> tuple[str, np.ndarray | None]:
    """A unit, and at each centre the vectors of one pixel to the right and of one down.

    On a map they are measured on the ground, as a system's own units may be feet, degrees, or Mercator's metres.
    """
    if degrees is not None:
        moved = [_in_degrees(centres + step, source.placement) for step in np.eye(2)]
        if moved[0] is not None and moved[1] is not None:
            angles = np.radians((np.stack([moved[0], moved[1]], axis=1) - degrees[:, None] + 180) % 360 - 180)
            return "m", angles * _radii(np.radians(degrees[:, 1]))[:, None]
    if source.pixel_microns:
        return "µm", np.broadcast_to(np.diag(source.pixel_microns), (len(centres), 2, 2))
    return "", None


def _radii(latitudes: np.ndarray) -> np.ndarray:
    """The metres in a radian of longitude, and in one of latitude."""
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitudes) ** 2
    of_parallel = _EQUATOR_RADIUS * np.cos(latitudes) / np.sqrt(flattening)
    of_meridian = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    return np.stack([of_parallel, of_meridian], axis=1)
