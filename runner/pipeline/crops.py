"""Where the records of a tiled image lie."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.data.opener import Opener
from runner.data.survey.samples import Surveyed
from runner.findings import refusal
from runner.grid import Point, Size, Window, as_size, cells, rounded_up, smaller_sides
from runner.pipeline.examples import read_example
from runner.plan.schema import Draft
from runner.plan.sections import Geometry

# Below these shares of labelled pixels, crops keep to one of them. Small crops would then miss most of a tile.
_SPARSE = 0.75
_SPARSE_IN_A_TILE = 0.1
_CENTRES = 32
_RAREST = 0.005  # a class with a smaller share of the pixels gets no more centres than this one


class CornerRange(NamedTuple):
    """In training, an input's corner is drawn from `low` to `high`, and then kept between 0 and `limit`."""

    low: Point
    high: Point
    limit: Point


class Crop(NamedTuple):
    """A record's place in its sample."""

    window: Window
    corners: CornerRange | None = None  # for training
    counted: Window | None = None  # for evaluation: the part that does not belong to a neighbouring tile


class Anchor(NamedTuple):
    """A pixel of a rare class."""

    point: Point
    class_id: int
    pixels: int  # of that class in its grid cell


Searched = tuple[list[Crop], list[Anchor]]  # of one sample


def crops_of(
    samples: Sequence[Surveyed], training: bool, plan: Draft, search: Callable[[], Iterable[Searched]]
) -> list[list[Crop]]:
    """For each sample. `search` applies `search_sample` to each, and is needed only where some pixels do not count."""
    geometry = plan.geometry
    if not training:
        return [evaluation_crops(plan.size_of(sample), geometry.size) for sample in samples]
    pixels = sum(math.prod(sample.size) for sample in samples)
    if plan.targets.cover(pixels) and not plan.bands.has_missing and not geometry.favor_rare:
        return [_crop_for_each_cell(plan.size_of(sample), plan) for sample in samples]

    crops = []
    anchors = []
    for its_crops, its_anchors in search():
        crops.append(its_crops)
        anchors.append(its_anchors)
    if not any(crops):
        message = "no training pixel has both a label and image data"
        raise refusal("class-missing", message, "check data.nodata and data.ignore")
    add_rare_crops(crops, anchors, samples, plan)
    return crops


def _crop_for_each_cell(size: Size, plan: Draft) -> list[Crop]:
    geometry = plan.geometry
    return [training_crop(cell.start, size, geometry, plan.model.token_stride) for cell in cells(size, geometry.size)]


def restore_searched(row: list[Any]) -> Searched:
    """From its JSON in the cache."""
    crops = []
    for window, corners, _ in row[0]:
        crops.append(Crop(Window(*map(tuple, window)), CornerRange(*map(tuple, corners))))
    anchors = [Anchor(tuple(point), class_id, pixels) for point, class_id, pixels in row[1]]
    return crops, anchors


def evaluation_crops(size: Size, tile: Size) -> list[Crop]:
    """Every pixel counts in exactly one tile. Edge tiles are moved inward rather than padded."""
    extent = smaller_sides(tile, size)
    last_start = as_size(np.subtract(size, extent))
    crops = []
    for cell in cells(size, tile):
        window = Window(smaller_sides(cell.start, last_start), extent)
        crops.append(Crop(window, counted=cell.relative_to(window)))
    return crops


