"""What each release stored must go on loading, resuming and predicting."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.cli.main import run as run_command
from tests.releases.record import SWEEP
from tests.support import result_of, scene

pytestmark = pytest.mark.slow


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name, autouse=True)
def release(request, in_tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")


def test_a_run_predicts_and_scores_as_it_did(capsys):
    run = runner.open_run("run")
    chances = run.predict(scene(99, (8, 8))[0], probabilities=True)[..., 1]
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
