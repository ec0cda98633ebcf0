"""Annotation files with outlines or boxes on an image, a module for each format. `vectors` reads those on the map."""

from typing import Any, NamedTuple

import numpy as np

from runner.objects import COUNTED

IGNORE = "__ignore__"  # LabelMe's name for what must not count
VECTOR_ENDINGS = (".geojson", ".shp", ".gpkg")
_CIRCLE = np.linspace(0, 2 * np.pi, 64, endpoint=False)


class Runs(NamedTuple):
    """Lengths of background and object by turns, down the columns."""

    lengths: np.ndarray
    height: int
    width: int


class Shape(NamedTuple):
    """One object: the union of its polygons, or its runs, or a patch of pixels."""

    name: str
    number: int | None = None  # the file's own for its class
    polygons: tuple[np.ndarray, ...] = ()  # each is points × (x, y)
    runs: Runs | None = None
    patch: tuple[int, int, np.ndarray] | None = None  # top, left, and where it is set
    is_box: bool = False  # only its box is known, so its pixels are not
    may_be_box: bool = False  # it was drawn with a tool that serves for boxes and for outlines
    has_holes: bool = False  # where two of its polygons overlap, it is not
    stated_box: tuple[float, ...] | None = None  # left, top, right and bottom, where the file gives them
    role: int = COUNTED


class Annotated(NamedTuple):
    image: str  # as the file names it
    size: tuple[int, int] | None  # that it was drawn on, if the file says
    shapes: list[Shape]
    is_relative: bool = False  # coordinates are shares of the image's sides
    subset: str = ""  # such as `Train`


def as_points(numbers: Any) -> np.ndarray:
    points = np.array(numbers, np.float64).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a number")
    return points


def class_name(value: Any) -> str:
    if value is None:
        raise ValueError("the name of an object's class is null")
    return str(value).strip()


def box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return as_points([left, top, right, top, right, bottom, left, bottom])


def boxed(blank: Shape, left: float, top: float, right: float, bottom: float) -> Shape:
    """An object of which only the box is known. Its edges may be the wrong way round, which the check reports."""
    return blank._replace(polygons=(box(left, top, right, bottom),), is_box=True, stated_box=(left, top, right, bottom))


def ellipse(x: float, y: float, across: float, down: float) -> np.ndarray:
    """From its middle and its two radii."""
    return as_points(np.stack([x + across * np.cos(_CIRCLE), y + down * np.sin(_CIRCLE)], axis=1))


def turned(points: np.ndarray, degrees: float, pivot: Any) -> np.ndarray:
    """Clockwise, as an image is seen."""
    if not degrees:
        return points
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return as_points((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot)


# What a file of another structure makes its parser raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
