"""A predicted mask as GeoJSON. GDAL traces the whole mask row by row, so no polygon is cut where a window ends."""

import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.data.placement import RPC, TIE_POINTS, Placement, crs_name, geo_library, reprojected
from runner.data.raster import BadFile, Raster
from runner.findings import choose_from, refusal
from runner.support import storage
from runner.support.parallel import chunks
from runner.support.text import folded
from runner.tasks.task import Task

_WGS84 = "EPSG:4326"  # the only system that GeoJSON allows
_NEEDED_FOR = "--polygons"
_NAMES_OF_BACKGROUND = {"background", "_background_", "bg", "void", "none", "unlabelled", "unlabeled"}
_DECIMALS = 9  # of a degree, which is a tenth of a millimetre
_LONGEST_EDGE = 256  # pixels. An edge that is straight in one system bends in another
_POLYGONS_AT_A_TIME, _ROWS = 2000, 16
_GDAL_CACHE_BYTES = 128 << 20


class Outlining(NamedTuple):
    min_area: int = 0  # pixels
    simplify: float = 0  # pixels
    only: tuple[str, ...] = ()  # class names


def outlined_classes(task: Task, outlining: Outlining) -> list[int]:
    """All but a background, which is a class of that name, or the first of two that have only numbers as names."""
    for module in ("rasterio.features", "shapely"):  # so that a missing extra is refused before any work
        geo_library(module, _NEEDED_FOR)
    names = task.output_names
    for name in outlining.only:
        if name not in names:
            raise refusal("predict-option", f"--only {name} is not a class of this run", choose_from(name, names))
    if outlining.only:
        return [index for index, name in enumerate(names) if name in outlining.only]
    if len(names) == 2 and names[0] in ("0", "#000000"):
        return [1]
    return [index for index, name in enumerate(names) if folded(name) not in _NAMES_OF_BACKGROUND]


class PolygonWriter:
    """Collects a mask's strips in a file, and then traces it."""

    def __init__(self, path: Path, size: tuple[int, int], task: Task, outlining: Outlining) -> None:
        self.path, self._task, self._outlining = path, task, outlining
        self._rasterio, self._shapely = geo_library("rasterio", _NEEDED_FOR), geo_library("shapely", _NEEDED_FOR)
        self._scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".polygons-")
        self._size, self._top = size, 0
        self._dtype = np.min_scalar_type(task.outputs).name  # for each class id plus one, and 0 where there is no data
        self._ids = self._new_raster("ids", self._dtype)

    def _new_raster(self, name: str, dtype: str) -> Any:
        layout = {"height": self._size[0], "width": self._size[1], "count": 1, "dtype": dtype, "blockysize": _ROWS}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it has no place on the map
            path = Path(self._scratch.name, f"{name}.tif")
            return self._rasterio.open(path, "w+", "GTiff", compress="zstd", bigtiff="yes", **layout)

    def add(self, ids: np.ndarray, absent: np.ndarray | None) -> None:
        stored = (ids + 1).astype(self._dtype)
        if absent is not None:
            stored[absent] = 0
        with self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            self._ids.write(stored, 1, window=((self._top, self._top + len(ids)), (0, self._size[1])))
        self._top += len(ids)

    def finish(self, placement: Placement | None) -> None:
        with (
            self._scratch,
            self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
            self._ids,
            storage.replacing(self.path) as scratch,
            scratch.open("w", encoding="utf-8") as file,
        ):
            file.write('{"type": "FeatureCollection", "features": [')
            separator = "\n"
            for traced in chunks(self._traced(), _POLYGONS_AT_A_TIME):
                for feature in self._features(traced, placement):
                    file.write(separator + feature)
                    separator = ",\n"
            file.write("\n]}\n")

    def _traced(self) -> Iterator[tuple[Any, int]]:
        """Each polygon in pixels, with its class id."""
        features, band, ids = self._rasterio.features, self._rasterio.band, self._ids
        with self._new_raster("sieved", self._dtype) as sieved, self._new_raster("mask", "uint8") as mask:
            # GDAL refuses an area that is not below the whole mask's.
            if (area := min(self._outlining.min_area, self._size[0] * self._size[1] - 1)) > 1:
                self._mark(mask, ids, range(self._task.outputs))
                sieved.write(features.sieve(band(ids, 1), area, mask=band(mask, 1)), 1)
                ids = sieved
            self._mark(mask, ids, outlined_classes(self._task, self._outlining))
            for geometry, value in features.shapes(band(ids, 1), mask=band(mask, 1)):
                shell, *holes = geometry["coordinates"]
                yield self._shapely.Polygon(shell, holes), int(value) - 1

    def _mark(self, mask: Any, ids: Any, classes: Sequence[int]) -> None:
        """Sets `mask` to where `ids` has one of the classes."""
        for _, window in ids.block_windows(1):
            is_wanted = np.isin(ids.read(1, window=window), np.add(classes, 1))
            mask.write(is_wanted.astype(np.uint8), 1, window=window)

    def _features(self, traced: Sequence[tuple[Any, int]], placement: Placement | None) -> Iterator[str]:
        shapely, names = self._shapely, self._task.output_names
        values = self._task.constants()["class_values"].tolist()
        outlines = np.array([outline for outline, _ in traced])
        areas = shapely.area(outlines)
        if self._outlining.simplify:
            outlines = shapely.simplify(outlines, self._outlining.simplify)
        if placement:
            outlines = shapely.transform(shapely.segmentize(outlines, _LONGEST_EDGE), lambda at: _on_map(at, placement))
        for outline, area, (_, index) in zip(shapely.orient_polygons(outlines), areas, traced, strict=True):
            properties = json.dumps({"class": names[index], "value": values[index], "pixels": int(area)})
            yield f'{{"type": "Feature", "properties": {properties}, "geometry": {shapely.to_geojson(outline)}}}'


def placement_for(raster: Raster) -> tuple[Placement | None, str | None]:
    """Where the polygons go, and the reason if a raster on the map cannot have them in longitude and latitude."""
    placement = raster.placement
    if placement is None:
        has_points = raster.camera_files or any(tag[0] in (TIE_POINTS, RPC) for tag in raster.geo_tags)
        return None, "in pixels, as only control points or a camera model place it" if has_points else None
    centre = placement.to_map(np.array([[raster.width / 2, raster.height / 2]]))
    if np.isfinite(reprojected(centre, placement.crs, _WGS84)).all():
        return placement, None
    return placement._replace(crs=""), f"in its own units, as {crs_name(placement.crs)} has no longitude and latitude"


def _on_map(corners: np.ndarray, placement: Placement) -> np.ndarray:
    """In longitude and latitude, or in the raster's own units if it names no system."""
    points = reprojected(placement.to_map(corners), placement.crs, _WGS84)
    if not np.isfinite(points).all():
        raise BadFile(f"its polygons cannot be brought from {crs_name(placement.crs)} to longitude and latitude")
    return points.round(_DECIMALS)
