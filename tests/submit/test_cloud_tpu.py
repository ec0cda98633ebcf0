"""With a recording gcloud and the GCS emulator. The startup script really runs."""

import sys
from pathlib import Path

import pytest

from runner.submit import record, status
from runner.support import storage
from runner.support.progress import Progress
from tests.submit.cloud import TPU
from tests.submit.jobs import AWKWARD
from tests.submit.servers import output, write_program
from tests.support import TINY, wait_for, write_pairs

pytestmark = pytest.mark.slow


@pytest.fixture
def job(gs, data_in_gs, tmp_path, monkeypatch):
    monkeypatch.setattr("runner.submit.mlflow_sync.sync", lambda *_: None)  # slow, and tested with the buckets
    return [*data_in_gs, *TINY, *TPU, f"output.root={gs}/{tmp_path.name}", "--quick", "--json"]


def state_of(cli, submitted):
    (run,) = cli("status", submitted["dir"], "--json").json["runs"]
    return run["state"], run["detail"]


def assert_deleted_last(cloud, name):
    delete = ["compute", "tpus", "queued-resources", "delete", name, "--project=p", "--zone=z"]
    assert [call for call in cloud.calls() if "list" not in call][-1] == [*delete, "--force", "--quiet", "--async"]
    assert cloud.tpus() == []


def test_the_request_is_valid_and_agrees_with_the_command(cli, cloud, job):
    from google.cloud.tpu_v2.types import QueuedResource

    submitted = cli(
        "submit",
        *job,
        "submit.spot=true",
        "submit.service_account=me@example.invalid",
        "submit.labels={team:vision,year:2026}",
    ).json
    name, files = submitted["id"], Path(submitted["files"])
    request = QueuedResource.from_json((files / "request.json").read_text())
    (spec,) = request.tpu.node_spec
    assert "spot" in request and spec.node.labels == {"team": "vision", "year": "2026"}
    assert (spec.parent, spec.node.accelerator_type) == ("projects/p/locations/z", "v5litepod-8")
    assert spec.node.metadata["startup-script"] == (cloud.folder / f"{name}.sh").read_text()
    assert cloud.calls()[-1][3:] == [
        "create",
        name,
        f"--node-id={spec.node_id}",
        "--project=p",
        "--zone=z",
        f"--accelerator-type={spec.node.accelerator_type}",
        f"--runtime-version={spec.node.runtime_version}",
        "--spot",
        f"--service-account={spec.node.service_account.email}",
        "--labels=team=vision,year=2026",
        "--metadata-from-file=startup-script=startup.sh",
    ]
    output(Path(sys.executable).with_name("shellcheck"), files / "startup.sh")


@pytest.mark.parametrize(
    ("setup", "code", "said"),
    [
        ("echo $GREETING; exit 4", 4, AWKWARD),
        ("echo ready", 2, "this machine has no TPU"),
        ("no-such-program", 127, "no-such-program: command not found"),
        ("trap - EXIT; echo leaving; exit 3", 3, "leaving"),
    ],
)
def test_a_failure_deletes_the_tpu_too(cli, cloud, job, setup, code, said):
    submitted = cli("submit", *job, f"submit.setup={setup}", f"submit.env.GREETING={AWKWARD}").json
    assert cloud.boot().wait() == code
    assert_deleted_last(cloud, submitted["id"])
    assert state_of(cli, submitted) == ("failed", f"exit code {code}")
    assert said in cli("logs", submitted["dir"]).out


def test_a_slice_is_deleted_once_whichever_host_fails_and_once_when_its_run_has_finished(cli, cloud, job, tmp_path):
    failing = f"if [ -e {tmp_path}/$HOSTNAME ]; then echo no disk; exit 3; fi"
    job += ["device.type=v5p-16", f"submit.setup={failing}"]
    for attempt, broken in enumerate((1, 0), 1):
        submitted = cli("submit", *job).json
        Path(f"t1v-n-1234-w-{broken}").touch()
        assert 3 in [each.wait(200) for each in cloud.boot_two_hosts()]
        assert (cloud.deletions(), cloud.tpus(), state_of(cli, submitted)) == (attempt, [], ("failed", "exit code 3"))
        Path(f"t1v-n-1234-w-{broken}").unlink()

    submitted = cli("submit", *job).json
    assert [each.wait(600) for each in cloud.boot_two_hosts()] == [0, 0], cli("logs", submitted["dir"]).out
    assert (cloud.deletions(), cloud.tpus(), state_of(cli, submitted)) == (3, [], ("finished", "exit code 0"))
    first, second = cli("logs", submitted["dir"]).out.split("==> host 1 <==")
    assert "8 on 2 workers" in first and "finished: " in first and "no disk" in second and "another host" in second
    script = Path(submitted["files"], "startup.sh")
    assert "requirements/tpu-jax.txt" in script.read_text()
    assert "engine: jax" in script.with_name("job.yaml").read_text()
    output(Path(sys.executable).with_name("shellcheck"), script)


