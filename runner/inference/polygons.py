"""A predicted mask as GeoJSON. It is traced once it is whole, so no polygon is cut where a window ends."""

import json
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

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
_STRIP_PIXELS = 2_000_000
_MOST_HOLES = 5000  # in a polygon that is held whole and simplified, which takes time by the square of their number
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

    def finish(self, placement: Placement | None) -> int:
        """Returns how many polygons had too many holes to be simplified."""
        from runner.inference.tracing import Tracer  # it needs the extra `geo`

        with (
            self._scratch,
            self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
            self._ids,
            Path(self._scratch.name, "holes").open("w+b") as holes,
            storage.replacing(self.path) as scratch,
            scratch.open("w", encoding="utf-8") as file,
        ):
            tracer = Tracer(holes)
            geojson = _GeoJson(file, self._task, placement)
            unsimplified = 0
            for areas in chunks(tracer.areas(self._strips(), self._size[0]), _POLYGONS_AT_A_TIME):
                values, outlines = [], []
                for area in areas:
                    if area.holes > _MOST_HOLES:
                        geojson.add_in_parts(area.value - 1, area.pixels, area.outline, map(tracer.holes, area.stored))
                        unsimplified += bool(self._outlining.simplify)
                    else:
                        values.append(area.value - 1)
                        outlines.append(tracer.whole(area))
                geojson.add(values, np.array(outlines, object), self._outlining.simplify)
            geojson.close()
        return unsimplified

    def _strips(self) -> Iterator[np.ndarray]:
        """The class ids plus one, without specks, and 0 where nothing is to be outlined."""
        height, width = self._size
        wanted = np.add(outlined_classes(self._task, self._outlining), 1)
        # GDAL refuses an area that is not below the whole mask's.
        area = min(self._outlining.min_area, height * width - 1)
        sieved = self._sieved(area) if area > 1 else None
        rows = max(1, _STRIP_PIXELS // width)
        for top in range(0, height, rows):
            bottom = min(top + rows, height)
            strip = self._ids.read(1, window=((top, bottom), (0, width))) if sieved is None else sieved[top:bottom]
            yield np.where(np.isin(strip, wanted), strip, 0)

    def _sieved(self, area: int) -> np.ndarray:
        features, band = self._rasterio.features, self._rasterio.band
        with self._new_raster("mask", "uint8") as has_data:
            for _, window in self._ids.block_windows(1):
                has_data.write((self._ids.read(1, window=window) > 0).astype(np.uint8), 1, window=window)
            return features.sieve(band(self._ids, 1), area, mask=band(has_data, 1))


class _GeoJson:
    """Takes outlines in pixels, and writes a feature on each line."""

    def __init__(self, file: TextIO, task: Task, placement: Placement | None) -> None:
        self._file, self._placement, self._shapely = file, placement, geo_library("shapely", _NEEDED_FOR)
        self._classes = list(zip(task.output_names, task.constants()["class_values"].tolist(), strict=True))
        self._separator = "\n"
        file.write('{"type": "FeatureCollection", "features": [')

    def add(self, classes: Sequence[int], outlines: np.ndarray, tolerance: float) -> None:
        areas = self._shapely.area(outlines)
        if tolerance:
            outlines = self._shapely.simplify(outlines, tolerance)
        for index, pixels, geometry in zip(classes, areas, self._geometries(outlines), strict=True):
            self._begin_feature(index, pixels)
            self._file.write(geometry + "}")

    def add_in_parts(self, index: int, pixels: float, outline: Any, more_holes: Iterable[np.ndarray]) -> None:
        """One polygon, whose further holes come a batch at a time."""
        self._begin_feature(index, pixels)
        self._file.write('{"type":"Polygon","coordinates":[' + _rings_of(*self._geometries(np.array([outline]))))
        for holes in more_holes:
            self._file.writelines("," + _rings_of(hole) for hole in self._geometries(holes, clockwise=True))
        self._file.write("]}}")

    def close(self) -> None:
        self._file.write("\n]}\n")

    def _begin_feature(self, index: int, pixels: float) -> None:
        name, value = self._classes[index]
        properties = json.dumps({"class": name, "value": value, "pixels": int(pixels)})
        self._file.write(f'{self._separator}{{"type": "Feature", "properties": {properties}, "geometry": ')
        self._separator = ",\n"

    def _geometries(self, outlines: np.ndarray, clockwise: bool = False) -> np.ndarray:
        shapely, placement = self._shapely, self._placement
        if placement:
            outlines = shapely.transform(shapely.segmentize(outlines, _LONGEST_EDGE), lambda at: _on_map(at, placement))
        return shapely.to_geojson(shapely.orient_polygons(outlines, exterior_cw=clockwise))


def _rings_of(polygon: str) -> str:
    """What a GeoJSON polygon has within the brackets of its coordinates."""
    return polygon[polygon.index("[") + 1 : polygon.rindex("]")]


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
