"""Finds samples that cover the same ground, and blocks of a scene that share a labelled object."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runner.data.labels.masks.facts import MISSING_VALUE, Edges, MaskFacts
from runner.data.splits.leaks.ties import BORDER, OVERLAP, SAME_PLACE, Ties, by_key
from runner.data.survey.image_facts import Footprint
from runner.data.survey.samples import Surveyed
from runner.grid import Window
from runner.io.geo.placement import reprojected

_LEAST_OVERLAP = 0.02  # of the smaller one; tiles that were reprojected or rounded share a line of pixels
_CELL = 8  # footprints a side; those within one cell are all compared
_MOST_OF_ONE_PLACE = 0.4


class _Block(NamedTuple):
    position: int  # among the samples
    window: Window
    edges: Edges


def on_the_map(samples: Sequence[Surveyed]) -> list[Ties]:
    places = by_key(sample.images[0].footprint for sample in samples)
    # Tools that cut tiles often give each the place of the whole scene, which then says nothing.
    places = {place: members for place, members in places.items() if not _is_everywhere(members, samples)}
    members = list(places.values())
    overlapping = []
    footprints = [place for place in places if isinstance(place, Footprint)]
    for positions, boxes in _boxes_by_system(footprints):
        for first, second in _overlaps(boxes):
            overlapping.append(members[positions[first]] + members[positions[second]])
    return [Ties.of_sets(SAME_PLACE, members), Ties.of_sets(OVERLAP, overlapping)]


def _is_everywhere(members: list[int], samples: Sequence[Surveyed]) -> bool:
    return len(members) > max(2, _MOST_OF_ONE_PLACE * len(samples))


def _boxes_by_system(places: list[Footprint]) -> list[tuple[list[int], np.ndarray]]:
    """The footprints of each coordinate system, with those of the others where they can be brought into it."""
    systems = by_key(place.crs or "none" for place in places)
    boxes = np.array([place.box for place in places]).reshape(-1, 4)
    box_sets = [(positions, boxes[positions]) for positions in systems.values()]
    for ours, theirs in itertools.combinations(systems.values(), 2):
        target = places[ours[0]].crs
        source = places[theirs[0]].crs
        if not (target and source):
            continue
        corners = boxes[theirs][:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 4, 2)
        corners = reprojected(corners, source, target)
        moved = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        is_near = ((moved[:, :2] < boxes[ours, 2:].max(0)) & (moved[:, 2:] > boxes[ours, :2].min(0))).all(axis=1)
        if is_near.any():
            box_sets.append((ours + np.array(theirs)[is_near].tolist(), np.vstack([boxes[ours], moved[is_near]])))
    return box_sets


def _overlaps(boxes: np.ndarray) -> list[tuple[int, int]]:
    """Of boxes × (left, bottom, right, top). Each is put into the cells of a grid that it meets."""
    sides = boxes[:, 2:] - boxes[:, :2]
    areas = sides.prod(axis=1)
    cell = max(_CELL * float(np.median(sides)), float(sides.max()) / 32)
    cells = defaultdict(list)
    for position, (left, bottom, right, top) in enumerate((boxes // cell).astype(np.int64).tolist()):
        for place in itertools.product(range(left, right + 1), range(bottom, top + 1)):
            cells[place].append(position)

    pairs: set[tuple[int, int]] = set()
    for positions in cells.values():
        if len(positions) < 2:
            continue
        members = np.array(positions)
        for part in np.array_split(members, len(members) // 512 + 1):  # bounds the memory
            starts = np.maximum(boxes[part, None, :2], boxes[members, :2])
            ends = np.minimum(boxes[part, None, 2:], boxes[members, 2:])
            shared = (ends - starts).clip(0).prod(axis=-1)
            overlap = shared > _LEAST_OVERLAP * np.minimum(areas[part, None], areas[members])
            rows, columns = np.nonzero(overlap & (part[:, None] < members))
            pairs.update(zip(part[rows].tolist(), members[columns].tolist(), strict=True))
    return sorted(pairs)


def across_borders(samples: Sequence[Surveyed]) -> Ties:
    """Neighbouring blocks whose masks meet in a class, other than the commonest, which is the ground."""
    pixels = Counter[int]()
    blocks = {}
    for position, surveyed in enumerate(samples):
        window = surveyed.sample.window
        mask = surveyed.target
        if window and len(window.size) == 2 and isinstance(mask, MaskFacts) and mask.edges:
            scene = surveyed.sample.images[0].name
            blocks[scene, window.top, window.left] = _Block(position, window, mask.edges)
            pixels.update(dict(mask.counts))
    ground = {MISSING_VALUE, *(code for code, _ in pixels.most_common(1))}

    pairs = []
    for (scene, top, left), block in blocks.items():
        below = blocks.get((scene, top + block.window.height, left))
        if below and set(block.edges.bottom) & (set(below.edges.top) - ground):
            pairs.append((block.position, below.position))
        beside = blocks.get((scene, top, left + block.window.width))
        if beside and set(block.edges.right) & (set(beside.edges.left) - ground):
            pairs.append((block.position, beside.position))
    return Ties.of_pairs(BORDER, np.array(pairs, np.int64))
