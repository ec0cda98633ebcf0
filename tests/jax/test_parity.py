"""From the same weights, both engines compute the same."""

import contextlib

import numpy as np
import pytest

from runner.models import MODELS
from runner.tasks import TASKS
from tests.encoders import write_dinov2
from tests.jax.other_process import losses_with_dropout, on_jax, trained
from tests.objects.scenes import write_coco, write_numbered
from tests.support import quick, write_classes, write_pairs
from tests.tasks import tables

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]

# Each task with each model that it takes, and the other settings spread among them.
CASES = {
    "segmentation unet": "batch.accumulate=2 device.steps_per_call=2 train.ema=0.9",
    "segmentation fpn": "optimizer.clip_norm=0.01 model.norm=group train.class_weights=balanced",
    "segmentation hybrid": "DINO",
    "image_to_image unet": "model.upsampling=transposed train.loss=[mae,ssim]",
    "image_to_image fpn": "model.norm=none optimizer.weight_decay=0.5",
    "image_to_image hybrid": "DINO model.fine_tune=true model.freeze_epochs=1",
    "instances unet": "model.norm=none",
    "instances hybrid": "DINO",
    "detection fpn": "model.norm=none",
    "classification cnn": "DINO optimizer.layer_decay=0.5 augment.mixup=0.8 augment.randaugment=9",
    "multi_label cnn": "optimizer=adamw model.norm=none",
    "regression cnn": "device.precision=mixed_float16 model.norm=none",
}
DISCS = {"size": (16, 16), "count": 2, "radius": (2, 4)}


def overrides_of(name):
    task, model = name.split()
    data = {
        "segmentation": lambda: write_pairs(classes=3),
        "image_to_image": lambda: [write_pairs(classes=3)[0], "data.targets=images", "model.residual=false"],
        "instances": lambda: write_numbered("numbered", **DISCS),
        "detection": lambda: write_coco("boxes", **DISCS),
        "classification": write_classes,
        "multi_label": lambda: [tables.write_flags()],
        "regression": lambda: tables.write_numbers(name="numbers/t.csv"),
    }[task]()
    more = [write_dinov2() if word == "DINO" else word for word in CASES[name].split()]
    small = ["model.filters=4"] if "DINO" in CASES[name] else ["model.filters=4", "model.depth=1"]
    # Adam would turn the rounding of a gradient near zero into a whole step.
    rule = [] if "optimizer=" in CASES[name] else ["optimizer=sgd"]
    run = ["batch.size=4", "batch.drop_remainder=true", "train.epochs=2", "optimizer.lr=0.01"]
    return [f"task={task}", f"model={model}", *data, *small, *rule, *run, *more]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("parity")):
        overrides = {name: overrides_of(name) for name in CASES}
        jobs = {name: quick(*words, "device.engine=jax")._checked for name, words in overrides.items()}
        theirs = {name: trained(quick(*words)._checked) for name, words in overrides.items()}
        dropping = quick(*overrides["multi_label cnn"], "model.dropout=0.5", "device.engine=jax")._checked
        more = {"dropout": (losses_with_dropout, dropping, [(0, 0), (1, 0), (0, 1), (0, 0)])}
        return theirs, on_jax({name: (trained, jobs[name], theirs[name][0]) for name in CASES} | more)


def test_the_cases_cover_every_task_and_built_in_model():
    possible = {f"{name} {kind}" for name, task in TASKS.items() for kind in MODELS if MODELS[kind].dense == task.dense}
    # Instances and detection have the same maps and loss.
    assert {name.replace("detection", "instances") for name in CASES} == {
        name.replace("detection", "instances") for name in possible
    }


@pytest.mark.parametrize("name", CASES)
def test_loss_update_and_validation_agree_to_rounding(results, name):
    (first, state, losses, metrics), (_, jax_state, jax_losses, jax_metrics) = (each[name] for each in results)
    rounding = 10 if "float16" in CASES[name] else 1
    np.testing.assert_allclose(jax_losses, losses, rtol=1e-4 * rounding)
    assert jax_metrics["val/loss"] == pytest.approx(metrics["val/loss"], rel=1e-4 * rounding)
    assert not np.array_equal(state["weights"], first["weights"]) and jax_state.keys() == state.keys()
    for part, values in state.items():
        assert jax_state[part].dtype == values.dtype
        assert np.linalg.norm(jax_state[part] - values) <= 2e-3 * rounding * np.linalg.norm(values - first[part]), part


def test_dropout_follows_from_the_step_and_the_replica(results):
    first, later, beside, again = results[1]["dropout"]
    assert len({first, later, beside}) == 3 and again == first
