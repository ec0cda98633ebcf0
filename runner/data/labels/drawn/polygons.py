"""Draws polygons that are given in pixels. Where objects overlap, the smaller lies on top."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.data.labels.masks.facts import MISSING_VALUE
from runner.data.sample import DrawnMask
from runner.grid import Window, as_size
from runner.io.annotations import IGNORE, Annotated, Runs, Shape
from runner.io.annotations.coco import unpack_runs
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.objects import CROWD, Objects, Patch, box_of, united
from runner.support.digests import digest
from runner.support.storage import file_stamp

_CELL = 512  # pixels a side
_FEW_SHAPES = 32
_FIRST_SIDEWAYS = 5  # of the EXIF orientations


def mask_type(values: Sequence[int]) -> np.dtype:
    return np.dtype(np.uint8 if all(0 <= value < 256 for value in values) else np.int32)


@dataclass(eq=False)
class PolygonMask(DrawnMask):
    name: str
    files: tuple[str, ...]
    annotated: Annotated
    classes: Mapping[str, int]

    _indexes: dict[tuple[int, int], "_Index"] = field(default_factory=dict, init=False, repr=False)

    def stamp(self) -> str:
        return digest(list(map(file_stamp, self.files)), self.annotated.image, self._values_digest)

    @functools.cached_property
    def _values(self) -> list[int]:
        """An object of which only the box is known is neither its class nor background."""
        values = []
        for shape in self.annotated.shapes:
            is_ignored = shape.is_box or shape.name == IGNORE
            values.append(MISSING_VALUE if is_ignored else self.classes[shape.name])
        return values

    @functools.cached_property
    def _values_digest(self) -> str:
        return digest(self._values, [shape.name for shape in self.annotated.shapes])

    def draw_on(self, grid: Raster, options: ReadOptions) -> Raster:
        size = grid.height, grid.width
        _check_size(self.annotated.size, grid)
        index = self._indexes.get(size) or _Index(self.annotated, self._values, size)
        if len(self._values) > _FEW_SHAPES:  # each block of a scene draws again
            self._indexes[size] = index

        @functools.lru_cache(1)
        def decode(window: Window) -> np.ndarray:
            mask = np.zeros(window.size, index.dtype)
            for shape, value in index.meeting(window):
                for patch in _patches(shape, size, window):
                    patch.paint(mask, window, value)
            return mask[..., None]

        return Raster(size, 1, index.dtype, decode, objects=index.objects)


class _Index:
    """The shapes of one image in pixels, by the cells of a grid that they touch."""

    def __init__(self, annotated: Annotated, values: Sequence[int], size: tuple[int, int]) -> None:
        shapes = [_in_pixels(shape, size, annotated.is_relative) for shape in annotated.shapes]
        self.dtype = mask_type(values)
        self._shapes = shapes
        self._size = size
        self._ordered = sorted(zip(shapes, values, strict=True), key=lambda pair: -_area(pair[0]))
        self._by_cell = defaultdict(list)
        for position, (shape, _) in enumerate(self._ordered):
            for cell in _cells(_bounds(shape, size)):
                self._by_cell[cell].append(position)

    def meeting(self, window: Window) -> list[tuple[Shape, int]]:
        """Each with its value, largest first."""
        positions = set[int]()
        for cell in _cells(window):
            positions.update(self._by_cell.get(cell, ()))
        return [self._ordered[position] for position in sorted(positions)]

    @functools.cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([_box(shape, self._size) for shape in self._shapes], np.float64).reshape(-1, 4)

    def objects(self, window: Window, with_masks: bool) -> Objects:
        """One beyond the image's edge comes with the nearest window, so that the check sees it."""
        frame = box_of(window)
        corners = self._boxes.reshape(-1, 2, 2).clip(0, self._size[::-1])
        meets = (corners.max(axis=1) >= frame[:2]).all(axis=1) & (corners.min(axis=1) <= frame[2:]).all(axis=1)
        shapes = list(itertools.compress(self._shapes, meets))
        masks = [_mask(shape, self._size) if with_masks and not shape.is_box else None for shape in shapes]
        roles = [CROWD if shape.name == IGNORE else shape.role for shape in shapes]
        return Objects.of(self._boxes[meets], [shape.name for shape in shapes], roles=roles, masks=masks)


def _box(shape: Shape, size: tuple[int, int]) -> Sequence[float]:
    """Some tools state a box of zeros beside an outline."""
    if shape.stated_box and (shape.is_box or any(shape.stated_box)):
        return shape.stated_box
    if not shape.polygons:
        return _mask(shape, size).box
    points = np.concatenate(shape.polygons)
    return [*points.min(axis=0), *points.max(axis=0)]


def _mask(shape: Shape, size: tuple[int, int]) -> Patch:
    bounds = _bounds(shape, size)
    start = np.clip(bounds.start, 0, size)
    window = Window(as_size(start), as_size(np.clip(bounds.stop, 0, size) - start))
    patches = _patches(shape, size, window) if min(window.size) else []
    return united(patches).tight() if patches else Patch(0, 0, np.zeros((0, 0), bool))


