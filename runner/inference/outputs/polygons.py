"""A predicted mask as GeoJSON. It is traced once it is whole, so no polygon is cut where a window ends."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.findings import choose_from, refusal
from runner.grid import Size
from runner.io.geo.geotiff import RPC, TIE_POINTS
from runner.io.geo.placement import WGS84, Placement, crs_name, reprojected
from runner.io.raster import Raster
from runner.support import local_files
from runner.support.extras import geo_library
from runner.support.text import folded
from runner.tasks.writer import Writer

_NAMES_OF_BACKGROUND = {"background", "_background_", "bg", "void", "none", "unlabelled", "unlabeled"}
_BLOCK_ROWS = 16
_STRIP_PIXELS = 2_000_000
_GDAL_CACHE_BYTES = 128 << 20


class Outlining(NamedTuple):
    min_area: int = 0  # pixels
    simplify: float = 0  # pixels
    only: tuple[str, ...] = ()  # class names


def outlined_classes(writer: Writer, outlining: Outlining) -> list[int]:
    """All but a background, which is a class of that name, or the first of two that have only numbers as names."""
    geo_library("shapely", "--polygons")  # so that a missing extra is refused before any work
    names = writer.constants()["class_names"].tolist()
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

    def __init__(self, path: Path, size: Size, writer: Writer, outlining: Outlining) -> None:
        self.path = path
        self._writer = writer
        self._outlining = outlining
        self._scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".polygons-")
        self._size = size
        self._top = 0
        classes = len(writer.constants()["class_names"])
        self._dtype = np.min_scalar_type(classes).name  # for each class id plus one, and 0 where there is no data
        self._ids = self._new_raster("ids", self._dtype)

    def _new_raster(self, name: str, dtype: str) -> Any:
        import rasterio

        height, width = self._size
        layout = {"height": height, "width": width, "count": 1, "dtype": dtype, "blockysize": _BLOCK_ROWS}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it has no place on the map
            path = Path(self._scratch.name, f"{name}.tif")
            return rasterio.open(path, "w+", "GTiff", compress="zstd", bigtiff="yes", **layout)

    def add(self, ids: np.ndarray, absent: np.ndarray | None) -> None:
        import rasterio

        stored = (ids + 1).astype(self._dtype)
        if absent is not None:
            stored[absent] = 0
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            self._ids.write(stored, 1, window=((self._top, self._top + len(ids)), (0, self._size[1])))
        self._top += len(ids)

    def finish(self, placement: Placement | None) -> int:
        """Returns how many polygons had too many holes to be simplified."""
        import rasterio

        # These need shapely, from the extra `geo`.
        from runner.inference.outputs.geojson import GeoJsonWriter
        from runner.inference.outputs.tracer import Tracer

        with (
            self._scratch,
            rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
            self._ids,
            Path(self._scratch.name, "holes").open("w+b") as holes,
            local_files.replacing(self.path) as scratch,
            scratch.open("w", encoding="utf-8") as file,
        ):
            tracer = Tracer(holes)
            areas = tracer.areas(self._strips(), self._size[0])
            return GeoJsonWriter(file, tracer, self._writer, placement).write(areas, self._outlining.simplify)

    def _strips(self) -> Iterator[np.ndarray]:
        """The class ids plus one, without specks, and 0 where nothing is to be outlined."""
        height, width = self._size
        outlined = np.add(outlined_classes(self._writer, self._outlining), 1)
        # GDAL refuses an area that is not below the whole mask's.
        area = min(self._outlining.min_area, height * width - 1)
        sieved = self._sieved(area) if area > 1 else None
        rows = max(1, _STRIP_PIXELS // width)
        for top in range(0, height, rows):
            bottom = min(top + rows, height)
            if sieved is None:
                strip = self._ids.read(1, window=((top, bottom), (0, width)))
            else:
                strip = sieved[top:bottom]
            yield np.where(np.isin(strip, outlined), strip, 0)

    def _sieved(self, area: int) -> np.ndarray:
        import rasterio.features

        with self._new_raster("mask", "uint8") as has_data:
            for _, window in self._ids.block_windows(1):
                has_data.write((self._ids.read(1, window=window) > 0).astype(np.uint8), 1, window=window)
            return rasterio.features.sieve(rasterio.band(self._ids, 1), area, mask=rasterio.band(has_data, 1))


def placement_for(raster: Raster) -> tuple[Placement | None, str | None]:
    """Where the polygons go, and the reason if a raster on the map cannot have them in longitude and latitude."""
    placement = raster.placement
    if placement is None:
        has_points = raster.camera_files or any(tag[0] in (TIE_POINTS, RPC) for tag in raster.geo_tags)
        if has_points:
            return None, "in pixels, as only control points or a camera model place it"
        return None, None
    centre = placement.to_map(np.array([[raster.width / 2, raster.height / 2]]))
    if np.isfinite(reprojected(centre, placement.crs, WGS84)).all():
        return placement, None
    return placement._replace(crs=""), f"in its own units, as {crs_name(placement.crs)} has no longitude and latitude"
