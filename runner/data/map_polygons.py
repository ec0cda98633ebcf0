"""Draws polygons that lie on the map, by window. A pixel belongs to the smallest polygon that holds its middle."""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.data.formats.annotations.vectors import VectorLayer
from runner.data.placement import Crs, Placement, geo_library, reprojected
from runner.data.polygons import mask_type
from runner.data.raster import Raster, ReadOptions, Window
from runner.data.sample import Drawing, file_stamp
from runner.support.storage import digest

_IN_PIXELS = Placement((1, 0, 0, 0, 1, 0))  # of an image that is not on the map
_INDEXING = threading.Lock()  # not in each set, which has to be pickled for a job that runs in a child process
_DRAWING = threading.Lock()  # rasterio changes the process's warning filters while it draws


class PolygonSet:
    """The polygons of some layers, with their mask values. Many scenes may share one."""

    def __init__(self, files: Sequence[str], layers: Sequence[VectorLayer], values: Sequence[np.ndarray]) -> None:
        self.files, self.layers = files, layers
        self.values = np.concatenate([np.zeros(0, np.int32), *values])
        self.digest = digest(self.values.tolist())
        self._indexes: dict[Crs, Any] = {}

    def within(self, placement: Placement | None, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The polygons whose boxes meet the window, in the placement's system and largest first; and their values."""
        import shapely

        placement = placement or _IN_PIXELS
        rows, columns = window.slices
        corners = [(x, y) for x in (columns.start, columns.stop) for y in (rows.start, rows.stop)]
        index = self._index(placement.crs)
        found = np.sort(index.query(shapely.multipoints(placement.to_map(np.array(corners, float)))))
        found = found[np.argsort(-shapely.area(index.geometries[found]), kind="stable")]
        return index.geometries[found], self.values[found]

    def _index(self, crs: Crs) -> Any:
        import shapely

        with _INDEXING:
            if crs not in self._indexes:
                moved = [
                    shapely.transform(layer.polygons, functools.partial(_finite_in, source=layer.crs, target=crs))
                    for layer in self.layers
                ]
                self._indexes[crs] = shapely.STRtree(np.concatenate([np.zeros(0, object), *moved]))
            return self._indexes[crs]


def _finite_in(points: np.ndarray, source: Crs, target: Crs) -> np.ndarray:
    """What the other system cannot hold is moved far outside any scene."""
    return np.nan_to_num(reprojected(points, source, target), nan=1e15, posinf=1e15, neginf=1e15)


@dataclass(eq=False)
class MapMask(Drawing):
    name: str
    polygons: PolygonSet
    classes: Mapping[str, int]
    is_on_map = True

    def stamp(self) -> str:
        parts = [file.removesuffix(".shp") + ending for file in self.polygons.files for ending in (".dbf", ".prj")]
        return digest(list(map(file_stamp, (*self.polygons.files, *parts))), self.polygons.digest)

    def draw_on(self, grid: Raster, options: ReadOptions) -> Raster:
        features, rasterio = (geo_library(name, "drawing polygons") for name in ("rasterio.features", "rasterio"))
        dtype = mask_type(np.unique(self.polygons.values).tolist())
        whole = rasterio.Affine(*(grid.placement or _IN_PIXELS).transform)

        def decode(window: Window) -> np.ndarray:
            polygons, values = self.polygons.within(grid.placement, window)
            mask = np.zeros(window[2:], dtype)
            if len(polygons):
                transform = whole @ rasterio.Affine.translation(window.left, window.top)
                with _DRAWING:
                    features.rasterize(zip(polygons, values.tolist(), strict=True), out=mask, transform=transform)
            return mask[..., None]

        return Raster(grid.height, grid.width, 1, dtype, decode)
