"""Scores of untouched defaults on real data, beside scripts on the same splits. RUNNER_TEST_DATA holds the sets.

Each job runs once, as its seed fixes it.
"""

import functools
import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from benchmarks.measuring import PEERS, RUNNER, report, run, run_peer

TARGETS = {
    "naip": "≥ 0.80",
    "dubai": "≥ 0.58",
    "nuclei": "≥ 0.92",
    "facades": "≥ 0.55",
    "leaves": "≥ 0.72",
}
SCRIPTS = {
    "dubai": [("resnet_script.py", 540, "Unet", "any")],
    "facades": [("resnet_script.py", 540, "Unet", "upright"), ("frozen_script.py", 240)],
    "leaves": [("linear_script.py",)],
}
SIGMA = 25
FASHION = Path("/usr/share/datasets/fashion-mnist")


def _job(folder, name, source=None):
    job = folder / f"{name}.yaml"
    if not job.exists():
        run(*RUNNER, "init", source or Path(os.environ["RUNNER_TEST_DATA"], name).absolute(), "--out", job)
    return job


def _train(job, metric, target, *overrides):
    """With an empty cache, so that the time includes the encoder's pass."""
    cost = run(*RUNNER, "train", job, "cache.dir=cache", *overrides, "--json")
    result = json.loads(cost.output)
    scores = ", ".join(f"{key} {value:.3f}" for key, value in result["metrics"].items() if key.endswith(f"/{metric}"))
    idle = result["baseline"]["metrics"][f"test/{metric}"]
    print(
        f"{job.stem} {' '.join(overrides)}: {scores} (doing nothing: {idle:.3f}; target {target})",
        _times(cost),
        flush=True,
    )


def _times(cost):
    return f"in {cost.cpu_seconds / 60:.1f} CPU minutes and {cost.seconds / 60:.1f} by the clock"


@functools.cache
def _script(folder, name, script, *arguments):
    arrays = folder / f"{name}.npz"
    if not arrays.exists():
        run(sys.executable, PEERS / "arrays.py", _job(folder, name), arrays)
    cost = run_peer(script, arrays, *arguments)
    print(f"{name}, {script} {' '.join(map(str, arguments))}: {cost.output.strip()}", _times(cost), flush=True)
    return cost


def defaults(folder, rounds):
    for name, target in TARGETS.items():
        _train(_job(folder, name), "map" if name == "leaves" else "miou", f"{target} in 15 CPU minutes")
        for script in SCRIPTS.get(name, ()):
            _script(folder, name, *script)
    _train(Path(__file__).parent.parent / "jobs/fashion_mnist.yaml", "accuracy", "≥ 0.93 in 7 CPU minutes")


def objects(folder, rounds):
    _train(_job(folder, "dsb2018"), "jaccard", "≥ 0.835 in 20 CPU minutes")
    _train(_job(folder, "bccd"), "ap50", "≥ 0.91 in 20 CPU minutes")
    for task in ("instances", "detection"):
        _train(_job(folder, "facades"), "ap50", "none", f"task={task}", "~data.classes")


def volumes(folder, rounds):
    _train(_job(folder, "hippocampus"), "foreground_dice", "≥ 0.89 in 15 CPU minutes")


def thick_slices(folder, rounds):
    """Every fourth slice of the hippocampi along their length, for the same time in three dimensions and by slices."""
    root = folder / "thick"
    for file in Path(os.environ["RUNNER_TEST_DATA"], "hippocampus").glob("*/*.nii*"):
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        volume = nibabel.load(file)
        voxels = np.asarray(volume.dataobj)[:, ::4].swapaxes(1, 2)
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 1, 4, 1])), root / file.parent.name / file.name)
    for by_slices in (False, True):
        _train(
            _job(folder, "thick", root), "foreground_dice", "none", f"model.by_slices={by_slices}", "train.minutes=2"
        )


def few_small_images(folder, rounds):
    """The first 500 training images of Fashion-MNIST, its last 1,000 to validate, and the first 1,000 test images."""
    root = folder / "fashion500"
    parts = {"train": ("train", np.s_[:500]), "val": ("train", np.s_[-1000:]), "test": ("t10k", np.s_[:1000])}
    for split, (source, part) in parts.items():
        images = _idx(f"{source}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)[part]
        labels = _idx(f"{source}-labels-idx1-ubyte.gz", header=8)[part]
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = root / split / str(label) / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    job = _job(folder, "fashion500", root)
    _train(job, "accuracy", "0.03 above the next")
    _train(job, "accuracy", "none", "model.encoder=null")


def _idx(name, header):
    return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)


def fine_tuning(folder, rounds):
    """An accelerator's recipe at a CPU's length: in one run, and with its first part done on stored tokens."""
    frozen = folder / "dubai-frozen"
    _train(_job(folder, "naip"), "miou", "above the frozen run", "model.fine_tune=true", "train.minutes=80")
    job = _job(folder, "dubai")
    _train(job, "miou", TARGETS["dubai"], f"output.dir={frozen}")
    _train(job, "miou", "above that", "model.fine_tune=true", "train.minutes=45", f"train.init_from={frozen}")


def seeds(folder, rounds):
    for seed in range(3):
        _train(_job(folder, "naip"), "miou", TARGETS["naip"], f"seed={seed}")


def folds(folder, rounds):
    """`runner prepare` runs the encoder. What it takes for a job without one is taken off."""

    def seconds(count, *overrides):
        with tempfile.TemporaryDirectory() as cache:
            job = [_job(folder, "naip"), f"cache.dir={cache}", "data.split.folds=5", *overrides]
            return sum(run(*RUNNER, "prepare", *job, f"data.split.fold={fold}").cpu_seconds for fold in range(count))

    one, five = (seconds(count) - seconds(count, "model.encoder=null") for count in (1, 5))
    report("the encoder's time for five folds, against one", five, one, "CPU seconds", "< 2×")


def in_half_the_time(folder, rounds):
    for name in ("dubai", "facades"):
        cost = _script(folder, name, *SCRIPTS[name][0])
        _train(
            _job(folder, name),
            "miou",
            f"the script's, in {cost.cpu_seconds / 120:.1f} CPU minutes",
            "train.minutes=0.5",
        )


def standard_preset(folder, rounds):
    _train(_job(folder, "naip"), "miou", "above quick's", "train.preset=standard")


def denoising(folder, rounds):
    rng, root = np.random.default_rng(0), folder / "denoising"
    for file in sorted(Path(os.environ["RUNNER_TEST_DATA"], "facades").glob("*/*.jpg")):
        clean = np.asarray(Image.open(file).convert("RGB"))
        noisy = np.clip(np.rint(clean + rng.normal(0, SIGMA, clean.shape)), 0, 255).astype(np.uint8)
        for kind, pixels in (("clean", clean), ("noisy", noisy)):
            path = root / file.parent.name / kind / f"{file.stem}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, compress_level=1)
    _train(_job(folder, "denoising", root), "psnr", "8 dB above doing nothing", "train.minutes=4")
