"""Traced areas as GeoJSON, with a feature on each line."""

import json
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np
import shapely

from runner.inference.outputs.tracer import POLYGONS_AT_A_TIME, Area, Tracer
from runner.io.geo.placement import WGS84, Placement, crs_name, reprojected
from runner.io.raster import BadFile
from runner.support.parallel import chunks
from runner.tasks.writer import Writer

_DECIMALS = 9  # of a degree, which is a tenth of a millimetre
_LONGEST_EDGE = 256  # pixels. An edge that is straight in one system bends in another
_MOST_HOLES = 5000  # in a polygon that is held whole and simplified, which takes time by the square of their number


class GeoJsonWriter:
    """An area's value is its class id plus one."""

    def __init__(self, file: TextIO, tracer: Tracer, writer: Writer, placement: Placement | None) -> None:
        self._file = file
        self._tracer = tracer
        self._placement = placement
        constants = writer.constants()
        self._classes = list(zip(constants["class_names"].tolist(), constants["class_values"].tolist(), strict=True))
        self._separator = "\n"

    def write(self, areas: Iterable[Area], tolerance: float) -> int:
        """Returns how many polygons had too many holes to be simplified."""
        unsimplified = 0
        self._file.write('{"type": "FeatureCollection", "features": [')
        for chunk in chunks(areas, POLYGONS_AT_A_TIME):
            whole = []
            for area in chunk:
                if area.holes > _MOST_HOLES:
                    self._write_in_parts(area)
                    unsimplified += 1
                else:
                    whole.append(area)
            self._write_whole(whole, tolerance)
        self._file.write("\n]}\n")
        return unsimplified if tolerance else 0

    def _write_whole(self, areas: Sequence[Area], tolerance: float) -> None:
        outlines = np.array([self._tracer.whole(area) for area in areas], object)
        sizes = shapely.area(outlines)
        if tolerance:
            outlines = shapely.simplify(outlines, tolerance)
        for area, pixels, geometry in zip(areas, sizes, self._geometries(outlines), strict=True):
            self._begin_feature(area.value, pixels)
            self._file.write(geometry + "}")

    def _write_in_parts(self, area: Area) -> None:
        """Its stored holes are read a batch at a time."""
        self._begin_feature(area.value, area.pixels)
        (outline,) = self._geometries(np.array([area.outline]))
        self._file.write('{"type":"Polygon","coordinates":[' + _rings_of(outline))
        for stored in area.stored:
            holes = self._geometries(self._tracer.holes(stored), clockwise=True)
            self._file.writelines("," + _rings_of(hole) for hole in holes)
        self._file.write("]}}")

    def _begin_feature(self, area_value: int, pixels: float) -> None:
        name, value = self._classes[area_value - 1]
        properties = json.dumps({"class": name, "value": value, "pixels": int(pixels)})
        self._file.write(f'{self._separator}{{"type": "Feature", "properties": {properties}, "geometry": ')
        self._separator = ",\n"

    def _geometries(self, outlines: np.ndarray, clockwise: bool = False) -> np.ndarray:
        return as_geojson(outlines, self._placement, clockwise)


def as_geojson(outlines: np.ndarray, placement: Placement | None, clockwise: bool = False) -> np.ndarray:
    """The text of each geometry, from pixels."""
    if placement:
        outlines = shapely.segmentize(outlines, _LONGEST_EDGE)
        outlines = shapely.transform(outlines, lambda corners: _on_map(corners, placement))
    return np.asarray(shapely.to_geojson(shapely.orient_polygons(outlines, exterior_cw=clockwise)))


def _rings_of(polygon: str) -> str:
    """What a GeoJSON polygon has within the brackets of its coordinates."""
    return polygon[polygon.index("[") + 1 : polygon.rindex("]")]


def _on_map(corners: np.ndarray, placement: Placement) -> np.ndarray:
    """In longitude and latitude, the only system that GeoJSON allows, or in the raster's units if it names none."""
    points = reprojected(placement.to_map(corners), placement.crs, WGS84)
    if not np.isfinite(points).all():
        raise BadFile(f"its polygons cannot be brought from {crs_name(placement.crs)} to longitude and latitude")
    return points.round(_DECIMALS)
