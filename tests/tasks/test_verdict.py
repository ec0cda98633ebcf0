"""Tversky and SSIM, and how a run judges itself."""

import numpy as np
import pytest
from skimage.metrics import structural_similarity

from runner.cli.main import run
from runner.reporting.verdict import judge
from runner.tasks.image_to_image.scores import PixelScores
from tests.objects.scenes import write_numbered
from tests.support import TINY, fix_of, quick, result_of, save, scene, write_pairs

RNG = np.random.default_rng(0)
CLEAN = scene(0, (24, 30))[0].astype(np.float32)[None]
NOISY = (CLEAN + RNG.normal(0, 20, CLEAN.shape)).astype(np.float32)
THEIRS = structural_similarity(CLEAN[0], NOISY[0], data_range=255, channel_axis=-1, full=True)


def test_ssim_is_that_of_scikit_image_as_a_metric_and_as_a_loss():
    from runner.tasks.image_to_image import losses

    scores, everywhere = PixelScores(255), np.ones((1, 24, 30), np.float32)
    scores.add(0, CLEAN, NOISY, everywhere > 0)
    assert scores.metrics()["ssim"] == pytest.approx(THEIRS[0], abs=1e-4)
    loss = np.asarray(losses.ssim(CLEAN, NOISY, everywhere, 255, [80.0] * 3))
    np.testing.assert_allclose(1 - loss[0, 3:-3, 3:-3], THEIRS[1].mean(-1)[3:-3, 3:-3], atol=1e-3)


def test_tversky_is_dice_at_a_half_and_can_punish_misses_more():
    from runner.tasks.shared import losses

    truth, weight = scene(0)[1][None].astype(np.int32), np.ones((1, 16, 16), np.float32)
    logits = RNG.normal(size=(1, 16, 16, 2)).astype(np.float32)
    np.testing.assert_allclose(
        losses.tversky(truth, logits, weight, 0.5, 0.5), losses.dice(truth, logits, weight), atol=1e-6
    )
    finds_all = np.zeros_like(logits) + np.array([-9, 9], np.float32)
    of_the_object = [losses.tversky(truth, finds_all, weight, a, 1 - a, [0, 1])[0, 0, 0] for a in (0.1, 0.9)]
    assert of_the_object[0] < of_the_object[1]


def verdict_on(mious, losses, confusion=((5, 1), (1, 5))):
    plan = quick(*write_pairs()).plan
    details = {"confusion": confusion, "per_class": [{"class": name, "support": 6} for name in "01"]}
    scores = {"metrics": {"val/miou": max(mious)}, "baseline": {"name": "x", "metrics": {"val/miou": 0.4}}}
    curves = {"val/miou": mious, "val/loss": losses, "train/epoch_loss": np.linspace(1, 0.1, len(mious))}
    found = judge(
        plan, scores | {"details": {"val": details}}, {key: dict(enumerate(each)) for key, each in curves.items()}, None
    )
    for finding in found:
        quick(*write_pairs(), *fix_of(finding))
    return [finding.code for finding in found]


def test_each_fault_is_named_with_a_key_that_works_and_a_sound_run_has_none():
    falling = [1, 0.8, 0.6, 0.5, 0.5, 0.5]
    assert verdict_on([0.5, 0.7, 0.8, 0.8, 0.8, 0.801], falling) == []
    assert verdict_on([0.5, 0.55, 0.6, 0.65, 0.7, 0.75], falling) == ["still-improving"]
    assert verdict_on([0.5, 0.8, 0.75, 0.7, 0.7, 0.7], [1, 0.5, 0.6, 0.7, 0.8, 0.9]) == ["overfitted"]
    assert verdict_on([0.4] * 6, falling, ((6, 0), (6, 0))) == ["score-baseline", "class-unpredicted"]


def test_a_class_of_objects_that_is_never_found_gets_no_key_that_they_refuse():
    plan = quick("task=instances", *write_numbered(images=8), *TINY).plan
    details = {"per_class": [{"class": "object", "support": 6, "recall": 0.0}]}
    scores = {"metrics": {"val/ap": 0.1}, "baseline": {"name": "x", "metrics": {"val/ap": 0}}}
    (finding,) = judge(plan, scores | {"details": {"val": details}}, {}, None)
    assert (finding.code, finding.fix) == ("class-unpredicted", "label more of them")


@pytest.mark.slow
def test_train_and_the_report_set_the_score_beside_the_input_itself(capsys):
    for n in range(10):
        save(f"clean/{n}.png", scene(n)[0])
        save(f"noisy/{n}.png", scene(n)[0] + np.uint8(3))
    job = ["task=image_to_image", "data.images=noisy", "data.targets=clean", "train.loss=[mae,ssim]", *TINY]
    assert run(["train", *job, "model.residual=false", "output.dir=run"]) == 0  # so that it loses to its input
    said = capsys.readouterr()
    assert "against 3.0000 for the input itself" in said.out and "score-baseline" in said.err
    assert result_of("run")["baseline"]["metrics"]["test/mae"] == 3
    with open("run/report.html") as report:
        assert report.read().count("the input itself") == 3
