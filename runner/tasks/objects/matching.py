"""Matches found objects with labelled ones, by COCO's rules."""

import itertools

import numpy as np

from runner.objects import ANY_CLASS, COUNTED, CROWD, Objects
from runner.objects.overlap import overlapping_pairs, shared_areas, shared_pixels

LEAST_IOUS = np.linspace(0.5, 0.95, 10)
WRONG, RIGHT, NEITHER = range(3)


def outcomes(found: Objects, labelled: Objects) -> np.ndarray:
    """For each found object and each of LEAST_IOUS. The best score chooses first."""
    order = np.argsort(-found.scores, kind="stable")
    ours, theirs, ious = _candidates(found[order], labelled)
    # Whatever counts comes before what does not, and then the higher IoU. Of equals COCO takes the last.
    ranked = np.lexsort((-theirs, -ious, labelled.roles[theirs] != COUNTED, ours))
    pairs = zip(ours[ranked].tolist(), theirs[ranked].tolist(), ious[ranked].tolist(), strict=True)

    result = np.full((len(found), len(LEAST_IOUS)), WRONG, np.int8)
    is_taken = np.zeros((len(labelled), len(LEAST_IOUS)), bool)
    for position, of_object in itertools.groupby(pairs, lambda pair: pair[0]):
        row = result[order[position]]
        for _, other, iou in of_object:
            matches = (row == WRONG) & (iou >= LEAST_IOUS) & ~is_taken[other]
            role = labelled.roles[other]
            row[matches] = RIGHT if role == COUNTED else NEITHER
            if role != CROWD:
                is_taken[other] |= matches
    return result


def _candidates(found: Objects, labelled: Objects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of one class that overlap enough. With a crowd, what counts is the share of the found object in it."""
    ours, theirs = overlapping_pairs(found.boxes, labelled.boxes)
    agree = (found.classes[ours] == labelled.classes[theirs]) | (labelled.classes[theirs] == ANY_CLASS)
    ours = ours[agree]
    theirs = theirs[agree]

    shared = shared_areas(found.boxes[ours], labelled.boxes[theirs])
    for pair, (position, other) in enumerate(zip(ours.tolist(), theirs.tolist(), strict=True)):
        if found.masks[position] or labelled.masks[other]:
            shared[pair] = shared_pixels(found.pixels_of(position), labelled.pixels_of(other))
    areas = found.areas[ours]
    unions = np.where(labelled.roles[theirs] == CROWD, areas, areas + labelled.areas[theirs] - shared)
    ious = shared / np.maximum(unions, 1e-12)
    enough = ious >= LEAST_IOUS[0]
    return ours[enough], theirs[enough], ious[enough]
