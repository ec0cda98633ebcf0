"""Predictions that have not seen their own label, and an order with variety."""

import numpy as np
import pytest

from runner.review.probe import FOLDS, Probe
from runner.review.variety import varied_order


def held_out(features, targets, activation):
    folds = np.arange(len(features)) % FOLDS
    probe = Probe(features, targets.astype(np.float32), folds, activation)
    return np.array([probe(row, fold) for row, fold in zip(features, folds, strict=True)])


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_it_finds_wrong_labels_that_it_could_learn_by_heart(activation):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=150)
    features = rng.normal(size=(3, 300))[truth] + rng.normal(0, 2, (150, 300))  # more features than samples
    labels = np.where(np.arange(150) < 15, (truth + 1) % 3, truth)
    of_label = held_out(features, np.eye(3)[labels], activation)[np.arange(150), labels]
    assert set(np.argsort(of_label)[:15]) == set(range(15))
    assert 0.75 < of_label[15:].mean() < 0.95  # a tenth are wrong, so it cannot be sure


def test_values_come_in_their_own_units():
    features = np.random.default_rng(0).normal(size=(100, 4))
    values = 5000 + 100 * features[:, :1]
    np.testing.assert_allclose(held_out(features, values, "linear"), values, atol=5)


def test_copies_of_the_most_doubtful_image_come_after_other_images():
    points = np.array([[0, 0], [0, 0], [0, 0], [5, 0], [0, 5], [5, 5]], float)
    assert varied_order(np.array([0.9, 0.9, 0.9, 0.4, 0.6, 0.01]), points) == [0, 4, 3, 5, 1, 2]
