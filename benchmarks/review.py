"""Spoils a tenth of the training labels, trains with the defaults, and counts how many `runner review` ranks first.

The ranking is set beside one by the run's own loss on each training sample.
"""

import csv
import gzip
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from benchmarks.measuring import BASELINES, RUNNER, run
from benchmarks.quality import FASHION

EDGES = ("xmin", "ymin", "xmax", "ymax")


def a_tenth(items, rng):
    return [items[position] for position in rng.permutation(len(items))[: round(len(items) / 10)]]


def spoilt_mask(mask, rng):
    """Shifted by a tenth to a fifth of its side, emptied, or with one class as another. A twentieth must change."""
    while True:
        kind = rng.integers(3)
        if kind == 0:
            margin = len(mask) // 5
            top, left = margin + rng.choice([-1, 1], 2) * rng.integers(margin // 2, margin, 2)
            spoilt = np.pad(mask, margin, "edge")[top : top + mask.shape[0], left : left + mask.shape[1]]
        elif kind == 1:
            spoilt = np.zeros_like(mask)
        else:
            spoilt = np.where(mask == rng.choice(np.unique(mask)), rng.integers(6), mask).astype(mask.dtype)
        if (spoilt != mask).mean() >= 0.05:
            return spoilt


def spoilt_boxes(boxes, classes, count, rng):
    """Half are dropped, a fifth get another class, or all are shifted by about half the usual side."""
    kind = rng.integers(3)
    order = rng.permutation(len(boxes))
    if kind == 0:
        kept = order[: len(boxes) // 2]
        return boxes[kept], classes[kept]
    if kind == 1:
        changed = order[: max(1, len(boxes) // 5)]
        classes = classes.copy()
        classes[changed] = (classes[changed] + rng.integers(1, count, len(changed))) % count
        return boxes, classes
    offset = np.median(boxes[:, 2:] - boxes[:, :2]) * rng.uniform(0.25, 0.5, 2) * rng.choice([-1, 1], 2)
    return boxes + np.tile(offset, 2).round(), classes


def fashion(root, rng):
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header).copy()

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    spoilt = a_tenth(range(57_000), rng)
    labels[spoilt] = (labels[spoilt] + rng.integers(1, 10, len(spoilt))) % 10
    root.mkdir()
    arrays = {
        "x_train": images[:57_000],
        "y_train": labels[:57_000],
        "x_val": images[57_000:],
        "y_val": labels[57_000:],
    }
    np.savez(root / "all.npz", **arrays)
    return set(map(str, spoilt))


def leaves(root, rng):
    """Each gets the labels of another photo."""
    (table,) = (root / "train").glob("*.csv")
    header, *rows = (line.split(",", 1) for line in table.read_text().splitlines())
    labels = [row[1] for row in rows]
    spoilt = a_tenth(rows, rng)
    for row in spoilt:
        row[1] = rng.choice([other for other in labels if other != row[1]])
    table.write_text("\n".join(",".join(row) for row in (header, *rows)))
    return {Path(name).stem for name, _ in spoilt}


def naip(root, rng):
    pairs = list(zip(*(sorted((root / "train" / name).iterdir()) for name in ("img", "mask")), strict=True))
    spoilt = a_tenth(pairs, rng)
    for _, path in spoilt:
        Image.fromarray(spoilt_mask(np.array(Image.open(path)), rng)).save(path)
    return {image.stem for image, _ in spoilt}


def bccd(root, rng):
    names = ["Platelets", "RBC", "WBC"]
    spoilt = a_tenth((root / "ImageSets/Main/train.txt").read_text().split(), rng)
    for stem in spoilt:
        tree = ElementTree.parse(root / f"Annotations/{stem}.xml")
        objects = tree.findall("object")
        boxes = np.array([[float(one.findtext(f"bndbox/{edge}")) for edge in EDGES] for one in objects])
        classes = np.array([names.index(one.findtext("name")) for one in objects])
        boxes, classes = spoilt_boxes(boxes, classes, len(names), rng)
        for one in objects[len(boxes) :]:
            tree.getroot().remove(one)
        for one, box, class_id in zip(objects, boxes.clip(0, [640, 480] * 2), classes, strict=False):
            one.find("name").text = names[class_id]
            for edge, value in zip(EDGES, box, strict=True):
                one.find(f"bndbox/{edge}").text = str(int(value))
        tree.write(root / f"Annotations/{stem}.xml")
    return set(spoilt)


def spoilt_labels(folder, rounds):
    for spoil in (fashion, leaves, naip, bccd):
        one_set(folder, spoil)


def one_set(folder, spoil):
    name = spoil.__name__
    root = folder / f"spoilt-{name}"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    if spoil is not fashion:
        shutil.copytree(Path(os.environ["RUNNER_TEST_DATA"], name), root / "data", copy_function=shutil.copyfile)
    spoilt = spoil(root / "data", np.random.default_rng(0))
    run(*RUNNER, "init", root / "data", "--out", root / "job.yaml")
    run(*RUNNER, "train", root / "job.yaml", f"output.dir={root}/run", "tracking.offline=true")
    cost = run(*RUNNER, "review", root / "run", "--out", root / "review")
    with open(root / "review/review.csv", encoding="utf-8-sig") as file:
        by_review = [row["sample"] for row in csv.DictReader(file) if row["split"] == "train"]
    by_loss = run(sys.executable, BASELINES / "rank_by_loss.py", root / "run").output.splitlines()

    def share(ranking):
        is_spoilt = [(sample.partition("#")[2] or Path(sample).stem) in spoilt for sample in ranking]
        return f"{sum(is_spoilt[: sum(is_spoilt)]):,} of {sum(is_spoilt):,}"

    minutes = f"in {cost.cpu_seconds / 60:.1f} CPU minutes"
    print(f"{name}: review {share(by_review)} {minutes} (target ≥ 80%); by loss {share(by_loss)}", flush=True)
