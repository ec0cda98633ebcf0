"""Records what this release stores, as a fixture for all later ones: python -m tests.releases.record"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import yaml

import runner
from runner.cli.main import run as run_command
from tests.encoders import write_dinov2
from tests.objects.scenes import write_coco
from tests.support import command, save, scene, write_classes, write_pairs
from tests.tasks import tables
from tests.volumes.scans import phantom, write_scans

JOB = """\
data: {images: images, targets: masks, classes: [ground, box], bands: [0, 2]}
transforms: [{per_image: {method: max}}]
model: {kind: unet, filters: 2, depth: 1, dropout: 0.1}
batch: {size: 2}
train: {epochs: 3}
tracking: {offline: true}
"""
SWEEP = ["sweep", "job.yaml", "optimizer.lr=interval(0.001,0.01)", "output.dir=sweep"]
REPEATED = ["sweep", "job.yaml", "optimizer.lr=interval(0.001,0.01)", "seed=1,2", "output.dir=repeated"]
PAIRS = {"images": "images", "targets": "masks"}
# These jobs leave nothing to `auto`, which may choose otherwise for a new run of a later release.
DECLARED = {
    "augment": {"kind": "none", "flip": "horizontal", "shift": 0.2, "brightness": 0.1},
    "optimizer": {"lr": 0.01, "warmup": 2},
    "batch": {"size": 2},
    "train": {"epochs": 3},
    "tracking": {"offline": True},
}
CURVES = {
    "segmentation": {
        "data": PAIRS,
        "model": {"kind": "unet", "filters": 2, "depth": 2, "dropout": 0.1},
        "train": {"loss": ["cross_entropy", "dice"]},
    },
    "classification": {
        "data": {"root": "classes"},
        "model": {"kind": "cnn", "filters": 2, "depth": 1},
        "train": {"loss": "cross_entropy"},
    },
    "image_to_image": {
        "task": "image_to_image",
        "data": {"images": "images", "targets": "heights"},
        "model": {"kind": "unet", "filters": 2, "depth": 1, "upsampling": "transposed", "norm": "group"},
        "train": {"loss": "mae"},
    },
}
SMALL = {"filters": 2, "depth": 1}
# It takes this long to find any object. With that checkpoint, resuming repeats only two steps.
DISCS = {
    "data": {"images": "discs/images", "targets": "discs/objects.json", "zoom": 1},
    "augment": {"shift": 0, "brightness": 0},
    "optimizer": {"lr": 0.03},
    "train": {"epochs": 1, "steps_per_epoch": 80, "checkpoint_every": 78},
}
FINISHED = CURVES | {
    "fpn": {
        "data": PAIRS | {"size": 4, "fit": "tile"},
        "model": {"kind": "fpn", "filters": 2, "depth": 2},
        "batch": {"size": 8},
        "train": {"class_weights": [1, 5]},
    },
    "custom": {
        "data": PAIRS,
        "model": {"builder": "own.py:build", "args": {"width": 3}},
        "train": {"loss": ["cross_entropy", "own.py:hinge"]},
    },
    "averaged": {"data": PAIRS, "model": SMALL, "optimizer": {"kind": "adamw"}, "train": {"ema": 0.6}},
    "tracked": {"data": PAIRS, "model": SMALL, "tracking": {"offline": False, "register_as": "net"}},
    "regression": {
        "task": "regression",
        "data": {"manifest": "numbers/labels.csv", "columns": {"target": ["share", "weight"]}},
        "model": SMALL,
    },
    "multi_label": {"task": "multi_label", "data": {"manifest": "flags/labels.csv"}, "model": SMALL},
    "restoration": {"task": "image_to_image", "data": {"images": "images", "targets": "smooth"}, "model": SMALL},
    "tokens": {"data": PAIRS | {"size": 32}, "model": {"kind": "hybrid", "encoder": "dino", "filters": 2}},
    "instances": DISCS | {"task": "instances", "model": {"filters": 4, "depth": 1}},
    "detection": DISCS | {"task": "detection", "model": {"encoder": "dino", "filters": 4, "fine_tune": True}},
    "volumes": {"data": {"images": "scans/images", "targets": "scans/labels"}, "model": SMALL},
}
# Stopped in the middle of an epoch, the second while its encoder is still frozen.
STOPPED = {
    "stopped": {"data": PAIRS, "model": SMALL | {"dropout": 0.1}},
    "frozen": {"data": PAIRS, "model": {"freeze_epochs": 2}, "train": {"init_from": "runs/segmentation"}},
    "on_jax": {"data": PAIRS, "model": SMALL | {"dropout": 0.1}, "device": {"engine": "jax"}},
    "streamed": {"data": {"root": "photos"}, "model": SMALL | {"encoder": None}, "augment": {"area": 0.5}},
}
PRETRAINED = {
    "pretrained": {"data": PAIRS, "model": {"encoder": "resnet18", "depth": 2, "filters": 2}},
    "dinov2": {"data": PAIRS | {"size": 32}, "model": {"encoder": "dinov2_small", "filters": 2}},
}
CODE = {
    "own.py": """\
import keras
from keras import layers, ops

from blocks import block


