"""Predictions, scored by independent code, for each task."""

import csv
import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score

import runner
from runner.cli.main import run as run_command
from runner.config.schema.data import RunLengthConfig
from runner.data.labels.drawn import run_length
from runner.grid import Window
from runner.inference import tiles
from runner.inference.predictor import Predictor
from runner.plan.sections import Augment
from tests.data import shards
from tests.processes import started, wait_for_server
from tests.support import TINY, free_port, quick, real_data, result_of, save, scene, write_classes, write_pairs

pytestmark = pytest.mark.slow
VALUES = np.array([10, 20, 30], np.uint8)
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4100000)}
LEARNING = [*TINY, "train.epochs=5", "optimizer.lr=0.03"]


def write_geo(path, index, size):
    image, mask = scene(index, size, bands=4, classes=3)
    image = image.astype(np.uint16) * 40 + 1
    image[:3, :5] = 0
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", size[1], size[0], 4, dtype="uint16", nodata=0, **PLACE) as file:
        file.write(np.moveaxis(image, -1, 0))
    return VALUES[mask]


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """Segmentation in tiles, with chosen bands and a transform, trained channels first."""
    home = tmp_path_factory.mktemp("tiled")
    for index in range(10):
        save(home / f"masks/{index}.png", write_geo(home / f"images/{index}.tif", index, (37, 45)))
    data = [f"data.images={home}/images", f"data.targets={home}/masks", "data.size=16", "data.bands=[3,0,1]"]
    more = ["transforms=[{ndvi:{nir:0,red:1}},gaussian]", "device.layout=channels_first", "tracking.offline=false"]
    return quick(*data, *LEARNING, *more, f"tracking.uri={home}/store.db", f"output.dir={home}/run").train()


@pytest.fixture(scope="module")
def resized(tmp_path_factory):
    """Image to image, from photos of several sizes to 16-bit targets."""
    home = tmp_path_factory.mktemp("resized")
    for index in range(20):
        image, mask = scene(index, (24 + index % 3, 30))
        save(home / f"images/{index}.png", image)
        save(home / f"depth/{index}.png", mask.astype(np.uint16) * 3000 + 500)
    data = ["task=image_to_image", f"data.images={home}/images", f"data.targets={home}/depth", "data.size=[16,20]"]
    return quick(*data, *LEARNING, "model=fpn", f"output.dir={home}/run").train()


NAMES = ("=1+1", "<img src=x onerror=alert(1)>", "café $x^$")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    home = tmp_path_factory.mktemp("classifier")
    data = write_classes(home / "images", names=NAMES, size=(20, 14))
    return quick(*data, *LEARNING, "data.size=16", "data.fit=pad", f"output.dir={home}/run").train()


def evaluated(run, capsys, *words):
    capsys.readouterr()
    assert run_command(["evaluate", str(run.dir), "--json", "--out", "scores", *words]) == 0
    return json.loads(capsys.readouterr().out)


def ids_in_test(run):
    return list(json.loads((run.dir / "splits/test.json").read_text())["samples"])


def predict(run, *words, inputs=None, code=0):
    assert (
        run_command(["predict", str(run.dir), str(inputs or run.dir.parent / "images"), "--out", "out", *words]) == code
    )


@pytest.mark.parametrize("flips", [[], ["--flips"]])
def test_predicted_masks_score_what_evaluate_says(tiled, capsys, flips):
    predict(tiled, *flips)
    predicted = np.stack([tifffile.imread(f"out/{name}") for name in ids_in_test(tiled)])
    actual = np.stack([Image.open(tiled.dir.parent / f"masks/{name[:-4]}.png") for name in ids_in_test(tiled)])
    has_data = predicted != 255
    assert (~has_data).sum() == 15 * len(actual) and set(np.unique(predicted[has_data])) == set(VALUES)
    expected = jaccard_score(actual[has_data], predicted[has_data], average="macro")
    assert evaluated(tiled, capsys, *flips)["metrics"]["test/miou"] == pytest.approx(expected)
    assert (tiled.metrics["test/miou"] == pytest.approx(expected)) != bool(flips) and expected > 0.5


