"""ONNX and LiteRT, in a process that has neither this package nor TensorFlow."""

import json
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from runner.cli.main import run as run_command
from runner.inference import activations
from runner.runs.journal import history
from tests.encoders import write_dinov2
from tests.photos import photo, write_photos
from tests.support import TINY, quick, result_of, scene, write_classes, write_pairs
from tests.tasks import tables

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]

ELSEWHERE = """
import json, sys, zipfile
sys.modules.update(tensorflow=None, keras=None, runner=None)
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

session, interpreter = onnxruntime.InferenceSession("model.onnx"), Interpreter("model.tflite")
source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
for name, images in np.load("inputs.npz").items():
    interpreter.resize_tensor_input(source, images.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source, images)
    interpreter.invoke()
    np.savez(name, onnx=session.run(None, {"images": images})[0], litert=interpreter.get_tensor(result))
of_onnx = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
print(json.dumps([of_onnx, json.loads(zipfile.ZipFile("model.tflite").read("about.json"))]))
"""
NAMES = ("cat", 'the "émeu", a bird', "fox")
JOBS = {
    "segmentation": lambda: [
        *write_pairs(size=(32, 40), bands=4),
        *(write_dinov2(), "model.filters=4", "train.epochs=1", "train.steps_per_epoch=5", "tracking.offline=true"),
        *("data.bands=[3,0,1]", "data.nodata=0", "data.classes=[ground,box]", "transforms=[gaussian]"),
    ],
    "image_to_image": lambda: [write_pairs()[0], "data.targets=images", *TINY],
    "classification": lambda: [*write_classes(names=NAMES, size=(20, 30)), *TINY, "data.size=16", "data.fit=pad"],
    "multi_label": lambda: [tables.write_flags(), *TINY],
    "regression": lambda: [*tables.write_numbers(), *TINY],
}
ABOUT = {
    "segmentation": {"class_names": ["ground", "box"], "class_values": [0, 1], "bands": 4},
    "classification": {"class_names": sorted(NAMES)},
    "multi_label": {"class_names": list(tables.NAMES)},
    "regression": {"output_names": ["share", "weight"]},
}


