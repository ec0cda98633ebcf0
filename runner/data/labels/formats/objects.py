"""Targets that are objects, each with a class and a box, and perhaps a mask."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from runner.config.schema import DataConfig
from runner.data.labels.formats import RasterFormat
from runner.data.labels.masks.bands import BANDS_FIX
from runner.data.labels.masks.facts import MISSING_VALUE, Threshold, has_colour, pack_colours, whole_numbers, with_gaps
from runner.data.survey.centroids import Centroids, restore_centroids
from runner.data.survey.image_facts import Header, header_of, restore_header
from runner.grid import Window
from runner.io.annotations import IGNORE
from runner.io.raster import BadFile, Raster
from runner.objects import COUNTED, CROWD, Objects, Patch, box_of
from runner.objects.numbered import connected_parts, masks_in
from runner.objects.overlap import box_areas, shared_areas, suppressed

UNNAMED = "object"  # the class of what a mask numbers
_VOID = 255  # in a palette mask, as Pascal VOC and DAVIS have it
_FEWEST_BELOW_VOID = 200  # objects, with which 255 would be one of them
_LEAST_INSIDE = 0.9  # of a box; tools let it lie a little outside
_LARGEST_SEARCHED = 1 << 24  # pixels of a mask's box, for its parts


class ObjectFacts(NamedTuple):
    header: Header
    names: tuple[str, ...]  # the class of each object that counts
    sides: tuple[float, ...]  # the width and then the height of each
    counts: dict[str, int]  # of what may be wrong; see `_oddities`
    band_names: tuple[str, ...] = ()
    centroids: Centroids = ()


class Outlines(RasterFormat):
    takes_annotations = True
    takes_objects = True

    def survey(self, raster: Raster, window: Window | None, data: DataConfig) -> ObjectFacts:
        area = window or raster.whole
        labelled = _as_labelled(raster, area, self.needs_outlines, data.threshold)
        objects = self._within(labelled, area)
        counted = objects[objects.roles == COUNTED]
        return ObjectFacts(
            header=header_of(raster, _digest(objects), None),
            names=tuple(counted.classes.tolist()),
            sides=tuple(counted.sides.round(2).ravel().tolist()),
            counts=_oddities(labelled, counted, raster),
            centroids=() if window else _centroids(counted, area),
        )

    def restore(self, row: list[Any]) -> ObjectFacts:
        header, names, sides, counts, _, centroids = row
        return ObjectFacts(restore_header(header), tuple(names), tuple(sides), counts, (), restore_centroids(centroids))

    def read(self, raster: Raster, area: Window, threshold: float | None) -> Objects:
        """As if `area` were the image. The classes are names."""
        key = area, self.needs_outlines, threshold
        if key not in raster.memo:
            raster.memo.clear()
            raster.memo[key] = self._within(_as_labelled(raster, area, self.needs_outlines, threshold), area)
        return raster.memo[key]

    def _within(self, labelled: Objects, area: Window) -> Objects:
        objects = labelled.seen_through(area)
        if not self.needs_outlines:
            # A region that does not count keeps its shape, as its box may cover the whole image.
            masks = [
                mask if name == IGNORE else None for mask, name in zip(objects.masks, objects.classes, strict=True)
            ]
            return replace(objects, masks=tuple(masks))
        has_only_box = np.array([mask is None for mask in objects.masks], bool)
        return replace(objects, roles=np.where(has_only_box, CROWD, objects.roles))


class Boxes(Outlines):
    needs_outlines = False


def _as_labelled(raster: Raster, area: Window, with_masks: bool, threshold: float | None) -> Objects:
    """In the whole image's coordinates. With a threshold, each connected part of a mask is an object."""
    objects = raster.objects(area, with_masks) if raster.objects else _numbered(raster, area, threshold)
    if threshold is None:
        return objects
    rows = []
    masks: list[Patch | None] = []
    for row, mask in enumerate(objects.masks):
        parts = connected_parts(mask) if mask and objects.roles[row] == COUNTED else [mask]
        rows += [row] * len(parts)
        masks += parts
    return replace(objects[np.array(rows, int)], masks=tuple(masks))


