"""The AUC, the boundary score, and what is stored of each sample."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from runner.objects import Objects
from runner.runs.sample_scores import SampleScores, differences
from runner.tasks.classification.scores import LabelScores
from runner.tasks.image_to_image.scores import PixelScores
from runner.tasks.multi_label.scores import LabelSetScores
from runner.tasks.objects.scores import ObjectScores
from runner.tasks.regression.scores import MeasurementScores
from runner.tasks.scores.auc import Auc
from runner.tasks.scores.boundaries import BoundaryMatches
from runner.tasks.segmentation.scores import MaskScores

NAMES = ("a", "b", "c")
YES = np.array([True])


def test_the_auc_is_scikit_learns_with_ties_weights_and_gaps():
    rng = np.random.default_rng(0)
    actual = rng.random((200, 3)) < 0.3
    chances = (actual * 0.3 + rng.random((200, 3))).round(1)
    times = rng.integers(0, 3, 200)
    assert Auc(actual, chances).metrics(times)["auc"] == pytest.approx(
        roc_auc_score(actual, chances, sample_weight=times)
    )
    chances[:50] = np.nan
    assert Auc(actual, chances).metrics(np.ones(200))["auc"] == pytest.approx(roc_auc_score(actual[50:], chances[50:]))


@pytest.mark.parametrize("rows", [1, 2, 7, 40])
def test_the_boundary_score_is_that_of_distance_transforms_in_strips_of_any_height(rows):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((2, 40, 50, 3)), (0.7, 3, 3, 0))
    labelled, predicted = noise.argmax(axis=-1)
    matches = BoundaryMatches(50, 4)
    for top in range(0, 40, rows):
        matches.add(labelled[top : top + rows], predicted[top : top + rows])

    def f1(class_id):
        ours, theirs = (
            (ids == class_id) & ~ndimage.binary_erosion(ids == class_id, border_value=1)
            for ids in (labelled, predicted)
        )
        recall, precision = (
            (ndimage.distance_transform_edt(~b)[a] <= 2).mean() for a, b in ((ours, theirs), (theirs, ours))
        )
        return 2 * recall * precision / (recall + precision)

    np.testing.assert_allclose(matches.table()[:, 0], [f1(0), f1(1), f1(2), np.nan])


def add_mask(scores, sample, rng):
    scores.expect((9, 9), None)
    scores.add(sample, *rng.integers(3, size=(2, 1, 9, 9)), np.ones((1, 9, 9), bool))


def add_objects(scores, sample, rng):
    boxes = [[x, 0, x + 5, 5] for x in range(0, 40, 10)]
    scores.add_objects(
        sample, Objects.of(boxes, rng.integers(3, size=4)), Objects.of(boxes, rng.integers(3, size=4), rng.random(4))
    )


KINDS = {
    "label": (lambda: LabelScores(NAMES), lambda s, n, rng: s.add(n, rng.integers(3, size=1), rng.random((1, 3)), YES)),
    "labels": (lambda: LabelSetScores(NAMES, [0.6] * 3), lambda s, n, rng: s.add(n, *rng.random((2, 1, 3)), YES)),
    "values": (lambda: MeasurementScores(NAMES), lambda s, n, rng: s.add(n, *rng.random((2, 1, 3)), YES)),
    "picture": (
        lambda: PixelScores(1),
        lambda s, n, rng: s.add(n, *rng.random((2, 1, 9, 9, 1)), np.ones((1, 9, 9), bool)),
    ),
    "mask": (lambda: MaskScores(NAMES, 1), add_mask),
    "objects": (lambda: ObjectScores(NAMES, [0.4] * 3, with_masks=False), add_objects),
}


def scored(kind, seeds):
    make, add = KINDS[kind]
    scores = make()
    for sample, seed in enumerate(seeds):
        add(scores, sample, np.random.default_rng(seed))
    return SampleScores(list(map(str, seeds)), list(range(len(seeds))), scores)


@pytest.mark.parametrize("kind", KINDS)
def test_stored_scores_are_whole_and_runs_are_paired_by_their_shared_samples(kind):
    first = scored(kind, range(12))
    restored = KINDS[kind][0]()
    restored.restore(first.scores.as_arrays())
    assert restored.metrics() == first.scores.metrics() and restored.rows().keys() == set(range(12))

    found = differences(first._replace(scores=restored), scored(kind, range(20, 3, -1)), 3)
    assert found and {difference.samples for difference in found.values()} == {8}
    assert all(difference.interval == pytest.approx((0, 0)) for difference in found.values())


def test_a_small_gain_on_the_same_samples_is_beyond_chance_and_noise_is_not():
    def of_errors(errors):
        scores = MeasurementScores(["y"])
        for sample, error in enumerate(errors):
            scores.add(sample, np.array([[sample]]), np.array([[sample + error]]), YES)
        return SampleScores(list(map(str, range(40))), list(range(40)), scores)

    rng = np.random.default_rng(0)
    errors = rng.uniform(1, 9, 40)
    assert differences(of_errors(errors), of_errors(errors - 0.01), 1)["mae"].is_beyond_chance
    assert not differences(of_errors(errors), of_errors(rng.permutation(errors)), 1)["mae"].is_beyond_chance