@pytest.mark.parametrize("task", JOBS)
def test_both_formats_give_what_predict_gives(task):
    import tensorflow as tf

    run = quick(f"task={task}", *JOBS[task]()).train()
    for file in ("model.onnx", "model.tflite"):
        assert run_command(["export", str(run.dir), "--out", file]) == 0
    sizes = {"small": (7, 9), "large": (75, 50)}
    inputs = {
        name: np.stack([scene(seed, size, run.plan.bands.channels)[0] for seed in (1, 2)])
        for name, size in sizes.items()
    }
    inputs["large"][:, :20, :9] = 0  # a gap, where that is nodata
    np.savez("inputs.npz", **{name: each.astype(np.float32) for name, each in inputs.items()})
    done = subprocess.run([sys.executable, "-c", ELSEWHERE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    for name, images in inputs.items():
        expected = run.predict(images, probabilities=True)
        for found in np.load(f"{name}.npz").values():
            np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0 if run.plan.classes else 1e-4)
    of_onnx, of_litert = json.loads(done.stdout.splitlines()[-1])
    assert of_onnx == of_litert and of_onnx.items() >= ({"task": task} | ABOUT.get(task, {})).items()
    if run.plan.classes:
        names = tf.saved_model.load(str(run.dir / "saved_model")).class_names.numpy()
        assert [name.decode() for name in names] == of_onnx["class_names"]


def refusal_of(capsys, *words):
    assert run_command(["export", "run", "--json", *words]) == 2
    return json.loads(capsys.readouterr().out)["findings"][-1]


BANDS_IN_TILES = ("data.bands=[3,0,1]", "data.size=32", "data.fit=tile")
QUANTIZED = {
    "segmentation": ("model.onnx", lambda: [*write_pairs(size=(40, 56), bands=4), *BANDS_IN_TILES]),
    "multi_label": ("model.tflite", lambda: [tables.write_flags()]),
}


@pytest.mark.parametrize("task", QUANTIZED)
def test_8_bit_weights_are_scored_as_the_run_was_and_refused_if_they_lose_too_much(task, capsys, monkeypatch):
    file, data = QUANTIZED[task]
    job = [*data(), *TINY, "model.filters=64", "model.norm=none", "train.epochs=3", "output.dir=run"]
    run = quick(f"task={task}", *job).train()
    assert run_command(["export", "run", "--out", file, "--quantize", "--tolerance", "0.05", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["quantized"]
    assert scores["before"] == pytest.approx(run.metrics[scores["metric"]], abs=1e-4)
    assert scores["after"] == pytest.approx(scores["before"], rel=0.05)
    (weights,) = Path("run/saved_model/variables").glob("*.data-*")
    assert Path(file).stat().st_size < 0.6 * weights.stat().st_size

    written = Path(file).read_bytes()
    monkeypatch.setattr(activations, "_INVERSES", dict.fromkeys(("softmax", "sigmoid"), np.negative))
    found = refusal_of(capsys, "--out", file, "--quantize", "--force")
    assert found["code"] == "export-differs" and f"{scores['metric']} goes from" in found["message"]
    assert Path(file).read_bytes() == written
    assert refusal_of(capsys, "--out", file, "--tolerance", "0.1")["code"] == "usage"


def test_what_cannot_be_converted_is_refused_by_name(capsys):
    quick(*write_pairs(), *TINY, "transforms=[rgb_to_hsv]", "output.dir=run").train()
    for file in ("model.onnx", "model.tflite"):
        found = refusal_of(capsys, "--out", file)
        assert found["code"] == "export-unsupported" and "has no RGBToHSV," in found["message"]
    assert not list(Path().glob("*model*"))


def test_a_conversion_that_computes_wrongly_replaces_nothing(capsys, monkeypatch):
    from tf2onnx.onnx_opset.controlflow import Select

    quick(*write_pairs(), *TINY, "output.dir=run").train()
    Path("model.onnx").write_text("delivered last week")
    assert refusal_of(capsys, "--out", "model.onnx")["code"] == "export-exists"
    assert refusal_of(capsys, "--out", "model.onnx", "--format", "litert")["code"] == "usage"
    # The converter's own way with `tf.where` is right for clean images of the model's size, and for no others.
    monkeypatch.setattr(
        "runner.inference.export.formats.onnx._as_where", lambda graph, node, *_: Select.version_9(graph, node)
    )
    found = refusal_of(capsys, "--out", "model.onnx", "--force")
    assert (found["code"], found["files"]) == ("export-differs", ["smaller: nan", "with gaps: nan"])
    assert Path("model.onnx").read_text() == "delivered last week"


@pytest.mark.parametrize("kind", ["onnx.Onnx", "litert.LiteRt"])
def test_the_runtimes_resize_as_tensorflow_does_to_the_last_bit(kind):
    import tensorflow as tf

    from runner.inference.export.formats.resize_ops import PLAIN
    from runner.pipeline.resizer import USUAL
    from runner.plan.sections import Geometry

    def fitted(resizer, images):
        geometry = Geometry(size=(23, 32), fit="letterbox", record=(23, 32))
        return resizer.resampled(images, resizer.scaled_size(tf.shape(images)[1:3], geometry))

    target, rng = pydoc.locate(f"runner.inference.export.formats.{kind}")(), np.random.default_rng(0)
    function = tf.function(lambda images: fitted(PLAIN, images), autograph=False)
    target.write(function.get_concrete_function(tf.TensorSpec((None, None, None, 2), name="images")), {}, Path("model"))
    converted = target.load(Path("model"))
    for size in rng.integers(1, 200, (60, 2)):
        images = rng.integers(0, 256, (1, *size, 2)).astype(np.float32)
        np.testing.assert_array_equal(*converted(images).values(), fitted(USUAL, images))


def test_the_middle_of_a_photo_is_cut_alike_in_validation_and_in_every_export():
    run = quick(*write_photos(count=6), *TINY, "data.size=[32,48]", "data.fit=crop", "model.norm=none").train()
    validated = history(Path(run.dir, "metrics.jsonl"))["val/loss"][result_of(run.dir)["best_step"]]
    assert result_of(run.dir)["metrics"]["val/loss"] == pytest.approx(validated, rel=1e-4)
    portrait = photo(0, (300, 150))
    whole, middle = (run.predict(image, probabilities=True) for image in (portrait, portrait[100:200]))
    np.testing.assert_allclose(whole, middle, atol=1e-6)
    for name in ("model.onnx", "model.tflite"):  # each is held to the SavedModel on images of several shapes
        assert run_command(["export", str(run.dir), "--out", name]) == 0
