"""Where a run goes in MLflow, and how its model is registered, also on a server that lacks some of MLflow 3."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import mlflow
import pytest

import runner
from runner.cli.main import run as run_command
from runner.plan.sections import Device
from runner.support import local_files, storage
from runner.tracking import live, mirror
from tests.processes import started, wait_for_server
from tests.shortcuts import train_only
from tests.support import ROOT, TINY, free_port, quick, refused, result_of, wait_for, write_pairs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
ONLINE = "tracking.offline=false"
SERVER = """
import sys
import flask
from mlflow.server import app

@app.before_request
def refuse_logged_models():
    if "/logged-models" in flask.request.path:
        return "", int(sys.argv[2])

app.run("127.0.0.1", int(sys.argv[1]))
"""
GATE = """
import pathlib, time
def wait(epoch, logs):
    pathlib.Path("waiting").touch()
    while not pathlib.Path("open").exists():
        time.sleep(0.05)
"""
# Runs a command as if only the packages that a list pins were installed.
ON_A_NODE = """
import importlib.metadata
import pathlib
import sys
from packaging.utils import canonicalize_name

pins = pathlib.Path(sys.argv.pop(1)).read_text().splitlines()
pinned = {pin.partition("==")[0] for pin in pins} | {"runner"}
for module, suppliers in importlib.metadata.packages_distributions().items():
    if pinned.isdisjoint(map(canonicalize_name, suppliers)):
        sys.modules.setdefault(module, None)

from runner.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    job = [*write_pairs(home), *TINY]
    quick(*job, f"output.dir={home}/run").train()
    return home / "run", job


@pytest.fixture
def job(trained):
    """Of a finished run in `run`, which MLflow does not know yet."""
    folder, overrides = trained
    shutil.copytree(folder, "run")
    return [*overrides, "output.dir=run"]


def local_store():
    return f"sqlite:///{Path('mlflow.db').absolute()}"


@pytest.fixture
def client(ready_store):
    return mlflow.MlflowClient(local_store(), local_store())


@contextlib.contextmanager
def server_without_logged_models(status):
    port = free_port()
    stores = {"_MLFLOW_SERVER_FILE_STORE": local_store(), "_MLFLOW_SERVER_ARTIFACT_ROOT": os.path.abspath("artifacts")}
    with started([sys.executable, "-c", SERVER, port, status], "server.log", env=os.environ | stores) as process:
        wait_for_server(process, f"http://127.0.0.1:{port}/health")
        yield f"http://127.0.0.1:{port}"


def run_in(client):
    return client.get_run(result_of("run")["mlflow_run_id"])


def test_a_run_goes_to_the_experiment_that_the_variable_names(job, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "kidney")
    assert run_command(["train", *job, ONLINE, "--fresh"]) == 0
    assert client.get_experiment(run_in(client).info.experiment_id).name == "kidney"


@pytest.mark.parametrize(("overrides", "expected"), [([], "liver"), (["tracking.experiment=runner"], "runner")])
def test_the_variable_may_give_an_id_and_the_job_overrules_it(job, client, monkeypatch, overrides, expected):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("liver"))
    assert run_command(["sync", "run", *overrides]) == 0
    assert client.get_experiment(run_in(client).info.experiment_id).name == expected


@pytest.mark.newest
def test_an_alias_after_the_name_points_to_the_new_version(job, client):
    assert run_command(["sync", "run", "tracking.register_as=m@champion"]) == 0
    assert [model.name for model in client.search_registered_models()] == ["m"]
    assert client.get_model_version_by_alias("m", "champion").run_id == run_in(client).info.run_id


def test_a_node_without_mlflows_server_makes_a_store_and_registers_its_model(job):
    node = [sys.executable, "-c", ON_A_NODE, ROOT / "requirements/gpu.txt"]
    subprocess.run([*node, "sync", "run", "tracking.register_as=m@champion"], check=True)
    version = mlflow.MlflowClient(local_store(), local_store()).get_model_version_by_alias("m", "champion")
    folder = mlflow.artifacts.download_artifacts(version.source)
    assert mlflow.models.Model.load(folder).signature.inputs.is_tensor_spec()


def test_the_ui_is_refused_without_mlflows_server(monkeypatch, capsys):
    monkeypatch.setattr("runner.cli.ui.installed_version", {"mlflow-skinny": "3.6.0"}.get)
    assert run_command(["ui"]) == 2
    assert "pip install mlflow" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["m@", "m@latest", "m@V2", "m@a b", "m@a@b", "@champion"])
def test_an_alias_that_the_registry_would_refuse_is_refused_before_training(name):
    assert "register_as" in refused("config-value", *write_pairs(), *TINY, f"tracking.register_as='{name}'").message


