"""From a model's maps back to objects, a strip at a time.

Each peak of the score proposes the box that its pixel gives. Of boxes that are alike the best stays, and one that lies
in a better one of its class loses score. A pixel then joins the object whose box is most like its own.
`inference/export/object_graph.py` does the same in an export.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from runner.data.spec import CLASS, CLASS_LOGITS, CORE, EDGES, INSIDE
from runner.grid import Size, Window, nearest_places
from runner.objects import Objects, box_of, window_around
from runner.objects.numbered import masks_in
from runner.objects.overlap import SAME_OBJECT, box_areas, box_ious, overlapping_pairs, shared_areas, suppressed
from runner.support.tensor import Tensor

LEAST_SCORE = 0.05
LEFT_OF_SCORE = 0.5  # of a box that lies wholly in a better one
LEAST_LIKENESS = 0.2  # the IoU of a pixel's box with that of the object which it joins
MARGIN = 0.25  # how far outside its box an object's pixel may lie, as a share of the sides
LARGEST_EXPONENT = 20.0
# Of the neighbours with a box like its own, a peak is above the first four and not below the others.
NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))
OUTWARD = np.array([-1, -1, 1, 1], np.float32)  # from a pixel to each edge of its box
IS_ON_OBJECT = 6  # the channel that condensed maps have beyond those of the field, whose CORE is their score
_SAME_LABEL = 0.95  # as `SAME_OBJECT`, where the boxes are exact but for rounding
_HELD_BYTES = 64 << 20


def condensed(outputs: Tensor, ops: Any = np) -> Tensor:
    """The raw outputs in the form of the field, whatever the number of classes. `ops` may be `keras.ops`."""
    logits = outputs[..., CLASS_LOGITS]
    below_best = logits - ops.max(logits, axis=-1, keepdims=True)
    class_id = ops.max(ops.where(below_best == 0, np.arange(logits.shape[-1], dtype=np.float32), 0), axis=-1)
    core = 1 / (1 + ops.exp(ops.minimum(-outputs[..., CORE], LARGEST_EXPONENT)))
    score = core / ops.sum(ops.exp(below_best), axis=-1)
    edges = ops.exp(ops.clip(outputs[..., EDGES], -LARGEST_EXPONENT, LARGEST_EXPONENT))
    return ops.concatenate([class_id[..., None], score[..., None], edges, outputs[..., INSIDE, None]], axis=-1)


def objects_in_field(field: np.ndarray, with_masks: bool) -> Objects:
    """Those that a field was made from. One whose core lies outside it, or in a gap, has a score below 1."""
    field = np.nan_to_num(field)
    maps = np.concatenate([field, field[..., CORE, None]], axis=-1)
    return decoded([maps], field.shape[:-1], field.shape[:-1], with_masks, are_labels=True)


def decoded(
    strips: Iterable[np.ndarray], size: Size, image_size: Size, with_masks: bool, are_labels: bool = False
) -> Objects:
    """From condensed maps of this size, top to bottom, to objects in the pixels of the image. The best come first."""
    same_object = _SAME_LABEL if are_labels else SAME_OBJECT
    with tempfile.SpooledTemporaryFile(_HELD_BYTES) as pixels:
        proposals = _proposals(_noting(strips, pixels) if with_masks else strips, same_object)
        proposals = proposals[suppressed(proposals.boxes, proposals.scores, same_object)]
        if not are_labels:
            proposals = _decayed(proposals)
        if not with_masks:
            return proposals.resized(size, image_size).seen_through(Window.whole(image_size))
        pixels.seek(0)
        pulls = np.ones(len(proposals)) if are_labels else pull(proposals.scores)
        masks = masks_in(_at_size(_numbered(pixels, proposals, pulls, size), size, image_size))
    found = proposals[np.array(list(masks), int) - 1]
    return Objects.of_masks(list(masks.values()), found.classes, found.scores)


def _decayed(proposals: Objects) -> Objects:
    """A large object can have several peaks, whose boxes differ too much to be suppressed. The best must come first."""
    boxes = proposals.boxes
    better, worse = overlapping_pairs(boxes, boxes)
    are_rivals = (better < worse) & (proposals.classes[better] == proposals.classes[worse])
    better = better[are_rivals]
    worse = worse[are_rivals]
    areas = box_areas(boxes)
    shares = shared_areas(boxes[better], boxes[worse]) / np.minimum(areas[better], areas[worse])
    most = np.zeros(len(boxes))
    np.maximum.at(most, worse, shares)
    scores = proposals.scores * LEFT_OF_SCORE ** np.square(most)
    return replace(proposals, scores=scores)[np.argsort(-scores, kind="stable")]


def _noting(strips: Iterable[np.ndarray], pixels: IO[bytes]) -> Iterator[np.ndarray]:
    """Keeps the boxes of the pixels that lie on objects, as only the last strip settles which objects there are."""
    for strip in strips:
        is_on_object = strip[..., IS_ON_OBJECT] > 0
        np.save(pixels, is_on_object)
        np.save(pixels, strip[..., EDGES][is_on_object])
        yield strip


def _boxes_at(rows: np.ndarray, columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    middles = np.stack([columns, rows, columns, rows], axis=1) + 0.5
    return np.asarray(middles + edges * OUTWARD)


def _proposals(strips: Iterable[np.ndarray], same_object: float) -> Objects:
    found = []
    top = 0
    for framed in _framed(strips):
        rows, columns = np.nonzero(framed[..., CORE] >= LEAST_SCORE)
        is_own = (rows > 0) & (rows < len(framed) - 1)
        rows = rows[is_own]
        columns = columns[is_own]
        for number, (down, across) in enumerate(NEIGHBOURS):
            own = framed[rows, columns]
            other = framed[rows + down, columns + across]
            compare = np.greater_equal if number < len(NEIGHBOURS) // 2 else np.greater
            ious = box_ious(
                own[:, EDGES] * OUTWARD, other[:, EDGES] * OUTWARD + np.array([across, down] * 2, np.float32)
            )
            stays = ~(compare(other[:, CORE], own[:, CORE]) & (ious > same_object))
            rows = rows[stays]
            columns = columns[stays]
        peaks = framed[rows, columns]
        boxes = _boxes_at(rows + top - 1, columns - 1, peaks[:, EDGES])
        found.append((boxes, peaks[:, CLASS].astype(int), peaks[:, CORE]))
        top += len(framed) - 2
    objects = Objects.of(*map(np.concatenate, zip(*found, strict=True)))
    return objects[(objects.sides > 0).all(axis=1)]  # which NaN is not


def _framed(strips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each strip with one more pixel all around it. Beyond the image they are 0."""
    remaining = iter(strips)
    strip = next(remaining)
    above = nothing = np.zeros_like(strip[:1])
    for following in itertools.chain(remaining, [nothing]):
        yield np.pad(np.concatenate([above, strip, following[:1]]), ((0, 0), (1, 1), (0, 0)))
        above = strip[-1:]
        strip = following


