"""A small model learns balls, and its predictions lie on their inputs."""

import json
import math
from pathlib import Path

import keras
import nibabel
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tifffile

import runner
from runner.cli import main
from runner.engine.tensorflow.volume_kernels import by_planes
from runner.io.images import open_file
from runner.io.raster import ReadOptions
from runner.models.network import build_network
from runner.models.weights import counting_afresh
from runner.workflow.check import finish_plan
from tests.support import TINY, quick, save
from tests.volumes.itk import by_itk
from tests.volumes.scans import phantom, save_dicom, save_nifti, save_stack, write_labelled, write_scans
from tests.volumes.test_reading import AXES

slow = pytest.mark.slow
OTHER = {"size": (17, 30, 21), "spacing": (2.0, 0.8, 1.25)}


def cli(*words):
    return main.run(list(map(str, words)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    model = ["model.filters=4", "model.depth=2", "train.epochs=4", "train.steps_per_epoch=40", "batch.size=2"]
    place = [f"output.dir={folder}/run", f"cache.dir={folder}/cache", "tracking.offline=true"]
    return quick(*write_scans(folder, count=40), *model, *place).train()


@pytest.mark.parametrize(
    ("kernel", "strides"), [((3, 3, 3), (1, 1, 1)), ((3, 3, 3), (2, 2, 1)), ((1, 3, 3), (2, 1, 2))]
)
def test_the_gradients_by_planes_are_tensorflows_own(kernel, strides):
    layer = keras.layers.Conv3D(3, kernel, strides, padding="same")
    x = tf.random.stateless_normal((2, 6, 7, 5, 2), [0, 0])

    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(layer(x)))
        return tape.gradient(loss, [x, layer.kernel])

    expected = gradients()
    with by_planes([layer]):
        assert "convolution_op" in vars(layer)
        for ours, theirs in zip(gradients(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3)


def assert_lies_on(predicted, mask):
    """The phantoms of training have no blurred edges, so a resampled ball is found a little too small."""
    for value in (1, 2):
        ours, theirs = np.argwhere(predicted == value), np.argwhere(mask == value)
        assert len(ours) > len(theirs) / 2 and (mask[predicted == value] == value).mean() > 0.98
        np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.5)


@slow
def test_it_learns_and_scores_each_case(run):
    assert run.metrics["test/foreground_dice"] > 0.95 and run.metrics["test/hd95"] < 1.5
    result = json.loads((run.dir / "result.json").read_text())
    assert {"test/foreground_dice", "test/assd"} <= result["intervals"].keys()
    assert (run.dir / "pictures/worst.png").exists()
    assert cli("review", run.dir, "--out", "out", "--pictures", 2) == 0 and len(list(Path("out").rglob("*.jpg"))) == 8


@slow
def test_predictions_lie_on_their_inputs_in_every_axis_order_and_direction(run):
    volume, mask = phantom(99, **OTHER)
    for axes in AXES:
        save_nifti(f"in/{axes}.nii.gz", volume, OTHER["spacing"], axes, tilt=0.2)
    save_dicom("in/series", volume, OTHER["spacing"])
    assert cli("predict", run.dir, "in", "--out", "out") == 0

    for source in Path("in").iterdir():
        path = Path("out", source.name if source.is_file() else "series.nii.gz")
        predicted, image = by_itk(path)
        _, given = by_itk(source)
        assert predicted.dtype == np.uint8
        assert_lies_on(predicted, mask)
        assert image.GetSize() == given.GetSize()
        for trait in ("GetOrigin", "GetSpacing", "GetDirection"):
            assert getattr(image, trait)() == pytest.approx(getattr(given, trait)(), abs=1e-4)
        if source.is_file():
            np.testing.assert_array_equal(nibabel.load(path).affine, nibabel.load(source).affine)
    np.testing.assert_array_equal(run.predict("in/series"), by_itk("out/series.nii.gz")[0])
    assert cli("predict", run.dir, "in/series", "--out", "out", "--probabilities", "--flips") == 0
    assert nibabel.load("out/series.probabilities.nii.gz").shape == (21, 30, 17, 3)


@slow
def test_a_stack_gives_one_stack_and_a_plane_is_refused(run):
    volume, mask = phantom(99, **OTHER)
    calibration = {"resolution": (1 / 1.25, 1 / 0.8), "metadata": {"axes": "ZYX", "spacing": 2, "unit": "mm"}}
    save_stack("in/a.tif", volume, imagej=True, **calibration)
    save_stack("in/b.ome.tif", phantom(98)[0], ome=False)
    assert cli("predict", run.dir, "in", "--out", "out") == 0
    assert_lies_on(tifffile.imread("out/a.tif"), mask)
    assert (tifffile.imread("out/b.ome.tif") == run.predict(phantom(98)[0])).all()
    with open_file("out/a.tif", ReadOptions()) as raster:
        assert raster.spacing == pytest.approx(OTHER["spacing"])
    with pytest.raises(runner.JobError, match="takes volumes"):
        run.predict(save("flat.png", mask[0]))

    save_stack("labels/a.tif", mask)
    assert cli("evaluate", run.dir, run.dir, "data.images=in/a.tif", "data.targets=labels", "--out", "scored") == 0
    assert json.loads(Path("scored/scores.json").read_text())["metrics"]["test/foreground_dice"] > 0.75


@slow
def test_the_exports_take_raw_voxels_with_their_spacing(run):
    volume, _ = phantom(99, **OTHER)
    save_nifti("a.nii", volume, OTHER["spacing"])
    expected = run.predict("a.nii", probabilities=True)
    inputs = {"images": volume[None, ..., None], "spacing": np.array(OTHER["spacing"], np.float32)}
    saved = tf.saved_model.load(str(run.dir / "saved_model"))
    np.testing.assert_allclose(saved(*inputs.values())[0], expected, atol=1e-3)
    assert cli("export", run.dir, "--out", "n.onnx") == 0
    np.testing.assert_allclose(onnxruntime.InferenceSession("n.onnx").run(None, inputs)[0][0], expected, atol=1e-3)
    assert cli("predict", "n.onnx", "a.nii", "--out", "out") == 0
    assert (by_itk("out/a.nii")[0] == expected.argmax(axis=-1)).mean() > 0.999


@slow
def test_the_preview_shows_three_planes():
    assert cli("preview", *write_scans(count=8), *TINY, "--out", "preview.png") == 0


@slow
@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("classification", []),
        ("regression", []),
        ("image_to_image", []),
        ("segmentation", ["model=hybrid", "model.encoder=dinov2_small", "model.depth=auto"]),
    ],
)
def test_other_tasks_and_the_model_of_planes_take_volumes(task, more):
    data = write_scans() if task in ("segmentation", "image_to_image") else write_labelled(task)
    if task == "image_to_image":
        data = [data[0], "data.targets=images"]
    run = quick(f"task={task}", *data, *TINY, *more).train()
    assert all(map(math.isfinite, run.metrics.values())) and "test/loss" in run.metrics
    save_nifti("a.nii", phantom(99, **OTHER)[0], OTHER["spacing"])
    assert run.predict("a.nii").shape[:3] == {"classification": (), "regression": (1,)}.get(task, OTHER["size"])
    if task != "regression":
        assert cli("export", run.dir, "--out", "m.onnx") == 0


def test_a_model_by_slices_is_built_in_a_new_process_too():
    plan = finish_plan(quick(*write_scans(), "model.by_slices=true", *TINY)._checked).plan
    with counting_afresh():  # as there, the first op of each kind has a name without a number
        network, _ = build_network(plan, None)
    assert network.output.shape == (None, *plan.geometry.size, 3)
