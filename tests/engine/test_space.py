"""Settings together, as users get them: every job is refused, or trains, exports and predicts.

The cases cover every pair of values. By default a few run that have every value; with RUNNER_TEST_SPACE=all, all do.
"""

import itertools
import math
import os
import random
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.support import accelerators
from runner.tasks import TASKS
from tests.objects.scenes import write_coco, write_numbered
from tests.support import quick, scene, write_classes, write_pairs
from tests.tasks import tables
from tests.volumes.scans import phantom, write_labelled, write_scans

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
SIZE = (18, 20)  # just over one token of the encoder
VOLUME_SIZE = (4, *SIZE)
IS_EXHAUSTIVE = os.environ.get("RUNNER_TEST_SPACE") == "all"
AXES = {
    "task": tuple(TASKS),
    "data": ("planes", "volumes"),
    "model": ("default", "unet", "fpn", "cnn", "custom"),
    "device.engine": ("tensorflow", "jax"),
    "model.upsampling": ("bilinear", "nearest", "transposed"),
    "model.norm": ("batch", "group", "none"),
    "device.precision": ("float32", "mixed_float16", "mixed_bfloat16"),
    "device.layout": ("channels_last", "channels_first"),
    "device.jit": ("false", "true"),
    "device.deterministic": ("false", "true"),
    "batch.accumulate": (1, 2),
    "train.ema": (0, 0.5),
    "device.replicas": (1, 2),
}
# By name, since images this small would get none. `quick` supplies a narrow one with the same layers.
DEFAULT_MODEL = ["model.encoder=dinov2_small", "model.filters=4"]
CUSTOM = """
import keras
from keras import layers

def build(input_shape, outputs, upsampling, norm, dense):
    axis = 1 if keras.config.image_data_format() == "channels_first" else -1
    x = inputs = keras.Input(input_shape)
    x = layers.MaxPooling2D()(layers.Conv2D(4, 3, padding="same", activation="relu")(x))
    if norm != "none":
        x = (layers.BatchNormalization(axis) if norm == "batch" else layers.GroupNormalization(2, axis))(x)
    up = layers.Conv2DTranspose(4, 2, 2)
    if upsampling != "transposed":
        up = layers.UpSampling2D(interpolation=upsampling)
    x = layers.Concatenate(axis)([up(x), inputs])
    return keras.Model(inputs, layers.Conv2D(outputs, 1)(x) if dense else layers.Dense(outputs)(layers.Flatten()(x)))
"""


def is_possible(case):
    is_dense = TASKS[case["task"]].dense
    suits_task = case["model"] in ("default", "custom") or (case["model"] == "cnn") != is_dense
    upsamples = is_dense or case["model"] == "custom" or case["model.upsampling"] == "bilinear"
    needs_xla = case["device.layout"] == "channels_first" or case["device.engine"] == "jax"
    if case["data"] == "volumes":
        has_model = case["model"] in ("unet", "cnn") or (is_dense and case["model"] != "custom")
        suits_task = suits_task and has_model and not TASKS[case["task"]].finds_objects
    return suits_task and upsamples and (case["device.jit"] == "true" or not needs_xla)


def pairs_in(case):
    return set(itertools.combinations_with_replacement(case.items(), 2))


def covering(candidates, wanted):
    """Greedily, the case that covers most of the pairs that are left."""
    chosen, candidates = [], [(case, pairs_in(case)) for case in candidates]
    wanted = wanted & set().union(*(pairs for _, pairs in candidates))
    while wanted:
        case, pairs = max(candidates, key=lambda candidate: len(candidate[1] & wanted))
        chosen.append(case)
        wanted = wanted - pairs
    return chosen


DRAW = random.Random(0)
DRAWN = [{key: DRAW.choice(values) for key, values in AXES.items()} for _ in range(2000)]
ALL_PAIRS = {
    ((one, a), (other, b))
    for one, other in itertools.combinations(AXES, 2)
    for a, b in itertools.product(AXES[one], AXES[other])
}
POSSIBLE = covering(filter(is_possible, DRAWN), ALL_PAIRS)
# A refusal hides the other values of its case, so it stands only for pairs that no job can have.
IMPOSSIBLE = covering(DRAWN, ALL_PAIRS.difference(*map(pairs_in, POSSIBLE)))
IN_CI = covering(POSSIBLE, {(item, item) for key, values in AXES.items() for item in itertools.product([key], values)})