def training_crop(corner: Point, size: Size, geometry: Geometry, token_stride: int, keep: Point | None = None) -> Crop:
    """Inputs that wander around `corner` by a quarter of their side, and always hold the pixel `keep`."""
    side = np.array(geometry.size)
    record = np.minimum(geometry.record, size)
    centre = np.clip(corner, 0, np.maximum(size - side, 0))
    if geometry.crop:  # the encoder sees the tile as it lies, and the decoder's crops wander within it
        corners = corners_of_parts(as_size(record), geometry.crop, token_stride)
        if keep is not None:  # the corner is then rounded down to a token
            high = keep - centre
            corners = corners._replace(low=as_size(high - geometry.crop + token_stride), high=as_size(high))
        return Crop(Window(as_size(centre), as_size(record)), corners)
    start = np.clip(centre - side // 4, 0, size - record)
    low = centre - side // 4
    high = centre + side // 4
    if keep is not None:
        low = np.maximum(low, keep - side + 1)
        high = np.minimum(high, keep)
    corners = CornerRange(as_size(low - start), as_size(high - start), as_size(np.maximum(record - side, 0)))
    return Crop(Window(as_size(start), as_size(record)), corners)


def corners_of_parts(extent: Size, crop: Size, token_stride: int) -> CornerRange:
    """For a decoder's crops. They are drawn past the edges, or those would seldom be seen."""
    room = np.maximum(np.subtract(rounded_up(extent, token_stride), crop), 0)
    beyond = np.array(crop) // 4
    return CornerRange(as_size(-beyond), as_size(room + beyond), as_size(room))


def centres_per_record(geometry: Geometry) -> int:
    return _CENTRES if geometry.centred_share else 0


def centres_in(ids: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Pixels for a record's crops to be placed on. The rarer one of its classes is, the more of them it gets."""
    rng = np.random.default_rng(seed)
    present = np.flatnonzero(np.bincount(ids[ids >= 0]))
    if not len(present):
        return np.zeros((_CENTRES, ids.ndim), int)
    chances = 1 / np.maximum(shares[present], _RAREST)
    places = []
    for class_id, count in zip(present, rng.multinomial(_CENTRES, chances / chances.sum()), strict=True):
        places += rng.choice(np.flatnonzero(ids == class_id), count).tolist()
    return np.stack(np.unravel_index(places, ids.shape), axis=-1)


def favoured_classes(plan: Draft) -> list[int]:
    return plan.targets.rare_classes if plan.geometry.favor_rare else []


def search_sample(surveyed: Surveyed, opener: Opener, plan: Draft) -> Searched:
    """A crop for each cell that has labels, and a pixel of each rare class in it."""
    geometry = plan.geometry
    main = plan.example.main
    field = plan.example.targets[main]
    rng = np.random.default_rng(int(surveyed.image_digest[:16], 16))
    sparse_share = _SPARSE_IN_A_TILE if geometry.crop else _SPARSE
    rare = favoured_classes(plan)
    size = plan.size_of(surveyed)
    crops = []
    anchors = []

    def pick(where: np.ndarray, cell: Window) -> Point:
        place = np.unravel_index(rng.choice(np.flatnonzero(where)), cell.size)
        return as_size(np.add(cell.start, place))

    for offset, row in itertools.groupby(cells(size, geometry.size), lambda cell: cell.start[0]):
        strip = Window.whole(size).strip(offset, geometry.size[0])
        targets = read_example(surveyed.sample, opener.open(surveyed.sample), strip, plan)[main]
        for cell in row:
            target = targets[cell.relative_to(strip).slices]
            is_valid = field.is_valid(target)
            if is_valid.any():
                keep = pick(is_valid, cell) if is_valid.mean() < sparse_share else None
                crops.append(training_crop(cell.start, size, geometry, plan.model.token_stride, keep))
            for class_id in rare:
                where = field.class_ids(target) == class_id
                if where.any():
                    anchors.append(Anchor(pick(where, cell), class_id, int(where.sum())))
    return crops, anchors


def add_rare_crops(
    crops: list[list[Crop]], anchors: list[list[Anchor]], samples: Sequence[Surveyed], plan: Draft
) -> None:
    """Adds crops centred on rare classes, equally many for each, until they are the declared share."""
    geometry = plan.geometry
    candidates = []
    for position, of_sample in enumerate(anchors):
        candidates += [(position, anchor) for anchor in of_sample]
    if not candidates:
        return
    totals: Counter[int] = Counter()
    for _, anchor in candidates:
        totals[anchor.class_id] += anchor.pixels
    chances = np.array([anchor.pixels / totals[anchor.class_id] for _, anchor in candidates])
    count = round(sum(map(len, crops)) * geometry.favor_rare / (1 - geometry.favor_rare))
    for choice in np.random.default_rng(0).choice(len(candidates), count, p=chances / chances.sum()):
        position, anchor = candidates[choice]
        corner = as_size(anchor.point - np.array(geometry.size) // 2)
        keep = anchor.point if geometry.crop else None
        size = plan.size_of(samples[position])
        crops[position].append(training_crop(corner, size, geometry, plan.model.token_stride, keep))
