"""LabelMe's JSON, one file for each image."""

import base64
import io
import json
from typing import Any

import numpy as np

from runner.findings import cause
from runner.io.annotations import MALFORMED, Annotated, Shape, as_points, box, class_name, ellipse
from runner.io.images import open_stream
from runner.io.raster import BadFile, ReadOptions


def read_labelme(content: bytes) -> Annotated:
    try:
        root = json.loads(content)
        size = int(root["imageHeight"]), int(root["imageWidth"])
        return Annotated(str(root.get("imagePath", "")), size, _objects(root["shapes"]))
    except MALFORMED as error:
        raise BadFile(f"it is not LabelMe's JSON: {cause(error)}", "annotation", "save it again") from error


def _objects(entries: list[dict[str, Any]]) -> list[Shape]:
    """Polygons of one class and one group are the parts of one object."""
    objects: dict[object, Shape] = {}
    for position, entry in enumerate(entries):
        shape = _shape(entry)
        is_part = shape.polygons and entry.get("group_id") is not None
        key = (shape.name, entry["group_id"]) if is_part else position
        if key in objects:
            shape = shape._replace(polygons=objects[key].polygons + shape.polygons)
        objects[key] = shape
    return list(objects.values())


def _shape(entry: dict[str, Any]) -> Shape:
    """A line or a point has no area, and stays empty."""
    name = class_name(entry["label"])
    kind = entry.get("shape_type") or "polygon"
    points = as_points(entry["points"])
    if kind == "rectangle":
        return Shape(name, polygons=(box(*points.min(axis=0), *points.max(axis=0)),), may_be_box=True)
    if kind == "circle":
        radius = float(np.linalg.norm(points[1] - points[0]))
        return Shape(name, polygons=(ellipse(points[0, 0], points[0, 1], radius, radius),))
    if kind == "mask":
        with open_stream(io.BytesIO(base64.b64decode(entry["mask"])), ReadOptions()) as raster:
            left, top = map(int, points.min(axis=0))
            return Shape(name, patch=(top, left, raster.read_stored()[..., 0] != 0))
    has_area = kind in ("polygon", "rotation", "oriented_rectangle") and len(points) > 2
    return Shape(name, polygons=(points,) if has_area else ())