def test_a_host_deletes_the_slice_itself_if_the_leader_never_does(cli, cloud, job):
    # Another host leads only once this one's setup runs, and is too late to stop it.
    setup = "trap '' TERM; echo 0 >other.txt; gcloud storage cp other.txt $staged/leader.txt; exit 3"
    submitted = cli("submit", *job, "device.type=v5p-16", f"submit.setup={setup}").json
    cloud.hurry()
    assert cloud.boot(HOSTNAME="t1v-n-1234-w-1").wait(300) == 3
    assert (cloud.deletions(), state_of(cli, submitted)) == (1, ("failed", "exit code 3"))
    assert storage.fetch_text(f"{submitted['dir']}/submit/leader.txt") == "0\n"


def test_a_shutdown_reaches_the_job_and_the_next_attempt_starts_clean(cli, cloud, job, tmp_path):
    job += [f"submit.setup=trap 'exit 75' TERM; touch {tmp_path}/up; while true; do sleep 0.1; done"]
    submitted = cli("submit", *job).json
    script = cloud.boot()
    wait_for(Path("up").exists, "the script")
    script.terminate()
    assert script.wait() == 75
    assert_deleted_last(cloud, submitted["id"])
    assert state_of(cli, submitted) == ("interrupted", "exit code 75")
    assert cli("submit", *job).json["dir"] == submitted["dir"]
    assert state_of(cli, submitted) == ("queued", "WAITING_FOR_RESOURCES")


def test_a_preempted_tpu_is_replaced_and_cancel_deletes_it(cli, cloud, job):
    submitted = cli("submit", *job, "submit.spot=true").json
    cloud.set_state("ACTIVE")
    assert cli("submit", *job, code=2).json["findings"][0]["code"] == "run-locked"
    cloud.set_state("SUSPENDED")
    assert state_of(cli, submitted)[0] == "interrupted"
    assert cli("submit", *job, "submit.spot=true").json["dir"] == submitted["dir"]
    assert [call[3] for call in cloud.calls() if call[3] != "list"] == ["create", "delete", "create"]
    cli("cancel", submitted["dir"])
    assert cloud.tpus() == []
    assert state_of(cli, submitted)[0] == "cancelled"


def test_a_dry_run_calls_nothing_and_uploads_nothing(cli, cloud, job):
    staged = cli("submit", *job, "--dry-run").json
    assert Path(staged["files"], "startup.sh").exists()
    assert not storage.exists(staged["dir"])
    assert not (cloud.folder / "calls.jsonl").exists()
    assert state_of(cli, staged)[0] == "staged"


def test_the_script_waits_for_gcloud(cli, cloud, job):
    submitted = cli("submit", *job, "submit.setup=exit 3").json
    # gcloud appears during the script's first pause.
    cloud.add_program("gcloud", "echo gcloud: command not found >&2; exit 127")
    cloud.hurry(f"rm -f {cloud.folder}/programs/gcloud")
    assert cloud.boot().wait() == 3
    assert_deleted_last(cloud, submitted["id"])


def test_a_passing_failure_of_the_bucket_loses_neither_the_job_nor_a_log(cli, cloud, job, tmp_path):
    submitted = cli("submit", *job, "submit.setup=echo this attempt; exit 3").json
    Path("log.txt").write_text("an earlier attempt\n")
    storage.upload(tmp_path / "log.txt", f"{submitted['dir']}/submit/log.txt")
    (cloud.folder / "flaky").touch()
    cloud.hurry()
    assert cloud.boot().wait() == 3
    assert state_of(cli, submitted) == ("failed", "exit code 3")
    log = cli("logs", submitted["dir"]).out
    assert log.startswith("an earlier attempt\n")
    assert log.endswith("this attempt\nexit code 3; deleting the TPU\n")


