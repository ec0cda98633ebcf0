"""Tables with a row for each box. The headings say how a box is written."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from runner.findings import JobError
from runner.io.annotations import Annotated, Shape, as_points, boxed
from runner.io.raster import BadFile
from runner.io.tables import Table, read_table
from runner.objects import COUNTED, CROWD, DIFFICULT

_IMAGES = (
    *("image", "image_path", "image_file", "image_name", "img", "path", "file", "filename", "filepath", "fname"),
    *("image_id", "frame", "id"),
)
_CLASSES = ("class", "class_name", "label", "label_name", "category", "name", "class_id", "category_id")
_ROLES = {CROWD: ("iscrowd", "is_group_of"), DIFFICULT: ("difficult",)}
_WIDTHS = ("w", "bbox_width", "bbox_w", "box_width", "width")
_HEIGHTS = ("h", "bbox_height", "bbox_h", "box_height", "height")
_LEFTS = ("xmin", "x1", "left", "xtl", "x0", "bbox_x", "x")
_TOPS = ("ymin", "y1", "top", "ytl", "y0", "bbox_y", "y")
_LARGEST_SHARE = 1.5  # boxes with no larger number are shares of the image's sides
_FIX = "give each row an image and four numbers, under headings such as xmin, ymin, xmax and ymax"

Convention = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # from two pairs to two corners


def _corners(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return first, second


def _corner_and_sides(corner: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return corner, corner + sides


def _middle_and_sides(middle: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return middle - sides / 2, middle + sides / 2


# Corners come first, as beside them `width` and `height` are those of the image.
_LAYOUTS: list[tuple[tuple[tuple[str, ...], ...], Convention]] = [
    ((_LEFTS, _TOPS, ("xmax", "x2", "right", "xbr"), ("ymax", "y2", "bottom", "ybr")), _corners),
    ((("x0",), ("y0",), ("x1",), ("y1",)), _corners),
    (
        (("x_center", "center_x", "cx", "xc"), ("y_center", "center_y", "cy", "yc"), _WIDTHS, _HEIGHTS),
        _middle_and_sides,
    ),
    ((_LEFTS, _TOPS, _WIDTHS, _HEIGHTS), _corner_and_sides),
    ((("bbox",),), _corner_and_sides),  # one cell, as in COCO
]


def _layout(table: Table) -> tuple[list[int], Convention] | None:
    for names, convention in _LAYOUTS:
        columns = [table.column(spellings) for spellings in names]
        if None not in columns:
            return [column for column in columns if column is not None], convention
    return None


def holds_boxes(path: Path) -> bool:
    try:
        table = read_table(path, _IMAGES)
    except JobError:
        return False
    return table.column(_IMAGES) is not None and _layout(table) is not None


def read_box_table(path: Path, encoding: str) -> list[Annotated]:
    """A row without numbers is an image that shows no object."""
    table = read_table(path, _IMAGES, encoding)
    layout = _layout(table)
    images = table.column(_IMAGES)
    if layout is None or images is None:
        raise BadFile("its headings name no image and box", "annotation", _FIX)
    columns, convention = layout
    classes = table.column(_CLASSES)
    flags = {role: table.column(names) for role, names in _ROLES.items()}
    subsets = table.column(("split", "subset", "set"))

    entries: dict[str, Annotated] = {}
    largest = 0.0
    for line, cells in table.rows:
        cell: dict[int | None, str] = dict(enumerate(cells))
        image = cell.get(images, "")
        entry = entries.setdefault(image, Annotated(image, None, [], subset=cell.get(subsets, "")))
        try:
            numbers = _numbers([cell.get(column, "") for column in columns])
        except ValueError as error:
            raise BadFile(f"row {line} is no box: {error}", "annotation", _FIX) from error
        if numbers is not None:
            roles = [role for role, column in flags.items() if cell.get(column, "").lower() in ("1", "true")]
            blank = Shape(cell.get(classes) or "object", role=roles[0] if roles else COUNTED)
            entry.shapes.append(boxed(blank, *np.concatenate(convention(*numbers)).tolist()))
            largest = max(largest, numbers.max())
    return [entry._replace(is_relative=largest <= _LARGEST_SHARE) for entry in entries.values()]


def _numbers(cells: list[str]) -> np.ndarray | None:
    """Two pairs. A cell of one number may have a decimal comma."""
    if len(cells) == 1:
        cells = re.findall(r"[^\s,;()\[\]]+", cells[0])
    if all(cell.lower() in ("", "nan", "na") for cell in cells):
        return None
    if len(cells) != 4:
        raise ValueError(f"it has {len(cells)} numbers")
    return as_points([float(cell.replace(",", ".")) for cell in cells])
