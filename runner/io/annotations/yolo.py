"""YOLO's text files: a line for each object, with its class and its points as shares of the image's sides."""

from collections.abc import Mapping

from runner.io.annotations import Annotated, Shape, as_points, boxed
from runner.io.raster import BadFile

_FARTHEST = 1.5  # tools let a point lie a little outside the image
_FIX = "write each line as CLASS X Y WIDTH HEIGHT or CLASS X Y X Y …, with shares of the sides from 0 to 1"


def read_yolo(text: str, names: Mapping[int, str]) -> Annotated:
    shapes = []
    for row, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                shapes.append(_shape(list(map(float, line.split())), names))
        except (ValueError, OverflowError) as error:
            raise BadFile(f"line {row} is not a YOLO box or polygon: {error}", "annotation", _FIX) from error
    return Annotated("", None, shapes, is_relative=True)


def _shape(numbers: list[float], names: Mapping[int, str]) -> Shape:
    number, *coordinates = numbers
    if number != int(number) or number < 0 or (names and number not in names):
        raise ValueError(f"{number:g} is not one of the classes")
    if len(coordinates) < 4 or max(map(abs, coordinates)) > _FARTHEST:
        raise ValueError("it has too few points, or they are not shares of the sides")
    # Masks count from 1, as 0 is under no polygon.
    blank = Shape(names.get(int(number), f"class {int(number)}"), int(number) + 1)
    if len(coordinates) <= 5:  # a box, perhaps with a confidence
        x, y, width, height = coordinates[:4]
        return boxed(blank, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    point_count = len(coordinates) // 2  # a last, odd number is a confidence
    return blank._replace(polygons=(as_points(coordinates[: 2 * point_count]),))
