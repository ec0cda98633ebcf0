"""Draws polygons that lie on the map, by window. A pixel belongs to the smallest polygon that holds its middle."""

import functools
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from runner.data.labels.drawn.polygons import mask_type
from runner.data.sample import DrawnMask
from runner.grid import Window
from runner.io.annotations import IGNORE
from runner.io.annotations.vectors import VectorLayer
from runner.io.geo.placement import Crs, Placement, is_in_degrees, reprojected
from runner.io.raster import Raster, ReadOptions
from runner.objects import COUNTED, CROWD, Objects, Patch, box_of, window_around
from runner.support.digests import digest

_IN_PIXELS = Placement((1, 0, 0, 0, 1, 0))  # of an image that is not on the map
_FULL_TURN = 360.0
_INDEXING = threading.Lock()  # not in each set, which has to be pickled for a job that runs in a child process
_DRAWING = threading.Lock()  # rasterio changes the process's warning filters while it draws


class PolygonSet:
    """The polygons of some layers, with their mask values. Many scenes may share one."""

    def __init__(self, files: Sequence[str], layers: Sequence[VectorLayer], values: Sequence[np.ndarray]) -> None:
        import shapely

        self.files = files
        self.layers = layers
        self.values = np.concatenate([np.zeros(0, np.int32), *values])
        self._features = [(number, feature) for number, layer in enumerate(layers) for feature in layer.features]
        # By content: an editor saves a GeoPackage's changes in another file.
        outlines = [xxhash.xxh3_128_hexdigest(b"".join(shapely.to_wkb(layer.polygons))) for layer in layers]
        self.digest = digest(
            self.values.tolist(), outlines, [str(layer.crs) for layer in layers], len(set(self._features))
        )
        self._indexes: dict[Crs, Any] = {}

    def within(self, placement: Placement | None, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The polygons whose boxes meet the window, in the placement's system and largest first; and their values."""
        import shapely

        positions, polygons = self._query(placement or _IN_PIXELS, window)
        order = np.lexsort((positions, -shapely.area(polygons)))
        return polygons[order], self.values[positions[order]]

    def features_in(self, placement: Placement | None, window: Window) -> list[tuple[Any, int]]:
        """Those that meet the window, each as one geometry in pixels, with its value."""
        import shapely

        placement = placement or _IN_PIXELS
        positions, polygons = self._query(placement, window)
        parts = defaultdict(list)
        for row in np.argsort(positions).tolist():
            parts[self._features[positions[row]], int(self.values[positions[row]])].append(polygons[row])
        return [
            (shapely.transform(shapely.multipolygons(of_feature), placement.to_pixels), value)
            for (_, value), of_feature in parts.items()
        ]

    def meeting(self, placement: Placement | None, window: Window) -> np.ndarray:
        """Their positions."""
        return self._query(placement or _IN_PIXELS, window)[0]

    def _query(self, placement: Placement, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """A scene may run from 170° to 190°, or from 0° to 360°, where the polygons go from -180° to 180°."""
        import shapely

        on_map = placement.to_map(window.corners)
        index = self._index(placement.crs)
        positions = []
        polygons = []
        turns = (0.0, _FULL_TURN, -_FULL_TURN) if is_in_degrees(placement.crs) else (0.0,)
        for turn in turns:
            shift = np.array([turn, 0])
            hits = index.query(shapely.multipoints(on_map - shift))
            geometries = index.geometries[hits]
            if turn:
                geometries = shapely.transform(geometries, functools.partial(np.add, shift))
            positions.append(hits)
            polygons.append(geometries)
        return np.concatenate(positions), np.concatenate(polygons)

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
class MapMask(DrawnMask):
    name: str
    polygons: PolygonSet
    classes: Mapping[str, int]
    is_on_map = True

    def stamp(self) -> str:
        return digest(self.polygons.digest, list(self.classes))

    def draw_on(self, grid: Raster, options: ReadOptions) -> Raster:
        from rasterio import Affine, features

        dtype = mask_type(np.unique(self.polygons.values).tolist())
        whole = Affine(*(grid.placement or _IN_PIXELS).transform)

        def decode(window: Window) -> np.ndarray:
            polygons, values = self.polygons.within(grid.placement, window)
            mask = np.zeros(window.size, dtype)
            if len(polygons):
                transform = whole @ Affine.translation(window.left, window.top)
                with _DRAWING:
                    features.rasterize(zip(polygons, values.tolist(), strict=True), out=mask, transform=transform)
            return mask[..., None]

        return Raster(grid.size, 1, dtype, decode, objects=functools.partial(self._objects, grid.placement))

    def _objects(self, placement: Placement | None, window: Window, with_masks: bool) -> Objects:
        """A scene's edge cuts them as it happens to, which is no fault of theirs."""
        features = self.polygons.features_in(placement, window)
        by_value = {value: name for name, value in self.classes.items()}
        names = [by_value.get(value, IGNORE) for _, value in features]
        frame = box_of(window)
        boxes = np.array([geometry.bounds for geometry, _ in features]).reshape(-1, 2, 2).clip(frame[:2], frame[2:])
        is_seen = (boxes[:, 1] > boxes[:, 0]).all(axis=1)
        masks: list[Patch | None] = [None] * len(features)
        for row in np.flatnonzero(is_seen & with_masks).tolist():
            masks[row] = _mask(features[row][0], window_around(boxes[row].reshape(1, 4)))
        roles = [CROWD if name == IGNORE else COUNTED for name in names]
        return Objects.of(boxes, names, roles=roles, masks=masks)[is_seen]


def _mask(geometry: Any, window: Window) -> Patch:
    from rasterio import Affine, features

    with _DRAWING:
        drawn = features.rasterize([geometry], window.size, transform=Affine.translation(window.left, window.top))
    return Patch(window.top, window.left, drawn > 0).tight()