def test_predicted_images_score_what_evaluate_says_in_the_targets_units(resized, capsys):
    predict(resized)
    pairs = [
        [np.array(Image.open(f"{each}/{name}")) for each in ("out", resized.dir.parent / "depth")]
        for name in ids_in_test(resized)
    ]
    assert {predicted.dtype for predicted, _ in pairs} == {np.dtype(np.uint16)}
    errors = [predicted.astype(float) - actual for predicted, actual in pairs]
    found = evaluated(resized, capsys)["metrics"]
    assert found["test/mae"] == pytest.approx(np.abs(np.concatenate(errors)).mean(), rel=1e-4)
    assert found["test/psnr"] == pytest.approx(
        np.mean([10 * np.log10(3000**2 / (e**2).mean()) for e in errors]), rel=1e-4
    )
    assert found["test/mae"] == pytest.approx(resized.metrics["test/mae"]) and found["test/mae"] < 400


def test_predicted_classes_score_what_evaluate_says_and_names_stay_text(classifier, capsys):
    predict(classifier)
    header, *rows = csv.reader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines())
    assert not [cell for row in (header, *rows) for cell in row if cell.startswith("=")]
    answers = {name.lstrip("'"): label.lstrip("'") for name, label, *_ in rows}
    for name in json.loads((classifier.dir / "splits/train.json").read_text())["samples"]:
        del answers[name]  # which `evaluate` leaves out
    expected = accuracy_score([name.rpartition("/")[0] for name in answers], list(answers.values()))
    everything = evaluated(classifier, capsys, f"data.root={classifier.dir.parent}/images")
    assert everything["metrics"]["test/accuracy"] == pytest.approx(expected) and expected > 0.7
    assert everything["evaluated"] == {"test": len(answers)} and everything["findings"][-1]["code"] == "split-leak"
    assert [sum(map(float, row[2:])) for row in rows] == pytest.approx([1] * 30, abs=1e-4)
    page = (classifier.dir / "report.html").read_text()
    assert "&lt;img src=x onerror" in page and "<img src=x" not in page


def test_a_run_that_saw_no_flips_refuses_them(classifier, capsys):
    predict(classifier, "--flips", code=2)
    assert run_command(["evaluate", str(classifier.dir), "--flips"]) == 2
    assert capsys.readouterr().err.count("was trained without flips") == 2


@pytest.mark.parametrize(
    ("augment", "views"),
    [
        (Augment(flip="horizontal"), {"0123", "1032"}),
        (Augment(flip="vertical"), {"0123", "2301"}),
        (Augment(turns=True), {"0123", "3210"}),
        (Augment(flip="both"), {"0123", "1032", "2301", "3210"}),
    ],
)
def test_only_the_flips_of_training_are_averaged(augment, views):
    seen = set()

    def model(images):
        seen.add("".join(str(int(value)) for value in images.ravel()))
        return images

    plan = quick(*write_pairs(), *TINY).plan.replace(augment=augment)
    Predictor(plan, SimpleNamespace(whole=model), flips=True).batch(np.arange(4).reshape(1, 2, 2, 1))
    assert seen == views


@pytest.mark.parametrize("bands", [[0, 1, 2, 3], [0], [0, 3]])
def test_a_pictures_array_is_predicted_as_its_file_is(resized, bands):
    alpha = np.full((24, 30), 255, np.uint8)
    alpha[:2] = 0
    file = save("new/p.png", np.dstack([scene(99, (24, 30))[0], alpha])[..., bands])
    predict(resized, inputs=file)
    written = np.array(Image.open("out/p.png"))
    np.testing.assert_array_equal(resized.predict(runner.read_image(file)).squeeze(), written)
    np.testing.assert_array_equal(resized.predict(file).squeeze(), written)


