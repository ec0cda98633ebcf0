"""Scores of objects, held to pycocotools and to counts made by hand."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from runner.grid import Window
from runner.objects import ANY_CLASS, CROWD, DIFFICULT, Objects, Patch
from runner.tasks.objects.maps import field_of
from runner.tasks.objects.scores import ObjectScores
from runner.tasks.scores import bootstrap
from tests.objects.scenes import as_coco, awkward

SIZE = (70, 90)
NAMES = ("a", "b", "c")


def guessed(labelled, rng):
    """Some are missed, some doubled, some of another class, and all a little off."""
    rows = rng.integers(len(labelled), size=len(labelled))
    masks = []
    for mask in labelled[rows].masks:
        down, across = rng.choice([-1, 0, 0, 0, 1], 2).tolist()
        masks.append(Patch(mask.top + down, mask.left + across, mask.where & (rng.random(mask.where.shape) < 0.95)))
    classes = np.where(rng.random(len(rows)) < 0.1, 0, labelled.classes[rows])
    return Objects.of_masks(masks, classes, rng.random(len(rows)).round(2)).seen_through(Window.whole(SIZE))


def scored(pairs, with_masks=False, thresholds=(0.5,) * 3):
    scores = ObjectScores(NAMES, thresholds, with_masks)
    for sample, pair in enumerate(pairs):
        scores.add_objects(sample, *pair)
    return scores


def pairs_of(seed, with_masks):
    rng = np.random.default_rng(seed)
    pairs = []
    for index in range(8):
        labelled = awkward(10 * seed + index)
        found = guessed(labelled, rng)
        labelled = replace(labelled, roles=np.where(rng.random(len(labelled)) < 0.15, CROWD, 0))
        pairs.append((labelled, found) if with_masks else (labelled.without_masks(), found.without_masks()))
    return pairs


@pytest.mark.parametrize("with_masks", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_average_precision_is_that_of_pycocotools(seed, with_masks):
    pairs = pairs_of(seed, with_masks)
    truth = COCO()
    truth.dataset = as_coco([labelled for labelled, _ in pairs], SIZE, NAMES)
    truth.createIndex()
    results = truth.loadRes(as_coco([found for _, found in pairs], SIZE, NAMES)["annotations"])
    reference = COCOeval(truth, results, "segm" if with_masks else "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    metrics = scored(pairs, with_masks).metrics()
    assert 0.05 < metrics["ap"] < metrics["ap50"] < 0.9
    assert [metrics["ap"], metrics["ap50"]] == pytest.approx(reference.stats[:2], abs=1e-9)
    assert metrics["ap/b"] == pytest.approx(reference.eval["precision"][:, :, 1, 0, 2].mean(), abs=1e-9)


def test_counts_at_the_threshold_leave_out_what_is_difficult_or_unlabelled():
    boxes = [[10 * place, 0, 10 * place + 8, 8] for place in range(7)]
    labelled = Objects.of(boxes[:5], [0, 0, 0, 0, ANY_CLASS], roles=[0, 0, 0, DIFFICULT, CROWD])
    found = Objects.of(
        [boxes[0], boxes[1], boxes[3], boxes[3], [41, 1, 43, 3], boxes[5], boxes[6]],
        [0, 0, 0, 0, 2, 0, 0],
        [0.9, 0.4, 0.9, 0.8, 0.9, 0.9, 0.1],
    )
    scores = scored([(labelled, found), (labelled[:1], found[:0])])
    metrics = scores.metrics()  # one right, two wrong, and three missed
    assert {name: metrics[name] for name in ("jaccard", "f1", "precision", "recall", "count_error")} == pytest.approx(
        {"jaccard": 1 / 6, "f1": 2 / 7, "precision": 1 / 3, "recall": 1 / 4, "count_error": 0.5}
    )
    assert scores.by_sample() == {0: 4, 1: 1}
    assert scores.best_thresholds() == pytest.approx([0.25] * 3)


def test_a_draw_scores_as_its_samples_repeated_and_workers_add_up():
    pairs = [
        (labelled, replace(found, scores=found.scores + 1e-4 * index + 1e-6 * np.arange(len(found))))
        for index, (labelled, found) in enumerate(pairs_of(0, False))
    ]
    scores = scored(pairs)
    draws = np.array([2, 0, 1, 3, 0, 0, 1, 1])
    repeated = scored([pair for pair, times in zip(pairs, draws, strict=True) for _ in range(times)]).metrics()
    drawn = scores.resampler()(draws)
    assert drawn == pytest.approx({name: repeated[name] for name in drawn})
    low, high = bootstrap.intervals(scores, range(8), 9)["ap"]
    assert low < scores.metrics()["ap"] < high

    first, second = scored(pairs[:3]), scored([])
    for sample in range(3, 8):
        second.add_objects(sample, *pairs[sample])
    first.merge(copy.deepcopy(second))
    assert first.metrics() == scores.metrics()


@pytest.mark.parametrize("with_masks", [True, False])
def test_validation_by_tiles_counts_an_object_once(with_masks):
    boxes = [[5, 5, 20, 20], [38, 30, 49, 41], [60, 50, 71, 61]]  # the second lies on the border
    masks = [Patch(top, left, np.ones((bottom - top, right - left), bool)) for left, top, right, bottom in boxes]
    labelled = Objects.of(boxes, 0, masks=masks if with_masks else None)
    field = field_of(labelled, SIZE, SIZE, Window.whole(SIZE))[None]
    predicted = np.concatenate([field, field[..., 1:2]], axis=-1)
    scores = scored([], with_masks)
    for counted in (np.indices(SIZE)[1] < 45, np.indices(SIZE)[1] >= 45):
        scores.add(0, field, predicted, counted[None])
    assert scores.details()["per_class"][0]["support"] == 3
    assert (scores.metrics()["ap"], scores.metrics()["count_error"]) == (1, 0)
