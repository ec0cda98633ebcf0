"""Time and peak memory on many files, and on one large scene. The model is tiny, so the rest shows."""

import statistics

from benchmarks import data
from benchmarks.measuring import RUNNER, report, run

TINY = ["model.filters=4", "model.depth=1", "train.epochs=1", "cache.dir=cache"]


def many_files(folder, rounds):
    roots = [data.small_photos(folder, count) for count in (100_000, 10_000)]
    turns = [[run(*RUNNER, "train", f"data.root={root}", *TINY) for root in roots] for _ in range(rounds)]
    for field, unit, target in (("seconds", "s", "≤ 11×"), ("peak_gb", "GB", "≤ 1.3×")):
        medians = (statistics.median(getattr(cost, field) for cost in side) for side in zip(*turns, strict=True))
        report("training on 100,000 files, against 10,000", *medians, unit, target)


def large_scene(folder, rounds):
    """Run once: peak memory hardly varies."""
    image, mask = data.scene(folder, 20_000)
    job = [f"data.images={image}", f"data.targets={mask}", *TINY, "train.steps_per_epoch=20", "tracking.offline=true"]
    steps = {
        "check, prepare, train and score (target < 2 GB)": ["train", *job, f"output.dir={folder}/scene-run", "--fresh"],
        "predict (target < 3 GB)": ["predict", folder / "scene-run", image, "--out", "predicted"],
    }
    for what, words in steps.items():
        cost = run(*RUNNER, *words)
        print(f"20,000×20,000×4 scene, {what}: peak {cost.peak_gb:.2f} GB, {cost.seconds:.0f} s", flush=True)