def test_a_fourth_band_that_is_measured_is_not_taken_for_alpha(resized):
    with pytest.raises(runner.JobError, match="4 bands"):
        resized.predict(scene(0, bands=4)[0])


def test_a_microscopes_pixel_size_is_kept(resized):
    image = scene(0)[0]
    os.mkdir("new")
    tifffile.imwrite("new/field.tif", image, imagej=True, resolution=(4, 2), metadata={"unit": "um"})
    in_nanometres = {"PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite("new/slide.ome.tif", image, metadata={"PhysicalSizeX": 0.25, **in_nanometres})
    tifffile.imwrite("new/scan.tif", image, resolution=(101600, 50800), resolutionunit="inch")
    tifffile.imwrite("new/plain.tif", image)
    predict(resized, inputs="new")
    for name in ("field.tif", "slide.ome.tif", "scan.tif"):
        with tifffile.TiffFile(f"out/{name}") as tiff:
            assert tiff.pages.first.get_resolution("micrometer") == pytest.approx((4, 2))
    with tifffile.TiffFile("out/slide.ome.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"]) == (0.25, 0.5)
        np.testing.assert_array_equal(tiff.asarray(), tifffile.imread("out/plain.tif"))
    with tifffile.TiffFile("out/plain.tif") as tiff:
        assert tiff.pages.first.resolutionunit == tifffile.RESUNIT.NONE


def test_a_geotiff_keeps_its_place_and_nodata_and_the_extras_agree_with_it(tiled):
    write_geo("new/deep/scene.tif", 77, (300, 21))
    predict(tiled, "--probabilities", "--rle", inputs="new")
    with rasterio.open("out/deep/scene.tif") as mask, rasterio.open("out/deep/scene.probabilities.tif") as chances:
        for each in (mask, chances):
            assert (each.crs, each.transform, each.shape) == (PLACE["crs"], PLACE["transform"], (300, 21))
        assert mask.nodata == 255 and mask.block_shapes == [(256, 256)]
        values = mask.read(1)
        np.testing.assert_array_equal(VALUES[chances.read().argmax(0)][3:], values[3:])
    for _, name, runs in list(csv.reader(Path("out/predictions.csv").read_text().splitlines()))[1:]:
        np.testing.assert_array_equal(run_length.decode(runs, 300, 21, RunLengthConfig()), values == int(name))


def test_an_ensemble_averages_its_runs(tiled):
    other = runner.load(
        tiled.dir / "config.yaml",
        ["seed=1", "device=auto", "~device.layout", "data.size=24", "output.dir=other", *TINY],
    ).train()
    image = tiled.dir.parent / "images/0.tif"
    assert run_command(["predict", str(tiled.dir), "other", str(image), "--out", "out", "--probabilities"]) == 0
    each = [run.predict(runner.read_image(image), probabilities=True) for run in (tiled, other)]
    np.testing.assert_allclose(tifffile.imread("out/0.probabilities.tif")[3:], np.mean(each, axis=0)[3:], atol=1e-5)


def test_bad_files_are_named_and_the_rest_are_done(resized, capsys):
    image = scene(0, (30, 30))[0]
    for name in ("a.png", "a.jpg", "b.png"):
        save(f"new/{name}", image)
    save("new/bands.tif", scene(0, bands=5)[0])
    save("new/deep.tif", image.astype(np.uint16))
    Path("new/b.png").write_bytes(Path("new/b.png").read_bytes()[:200])
    predict(resized, inputs="new", code=2)
    said = capsys.readouterr().err
    assert all(
        words in said
        for words in ("b.png: it cannot be decoded", "bands.tif: it has 5 bands", "deep.tif: it has 16-bit")
    )
    assert sorted(os.listdir("out")) == ["a.jpg.png", "a.png.png"]


