"""What each release stored must go on loading, resuming and predicting."""

import json
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tifffile

import runner
from runner.cli.main import run as run_command
from runner.runs import sample_scores
from runner.runs.claim import claim
from runner.runs.folder import SAMPLE_SCORES
from runner.support.progress import Progress
from tests.encoders import as_the_default
from tests.releases.record import CURVES, FINISHED, IMAGE, PRETRAINED, REPEATED, STOPPED, SWEEP, outcome
from tests.support import result_of, save

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def recorded(names, archives=ARCHIVES):
    """Runs a test on each release's run of each name. A release has none of a kind that came after it."""
    cases = []
    for path in archives:
        with tarfile.open(path) as archive:
            files = archive.getnames()
        cases += [pytest.param(path, name, id=f"{path.name}-{name}") for name in names if f"./runs/{name}" in files]
    assert {case.values[1] for case in cases} == set(names), "run `python -m tests.releases.record`"
    return pytest.mark.parametrize(("release", "name"), cases, indirect=["release"])


def since(version):
    names = [path.name for path in ARCHIVES]
    first = names.index(f"{version}.tar.xz")
    return pytest.mark.parametrize("release", ARCHIVES[first:], ids=names[first:], indirect=True)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name, autouse=True)
def release(request, in_tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")


def test_a_run_predicts_and_scores_as_it_did(capsys):
    run = runner.open_run("run")
    chances = run.predict(IMAGE, probabilities=True)[..., 1]
    np.testing.assert_allclose(chances, json.loads(Path("expected.json").read_text()), atol=1e-4)
    assert run_command(["evaluate", "run", "data.images=images", "data.targets=masks", "--split=test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["test/loss"] == pytest.approx(
        run.metrics["test/loss"], rel=1e-4
    )


def test_its_job_file_resumes_it_to_the_same_end():
    before = result_of("run")
    max(Path("run/checkpoints").iterdir()).unlink()
    Path("run/result.json").write_text(json.dumps(before | {"status": "interrupted"}))
    run = runner.load("job.yaml", ["output.dir=run"]).train()
    assert run.metrics["train/loss"] == pytest.approx(before["metrics"]["train/loss"], rel=1e-4)


def test_its_sweep_opens_with_its_trials(capsys):
    assert run_command([*SWEEP, "sweep.trials=1", "--json"]) == 0
    assert [each["state"] for each in json.loads(capsys.readouterr().out)["trials"]] == ["finished"]


@since("0.2.0")
def test_its_search_with_repeats_opens_with_its_setting(capsys):
    assert run_command([*REPEATED, "sweep.trials=1", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert [each["state"] for each in said["trials"]] == ["finished"] * 2 and len(said["settings"]) == 1


def test_its_submission_record_opens(capsys):
    assert run_command(["status", "submitted", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["state"] == "staged"


@since("0.3.0")
def test_its_submitted_grid_opens(capsys):
    assert run_command(["status", "grid", "--json"]) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [(run["overrides"], run["state"]) for run in runs] == [(["seed=1"], "staged"), (["seed=2"], "staged")]


@since("0.3.0")
def test_its_onnx_file_predicts_as_its_run_did():
    save("new.tif", IMAGE)
    assert run_command(["predict", "model.onnx", "new.tif", "--out", "out", "--probabilities"]) == 0
    chances = tifffile.imread("out/new.probabilities.tif")[..., 1]
    np.testing.assert_allclose(chances, json.loads(Path("expected.json").read_text()), atol=1e-4)


@since("0.3.0")
def test_the_scores_of_its_samples_open_for_a_comparison():
    run = runner.open_run("run")
    stored = sample_scores.load(run.dir / SAMPLE_SCORES, run.plan)["test"].scores
    assert stored.metrics()["miou"] == pytest.approx(run.metrics["test/miou"])


def assert_as_recorded(run, name, tolerance=1e-3):
    found, expected = outcome(run), json.loads(Path("runs/expected.json").read_text())[name]
    assert found["losses"] == pytest.approx(expected["losses"], rel=tolerance)
    assert found["metrics"]["test/loss"] == pytest.approx(expected["metrics"]["test/loss"], rel=tolerance)
    np.testing.assert_allclose(found["predicted"], expected["predicted"], rtol=tolerance, atol=tolerance)


@recorded(FINISHED)
def test_each_kind_of_run_predicts_and_resumes_as_it_did(name):
    assert_as_recorded(runner.open_run(f"runs/{name}"), name)
    max(Path(f"runs/{name}/checkpoints").iterdir()).unlink()
    Path(f"runs/{name}/result.json").write_text(json.dumps(result_of(f"runs/{name}") | {"status": "interrupted"}))
    Path(f"runs/{name}/weights.npz").unlink()
    run = runner.load(f"{name}.yaml", ["tracking.offline=true"]).train()
    assert (run.dir / "weights.npz").exists()
    assert_as_recorded(run, name)


@recorded(STOPPED)
def test_a_run_stopped_mid_epoch_ends_as_an_unbroken_one_did(name):
    assert result_of(f"runs/{name}")["steps"] == 2 < runner.open_run(f"runs/{name}").plan.steps_per_epoch
    # An encoder warms up when it is unfrozen, which it did not in the recorded run.
    assert_as_recorded(runner.load(f"{name}.yaml").train(), name, tolerance=0.02 if name == "frozen" else 1e-3)


@recorded(CURVES, ARCHIVES[:1])  # the later ones have the same curves
def test_a_new_run_of_its_job_has_the_same_loss_curve(name):
    assert_as_recorded(runner.load(f"{name}.yaml", ["output.dir=new"]).train(), name)


@recorded([*PRETRAINED, "local_encoder"])  # 0.1.0 knew a folder of weights by its name; "tokens" has a whole one
def test_the_folder_of_a_pretrained_run_is_still_that_of_its_job(name):
    Path("encoders/resnet").mkdir(parents=True)
    Path("encoders/resnet/config.json").write_text('{"architecture": "resnet18"}')
    Path("mirror/timm--resnet18.a1_in1k").mkdir(parents=True)
    Path("mirror/timm--resnet18.a1_in1k/model.safetensors").touch()
    Path("mirror/timm--resnet18.a1_in1k/config.json").write_text('{"architecture": "resnet18"}')
    job = runner.load(f"{name}.yaml", [as_the_default()], quick=True)._checked
    with claim(job.config, job.identity, False, Progress()) as folder:
        assert Path(folder.plan().model.encoder).name == Path(job.plan.model.encoder).name


def test_its_mlflow_store_opens_with_its_run_and_model():
    uri = f"sqlite:///{Path('mlflow.db').absolute()}"
    assert run_command(["sync", "runs/tracked", f"tracking.uri={uri}"]) == 0
    client = mlflow.MlflowClient(uri, uri)
    (run,) = client.search_runs([client.get_experiment_by_name("runner").experiment_id])
    result = result_of("runs/tracked")
    assert run.info.run_id == result["mlflow_run_id"] == client.get_model_version("net", "1").run_id
    assert run.data.metrics["test/miou"] == result["metrics"]["test/miou"]
    assert len(client.get_metric_history(run.info.run_id, "train/loss")) == result["steps"]
