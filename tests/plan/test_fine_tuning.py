"""What `auto` gives an encoder that trains, and the classes that would be missed."""

from pathlib import Path

import numpy as np
import pytest

from runner.plan.revisions import within_budget
from tests.data.reading import PAIRS
from tests.engine.encoder_sources.folders import write_encoder
from tests.support import quick, save, write_classes, write_pairs

LARGE = (96, 96)
GPU = "device.type=a100"


def settings_of(plan):
    optimizer = plan.optimizer
    return optimizer.encoder_lr, optimizer.layer_decay, optimizer.clip_norm, optimizer.weight_decay


def test_a_transformer_waits_for_the_new_layers_and_then_learns_least_in_its_first_blocks():
    plan = quick(*write_pairs(size=LARGE, count=100), GPU).plan
    assert settings_of(plan) == pytest.approx((5e-5, 0.8, 1, 0.05))
    assert 500 < plan.model.freeze_epochs * plan.steps_per_epoch < 700 < plan.total_steps / 2


def test_a_new_decoder_learns_as_it_does_on_stored_tokens_and_a_classifier_gently():
    pairs = [*write_pairs(size=LARGE), GPU]
    tuned, frozen = (quick(*pairs, f"model.fine_tune={value}").plan for value in ("true", "false"))
    assert tuned.optimizer.lr == pytest.approx(frozen.optimizer.lr)
    assert (tuned.augment.color, tuned.augment.scale) == (frozen.augment.color, 0.2)
    declared = quick(*pairs, "optimizer.lr=0.01").plan.optimizer
    assert (declared.lr, declared.encoder_lr) == pytest.approx((0.01, 5e-4))
    assert quick(*write_classes(count=20, size=LARGE), GPU).plan.optimizer.lr == 1e-3


def test_each_of_those_yields_to_the_job():
    job = [*write_pairs(size=LARGE), GPU]
    plain = ["optimizer.encoder_lr=1e-5", "optimizer.clip_norm=null", "optimizer.weight_decay=0"]
    plan = quick(*job, *plain, "model.freeze_epochs=0").plan
    assert settings_of(plan) == (1e-5, 1, None, 0) and plan.model.freeze_epochs == 0
    assert settings_of(quick(*job, "optimizer.layer_decay=0.5").plan)[:2] == (None, 0.5)


def test_other_models_get_none_of_them():
    job = [*write_pairs(size=LARGE), GPU]
    for model in ("model.encoder=null", "model.fine_tune=false", write_encoder("timm_basic")):
        plan = quick(*job, model).plan
        assert settings_of(plan) == (None, 1, None, 0) and plan.model.freeze_epochs == 0


def test_a_job_that_format_2_stored_keeps_its_settings():
    Path("stored.yaml").write_text("# format: 2\ntask: segmentation\n")
    job = quick(*write_pairs(size=LARGE), GPU, job="stored.yaml")
    assert (job.plan.optimizer.clip_norm, job.plan.model.freeze_epochs) == (None, 0)
    assert job._checked.config.train.class_weights == "none"


@pytest.mark.parametrize("steps", [20, 5000])
def test_the_wait_is_a_part_of_the_run_and_none_where_an_epoch_is_long(steps):
    plan = quick(*write_pairs(size=LARGE), GPU, f"train.steps_per_epoch={steps}", "train.epochs=6").plan
    assert plan.model.freeze_epochs == (2 if steps == 20 else 0)


def test_the_wait_follows_a_budget_of_minutes():
    job = quick(*write_pairs(size=LARGE), GPU, "train.minutes=1")
    plan = within_budget(job.plan, job._checked.config, step_seconds=1, validation_seconds=1)
    assert plan.model.freeze_epochs == plan.epochs // 3 < job.plan.model.freeze_epochs


def test_a_budget_counts_the_time_that_the_frozen_epochs_save():
    job = quick(*write_pairs(size=LARGE), GPU, "train.minutes=60", "train.steps_per_epoch=30")
    plan = within_budget(job.plan, job._checked.config, step_seconds=2, validation_seconds=0)
    assert plan.epochs - plan.model.freeze_epochs / 2 == pytest.approx(60, abs=1)


@pytest.mark.parametrize(("write", "few", "enough"), [(write_pairs, 6, 12), (write_classes, 10, 20)])
def test_with_very_few_labels_an_accelerator_keeps_the_encoder_frozen(write, few, enough):
    job = [*write("few", count=few, size=LARGE), GPU]
    assert quick(*job).plan.model.stores_tokens and quick(*job, "model.fine_tune=true").plan.model.fine_tune
    assert quick(*write("enough", count=enough, size=LARGE), GPU).plan.model.fine_tune


def test_one_large_mask_is_many_labels():
    assert quick(*write_pairs(size=(1024, 1024), count=4), GPU).plan.model.fine_tune


def write_masks_with(pixels):
    """Of 1,000 in each, by class from 1."""
    mask = np.repeat(np.arange(len(pixels) + 1), [1000 - sum(pixels), *pixels]).reshape(25, 40).astype(np.uint8)
    for number in range(8):
        save(f"images/{number}.png", np.random.default_rng(number).integers(0, 255, (25, 40, 3), np.uint8))
        save(f"masks/{number}.png", mask)
    return PAIRS


def test_only_the_classes_of_a_mask_that_would_be_missed_are_lifted():
    job = write_masks_with([200, 20, 10, 1])
    assert quick(*job).plan.targets.class_weights == pytest.approx((1, 1, 1, 2, 5))
    assert quick(*job, "train.class_weights=none").plan.targets.class_weights is None
    Path("own.py").write_text("def loss(targets, logits):\n    return logits[..., 0]\n")
    assert quick(*job, "train.loss=own.py:loss").plan.targets.class_weights is None


def test_many_even_classes_get_no_weights():
    assert quick(*write_masks_with([10] * 99), "data.classes=100").plan.targets.class_weights is None