def test_arrays_on_another_scale_are_refused_and_nodata_is_marked(tiled):
    image = runner.read_image(tiled.dir.parent / "images/0.tif")
    assert (tiled.predict(image.astype(np.float32)) == 255).sum() == 15
    with pytest.raises(runner.JobError, match="another scale"):
        tiled.predict(image / 65535)


def test_every_ordinary_file_is_predicted_or_named(capsys):
    data = write_pairs(count=6)
    for index in range(6):
        Path(f"images/{index}.tif").unlink()
        save(f"images/{index}.png", np.dstack([scene(index)[0], np.full((16, 16), 255, np.uint8)]))
    run = quick(*data, *TINY, "data.size=16", "data.fit=resize", "data.split.test=0").train()
    predict(run, inputs=real_data("formats"), code=2)
    done, said = len([each for each in Path("out").rglob("*") if each.is_file()]), capsys.readouterr().err
    assert done > 40 and f"{86 - done} files could not be predicted" in said


def test_only_earlier_predictions_are_passed_over_as_inputs(resized):
    for index, name in enumerate(("out/a/0.png", "b/1.png")):
        save(name, scene(index)[0])
    assert run_command(["predict", str(resized.dir), "out/a", "b", "--out", "out"]) == 0
    predict(resized, inputs=".")
    assert {str(each) for each in Path("out").rglob("*.png")} == {"out/a/0.png", "out/out/a/0.png", "out/b/1.png"}


def test_other_images_are_not_scored_against_the_training_targets(resized, capsys):
    for index in range(20):
        save(f"other/{index}.png", scene(100 + index, (24 + index % 3, 30))[0])
    assert run_command(["evaluate", str(resized.dir), "data.images=other"]) == 2
    assert "data.targets is still" in capsys.readouterr().err
    scores = evaluated(resized, capsys, "data.images=other", f"data.targets={resized.dir.parent}/depth")
    assert scores["evaluated"] == {"test": 20}


def test_masks_that_a_glob_names_are_never_overwritten(resized):
    shutil.copytree(resized.dir, "run")
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("/depth", "/depth/*.png"))
    home = resized.dir.parent
    assert run_command(["predict", "run", str(home / "images"), "--out", str(home / "depth")]) == 2


def test_inputs_and_training_targets_are_never_overwritten(resized):
    for out in ("images", "depth"):
        folder = resized.dir.parent / out
        before = [path.read_bytes() for path in sorted(folder.iterdir())]
        assert run_command(["predict", str(resized.dir), str(resized.dir.parent / "images"), "--out", str(folder)]) == 2
        assert [path.read_bytes() for path in sorted(folder.iterdir())] == before


@pytest.mark.parametrize("size", [(5, 7), (16, 16), (17, 40), (61, 29)])
def test_blending_windows_gives_back_what_a_pointwise_model_says(size, monkeypatch):
    monkeypatch.setattr(tiles, "_PIXELS_PER_STRIP", 150)  # so that a row of windows gives several
    image = np.random.default_rng(0).random((*size, 2), np.float32)
    strips = list(tiles.blend(lambda part: image[part.slices], size, (16, 16), lambda batch: 3 * batch))
    assert strips[-1][0] == Window((size[0] - len(strips[-1][1]), 0), (len(strips[-1][1]), size[1]))
    np.testing.assert_allclose(np.concatenate([strip for _, strip in strips]), 3 * image, rtol=1e-5)


def test_windows_that_disagree_leave_no_seam():
    levels = iter(np.arange(99) % 2)

    def forward(batch):
        return np.stack([np.full((64, 64, 1), next(levels), np.float32) for _ in batch])

    ((_, blended),) = tiles.blend(lambda part: np.zeros((64, 400, 1)), (64, 400), (64, 64), forward)
    assert np.ptp(blended) > 0.99 and np.abs(np.diff(blended, axis=1)).max() < 0.15