def test_without_logged_models_the_run_ends_with_its_model_as_an_artifact(job, client, capsys):
    with server_without_logged_models(404) as uri:
        tracking = [ONLINE, f"tracking.uri={uri}", "tracking.register_as=m"]
        assert run_command(["train", *job, *tracking, "train.epochs=3"]) == 0
        assert run_command(["train", *job, *tracking, "train.epochs=4"]) == 0
    assert "tracking-" not in capsys.readouterr().err
    assert run_in(client).info.status == "FINISHED"
    first, second = (client.get_model_version("m", number).source for number in (1, 2))
    assert first.endswith("/artifacts/model") and second != first
    assert all(mlflow.models.Model.load(source).run_id == run_in(client).info.run_id for source in (first, second))


def test_a_server_that_forbids_the_model_ends_the_run_and_is_not_called_unreachable(job, client, capsys):
    with server_without_logged_models(403) as uri:
        assert run_command(["train", *job, ONLINE, f"tracking.uri={uri}", "train.epochs=3"]) == 0
    said = capsys.readouterr().err
    assert "refuses its model" in said and "tracking-down" not in said
    assert run_in(client).info.status == "FINISHED"


@pytest.mark.usefixtures("ready_store")
def test_a_run_has_its_data_set_system_metrics_and_chip_hours_in_the_run_that_mlflow_made_for_it(monkeypatch):
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    given = client.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", given)
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.1")
    monkeypatch.setattr(Device, "chips", 3600)  # so that a chip-hour is a second
    job = [*write_pairs("cells"), *TINY, ONLINE, "output.dir=run"]
    train_only(quick(*job))
    first_attempt = result_of("run")["chip_hours"]
    plan = quick(*job).train().plan

    result, run = result_of("run"), client.get_run(given)
    assert 0 < first_attempt < result["chip_hours"]
    assert result["chip_hours"] > result["seconds"] - 0.2  # which are rounded
    assert result["mlflow_run_id"] == given and run.data.metrics["chip_hours"] > first_attempt
    (used,) = run.inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("cells", plan.fingerprint)
    assert mlflow.data.get_source(used.dataset).uri == str(Path("cells").absolute())
    samples = client.get_metric_history(given, "system/system_memory_usage_megabytes")
    assert sorted(sample.step for sample in samples) == list(range(len(samples))) and len(samples) > 2

    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "false")
    train_only(quick(*job, "output.dir=other"))
    assert result_of("other")["mlflow_run_id"] != given and not Path("other/system.jsonl").exists()


def test_a_submitted_run_trains_without_its_server_and_shows_live_curves_once_that_answers(empty_store, monkeypatch):
    monkeypatch.setattr(live, "_SECONDS_BETWEEN_SENDS", 0.1)
    Path("gate.py").write_text(GATE)
    Path("store").touch()  # in the way of the store's folder, until the first epoch has ended
    uri = f"sqlite:///{Path('store/mlflow.db').absolute()}"
    job = [*write_pairs(), *TINY, ONLINE, f"tracking.uri={uri}", "train.callbacks=gate.py:wait", "output.dir=run"]
    seen = []

    def open_the_store():
        wait_for(Path("waiting").exists, "the first epoch")
        Path("ready").mkdir()
        shutil.copy(empty_store, "ready/mlflow.db")
        Path("store").unlink()
        Path("ready").rename("store")
        try:
            wait_for(lambda: storage.fetch_json("run/tracking.json").get("offset"), "the first metrics", 60)
            run = mlflow.MlflowClient(uri).get_run(storage.fetch_json("run/tracking.json")["run_id"])
            seen.append((run.info.status, "train/loss" in run.data.metrics))
        finally:
            Path("open").touch()

    with pytest.raises(runner.JobError, match="tracking-unreachable"):
        quick(*job).train()
    threading.Thread(target=open_the_store, daemon=True).start()
    train_only(quick(*job, "tracking.optional=true"))
    assert seen == [("RUNNING", True)] and mirror.has_its_end("run")


def test_list_shows_runs_with_their_state_progress_and_score(job, capsys):
    for name, change in (("done", {}), ("killed", {"status": "running", "steps": 1, "metrics": {}})):
        shutil.copytree("run", f"runs/{name}")
        local_files.write_json(Path(f"runs/{name}/result.json"), result_of("run") | change)
    local_files.write_text(Path("runs/broken/result.json"), "{")
    Path("runs/notes.txt").touch()
    assert run_command(["list", "runs"]) == 0
    said = capsys.readouterr()
    steps, score = result_of("run")["steps"], result_of("run")["metrics"]["val/miou"]
    assert [" ".join(line.split()) for line in said.out.splitlines()[1:]] == [
        "runs/broken local unknown",
        f"runs/done local finished {steps} of {steps} steps val/miou {score:.4f}",
        f"runs/killed local interrupted 1 of {steps} steps",
    ]
    assert "run-damaged" in said.err and run_command(["list", "nowhere"]) == 2
