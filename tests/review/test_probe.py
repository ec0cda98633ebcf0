"""Predictions that have not seen their own label, and an order with variety."""

import numpy as np
import pytest

from runner.review.probe import Design, Probe
from runner.review.textures import Textures, local_statistics
from runner.review.variety import varied_order


def held_out(features, targets, activation, groups=None):
    groups = np.arange(len(features)) if groups is None else groups
    probe = Probe(Design(features), targets.astype(np.float32), groups, activation)
    return np.array([probe.activated(probe.without(group)(row)) for row, group in zip(features, groups, strict=True)])


@pytest.mark.parametrize(("features", "size"), [(8, 1), (8, 3), (8, 20), (300, 1)])
def test_the_labels_of_a_group_have_no_say_in_its_predictions(features, size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, features))
    y = x[:, :2] + rng.normal(0, 0.1, (120, 2))
    groups = np.arange(120) // size
    changed = y + 0.3 * (groups == 0)[:, None]
    before, after = (held_out(x, targets, "linear", groups) for targets in (y, changed))
    np.testing.assert_allclose(after[groups == 0], before[groups == 0], atol=1e-4)
    assert np.abs(after - before).max() > 1e-3


def test_textures_let_a_linear_model_pick_out_a_middle_grey():
    image = np.repeat(np.float32([1000, 2000, 3000]), 40)[:, None, None] * np.ones((1, 8, 1))
    is_middle = (image == 2000).reshape(-1, 1)
    statistics = local_statistics(image).reshape(-1, 2)
    textures = Textures(statistics)
    weights = np.linalg.lstsq(textures(statistics), is_middle, rcond=1e-4)[0]
    assert ((textures.through(lambda values: values @ weights, image).reshape(-1, 1) > 0.5) == is_middle).mean() > 0.97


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
    features[:, 3] = 1e4
    values = 5000 + 100 * features[:, :1]
    np.testing.assert_allclose(held_out(features, values, "linear"), values, atol=5)


def test_copies_of_the_most_doubtful_image_come_after_other_images():
    points = np.array([[0, 0], [0, 0], [0, 0], [5, 0], [0, 5], [5, 5]], float)
    assert varied_order(np.array([0.9, 0.9, 0.9, 0.4, 0.6, 0.01]), points) == [0, 4, 3, 5, 1, 2]
