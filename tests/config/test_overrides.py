"""Overrides, and the command line around them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.cli.main import run
from runner.config import keys, stored
from runner.config.compose import load_config
from tests.config.test_job_files import error, write
from tests.support import ROOT, refused, write_pairs


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("optimizer.lr=1e-4", 1e-4),
        ("+seed=3", 3),
        ("++seed=3", 3),
        ("data.size=64", [64, 64]),
        ("data.bands=[0, 2]", [0, 2]),
        ("data.ignore=#9B9B9B", ["#9B9B9B"]),
        ("data.classes={forêt:#00FF00,'bare land':#000000}", {"forêt": "#00FF00", "bare land": "#000000"}),
        ("data.ignore=-1", [-1]),
        ("data.ignore=[]", []),
        ("data.classes=[forêt,bare land]", ["forêt", "bare land"]),
        ("data.classes={a:#000000,b:[1,2]}", {"a": "#000000", "b": [1, 2]}),
        (r"data.split.group=[a-z]{1,3}_(\d+)", r"[a-z]{1,3}_(\d+)"),
        ("data.split.group=[0-9]", "[0-9]"),
        ("data.images=/d/a=b,c (v2)", ["/d/a=b,c (v2)"]),
        ("data.images=[/d/données (v2),/d/*.tif]", ["/d/données (v2)", "/d/*.tif"]),
        ("data.images=gs://bucket/a", ["gs://bucket/a"]),
        ("data.images=[gs://bucket/a,gs://bucket/é]", ["gs://bucket/a", "gs://bucket/é"]),
        ("name=007", "007"),
    ],
)
def test_a_value_is_read_as_its_key_means_it(override, value):
    assert keys.get(stored.complete(load_config(None, [override])), override.lstrip("+").partition("=")[0]) == value


@pytest.mark.parametrize(
    ("override", "code", "meant"),
    [
        ("batch.sise=8", "unknown-key", "batch.size"),
        ("+modle.filters=8", "unknown-key", "model"),
        ("epochs=8", "unknown-key", "train.epochs"),
        ("optimizer.learning_rate=1", "unknown-key", "optimizer.lr"),
        ("data.masks=m", "unknown-key", "data.targets"),
        ("~data.bandz", "unknown-key", "data.bands"),
        ("device=tpuu", "config-value", "device.kind=tpu"),
    ],
)
def test_a_misspelling_is_refused_with_the_nearest_name(override, code, meant):
    assert error(code, None, [override]).fix == f"did you mean {meant}?"


def test_a_misspelt_task_is_refused_with_the_nearest():
    assert refused("config-value", "task=segmantation").fix.startswith("did you mean task=segmentation?")


@pytest.mark.parametrize(
    "override",
    [
        "batch.size=0",
        "batch.size=2.5",
        "batch.size=true",
        "data.split.val=15",
        "optimizer.lr=nan",
        "data.size=[1,2,3,4]",
    ],
)
def test_a_value_of_the_wrong_type_or_range_is_refused(override):
    assert override.partition("=")[0] in error("config-value", None, [override]).message


@pytest.mark.parametrize("override", ["seed", "seed = 1", "data.bands=0,1", "data.bands=[0,1"])
def test_what_is_not_an_override_is_refused(override):
    error("override-syntax", None, [override])


def test_a_key_that_the_source_would_not_read_is_refused_and_can_be_removed():
    job = write("data: {images: a, targets: b}")
    assert "~data.images" in error("key-unused", job, ["data.root=r"]).fix
    assert load_config(job, ["data.root=r", "~data.images", "~data.targets"]).data.kind == "folders"


@pytest.mark.parametrize(
    ("files", "kind"),
    [("a.npz", "arrays"), ("*-ubyte.gz", "arrays"), ("d", "arrays"), ("idx/a_idx.tfrecord", "tfrecord")],
)
def test_the_files_say_whether_they_are_arrays_or_records(files, kind):
    write("", "d/more/x.npy")
    assert load_config(None, [f"data.files={files}"]).data.kind == kind


def test_cfg_job_prints_the_composed_job_without_looking_at_data(capsys):
    write("seed: 4\ndata: {images: nowhere}\n", "conf/mine.yaml")
    with pytest.raises(SystemExit, match="0"):
        run(["check", "--config-dir", "conf", "--config-name", "mine", "--cfg", "job", "batch.size=2"])
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["seed"], printed["batch"]["size"]) == (4, 2)
    assert printed["data"]["images"] == [f"{Path.cwd()}/conf/nowhere"]


def test_check_json_prints_the_plan_and_nothing_else(capsys):
    assert run(["check", *write_pairs(), "--json", "--quick", "device.type=v3-8", "batch.size=8"]) == 0
    report = json.loads(capsys.readouterr().out)
    expected = {
        "splits": {"train": 14, "val": 3, "test": 3},
        "steps_per_epoch": 1,
        "batch_size": 8,
        "replicas": 8,
        "drop_remainder": True,
        "input_shape": [16, 16, 3],
        "classes": ["0", "1"],
        "layout": "channels_last",
        "precision": "mixed_bfloat16",
    }
    assert (report["format"], report["ok"]) == (1, True)
    assert {key: report["plan"][key] for key in expected} == expected


@pytest.mark.parametrize("words", [["batch.sise=1"], ["data.images=none"], ["--nonsense"], ["none.yaml"]])
def test_check_json_reports_a_refusal_in_the_same_shape(words, capsys):
    assert run(["check", "--json", "--quick", *words]) == 2
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["ok"], report["plan"]) == (1, False, None)
    assert list(report["findings"][0]) == ["code", "severity", "message", "fix", "files"]


def test_init_and_a_quick_check_import_neither_tensorflow_nor_mlflow():
    write_pairs("d")
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from runner.cli.main import run
import runner.data.sources.arrays, runner.data.sources.shards.records
assert run(["init", "d"]) == run(["check", "job.yaml", "--quick", "device=tpu", "transforms=[sobel]"]) == 0
assert not {{"tensorflow", "keras", "mlflow"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_index_beside_the_records_does_not_make_them_arrays():
    Path("d").mkdir()
    for name in ("train-00000-of-00001", "train-00000-of-00001.idx"):
        Path("d", name).touch()
    assert load_config(None, ["data.files=d"]).data.kind == "tfrecord"


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("optimizer._target_=keras.optimizers.Adam", "optimizer=adam"),
        ("model.backbone=resnet18", "did you mean model.encoder?"),
        ("augment.glitter=0.1", "the keys here are kind, flip"),
        ("hydra/launcher=submitit_slurm", "submit=slurm"),
    ],
)
def test_a_habit_from_another_tool_gets_the_key_that_does_the_same(override, hint, capsys):
    assert run(["check", override]) == 2 and hint in capsys.readouterr().err


@pytest.mark.parametrize("name", ["team/unet", "a:b", "..", " ", "a.b", "u net", "..a"])
def test_a_model_name_passes_the_check_just_if_mlflow_takes_it(name):
    from mlflow.exceptions import MlflowException
    from mlflow.utils.validation import _validate_model_name

    try:
        _validate_model_name(name)
        expected = 0
    except MlflowException:
        expected = 2
    assert run(["check", "--quick", *write_pairs(), f"tracking.register_as={name}"]) == expected


@pytest.mark.parametrize("uri", ["arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/x", "databricks-uc"])
def test_a_tracking_address_without_slashes_is_no_path(uri):
    assert load_config(None, [f"tracking.uri={uri}"]).tracking.uri == uri