def pull(scores: Tensor, ops: Any = np) -> Tensor:
    """How strongly objects draw pixels. Doubtful ones hardly do, or they would cut a large mask into pieces."""
    return ops.sqrt(scores) * ops.minimum(scores / LEFT_OF_SCORE, 1.0) ** 3


def _numbered(pixels: IO[bytes], objects: Objects, pulls: np.ndarray, size: Size) -> Iterator[np.ndarray]:
    """Strips in which each pixel has its object's position plus one."""
    reaches = objects.boxes + MARGIN * np.concatenate([-objects.sides, objects.sides], axis=1)
    top = 0
    while top < size[0]:
        is_on_object = np.load(pixels)
        strip = Window((top, 0), is_on_object.shape)
        rows, columns = np.nonzero(is_on_object)
        boxes = _boxes_at(rows + top, columns, np.load(pixels))
        positions = np.full(strip.size, -1, np.int32)
        positions[is_on_object] = np.arange(len(boxes))

        owners = np.zeros(len(boxes), np.int32)
        best = np.zeros(len(boxes))
        frame = box_of(strip).reshape(2, 2)
        for row in np.flatnonzero(shared_areas(reaches, box_of(strip)) > 0).tolist():
            reach = window_around(reaches[row].reshape(2, 2).clip(*frame).reshape(1, 4))
            near = positions[reach.relative_to(strip).slices]
            near = near[near >= 0]
            likeness = box_ious(boxes[near], objects.boxes[row])
            claims = np.where(likeness > LEAST_LIKENESS, likeness * pulls[row], 0)
            wins = claims > best[near]
            owners[near[wins]] = row + 1
            best[near[wins]] = claims[wins]

        numbers = np.zeros(strip.size, np.int32)
        numbers[is_on_object] = owners
        yield numbers
        top += strip.height


def _at_size(strips: Iterable[np.ndarray], size: Size, new_size: Size) -> Iterator[np.ndarray]:
    rows, columns = map(nearest_places, size, new_size)
    top = 0
    for strip in strips:
        first, last = np.searchsorted(rows, [top, top + len(strip)])
        yield strip if size == new_size else strip[np.ix_(rows[first:last] - top, columns)]
        top += len(strip)
