"""Time and peak memory on many files, and on one large scene. The model is tiny, so the rest shows."""

import statistics
import sys
import time

from benchmarks import data
from benchmarks.measuring import RUNNER, report, run

TINY = ["model.encoder=null", "model.filters=4", "model.depth=1", "train.epochs=1", "cache.dir=cache"]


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
    predict = ["predict", folder / "scene-run", image, "--out", "predicted"]
    steps = {
        "check, prepare, train and score (target < 2 GB)": ["train", *job, f"output.dir={folder}/scene-run", "--fresh"],
        "predict (target < 3 GB)": predict,
        "predict polygons (target < 3 GB)": [*predict, "--polygons"],
        "predict polygons of 50 pixels or more": [*predict, "--polygons", "--min-area=50", "--simplify=1"],
    }
    for what, words in steps.items():
        cost = run(*RUNNER, *words)
        minutes = cost.cpu_seconds / 60
        print(f"20,000×20,000×4 scene, {what}: peak {cost.peak_gb:.2f} GB, {minutes:.1f} CPU minutes", flush=True)


def large_stack(folder, rounds):
    """Run once: peak memory hardly varies."""
    image, mask = data.stack(folder, 1000, 1024)
    job = [f"data.images={image}", f"data.targets={mask}", *TINY, "train.steps_per_epoch=100", "tracking.offline=true"]
    steps = {
        "check": ["check", *job],
        "prepare, train and score": ["train", *job, f"output.dir={folder}/stack-run", "--fresh"],
        "predict": ["predict", folder / "stack-run", image, "--out", "predicted"],
    }
    for what, words in steps.items():
        cost = run(*RUNNER, *words)
        figures = f"peak {cost.peak_gb:.2f} GB (target < 3), {cost.cpu_seconds / 60:.1f} CPU minutes"
        print(f"1,000×1,024×1,024 stack, {what}: {figures}", flush=True)


def many_polygons(folder, rounds):
    """Run once for each count. Asking for a split's batches prepares its records."""
    image, _ = data.scene(folder, 20_000)
    program = "import sys, runner; job = runner.load(None, sys.argv[1:]); [job.dataset(s) for s in job.plan.splits]"
    costs = [
        run(
            sys.executable, "-c", program, f"data.images={image}", f"data.targets={data.polygons(folder, count)}", *TINY
        )
        for count in (100_000, 10_000)
    ]
    print(
        f"20,000×20,000×4 scene with 100,000 polygons, check and prepare: peak {costs[0].peak_gb:.2f} GB (target < 2)"
    )
    report("100,000 polygons, against 10,000", *(cost.seconds for cost in costs), "s", "≤ 12×")


def many_objects(folder, rounds):
    """Run once for each count. The scenes are as large, so the objects make the difference."""
    image, labels = data.dots(folder, 1024, 1000)
    job = ["task=instances", f"data.images={image}", f"data.targets={labels}", "data.zoom=1", *TINY[:-2]]
    length = ["train.epochs=5", "train.steps_per_epoch=100", "batch.size=2", "data.size=128", "optimizer.lr=0.02"]
    run(*RUNNER, "train", *job, *length, "tracking.offline=true", f"output.dir={folder}/dots-run", "--fresh")
    costs = []
    for count in (100_000, 10_000):
        out = folder / f"dots-{count}-found"
        costs.append(run(*RUNNER, "predict", folder / "dots-run", data.dots(folder, 20_000, count)[0], "--out", out))
        found = len((out / "objects.csv").read_text().splitlines()) - 1
        print(f"{found:,} of {count:,} objects in 20,000×20,000: peak {costs[-1].peak_gb:.2f} GB (target < 3)")
    report("100,000 objects, against 10,000", *(cost.cpu_seconds for cost in costs), "CPU s", "≤ 12×")


def leak_search(folder, rounds):
    """The search by itself, on a survey that is at hand; and a first check with and without it."""
    roots = [data.small_photos(folder, count) for count in (100_000, 10_000)]
    alone = [[_search_seconds(root) for root in roots] for _ in range(rounds)]
    medians = (statistics.median(side) for side in zip(*alone, strict=True))
    report("leak search on 100,000 images, against 10,000", *medians, "s", "≤ 12×")
    for root in (roots[0], data.large_photos(folder, 2_000)):
        check = [*RUNNER, "check", "--quick", f"data.root={root}", *TINY]
        turns = [
            [run(*check, f"data.split.leak_search={on}").cpu_seconds for on in (True, False)] for _ in range(rounds)
        ]
        medians = (statistics.median(side) for side in zip(*turns, strict=True))
        report(f"first check of {root.name}, with the leak search against without", *medians, "CPU s", "≤ 1.2×")


def _search_seconds(root):
    import runner
    from runner.data.splits.leaks.search import search

    samples = runner.load(
        None, [f"data.root={root}", *TINY[:-1], f"cache.dir={root}-cache"], quick=True
    )._checked.data.samples
    start = time.process_time()
    search(samples, {})
    return time.process_time() - start