def build(input_shape, outputs, width):
    return keras.Sequential([keras.Input(input_shape), *block(width), layers.Conv2D(outputs, 1, activation="softmax")])


def hinge(targets, logits):
    return keras.losses.categorical_hinge(ops.one_hot(targets, logits.shape[-1]), logits)
""",
    "blocks.py": """\
from keras import layers


def block(width):
    return [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
""",
    "stop.py": """\
import os
import signal


class Stop:
    def on_train_batch_end(self, batch, logs):
        if batch == 1 and os.environ.pop("STOP", None):
            signal.raise_signal(signal.SIGUSR1)
""",
}
IMAGE = scene(99, (8, 8))[0]
SCAN_SIZE = (8, 8, 8)


def write_job(name, keys):
    sections = {section: DECLARED.get(section, {}) | keys.get(section, {}) for section in ("train", *DECLARED)}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(keys | sections | {"output": {"dir": f"runs/{name}"}}))
    return f"{name}.yaml"


def outcome(run):
    """What a later release must reproduce."""
    lines = map(json.loads, (run.dir / "metrics.jsonl").read_text().splitlines())
    return {
        "losses": [line["metrics"]["train/loss"] for line in lines if "train/loss" in line["metrics"]],
        "metrics": run.metrics,
        "predicted": prediction_of(run).astype(float).round(6).tolist(),
    }


def prediction_of(run):
    if run.plan.finds_objects:
        return best_score_of(run)
    image = phantom(99, SCAN_SIZE)[0] if run.plan.has_volumes else IMAGE
    return run.predict(image, probabilities=True)


def best_score_of(run):
    """So short a run has many near ties among its objects, which rounding may put in another order."""
    with tempfile.TemporaryDirectory() as out:
        assert run_command(["predict", str(run.dir), "discs/images/0.png", "--out", out, "--threshold", "0"]) == 0
        objects = json.loads(Path(out, "objects.json").read_text())["annotations"]
    return np.array(max(found["score"] for found in objects))


def record_stopped(name, keys):
    job = write_job(name, keys | {"train": keys.get("train", {}) | {"callbacks": "stop.py:Stop"}})
    expected = outcome(runner.load(job, [f"output.dir=../unbroken-{name}"]).train())
    os.environ["STOP"] = "1"
    with contextlib.suppress(runner.Interrupted):
        runner.load(job).train()
    os.environ.pop("STOP", None)  # a run in a child process took only its own copy
    return expected


def record_pretrained():
    """Without any weights, which are not ours to keep."""
    for name, keys in PRETRAINED.items():
        run = runner.load(write_job(name, keys), [f"output.dir=../{name}"]).train()
        Path("runs", name).mkdir()
        for file in ("plan.json", "config.yaml", "identity.json"):
            shutil.copy(run.dir / file, Path("runs", name))


def record(target):
    write_pairs(count=8, size=(8, 8))
    write_classes(count=4, size=(8, 8))
    for index in range(8):
        save(f"heights/{index}.tif", scene(index, (8, 8))[0].mean(axis=-1, dtype=np.float32) / 10)
        save(f"smooth/{index}.tif", scene(index, (8, 8))[0] // 16 * 16)
    tables.write_numbers(count=16, name="numbers/labels.csv")
    tables.write_flags(count=24, name="flags/labels.csv")
    write_coco("discs", images=8, size=(32, 32), count=2)
    write_scans("scans", count=8, size=SCAN_SIZE)
    for index in range(12):
        save(f"photos/{'ab'[index % 2]}/{index}.jpg", scene(index, (12, 12))[0].repeat(8, 0).repeat(8, 1))
    write_dinov2()
    for name, text in (CODE | {"job.yaml": JOB}).items():
        Path(name).write_text(text)

    run = runner.load("job.yaml", ["output.dir=run"]).train()
    chances = run.predict(IMAGE, probabilities=True)
    Path("expected.json").write_text(json.dumps(np.round(chances[..., 1].astype(float), 6).tolist()))
    command(*SWEEP, "sweep.trials=1")
    command(*REPEATED, "sweep.trials=1")
    command("submit", "job.yaml", "submit=slurm", "output.dir=submitted", "--dry-run", "--quick")
    command("submit", "job.yaml", "-m", "seed=1,2", "submit=slurm", "output.dir=grid", "--dry-run", "--quick")
    command("export", "run", "--format", "onnx", "--out", "model.onnx")

    expected = {name: outcome(runner.load(write_job(name, keys)).train()) for name, keys in FINISHED.items()}
    expected |= {name: record_stopped(name, keys) for name, keys in STOPPED.items()}
    Path("runs/expected.json").write_text(json.dumps(expected))
    record_pretrained()

    # Only what is read back. Pictures and reports are for people, and a trial is one more run folder.
    unread = ("pictures", "*.html", "trials.png", "*.lock", "trial-*", "best.yaml", "trials.csv", "*.sbatch")
    shutil.copytree(".", "../kept", ignore=shutil.ignore_patterns(*unread, "__pycache__"))
    shutil.make_archive(target, "xztar", "../kept", owner="root", group="root")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "job")).mkdir()
        with contextlib.chdir(folder):
            record(str(Path(__file__).with_name(runner.__version__)))