def _cells(window: Window) -> Iterator[tuple[int, ...]]:
    ranges = [range(part.start // _CELL, (part.stop - 1) // _CELL + 1) for part in window.slices]
    return itertools.product(*ranges)


def _bounds(shape: Shape, size: tuple[int, int]) -> Window:
    if shape.patch:
        top, left, where = shape.patch
        return Window((top, left), where.shape)
    if shape.runs:
        height, width = size
        lengths = shape.runs.lengths
        first = int(lengths[0])
        last = height * width
        if len(lengths) % 2:  # the last run is background
            last -= int(lengths[-1])
        return Window((0, first // height), (height, (last - first) // height + 2))
    points = np.concatenate(shape.polygons)
    left, top = (points.min(axis=0) - 1).astype(int)
    right, bottom = (points.max(axis=0) + 2).astype(int)
    return Window((int(top), int(left)), (int(bottom - top), int(right - left)))


def _check_size(drawn: tuple[int, int] | None, grid: Raster) -> None:
    if drawn is None or drawn == (grid.height, grid.width):
        return
    reason = f"it was drawn on {drawn[0]}×{drawn[1]} pixels, and its image is {grid.height}×{grid.width}"
    fix = "use the images that were annotated, neither resized nor turned"
    if drawn == (grid.width, grid.height) and grid.orientation >= _FIRST_SIDEWAYS:
        reason += f" once its EXIF orientation tag, {grid.orientation}, has turned it"
        fix = (
            "if the tool showed the photos sideways, remove the tag with `exiftool -Orientation=`; if upright, "
            "its export has the wrong sizes, so export its own format, or masks"
        )
    raise BadFile(reason, "size-mismatch", fix)


def _in_pixels(shape: Shape, size: tuple[int, int], is_relative: bool) -> Shape:
    polygons = shape.polygons
    if is_relative:
        polygons = tuple(points * size[::-1] for points in polygons)
        if shape.stated_box:
            shape = shape._replace(stated_box=tuple(np.multiply(shape.stated_box, size[::-1] * 2).tolist()))
    lies_far_outside = any(np.abs(points).max() > 4 * max(size) for points in polygons)
    has_other_size = shape.runs is not None and (shape.runs.height, shape.runs.width) != size
    if lies_far_outside or has_other_size:
        raise BadFile(f"an object of class {shape.name} does not fit the image", "annotation", "correct or remove it")
    return shape._replace(polygons=polygons)


def _area(shape: Shape) -> float:
    if shape.runs:
        return float(shape.runs.lengths[1::2].sum())
    if shape.patch:
        return float(shape.patch[2].sum())
    return sum(_polygon_area(points) for points in shape.polygons)


def _polygon_area(points: np.ndarray) -> float:
    """The shoelace formula."""
    x, y = points.T
    twice_signed: float = x @ np.roll(y, 1) - y @ np.roll(x, 1)
    return abs(twice_signed) / 2


def _patches(shape: Shape, size: tuple[int, int], window: Window) -> list[Patch]:
    if shape.runs:
        return [_of_runs(shape.runs, window)]
    if shape.patch:
        return [Patch(*shape.patch)]
    patches = []
    for points in shape.polygons:
        if patch := _of_polygon(points, size, window):
            patches.append(patch)
    if not shape.has_holes:
        return patches
    inside = np.zeros(window.size, bool)
    for top, left, where in patches:
        inside[Window((top, left), where.shape).relative_to(window).slices] ^= where
    return [Patch(window.top, window.left, inside)]


def _of_runs(runs: Runs, window: Window) -> Patch:
    """Each change between background and object moves to its place among the window's pixels."""
    columns, rows = np.divmod(np.cumsum(runs.lengths), runs.height)
    changes = (columns - window.left) * window.height + np.clip(rows - window.top, 0, window.height)
    lengths = np.diff(np.clip(changes, 0, window.height * window.width), prepend=0)
    is_set = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return Patch(window.top, window.left, is_set.reshape(window.width, window.height).T)


def _of_polygon(points: np.ndarray, size: tuple[int, int], window: Window) -> Patch | None:
    """pycocotools gives the runs on the whole image, and only those within the polygon's box become pixels."""
    from pycocotools import mask as coco

    corner = np.array([window.left, window.top])
    start = np.maximum(np.floor(points.min(axis=0)) - 1, corner)
    end = np.minimum(np.ceil(points.max(axis=0)) + 1, corner + np.array([window.width, window.height]))
    if (end <= start).any():
        return None
    left, top = start.astype(int).tolist()
    width, height = (end - start).astype(int).tolist()
    (encoded,) = coco.frPyObjects([points.ravel().tolist()], *size)
    lengths = np.array(unpack_runs(encoded["counts"].decode()), np.int64)
    return _of_runs(Runs(lengths, *size), Window((top, left), (height, width)))
