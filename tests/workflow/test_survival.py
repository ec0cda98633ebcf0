"""Kills and outages, against real processes and a real MLflow server."""

import contextlib
import os
import random
import signal
import sys
from pathlib import Path

import mlflow
import pytest

from tests.objects.scenes import write_coco, write_numbered
from tests.processes import KILLER, kill_during_training, started, wait_for_server, wait_for_step
from tests.support import RUNNER, TINY, free_port, quick, result_of, wait_for, write_pairs
from tests.volumes.scans import write_scans

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
KILLS = int(os.environ.get("RUNNER_TEST_KILLS", 2))
SMALL = {"size": (16, 16), "count": 2, "radius": (2, 4)}
# Each has 14 training samples, and an augmentation that draws.
DATA = {
    "volumes": lambda: [*write_scans(size=(4, 16, 16)), "augment.rotate=15"],
    "instances": lambda: ["task=instances", *write_numbered(**SMALL), "augment.scale=0.2"],
    "detection": lambda: ["task=detection", *write_coco(**SMALL), "augment.shift=0.2"],
}


def logged_steps(uri, folder):
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("runner").experiment_id])
    assert (run.info.run_id, run.info.status) == (result_of(folder)["mlflow_run_id"], "FINISHED")
    return sorted(each.step for each in client.get_metric_history(run.info.run_id, "train/loss"))


@pytest.mark.usefixtures("ready_store")
@pytest.mark.parametrize(
    ("task", "engine"),
    [("volumes", "tensorflow"), ("instances", "jax"), ("detection", "tensorflow")],
)
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(task, engine):
    Path("killer.py").write_text(KILLER)
    epochs, rng = 4 * KILLS + 20, random.Random(0)
    randomness = ["model.dropout=0.3", "train.callbacks=killer.py:at_epoch"]
    settings = [
        *DATA[task](),
        *TINY,
        "batch.size=2",
        f"train.epochs={epochs}",
        *randomness,
        f"device.engine={engine}",
    ]
    unbroken, steps = quick(*settings, "output.dir=unbroken").train(), 7 * epochs
    command = [*RUNNER, "train", *settings, "tracking.offline=false", "train.checkpoint_every=3", "output.dir=run"]
    for number in range(KILLS):
        with started(command, "log") as process:
            how = (signal.SIGKILL, signal.SIGTERM)[number % 2]
            kill_during_training(process, 3 * number + rng.randrange(3), how, delay=rng.uniform(0, 0.05))
            assert process.wait(300) == (75 if how == signal.SIGTERM else -how), Path("log").read_text()[-2000:]
    with started(command, "log") as process:
        assert process.wait(600) == 0, Path("log").read_text()
    assert result_of("run")["weights_sha256"] == result_of(unbroken.dir)["weights_sha256"]
    assert result_of("run")["metrics"] == unbroken.metrics
    assert logged_steps(f"sqlite:///{Path('mlflow.db').absolute()}", "run") == list(range(1, steps + 1))


GATE = """
import os, time
def wait(epoch, logs):
    while not os.path.exists(f"open-{epoch}"):
        time.sleep(0.05)
"""


@pytest.mark.usefixtures("ready_store")
def test_training_goes_on_while_the_server_is_down_and_every_metric_arrives():
    port = free_port()
    server = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    serving = {"env": os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}}
    Path("gate.py").write_text(GATE)
    tracking = ["tracking.offline=false", f"tracking.uri=http://user:s3cret@127.0.0.1:{port}"]
    settings = [*write_pairs(), *TINY, *tracking, "train.epochs=3", "train.callbacks=gate.py:wait", "output.dir=run"]
    with started(server, "server.log", **serving) as first:
        wait_for_server(first, f"http://127.0.0.1:{port}/health")
        with started([*RUNNER, "train", *settings], "log") as training:
            wait_for_step(training, "run", 4)
            os.killpg(first.pid, signal.SIGKILL)
            Path("open-0").touch()
            wait_for(lambda: "tracking-down" in Path("log").read_text(), "the warning")
            Path("open-1").touch()
            wait_for_step(training, "run", 12)
            with started(server, "server.log", **serving) as second:
                wait_for_server(second, f"http://127.0.0.1:{port}/health")
                Path("open-2").touch()
                assert training.wait(300) == 0, Path("log").read_text()
                assert logged_steps(f"http://127.0.0.1:{port}", "run") == list(range(1, 13))
    assert not [path for path in Path().rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_four_first_starts_on_a_new_store_all_succeed_and_the_ui_opens_it():
    opening = (
        "from runner.tracking.store import *; c, e = open_store(tracking_uri(TrackingConfig()), 'x'); c.create_run(e)"
    )
    with contextlib.ExitStack() as stack:
        starts = [stack.enter_context(started([sys.executable, "-c", opening], "log")) for _ in range(4)]
        assert [each.wait(300) for each in starts] == [0] * 4, Path("log").read_text()
    port = free_port()
    with started([*RUNNER, "ui", "tracking.experiment=x", "--port", port], "said") as ui:
        try:
            wait_for(lambda: ui.poll() is not None or "Ctrl-C" in Path("said").read_text(), "the address")
            client = mlflow.MlflowClient(f"http://127.0.0.1:{port}")
            experiment = client.get_experiment_by_name("x").experiment_id
            assert len(client.search_runs([experiment])) == 4
            address = f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning"
            assert Path("said").read_text().splitlines()[1:] == [f"open {address}", "Ctrl-C stops it"]
        finally:
            ui.terminate()
            ui.wait(60)
