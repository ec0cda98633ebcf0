"""Scores of each case, held to MedPy."""

import numpy as np
import pytest
from medpy.metric import binary

from runner.tasks.segmentation.scores import MaskScores
from tests.volumes.scans import SIZE, phantom

SPACING = (3.0, 0.8, 1.25)


def scored(pairs):
    scores = MaskScores(("0", "1", "2"), first_foreground=1)
    for sample, (labelled, predicted) in enumerate(pairs):
        for part in np.array_split(np.arange(SIZE[0]), 1 + 3 * sample):
            scores.expect(SIZE, SPACING)
            scores.add(sample, labelled[None, part], predicted[None, part], np.ones((1, len(part), *SIZE[1:]), bool))
    return scores


def test_overlaps_and_distances_are_medpys_however_a_volume_is_cut_into_strips():
    pairs = [(phantom(index)[1], np.roll(phantom(index)[1], (1, index, -7), (0, 1, 2))) for index in range(4)]
    references = {
        "foreground_dice": binary.dc,
        "foreground_iou": binary.jc,
        "hd95": lambda *masks: binary.hd95(*masks, SPACING),
        "assd": lambda *masks: binary.assd(*masks, SPACING),
    }
    metrics = scored(pairs).metrics()
    for name, reference in references.items():
        expected = np.mean([reference(ours == value, theirs == value) for theirs, ours in pairs for value in (1, 2)])
        assert metrics[name] == pytest.approx(expected, rel=1e-9), name


def test_a_missed_structure_counts_fully_and_one_that_is_rightly_absent_not_at_all():
    mask = phantom(0)[1]
    only_first = mask * (mask == 1)
    scores = scored([(mask, only_first), (only_first, only_first)])
    assert scores.metrics()["foreground_dice"] == 0.5
    assert scores.metrics()["hd95"] == pytest.approx(np.linalg.norm(np.multiply(SIZE, SPACING)) / 2)
    assert [row["foreground_dice"] for row in scores.details()["per_class"]] == [None, 1, 0]
    assert scores.resampler()(np.array([0, 2]))["foreground_dice"] == 1
