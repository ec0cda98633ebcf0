"""GeoJSON, shapefiles and GeoPackages, through pyogrio."""

import contextlib
import json
import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from runner.findings import cause
from runner.io.geo.placement import WGS84
from runner.io.raster import BadFile
from runner.support.extras import geo_library

_POLYGON = 3  # shapely's number for the type


class VectorLayer(NamedTuple):
    name: str
    crs: str
    polygons: np.ndarray  # of shapely's
    fields: dict[str, list[str]]  # each polygon's attributes, as text; empty where it has none
    skipped: int  # points and lines
    features: np.ndarray  # for each polygon, the number of the feature that it is a part of

    @property
    def holds_boxes(self) -> bool:
        import shapely

        boxes = shapely.envelope(self.polygons)
        return bool(np.allclose(shapely.area(self.polygons), shapely.area(boxes), rtol=1e-6, atol=0))


def read_vectors(path: str) -> list[VectorLayer]:
    needed_for = f"reading {os.path.basename(path)}"
    pyogrio = geo_library("pyogrio", needed_for)
    shapely = geo_library("shapely", needed_for)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            return [_layer(name, pyogrio.raw.read(path, layer=name, force_2d=True), shapely) for name in names]
    except Exception as error:  # GDAL and GEOS each have their own types
        fix = "export it again; a shapefile needs its .shx and .dbf files beside it"
        raise BadFile(f"its polygons cannot be read: {cause(error)}", "annotation", fix) from error


def _layer(name: str, content: Any, shapely: Any) -> VectorLayer:
    metadata, _, encoded, columns = content
    parts, features = shapely.get_parts(shapely.from_wkb(encoded, on_invalid="fix"), return_index=True)
    parts, within = shapely.get_parts(parts, return_index=True)  # a collection may hold multipolygons
    features = features[within]
    kept = (shapely.get_type_id(parts) == _POLYGON) & ~shapely.is_empty(parts)
    if not np.isfinite(shapely.bounds(parts[kept])).all():
        raise ValueError("a coordinate is not a number")

    fields = {}
    for field, column in zip(metadata["fields"], columns, strict=True):
        values = column[features[kept]].tolist()
        fields[str(field)] = [_as_text(value) for value in values]

    crs = metadata["crs"] or ""
    # GeoJSON that names no system counts as degrees, and many tools write metres or pixels into it all the same.
    if crs == WGS84 and kept.any() and np.abs(shapely.total_bounds(parts[kept])).max() > 360:
        crs = ""
    return VectorLayer(name, crs, parts[kept], fields, int((~kept).sum()), features[kept])


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.15g}"
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError, LookupError):
            return str(json.loads(value)["name"])  # as QuPath writes a class
    return "" if value is None else str(value).strip()
