"""A small model learns discs, and everything after training gives the same objects."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import rasterio
import shapely
import tensorflow as tf
import tifffile
from PIL import Image
from pycocotools import mask as coco

import runner
from runner.cli import main
from runner.objects import Objects
from runner.objects.overlap import box_ious
from tests.objects.scenes import discs, write_coco
from tests.support import quick, result_of, save

pytestmark = pytest.mark.slow
MODEL = ["model.encoder=null", "model.filters=8", "model.depth=2", "optimizer.lr=0.01", "tracking.offline=true"]
LARGE = {"size": (100, 150), "count": 30}
COLUMNS = ("left", "top", "right", "bottom", "score")


def cli(*words):
    return main.run(list(map(str, words)))


@pytest.fixture(scope="module", params=["instances", "detection"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    data = write_coco(folder, images=40, size=(32, 32), count=3)
    zoom = {"instances": 1.5, "detection": 1}[request.param]
    length = ["batch.size=4", "train.epochs=5", "train.steps_per_epoch=50", f"data.zoom={zoom}"]
    place = [f"output.dir={folder}/run", f"cache.dir={folder}/cache"]
    return quick(f"task={request.param}", *data, *MODEL, *length, *place).train()


def rows_of(path):
    with open(path, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def as_rows(table):
    return np.column_stack([table[name] for name in COLUMNS])


def test_it_learns_and_reports_with_intervals_and_thresholds(run):
    assert run.metrics["test/ap50"] > 0.9 and run.metrics["test/jaccard"] > 0.8
    assert math.isfinite(run.metrics["test/loss"])
    result = json.loads((run.dir / "result.json").read_text())
    assert result["intervals"]["test/ap"][0] <= run.metrics["test/ap"] <= result["intervals"]["test/ap"][1]
    assert result["baseline"]["metrics"]["test/count_error"] == 3
    assert run.thresholds.keys() == {"red", "green"} and run.thresholds["red"] != 0.4
    assert (run.dir / "pictures/worst.png").exists() and "green" in (run.dir / "report.html").read_text()


def test_a_larger_image_is_tiled_and_the_files_agree(run):
    image, labelled = discs(99, **LARGE)
    save("in/=a.png", image)
    save("in/empty.png", np.full((20, 20, 3), 20, np.uint8))
    assert cli("predict", run.dir, "in", "--out", "out", "--polygons") == 0
    table = run.objects(image)
    overlaps = box_ious(labelled.boxes[:, None], as_rows(table)[:, :4])
    assert (overlaps.max(axis=1) > 0.5).sum() >= 28 and len(table) <= 32

    rows = rows_of("out/objects.csv")
    assert {row["image"] for row in rows} == {"'=a.png"} and not rows[0]["unit"]
    np.testing.assert_allclose([[float(row[name]) for name in COLUMNS] for row in rows], as_rows(table), atol=0.01)
    counts = {row["image"]: (int(row["count"]), int(row["red"])) for row in rows_of("out/counts.csv")}
    assert counts == {"'=a.png": (len(table), (table["class"] == "red").sum()), "empty.png": (0, 0)}

    features = json.loads(Path("out/=a.geojson").read_text())["features"]
    assert [shapely.geometry.shape(each["geometry"]).area for each in features] == pytest.approx(table["area"])
    annotations = json.loads(Path("out/objects.json").read_text())["annotations"]
    assert [each["category_id"] for each in annotations] == [7 + (name == "green") for name in table["class"]]
    if run.plan.task == "instances":
        numbers = np.array(Image.open("out/=a.png"))
        np.testing.assert_array_equal(numbers, run.predict(image))
        for number, annotation in enumerate(annotations, 1):
            np.testing.assert_array_equal(coco.decode(annotation["segmentation"]), numbers == number)

    assert cli("evaluate", run.dir, "data.images=in", "data.targets=out/objects.json", "--out", "scored") == 0
    assert json.loads(Path("scored/scores.json").read_text())["metrics"]["test/jaccard"] == 1
    assert cli("predict", run.dir, "in", "--out", "out", "--threshold", "1") == 0
    assert not rows_of("out/objects.csv")
    assert cli("predict", run.dir, "in", "--out", "out", "--probabilities") != 0


def test_sizes_are_in_micrometres_or_in_metres_on_the_ground(run):
    image, _ = discs(3)
    tifffile.imwrite("cells.tif", image, imagej=True, resolution=(2, 4), metadata={"unit": "um"})
    # At 60° north a metre of Web Mercator is half a metre.
    transform = rasterio.Affine(2, 0, 0, 0, -2, 8_399_738)
    layout = {"height": 48, "width": 48, "count": 3, "dtype": "uint8", "crs": "EPSG:3857", "transform": transform}
    with rasterio.open("map.tif", "w", "GTiff", **layout) as file:
        file.write(np.moveaxis(image, -1, 0))
    assert cli("predict", run.dir, "cells.tif", "map.tif", "--out", "out") == 0
    rows = {row["image"]: row for row in rows_of("out/objects.csv")}
    for name, unit, width, height in (("cells.tif", "µm", 0.5, 0.25), ("map.tif", "m", 1, 1)):
        row = rows[name]
        assert row["unit"] == unit
        assert float(row["real_area"]) == pytest.approx(float(row["area"]) * width * height, rel=0.01)
        assert float(row["real_width"]) == pytest.approx((float(row["right"]) - float(row["left"])) * width, rel=0.01)
    assert float(rows["map.tif"]["latitude"]) == pytest.approx(60, abs=0.001)


def test_every_export_gives_the_objects_of_predict(run):
    from ai_edge_litert.interpreter import Interpreter

    assert cli("export", run.dir, "--out", "m.onnx") == cli("export", run.dir, "--out", "m.tflite") == 0
    session = onnxruntime.InferenceSession("m.onnx")
    names = [output.name for output in session.get_outputs()]
    saved = tf.saved_model.load(str(run.dir / "saved_model"))
    lite = Interpreter("m.tflite").get_signature_runner()
    for image in (discs(99, **LARGE)[0], discs(5, (20, 31), 2)[0], np.full((32, 32, 3), 20, np.uint8)):
        table = run.objects(image)
        images = image[None].astype(np.float32)
        by_onnx = dict(zip(names, session.run(None, {"images": images}), strict=True))
        for outputs in (by_onnx, saved.serve(images), lite(images=images)):
            rows = np.asarray(outputs["objects"])
            np.testing.assert_allclose(rows[:, :5], as_rows(table), atol=0.01)
            assert [run.plan.classes[int(index)] for index in rows[:, 5]] == table["class"].tolist()
            if run.plan.task == "instances":
                # Rounding can tip a pixel that lies at the threshold.
                labels, expected = np.asarray(outputs["labels"]), run.predict(image)
                assert labels.shape == expected.shape and np.count_nonzero(labels != expected) <= 2

    save("in/a.png", discs(99, (300, 40), 10)[0])
    for model, out in ((run.dir, "a"), ("m.onnx", "b")):
        assert cli("predict", model, "in", "--out", out, "--overlay", "--confidence") == 0
    assert Path("a/counts.csv").read_text() == Path("b/counts.csv").read_text()
    assert (runner.read_image("b/a.overlay.png") != runner.read_image("in/a.png")).any(axis=-1).mean() > 0.02
    if run.plan.task == "detection":
        assert cli("export", run.dir, "--out", "small.onnx", "--quantize", "--tolerance", "0.2") == 0


def test_flips_and_an_ensemble_at_two_scales_find_the_same(run):
    from runner.inference.ensemble import Ensemble
    from runner.inference.predictor import Predictor
    from runner.io.raster import Raster

    image, _ = discs(7, (40, 60), 5)
    plain = Predictor.load(run._folder)
    geometry = plain.plan.geometry
    closer = Predictor(plain.plan.replace(geometry=geometry.replace(zoom=geometry.zoom * 1.125)), plain.module)
    expected = Ensemble([plain]).objects([Raster.of(image)])
    for predictors in ([Predictor.load(run._folder, flips=True)], [plain, closer]):
        found = Ensemble(predictors).objects([Raster.of(image)])
        assert isinstance(found, Objects) and len(found) == len(expected) == 5
        assert box_ious(found.boxes[:, None], expected.boxes).max(axis=1).mean() > 0.8
    assert [len(table) for table in run.objects(np.stack([image, 0 * image + 20]))] == [5, 0]
    with pytest.raises(runner.JobError, match="predict-option"):
        run.predict(image, probabilities=True)


def test_review_draws_them(run):
    assert cli("review", run.dir, "--out", "out") == 0
    assert len(rows_of("out/review.csv")) == 40 and len(list(Path("out").rglob("*.jpg"))) == 160


def test_large_objects_get_a_decoder_that_sees_far_and_is_exported_and_handed_on(blank_pictures):
    data = write_coco(images=10, size=(128, 144), count=1, radius=(110, 130))
    short = ["model.filters=4", "train.epochs=1", "train.steps_per_epoch=2", "tracking.offline=true"]
    run = quick("task=detection", *data, *short, "model.encoder_bits=8").train()
    assert result_of(run.dir)["prediction_bits"] == 32
    assert run.plan.model.dilations == (2, 4, 8) and run.plan.model.stores_tokens
    assert cli("export", run.dir, "--out", "m.onnx") == 0
    later = quick("task=segmentation", *data, f"train.init_from={run.dir}", *short[1:])
    assert later.check().model.dilations == (2, 4, 8)


def test_the_preview_draws_them():
    assert cli("preview", "task=instances", *write_coco(images=10), *MODEL, "--out", "preview.png") == 0
    assert Path("preview.png").stat().st_size > 10_000