def name_of(case):
    return "-".join(map(str, case.values()))


def volumes_for(task):
    if not TASKS[task].dense:
        return write_labelled(task, size=VOLUME_SIZE)
    data = write_scans(size=VOLUME_SIZE)
    return [data[0], "data.targets=images"] if task == "image_to_image" else data


def overrides_of(case):
    case = dict(case)
    data = {
        "segmentation": lambda: write_pairs(size=SIZE),
        "classification": lambda: write_classes(size=SIZE),
        "multi_label": lambda: [tables.write_flags()],
        "regression": tables.write_numbers,
        "image_to_image": lambda: [write_pairs(size=SIZE)[0], "data.targets=images"],
        "instances": lambda: write_numbered(size=SIZE, count=2, radius=(2, 4)),
        "detection": lambda: write_coco(size=SIZE, count=2, radius=(2, 4)),
    }[case["task"]]
    data = volumes_for(case["task"]) if case.pop("data") == "volumes" else data()
    model = ["model.filters=4", "model.depth=2"]
    if case["model"] == "default":
        del case["model"]
        model = DEFAULT_MODEL
    elif case["model"] == "custom":
        Path("net.py").write_text(CUSTOM)
        args = f"upsampling:{case.pop('model.upsampling')},norm:{case.pop('model.norm')}"
        model = ["model.builder=net.py:build", f"model.args={{{args},dense:{TASKS[case['task']].dense}}}"]
    run = ["device=cpu", "batch.size=8", "train.epochs=2", "tracking.offline=true"]
    return [*data, *run, *(f"{key}={value}" for key, value in case.items()), *model]


def assert_trains(job):
    run = job.train()
    assert all(map(math.isfinite, run.metrics.values())) and {"train/loss", "test/loss"} <= run.metrics.keys()
    image = phantom(0, VOLUME_SIZE)[0] if run.plan.has_volumes else scene(0, SIZE)[0]
    scores = run.objects(image)["score"] if run.plan.finds_objects else run.predict(image, probabilities=True)
    assert np.isfinite(scores).all()
    with np.load(max((run.dir / "checkpoints").iterdir())) as last:
        assert any(last[name].any() for name in last if name.startswith("state/first_moment/")), (
            "no update was ever made"
        )


def test_the_cases_cover_every_pair_and_those_in_ci_every_value():
    assert set().union(*map(pairs_in, POSSIBLE + IMPOSSIBLE)) >= ALL_PAIRS
    assert {item for case in IN_CI for item in case.items()} == {(key, v) for key, some in AXES.items() for v in some}


@pytest.mark.parametrize("case", POSSIBLE if IS_EXHAUSTIVE else IN_CI, ids=name_of)
def test_a_possible_job_trains(case):
    job = quick(*overrides_of(case))
    job.check()
    assert_trains(job)


@pytest.mark.parametrize("case", IMPOSSIBLE, ids=name_of)
def test_an_impossible_job_is_refused(case):
    with pytest.raises(runner.JobError, match=r"\[(model|code-fails|key-unused|device-jit|task-source)\]"):
        quick(*overrides_of(case)).check()


TYPES = [*accelerators.GPUS, "v2-8", "v3-8", "v4-8", "v5e-8", "v5p-8"]
TRAINED = set()
DEVICES_IN_CI = [
    *((kind, "tensorflow") for kind in ("p100", "t4", "a100", "v5e-8")),
    pytest.param("t4", "jax", marks=pytest.mark.newest),
]
ALL_DEVICES = list(itertools.product(TYPES, AXES["device.engine"]))


@pytest.mark.parametrize(("kind", "engine"), ALL_DEVICES if IS_EXHAUSTIVE else DEVICES_IN_CI)
def test_the_default_model_passes_for_each_device_and_its_settings_train(kind, engine):
    settings = [*write_pairs(size=SIZE), *DEFAULT_MODEL, "batch.size=8", "train.epochs=2", "tracking.offline=true"]
    device = quick(*settings, f"device.type={kind}", f"device.engine={engine}").check().device
    on_cpu = tuple(f"device.{key}={getattr(device, key)}" for key in ("engine", "precision", "layout", "jit"))
    if on_cpu not in TRAINED:
        assert_trains(quick(*settings, "device=cpu", "model.fine_tune=true", *on_cpu))
        TRAINED.add(on_cpu)
