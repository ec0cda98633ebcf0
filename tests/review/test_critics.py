"""Each kind of slip is named, and ranks above a label that is only hard."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from runner.objects import CROWD, Objects
from runner.tasks.classification.critic import LabelCritic
from runner.tasks.image_to_image.critic import PictureCritic
from runner.tasks.multi_label.critic import LabelSetCritic
from runner.tasks.objects.critic import ObjectCritic
from runner.tasks.regression.critic import MeasurementCritic
from runner.tasks.segmentation.critic import MaskCritic

NAMES = ("sky", "cat", "dog")


def test_a_confident_other_class_outranks_doubt_and_a_rare_class_is_excused():
    critic = LabelCritic(NAMES, np.array([0.495, 0.495, 0.01]))
    wrong = critic.judge(np.array(0), np.array([0.01, 0.98, 0.01]))
    assert (wrong.reason, wrong.confusion) == ("labelled sky, and looks like cat", {(0, 1): 1})
    assert wrong.suspicion == pytest.approx(0.1 * 0.495 / (0.1 * 0.495 + 0.9 * 0.01))
    assert critic.judge(np.array(0), np.array([0.3, 0.4, 0.3])).suspicion < 0.2
    assert critic.judge(np.array(2), np.array([0.01, 0.98, 0.01])).suspicion < 0.2
    assert not critic.judge(np.array(2), np.array([0.3, 0.4, 0.3])).kind


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        ([1, 0, 1], ""),
        ([1, 0, 0], "missing class"),
        ([1, 1, 1], "extra class"),
        ([0, 1, 1], "another class"),
        ([1, -1, -1], ""),
    ],
)
def test_sets_of_labels(target, kind):
    judgement = LabelSetCritic(NAMES, (0.5,) * 3, np.full(3, 0.5)).judge(
        np.array(target), np.array([0.995, 0.005, 0.995])
    )
    assert judgement.kind == kind and (judgement.suspicion > 0.5) == bool(kind)


def test_measurements_are_compared_in_their_own_spreads():
    critic = MeasurementCritic(("age", "grams"), (10, 1000))
    assert critic.judge(np.array([80, 3000]), np.array([30, 3200])).reason == "age is 80, and looks like 30"
    assert not critic.judge(np.array([31, 3000]), np.array([30, 3200])).kind


def mask_and_chances(rank=2):
    mask = np.zeros((20, 90, 120)[-rank:], int)
    mask[..., 15:45, 20:60] = 1
    mask[..., 55:80, 70:100] = 2
    return mask, ndimage.gaussian_filter(np.eye(3)[mask], (*[1.5] * rank, 0))


MASKS = MaskCritic(NAMES, np.array([0.8, 0.1, 0.1]), has_background=True)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("shifted", lambda mask: np.roll(mask, (6, -9), (-2, -1))),
        ("empty", np.zeros_like),
        ("missing object", lambda mask: np.where(mask == 2, 0, mask)),
        ("another class", lambda mask: np.where(mask == 2, 1, mask)),
        ("extra object", lambda mask: np.maximum(mask, 2 * (np.indices(mask.shape)[-1] > 105))),
    ],
)
def test_masks(kind, spoil, rank):
    mask, chances = mask_and_chances(rank)
    sloppy = MASKS.judge(ndimage.maximum_filter(mask, 3), chances)
    spoilt = MASKS.judge(spoil(mask), chances)
    assert (spoilt.kind, sloppy.kind) == (kind, "") and spoilt.suspicion > 0.5 > 0.2 > sloppy.suspicion
    if kind == "shifted" and rank == 2:
        assert spoilt.reason.endswith("6 pixels down and 9 pixels left")


def test_a_mask_that_lacks_two_classes_outranks_one_that_lacks_either():
    mask, chances = mask_and_chances()
    chances = 0.5 * chances + 0.5 / 3
    both, *either = (MASKS.judge(np.where(np.isin(mask, lost), 0, mask), chances) for lost in ([1, 2], [1], [2]))
    assert both.suspicion > 0.1 + max(judgement.suspicion for judgement in either)


def test_what_is_ignored_is_no_error():
    mask, chances = mask_and_chances()
    mask[mask == 2] = -1
    assert MASKS.judge(mask, chances).suspicion < 0.05
    assert not MASKS.errors(mask, chances, mask.shape)[55:80, 70:100].any()
    assert MASKS.judge(np.full_like(mask, -1), chances).suspicion == 0


def test_target_images():
    picture = ndimage.gaussian_filter(np.random.default_rng(0).random((64, 64, 1)), (2, 2, 0)) * 2000
    targets = {
        "": picture + 1,
        "shifted": np.roll(picture, 5, 1),
        "empty": 0 * picture,
        "another picture": picture[::-1],
    }
    assert [PictureCritic(255).judge(target, picture).kind for target in targets.values()] == list(targets)


BOXES = Objects.of([[x, 10, x + 20, 30] for x in range(0, 200, 40)], [0, 0, 1, 1, 1])
OBJECTS = ObjectCritic(("cat", "dog"), (0.5, 0.5))


@pytest.mark.parametrize(
    ("kind", "labelled", "cell"),
    [
        ("", BOXES, (0, 0)),
        ("missing object", BOXES[1:], (2, 0)),
        ("empty", BOXES[:0], (2, 1)),
        ("another class", replace(BOXES, classes=np.array([1, 0, 1, 1, 1])), (1, 0)),
        ("shifted", replace(BOXES, boxes=BOXES.boxes + np.array([10, 0, 10, 0])), (0, 2)),
        ("extra object", Objects.of([*BOXES.boxes, [0, 50, 20, 70]], [0, 0, 1, 1, 1, 1]), (1, 2)),
        ("", replace(BOXES, roles=np.array([CROWD, 0, 0, 0, 0])), (0, 0)),
    ],
)
def test_objects(kind, labelled, cell):
    found = replace(BOXES, scores=np.full(5, 0.95))
    judgement = OBJECTS.judge(labelled, found)
    assert judgement.kind == kind and cell in judgement.confusion
    assert (judgement.suspicion > 0.25) == OBJECTS.errors(labelled, found, (80, 200)).any() == bool(kind)


def test_confidence_is_lowest_at_the_threshold():
    sure, doubtful = (OBJECTS.confidence(replace(BOXES, scores=np.full(5, score))) for score in (0.95, 0.51))
    assert sure > 0.9 and doubtful < 0.55
    _, chances = mask_and_chances()
    assert MASKS.confidence(chances) > 0.9 > 0.7 > MASKS.confidence((chances + 1 / 3) / 2)
