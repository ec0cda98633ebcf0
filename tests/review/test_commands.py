"""After training on some wrong labels: `review`, `samples.csv`, `compare`, and the extras of `predict`."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import runner
from runner.cli import main
from tests.encoders import write_dinov2
from tests.support import TINY, quick, refused, save, scene, write_classes, write_pairs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
SIZE = (32, 48)
NAMES = ["sea", "a & <b>"]


def cli(*words):
    return main.run(list(map(str, words)))


def rows_of(path):
    with open(path, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    """A run on a frozen encoder, with one mask that is empty and one that is shifted."""
    folder = tmp_path_factory.mktemp("masks")
    data = write_pairs(folder, count=30, size=SIZE)
    keys = [*data, write_dinov2(folder / "dino"), f"data.classes={NAMES}", f"cache.dir={folder}/cache"]
    keys.append(r"data.split.group='(\d)\.tif'")  # so that there is a probe for the groups too
    empty, shifted = (int(Path(name).stem) for name in quick(*keys).samples("train")[:2])
    save(folder / f"masks/{empty}.png", np.zeros(SIZE, np.uint8))
    save(folder / f"masks/{shifted}.png", np.roll(scene(shifted, SIZE)[1], 7, axis=1))
    length = ["model.filters=8", "batch.size=4", "train.epochs=2", "train.steps_per_epoch=80", "tracking.offline=true"]
    run = quick(*keys, *length, f"output.dir={folder}/run").train()
    return run, keys, {f"{empty}.tif": "empty", f"{shifted}.tif": "shifted"}


def test_spoilt_training_masks_come_first_and_can_be_left_out(masks):
    run, keys, spoilt = masks
    assert cli("review", run.dir, "--out", "out", "--pictures", 3) == 0
    rows = rows_of("out/review.csv")
    assert len(rows) == 30 and next(iter(rows[0])) == "sample"
    assert {row["sample"]: row["suspected"] for row in rows[:2]} == spoilt
    assert {(row["split"], row["judged_by"]) for row in rows} == {
        ("train", "held-out probe"),
        ("val", "held-out run"),
        ("test", "held-out run"),
    }
    pictures = list(Path("out").rglob("*.jpg"))
    assert len(pictures) == 3 * 4 and Image.open(pictures[0]).size == SIZE[::-1]

    Path("exclude.txt").write_text("\ufeff" + "\r\n".join(spoilt) + "\r\n\r\n", encoding="utf-8")
    job = quick(*keys, "data.exclude=exclude.txt")
    kept = {name for split in job.plan.splits for name in job.samples(split)}
    assert len(kept) == 28 and not kept & spoilt.keys()
    Path("exclude.txt").write_text("7.png")
    assert refused("exclude", *keys, "data.exclude=exclude.txt").files == ("7.png",)


def test_a_review_replaces_only_one_that_was_not_edited(masks):
    review = ["review", masks[0].dir, "--pictures", 0, "--out"]
    assert cli(*review, "out") == cli(*review, "out") == 0
    Path("out/review.csv").write_text("my notes")
    assert cli(*review, "out") == cli(*review, masks[0].dir.parent / "images") == 2
    assert Path("out/review.csv").read_text() == "my notes"


def test_unlabelled_images_are_ranked_by_doubt_and_a_bad_one_is_named(masks, capsys):
    for number in range(3):
        save(f"new/{number}.tif", scene(100 + number, SIZE)[0])
    save("new/faint.tif", (scene(7, SIZE)[0] * 0.3 + 75).astype(np.uint8))
    Path("new/bad.tif").write_text("no picture")
    assert cli("review", masks[0].dir, "--unlabelled", "new", "--out", "out") == 2
    rows = rows_of("out/review.csv")
    assert [list(rows[0]), rows[0]["sample"], len(rows)] == [["sample", "confidence"], "faint.tif", 4]
    assert "bad.tif" in capsys.readouterr().err


def test_each_scored_sample_has_a_row(masks):
    run = masks[0]
    rows = rows_of(run.dir / "samples.csv")
    test = [row for row in rows if row["split"] == "test"]
    assert len(rows) == run.plan.splits["val"] + len(test) and len(test) == run.plan.splits["test"]
    for name in ("foreground_dice", "boundary_f1"):
        assert np.mean([float(row[name]) for row in test]) == pytest.approx(run.metrics[f"test/{name}"], abs=1e-5)
    image, mask = scene(int(Path(test[0]["sample"]).stem), SIZE)
    predicted = run.predict(image)
    assert float(test[0][f"iou/{NAMES[1]}"]) == pytest.approx((predicted & mask).sum() / (predicted | mask).sum(), 1e-5)


def test_an_onnx_file_alone_predicts_without_tensorflow_and_with_the_extras(masks):
    run = masks[0]
    image, _ = scene(99, (70, 300))
    save("in/a.png", image)
    extras = ["--probabilities", "--overlay", "--confidence", "--exact"]
    assert cli("predict", run.dir, "in", "--out", "by-run", *extras) == cli("export", run.dir, "--out", "m.onnx") == 0
    assert str(run.dir.parent).encode() not in Path("m.onnx").read_bytes()
    program = "import sys; from runner.cli.main import run; sys.exit(run(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, "predict", "m.onnx", "in", "--out", "out", *extras], check=True)

    with rasterio.open("out/a.probabilities.tif") as file:
        assert list(file.descriptions) == NAMES
        chances = file.read()
    np.testing.assert_allclose(np.moveaxis(chances, 0, -1), runner.read_image("by-run/a.probabilities.tif"), atol=1e-3)
    overlay = runner.read_image("out/a.overlay.png")
    is_sea = runner.read_image("out/a.png")[..., 0] == 0
    np.testing.assert_allclose(overlay[is_sea], 0.55 * image[is_sea] + 0.45 * 0.15 * 255, atol=1)
    assert chances.max(axis=0).min() < float(rows_of("out/confidence.csv")[0]["confidence"]) < 1
    Path("other.onnx").write_text("no model")
    assert (
        cli("predict", "other.onnx", "in", "--out", "out")
        == cli("predict", "m.onnx", "in", "--out", "o", "--flips")
        == 2
    )


def test_folds_judge_each_others_samples_and_compare_tells_a_difference_from_chance(capsys):
    data = write_classes(count=30)
    shutil.move("classes/cat/3.png", "classes/dog/stray.png")
    job = ["task=classification", *data, *TINY, "data.split.folds=2", "data.split.test=0.3", "batch.size=8"]
    for fold in (0, 1):
        quick(
            *job, "train.steps_per_epoch=40", "optimizer.lr=0.01", f"data.split.fold={fold}", f"output.dir=folds/{fold}"
        ).train()
    assert cli("review", "folds", "--out", "out") == 0
    rows = rows_of("out/review.csv")
    assert (rows[0]["sample"], rows[0]["reason"]) == ("dog/stray.png", "labelled dog, and looks like cat")
    assert {row["judged_by"] for row in rows} == {"held-out run"}
    assert cli("predict", "folds/0", "classes/cat/0.png", "--out", "p", "--overlay") == 0
    assert Image.open("p/0.overlay.png").width == 256

    quick(*job, "train.steps_per_epoch=1", "optimizer.lr=1e-9", "output.dir=idle").train()
    capsys.readouterr()
    assert cli("compare", "folds/0", "folds/1", "idle", "--json") == 0
    first, second, idle = json.loads(capsys.readouterr().out)["runs"]
    assert not first["differences"] and not second["differences"]["test/accuracy"]["beyond_chance"]
    assert "val/accuracy" not in second["differences"]  # folds share none of those
    worse = idle["differences"]["test/accuracy"]
    assert worse["beyond_chance"]
    assert worse["difference"] == pytest.approx(idle["metrics"]["test/accuracy"] - first["metrics"]["test/accuracy"])

    Path("idle/scores.npz").unlink()
    assert cli("compare", "folds/0", "idle") == 0 and "samples-unscored" in "".join(capsys.readouterr())
    assert cli("evaluate", "idle") == cli("compare", "folds/0", "idle") == 0
    assert "beyond chance" in capsys.readouterr().out