def _numbered(raster: Raster, area: Window, threshold: float | None) -> Objects:
    """Each value or colour but 0 is an object."""
    if raster.bands - raster.alpha not in (1, 3):
        raise BadFile(f"it has {raster.bands} bands", "mask-bands", BANDS_FIX)
    if raster.lossy and threshold is None:
        fix = "save it as PNG or TIFF; if it is only on and off, set data.threshold=128"
        raise BadFile("its compression has changed the objects' numbers", "mask-blurred", fix)
    by_number = masks_in(_numbers(raster, strip, threshold) for strip in raster.strips(area))
    has_void = raster.palette is not None and len(by_number) < _FEWEST_BELOW_VOID
    void = {raster.nodata, _VOID if has_void and len(by_number) > 1 else None}
    is_void = np.array([number < 0 or number in void for number in by_number], bool)
    masks = [mask._replace(top=mask.top + area.top, left=mask.left + area.left) for mask in by_number.values()]
    return Objects.of_masks(masks, np.where(is_void, IGNORE, UNNAMED), roles=np.where(is_void, CROWD, COUNTED))


def _numbers(raster: Raster, strip: Window, threshold: float | None) -> np.ndarray:
    if threshold is not None:
        return with_gaps(Threshold(threshold).apply(raster, strip), raster, strip)
    pixels = raster.read_stored(strip)
    numbers = pack_colours(pixels) if has_colour(pixels) else whole_numbers(pixels[..., 0], raster.nodata)
    if raster.nodata == 0:  # a GIS hides the background that way
        return np.where(numbers == MISSING_VALUE, 0, numbers)
    return with_gaps(numbers, raster, strip)


def _centroids(objects: Objects, area: Window) -> Centroids:
    """The traits are the classes."""
    offsets = (objects.boxes[:, :2] + objects.boxes[:, 2:])[:, ::-1] / area.size - 1
    centroids = []
    for name in sorted(set(objects.classes.tolist())):
        down, right = offsets[objects.classes == name].mean(axis=0).round(3).tolist()
        centroids.append((xxhash.xxh32_intdigest(ascii(name).encode()), down, right))
    return tuple(centroids)


def _digest(objects: Objects) -> Any:
    digest = xxhash.xxh3_128(objects.boxes.tobytes() + objects.roles.astype(np.int8).tobytes())
    digest.update(ascii(objects.classes.tolist()).encode())
    for mask in objects.masks:
        if mask:
            digest.update(np.packbits(mask.where).tobytes())
    return digest


def _oddities(labelled: Objects, counted: Objects, raster: Raster) -> dict[str, int]:
    boxes = labelled.boxes
    frame = box_of(raster.whole)
    is_empty = (labelled.sides == 0).any(axis=1)
    is_reversed = (labelled.sides < 0).any(axis=1)
    is_sound = ~(is_empty | is_reversed)
    inside = shared_areas(boxes, frame)
    sticks_out = is_sound & (inside < _LEAST_INSIDE * box_areas(boxes))
    has_no_pixel = np.array([mask is not None and not mask.where.size for mask in labelled.masks], bool)
    counts = Counter(
        labelled=len(labelled),
        empty=int((is_empty | (has_no_pixel & (inside > 0))).sum()),
        reversed=int((is_reversed & ~is_empty).sum()),
        outside=int((is_sound & (inside == 0)).sum()),
        before=int((sticks_out & (boxes[:, :2] < 0).any(axis=1)).sum()),
        beyond=int((sticks_out & (boxes[:, 2:] > frame[2:]).any(axis=1)).sum()),
        shares=int((is_sound & (boxes.max(axis=1) <= 1)).sum()),
        twins=len(counted) - len(suppressed(counted.boxes, counted.scores)),
    )
    for mask in labelled[labelled.roles == COUNTED].masks:
        if mask and mask.where.size:
            counts["masks"] += 1
            counts["parts"] += len(connected_parts(mask._replace(where=mask.where[: _rows_searched(mask.where)])))
    return {name: count for name, count in counts.items() if count}


def _rows_searched(where: np.ndarray) -> int:
    return max(1, _LARGEST_SEARCHED // where.shape[1])
