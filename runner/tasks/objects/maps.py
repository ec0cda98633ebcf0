"""From objects to the field that gives each pixel its object.

An object owns the pixels of its mask, or the middle of its box. Where two overlap, the smaller does.
"""

import numpy as np

from runner.data.spec import CLASS, CORE, EDGES, NO_OBJECT
from runner.grid import Size, Window, as_size
from runner.objects import COUNTED, Objects, Patch, box_of, window_around
from runner.objects.overlap import shared_areas

_MIDDLE = 0.3  # the radii of the ellipse that a box owns, as shares of its sides
_LEAST_CORE = 0.01
_LEAST_DISTANCE = 0.05
_FARTHEST_SEEN = 512  # pixels beyond a window; more of an object does not change how deep those within lie


def field_of(objects: Objects, size: Size, scaled_size: Size, window: Window) -> np.ndarray:
    """A window of the field, once an image of this size has been scaled. What does not count leaves a gap."""
    field = np.empty((*window.size, len(NO_OBJECT)), np.float32)
    field[:] = NO_OBJECT
    scaled_boxes = objects.boxes * np.tile(np.divide(scaled_size, size)[::-1], 2)
    seen = scaled_boxes[shared_areas(scaled_boxes, box_of(window)) > 0]
    if not len(seen):
        return field

    around = window_around(seen)
    start = np.maximum(around.start, np.subtract(window.start, _FARTHEST_SEEN))
    area = Window(as_size(start), as_size(np.minimum(around.stop, np.add(window.stop, _FARTHEST_SEEN)) - start))
    nearby = objects[shared_areas(scaled_boxes, box_of(area)) > 0]
    nearby = nearby[np.argsort(-nearby.areas, kind="stable")].resized(size, scaled_size)

    owners = np.full(area.size, -1, np.int32)
    regions = {}
    for row, (box, mask, role) in enumerate(zip(nearby.boxes, nearby.masks, nearby.roles, strict=True)):
        if role == COUNTED:
            regions[row] = _region(box, mask).within(area)
            regions[row].paint(owners, area, row)
        else:
            nearby.pixels_of(row).paint(field, window, np.nan)

    for row, region in regions.items():
        if not nearby.masks[row] and region.where.size and row not in owners[region.window.relative_to(area).slices]:
            regions[row] = _spare_pixel(nearby.pixels_of(row).within(area).window, nearby.boxes[row], owners, area)
            regions[row].paint(owners, area, row)

    for row, region in regions.items():
        if region.within(window).where.size:
            owned = region._replace(where=owners[region.window.relative_to(area).slices] == row)
            _write(field, window, owned, nearby.boxes[row], nearby.classes[row], nearby.masks[row] is not None)
    return field


def _offsets(window: Window, box: np.ndarray) -> np.ndarray:
    """Of each pixel from the box's middle: 1 on the ellipse that the box owns."""
    left, top, right, bottom = box
    down = (window.top + np.arange(window.height) + 0.5 - (top + bottom) / 2) / (bottom - top)
    across = (window.left + np.arange(window.width) + 0.5 - (left + right) / 2) / (right - left)
    return np.asarray(np.hypot(down[:, None], across) / _MIDDLE)


def _region(box: np.ndarray, mask: Patch | None) -> Patch:
    """However small or thin, an object has a pixel."""
    if mask is not None and mask.where.any():
        return mask
    window = window_around(box[None])
    offsets = _offsets(window, box)
    if mask is None and offsets.min() < 1:
        return Patch(window.top, window.left, offsets < 1).tight()
    return _least(window, offsets)


def _least(window: Window, costs: np.ndarray) -> Patch:
    row, column = divmod(int(costs.argmin()), window.width)
    return Patch(window.top + row, window.left + column, np.ones((1, 1), bool))


def _spare_pixel(window: Window, box: np.ndarray, owners: np.ndarray, area: Window) -> Patch:
    """For a box whose middle smaller ones have taken: a free pixel, or else one of an owner that has most."""
    held = owners[window.relative_to(area).slices]
    _, positions, counts = np.unique(held, return_inverse=True, return_counts=True)
    is_spare = held < 0 if held.min() < 0 else counts[positions.reshape(held.shape)] == counts.max()
    return _least(window, np.where(is_spare, _offsets(window, box), np.inf))


def _write(field: np.ndarray, window: Window, owned: Patch, box: np.ndarray, class_id: int, is_mask: bool) -> None:
    from scipy import ndimage

    if not owned.where.any():
        return
    if is_mask:
        depth = ndimage.distance_transform_edt(np.pad(owned.where, 1))[1:-1, 1:-1]
    else:
        depth = np.maximum(1 - _offsets(owned.window, box) ** 2, _LEAST_CORE)
    depth = depth / depth[owned.where].max()

    part = owned.within(window)
    rows, columns = np.nonzero(part.where)
    rows += part.top
    columns += part.left
    left, top, right, bottom = box - 0.5  # so that a pixel's number is its middle
    values = np.empty((len(rows), field.shape[-1]), np.float32)
    values[:, CLASS] = class_id
    values[:, CORE] = depth[rows - owned.top, columns - owned.left].clip(min=_LEAST_CORE)
    values[:, EDGES] = np.stack([columns - left, rows - top, right - columns, bottom - rows], 1).clip(_LEAST_DISTANCE)
    field[rows - window.top, columns - window.left] = values
