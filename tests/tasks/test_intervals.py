"""Bootstrap intervals, against scipy's and against what is known of them."""

import numpy as np
import pytest
from scipy import stats

from runner.config.schema import SplitConfig
from runner.data.splits.assignment import unit_numbers
from runner.tasks.classification.scores import LabelScores
from runner.tasks.image_to_image.scores import PixelScores
from runner.tasks.multi_label.scores import LabelSetScores
from runner.tasks.regression.scores import MeasurementScores
from runner.tasks.scores import bootstrap
from runner.tasks.scores.classes import ClassScores
from tests.support import quick, write_pairs

RNG = np.random.default_rng(0)
KINDS = {
    "masks": (lambda: ClassScores("abc", dense=True), RNG.integers(0, 3, (2, 12, 4, 4))),
    "label sets": (lambda: LabelSetScores("abc", [0.6] * 3), RNG.random((2, 12, 3))),
    "numbers": (lambda: MeasurementScores("ab"), RNG.random((2, 12, 2))),
    "images": (lambda: PixelScores(1.0), RNG.random((2, 12, 8, 8, 1))),
}


def filled(scores, targets, predicted):
    for row in range(len(targets)):
        counted = np.ones((1, *targets.shape[1:3]) if targets.ndim > 2 else 1, bool)
        scores.add(row, targets[row : row + 1], predicted[row : row + 1], counted)
    return scores


@pytest.mark.parametrize("kind", KINDS)
def test_a_draw_scores_as_those_samples_would(kind):
    make, (targets, predicted) = KINDS[kind]
    rows = np.random.default_rng(1).integers(0, 12, 12)
    expected = filled(make(), targets[rows], predicted[rows]).metrics()
    found = filled(make(), targets, predicted).resampler()(np.bincount(rows, minlength=12))
    assert found == pytest.approx({name: value for name, value in expected.items() if "/" not in name})


def test_the_interval_is_scipys_and_copies_within_a_group_do_not_narrow_it():
    right = (RNG.random(100) < 0.8).astype(int)
    theirs = stats.bootstrap((right,), np.mean, method="percentile", random_state=0).confidence_interval

    def interval(copies, units):
        scores = filled(ClassScores("ab", dense=False), np.ones(100 * copies, int), right.repeat(copies))
        return bootstrap.intervals(scores, units, 2).get("accuracy")

    assert interval(1, range(100)) == pytest.approx(theirs, abs=0.011)
    assert interval(9, np.arange(100).repeat(9)) == interval(1, range(100))
    assert np.diff(interval(9, range(900))) < np.diff(theirs) / 2.5
    assert interval(1, np.arange(100) % 4) is None


def test_the_units_are_the_groups_of_the_split():
    samples = quick(*write_pairs(count=30))._checked.data.samples
    units = unit_numbers(samples, SplitConfig(group=r"(\d)\.tif"))
    assert len(set(units)) == 10 == len({(unit, each.sample.id[-5]) for unit, each in zip(units, samples, strict=True)})


def test_the_interval_of_a_few_samples_is_as_wide_as_students():
    errors = stats.norm.ppf((np.arange(8) + 0.5) / 8) + 10
    scores = filled(MeasurementScores("a"), np.zeros((8, 1)), errors[:, None])
    students = stats.t.interval(0.95, 7, errors.mean(), stats.sem(errors))
    assert np.diff(bootstrap.intervals(scores, range(8), 1)["mae"]) == pytest.approx(np.diff(students), rel=0.1)


@pytest.mark.parametrize(("right", "count"), [(15, 15), (0, 15), (29, 30), (199, 200)])
def test_an_accuracy_near_its_limit_is_as_uncertain_as_wilson_says(right, count):
    logits = np.eye(2)[(np.arange(count) < right).astype(int)]
    found = bootstrap.intervals(filled(LabelScores("ab"), np.ones(count, int), logits), range(count), 2)
    wilson = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert found["accuracy"] == pytest.approx(wilson, abs=0.012)
    assert all(low < high for low, high in found.values())