OUTSIDE = """
import sys
sys.modules["runner"] = sys.modules["tensorflow_io"] = None
import keras, numpy, tensorflow as tf
for index, folder in enumerate(sys.argv[1:]):
    keras.saving.load_model(f"{folder}/model.keras")
    serve = tf.saved_model.load(f"{folder}/saved_model").signatures["serving_default"]
    (answer,) = serve(tf.constant(numpy.load(f"in{index}.npy")[None], tf.float32)).values()
    numpy.save(f"out{index}.npy", answer[0])
"""


def test_the_exports_give_the_same_answer_without_this_package(tiled, resized, classifier):
    runs = (tiled, resized, classifier)
    images = [
        runner.read_image(next(p for p in sorted(run.dir.parent.glob("images/**/*")) if p.is_file())) for run in runs
    ]
    for index, image in enumerate(images):
        np.save(f"in{index}.npy", image)
    subprocess.run([sys.executable, "-c", OUTSIDE, *(run.dir for run in runs)], check=True, capture_output=True)
    for index, (run, image) in enumerate(zip(runs, images, strict=True)):
        np.testing.assert_allclose(
            np.load(f"out{index}.npy"), run.predict(image, probabilities=True), rtol=1e-4, atol=1e-5
        )


def test_the_keras_file_takes_the_jobs_batches_in_float32_channels_last(tiled):
    network = keras.saving.load_model(tiled.dir / "model.keras")
    assert {getattr(layer, "data_format", "channels_last") for layer in network.layers} == {"channels_last"}
    x, y, weight = next(iter(runner.load(tiled.dir / "config.yaml", quick=True).dataset("val")))
    assert np.average(np.argmax(network(x), -1) == y, weights=weight) > 0.7


def test_mlflow_serves_the_same_answer(tiled):
    port, image = free_port(), runner.read_image(tiled.dir.parent / "images/0.tif")
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local", "--host", "127.0.0.1"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{tiled.dir.parent}/store.db", "PATH": path}
    model = f"runs:/{result_of(tiled.dir)['mlflow_run_id']}/model"
    with started([*serve, "--port", port, "-m", model], "log", env=variables) as server:
        wait_for_server(server, f"http://127.0.0.1:{port}/ping")
        body = json.dumps({"inputs": [image.tolist()]}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            answer = json.load(response)["predictions"][0]
    np.testing.assert_allclose(answer, tiled.predict(image, probabilities=True), atol=1e-5)


@pytest.mark.parametrize("name", ["test.parquet", "new.tar", "test.tfrecord"])
@pytest.mark.parametrize("more", [{}, {"label": 1}], ids=["unlabelled", "labelled"])
def test_shards_are_predicted_as_their_files_are(classifier, memory_bucket, name, more):
    def rows_for(inputs):
        predict(classifier, inputs=inputs)
        with open("out/predictions.csv") as file:
            return {row[0]: row[1:] for row in list(csv.reader(file))[1:]}

    images = [scene(index, (20, 14))[0] for index in range(3)]
    for index, image in enumerate(images):
        save(f"files/{index}.png", image)
    shards.write(f"new/{name}", [{"image": shards.png(image)} | more for image in images])
    expected = {f"{name}#{file[0]}": row for file, row in rows_for("files").items()}
    assert rows_for(memory_bucket.put("new")) == expected


def test_an_image_in_a_shard_gives_a_file_and_a_bad_one_is_named_by_its_address(resized, memory_bucket, capsys):
    shards.write_tar("new.tar", {"a/7.png": shards.png(scene(0, (24, 30))[0]), "8.png": b"\x89PNG"})
    url = memory_bucket.put("new.tar")
    predict(resized, inputs=url, code=2)
    assert os.listdir("out") == ["new.tar#a:7.png"]
    assert f"    {url}, member 8.png" in capsys.readouterr().err