def test_a_failed_installation_is_tried_again(cli, cloud, job, tmp_path):
    submitted = cli("submit", *job, "submit.setup=unset RUNNER_TPU_PYTHON").json
    write_program(tmp_path / "python", "exit 3")
    fails_once = f"[ -e {tmp_path}/failed ] || {{ touch {tmp_path}/failed; exit 1; }}"
    makes_environment = f"mkdir environment environment/bin && cp {tmp_path}/python environment/bin"
    write_program(tmp_path / "uv", f'if [ "$1" = venv ]; then {makes_environment}; else {fails_once}; fi')
    cloud.add_program("python3", f"mkdir uv uv/bin && cp {tmp_path}/uv uv/bin")
    cloud.hurry()
    assert cloud.boot().wait() == 3
    assert "install_packages failed; trying again" in cli("logs", submitted["dir"]).out


def test_a_tpu_cancelled_while_provisioning_deletes_itself_without_training(cli, cloud, job, tmp_path):
    job += [f"submit.setup=touch {tmp_path}/began; exit 3"]
    submitted = cli("submit", *job).json
    cloud.set_state("PROVISIONING")
    cli("cancel", submitted["dir"])
    state, detail = state_of(cli, submitted)
    assert state == "queued"
    assert "cancelled, and the TPU deletes itself" in detail
    assert "has not ended yet" in cli("submit", *job, code=2).json["findings"][0]["message"]

    assert cloud.boot().wait() == 75
    assert not Path("began").exists()
    assert_deleted_last(cloud, submitted["id"])
    assert state_of(cli, submitted)[0] == "cancelled"

    cli("submit", *job)
    assert cloud.boot().wait() == 3


def test_a_job_that_began_while_provisioning_is_stopped_by_cancel(cli, cloud, job, tmp_path):
    setup = f"submit.setup=trap 'exit 75' TERM; touch {tmp_path}/up; while true; do sleep 0.1; done"
    submitted = cli("submit", *job, setup).json
    cloud.hurry()
    script = cloud.boot(state="PROVISIONING")
    heard = []
    progress = Progress()
    progress.report = heard.append
    try:
        wait_for(Path("up").exists, "the script")
        assert status.cancel_job(record.find(submitted["dir"]), progress)
        wait_for(lambda: sum("--async" in call for call in cloud.calls()) > 8, "many refused deletions")
        cloud.set_state("ACTIVE")
        assert script.wait() == 75
    finally:
        if script.poll() is None:
            cloud.set_state("ACTIVE")
            script.terminate()
    assert "cannot be deleted while it is PROVISIONING" in heard[0].message
    assert cloud.tpus() == []


def test_cancel_promises_nothing_for_a_script_that_looks_for_no_marker(cli, cloud, job):
    submitted = cli("submit", *job).json
    handle = {"id": submitted["id"], "project": "p", "zone": "z"}  # as the first release stored it
    record.find(submitted["dir"]).model_copy(update={"handle": handle}).save()
    cloud.set_state("PROVISIONING")
    assert "try again later" in cli("cancel", submitted["dir"], code=2).err
    cloud.set_state("ACTIVE")
    cli("cancel", submitted["dir"])
    assert cloud.tpus() == []


def test_a_job_too_large_for_the_disk_is_refused_unless_a_disk_is_declared(cli, cloud, job, gs, tmp_path):
    write_pairs("wide", bands=99)
    storage.upload(tmp_path / "wide/images", f"{gs}/wide")
    # Enlarged so, each of the 17 samples that are prepared takes 6.25 GiB.
    job += [f"data.images={gs}/wide", "data.size=8192", "data.fit=resize", "--dry-run"]
    (error,) = (each for each in cli("submit", *job, code=2).json["findings"] if each["severity"] == "error")
    assert error["code"] == "disk-space"
    assert "106.2 GiB for prepared data" in error["message"]
    assert "submit.disk=109G" in error["fix"]
    disk = ["submit.options.data-disk='source=d'", "submit.setup=mount /dev/sdb /mnt; export RUNNER_CACHE_DIR=/mnt"]
    assert "disk-space" not in "".join(cli("submit", *job, *disk, "submit.disk=109G"))
    on_a_slice = cli("submit", *job, "device.type=v5e-16", code=2).json["findings"][-1]
    assert "submit=kubernetes" in on_a_slice["fix"] and "data-disk" not in on_a_slice["fix"]
