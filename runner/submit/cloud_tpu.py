"""Cloud TPU: a queued resource whose startup script trains, then deletes the TPU."""

import json
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config.schema import JobConfig
from runner.config.schema.submit import SubmitConfig
from runner.findings import Findings, JobError
from runner.plan.sections import Device
from runner.runs import logs
from runner.runs.logs import Log
from runner.submit import renderer, settings
from runner.submit.disk import GIB, disk_need
from runner.submit.programs import Command
from runner.submit.record import FORMAT, Allocation, Submission
from runner.submit.staged_files import staged_files
from runner.submit.target import ACTIVE, JobRequest, Launch, Report, State, Target
from runner.support import accelerators, local_files, storage
from runner.support.environment import shipped
from runner.support.interruptions import EXIT_INTERRUPTED
from runner.workflow.check import Checked

SCRIPT = "startup.sh"
REQUEST = "request.json"
SETUP = "setup.sh"
ARCHIVE = "staged.tar.gz"
EXIT = "exit.json"
CANCELLED = "cancelled.json"  # in the bucket, it tells the startup script to stop and delete the TPU
_HOST_MARKER = re.compile(r"(exit-.+|leader|deleted)\.txt")  # by which the hosts of a slice agree on its end
_REQUIREMENTS = {"tensorflow": "tpu.txt", "jax": "tpu-jax.txt"}
_GCLOUD = ("gcloud", "compute", "tpus", "queued-resources")
_UV_VERSION = "0.13.15"
_EXIT_TERMINATED = 143  # by a shutdown that came before the runner had started
_STATES_BY_EXIT_CODE: dict[int, State] = {
    0: "finished",
    EXIT_INTERRUPTED: "interrupted",
    _EXIT_TERMINATED: "interrupted",
}
_FREE_GIB = 80  # a guess at what the image and the packages leave of the boot disk, which cannot be enlarged
_ADD_A_DISK = "add a disk by submit.options.data-disk, mount it and export RUNNER_CACHE_DIR in submit.setup"
_USE_A_CLAIM = "set submit=kubernetes, with cache.dir on a claim in submit.volumes"
_RESERVED = {
    **{name: f"set submit.{name}" for name in ("project", "zone", "spot")},
    **dict.fromkeys(("node-id", "node-count", "metadata-from-file"), "remove it; the TPU could not delete itself"),
    "accelerator-type": "set device.type",
    "runtime-version": "set submit.runtime",
    "service-account": "set submit.service_account",
}
_STATES: dict[str, State] = {
    "ACTIVE": "running",
    "FAILED": "failed",
    **dict.fromkeys(("SUSPENDING", "SUSPENDED", "DELETING"), "interrupted"),
}
# The API refuses to delete a request in these states, which can last for hours.
_BEING_SET_UP = ("CREATING", "PROVISIONING")
_AT_REST = ("SUSPENDED", "FAILED")  # a request stays so, and holds its quota, until it is deleted
_ADVICE_ON_QUOTA = "; `runner cancel` frees the TPU's quota"


class CloudTpu(Target):
    program = "gcloud"

    def configured(self, config: JobConfig) -> JobConfig:
        if config.device.kind != "auto" or config.device.type:
            return config
        device = config.device.model_copy(update={"kind": "tpu"})
        return config.model_copy(update={"device": device})

    def check(self, config: JobConfig, device: Device, findings: Findings) -> None:
        submit = config.submit
        settings.check_options(submit, _RESERVED, findings)
        _check_labels(submit, findings)
        for key, value, example in (("project", submit.project, "PROJECT"), ("zone", submit.zone, "us-west4-a")):
            if not value:
                findings.error("submit-setting", f"submit=cloud_tpu needs a {key}", f"set submit.{key}={example}")
        if device.kind == "tpu":
            tpu = settings.requested_tpu(config, device, findings)
            if tpu and not tpu.traits.runtime:
                message = f"the Cloud TPU API has no {tpu.family}, which Google offers through GKE"
                findings.error("submit-device", message, "set submit=kubernetes")
            _check_added_disk(submit, device.hosts, findings)
        else:
            message = f"submit=cloud_tpu rents a TPU, and the job is for a {device.kind.upper()}"
            findings.error("submit-device", message, "set device=tpu device.type=v5e-8")

        key = "output.dir" if config.output.dir else "output.root"
        output = config.output.dir or config.output.root
        if storage.is_remote(output) and not re.fullmatch(r"gs://[^][*?#\r\n]+", output):
            message = f"the TPU fetches its job with gcloud, which needs a gs:// address without []*?#, not {output}"
            findings.error("submit-unreachable", message, f"set {key}=gs://BUCKET/runs")

    def check_disk(self, job: Checked, findings: Findings) -> None:
        need = disk_need(job)
        declared = job.config.submit.disk
        if declared:
            settings.check_declared_disk(declared, need, findings)
            return
        if need.total <= _FREE_GIB * GIB:
            return
        message = f"the job needs up to {need}, and a TPU VM has 100 GiB, of which about {_FREE_GIB} are free"
        if job.plan.device.hosts == 1:
            fix = f"{_ADD_A_DISK}, and set submit.disk={need.gibibytes}G"
        else:
            fix = _USE_A_CLAIM
        findings.error(
            "disk-space", message, f"set cache.dir=gs://BUCKET/cache, from where large data is streamed; or {fix}"
        )

    def write(self, request: JobRequest) -> None:
        config = request.config
        submission = request.submission
        # A file of its own, so that no line of the user's can keep the script from deleting the TPU.
        lines = (f"# format: {FORMAT}", *settings.export_lines(config), *config.setup, "")
        local_files.write_text(submission.folder / SETUP, "\n".join(lines))
        _pack(submission.folder)
        for allocation in submission.allocations:
            renderer.write(
                allocation.folder / SCRIPT,
                "cloud_tpu.sh.j2",
                archive=f"{submission.files}/{ARCHIVE}",
                staged=allocation.files,
                name=allocation.name,
                project=config.project,
                zone=config.zone,
                hosts=request.device.hosts,
                command=request.command,
                file=request.file,
                agent=allocation.number if submission.agents else None,
                requirements=_REQUIREMENTS[request.device.engine],
                uv_version=_UV_VERSION,
                cancelled=CANCELLED,
            )
            local_files.write_json(allocation.folder / REQUEST, _queued_resource(request, allocation))

    def launches(self, request: JobRequest, allocations: Sequence[Allocation]) -> list[Launch]:
        return [Launch([allocation], _creation(request, allocation)) for allocation in allocations]

    def locate(self, request: JobRequest) -> dict[str, str]:
        config = request.config
        # A submission without the marker has a script that looks for none.
        return {
            "id": request.submission.name,
            "project": str(config.project),
            "zone": str(config.zone),
            "marker": CANCELLED,
        }

    def start(self, submission: Submission, launch: Launch) -> dict[str, str]:
        (allocation,) = launch.allocations
        if allocation.name in _states(submission):
            _delete(submission, allocation)  # a preempted TPU cannot be started again, and keeps its name and quota
        # Only now, since an earlier attempt that could not be deleted must still find that it was cancelled.
        host_markers = [name for name in storage.names_in(allocation.files) if _HOST_MARKER.fullmatch(name)]
        for name in (EXIT, CANCELLED, *host_markers):
            storage.delete(f"{allocation.files}/{name}")
        launch.command.run("check the project's TPU quota, and that submit.zone has this device.type")
        return {}

    def ask(self, submission: Submission) -> dict[int, Report]:
        states = _states(submission)
        reports = {}
        for allocation in submission.allocations:
            state = states.get(allocation.name)
            if ended := storage.fetch_json(f"{allocation.files}/{EXIT}"):
                reports[allocation.number] = _report_on_exit(ended["exit_code"], state["state"] if state else None)
            elif state:
                reports[allocation.number] = _report_on_hardware(state, submission)
        return reports

    def logs(self, submission: Submission, allocation: Allocation) -> list[Log]:
        return logs.stored_in(allocation.files)

    def free(self, submission: Submission, allocation: Allocation) -> None:
        _delete(submission, allocation)

    def cancel(self, submission: Submission) -> str | None:
        states = _states(submission)
        failures = Findings()
        delays = []
        for allocation in submission.allocations:
            if allocation.name in states:
                with failures.collecting():  # one that cannot be deleted must not keep the others billed
                    delays.append(_cancel(submission, allocation))
        failures.raise_if_refused()
        return next(filter(None, delays), None)


def _report_on_exit(code: int, hardware: str | None) -> Report:
    state = _STATES_BY_EXIT_CODE.get(code, "failed")
    detail = f"exit code {code}"
    if hardware is None:
        return Report(state, detail)
    if hardware == "ACTIVE":
        detail += "; the TPU is still there and billed: `runner cancel` deletes it"
    elif hardware != "DELETING":
        detail += _ADVICE_ON_QUOTA
    return Report(state, detail, "held" if hardware in _AT_REST else "leaving")


def _report_on_hardware(resource_state: dict[str, Any], submission: Submission) -> Report:
    hardware = resource_state["state"]
    state = _STATES.get(hardware, "queued")
    if state in ACTIVE:
        will_stop = submission.cancelled and "marker" in submission.handle
        remark = "; cancelled, and the TPU deletes itself once it has started" if will_stop else ""
        return Report(state, hardware + remark)
    # A preemption is the service's doing, and never deletes the request.
    if hardware == "DELETING" or resource_state.get("stateInitiator") == "USER":
        state = "cancelled"
    error = resource_state.get("failedData", {}).get("error", {}).get("message")
    detail = f"{hardware}: {error}" if error else hardware
    if hardware != "DELETING":
        detail += _ADVICE_ON_QUOTA
    return Report(state, detail, "held" if hardware in _AT_REST else "leaving")


def _cancel(submission: Submission, allocation: Allocation) -> str | None:
    is_marked = _mark_cancelled(submission, allocation)
    try:
        _delete(submission, allocation)
    except JobError:
        state = _states(submission).get(allocation.name)
        if not state:  # it has deleted itself meanwhile
            return None
        if not is_marked or state["state"] not in _BEING_SET_UP:
            raise
        return f"the TPU cannot be deleted while it is {state['state']}; once it has started, it deletes itself"
    return None


def _check_labels(submit: SubmitConfig, findings: Findings) -> None:
    for name, value in settings.as_text(submit.labels).items():
        if not (re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", name) and re.fullmatch(r"[a-z0-9_-]{0,63}", value)):
            message = f"submit.labels has {name}={value}, which Google Cloud does not take"
            findings.error("config-value", message, "use up to 63 lower case letters, digits, - and _")
    if submit.labels and "labels" in submit.options:
        findings.error("config-value", "submit.options.labels would replace submit.labels", "keep one of them")


def _check_added_disk(submit: SubmitConfig, hosts: int, findings: Findings) -> None:
    """`submit.disk` only states the size of a disk, which the job must attach and use."""
    attached = str(submit.options.get("data-disk") or "")
    is_writable = bool(attached) and "read-only" not in attached
    if hosts > 1 and (submit.disk or is_writable):
        message = f"a disk that can be written serves one host, and this TPU has {hosts} hosts"
        findings.error("disk-space", message, f"remove submit.disk and submit.options.data-disk; or {_USE_A_CLAIM}")
    elif submit.disk and not is_writable:
        reason = "its data-disk is read-only" if attached else "the job attaches none"
        message = f"submit.disk={submit.disk} is the size of an added disk, and {reason}"
        findings.error("disk-space", message, _ADD_A_DISK)
    elif submit.disk and not any("RUNNER_CACHE_DIR" in line for line in submit.setup):
        message = "the job attaches a disk, and its data would still go to the boot disk"
        findings.error("disk-space", message, "mount it and export RUNNER_CACHE_DIR in submit.setup")


def _queued_resource(request: JobRequest, allocation: Allocation) -> dict[str, Any]:
    """The queued resource in the API's own form, for those who create it without gcloud."""
    config = request.config
    tpu = accelerators.tpu_type(str(request.device.type))
    node = {
        "acceleratorType": tpu.cloud_name,
        "runtimeVersion": config.runtime or tpu.traits.runtime,
        "networkConfig": {"enableExternalIps": not config.options.get("internal-ips")},
        "metadata": {"startup-script": (allocation.folder / SCRIPT).read_text(encoding="utf-8")},
    }
    if config.service_account:
        node["serviceAccount"] = {"email": config.service_account}
    if config.labels:
        node["labels"] = settings.as_text(config.labels)
    spec = {"parent": f"projects/{config.project}/locations/{config.zone}", "nodeId": allocation.name, "node": node}
    resource: dict[str, Any] = {"tpu": {"nodeSpec": [spec]}}
    if config.spot:
        resource["spot"] = {}
    return resource


def _creation(request: JobRequest, allocation: Allocation) -> Command:
    config = request.config
    node = _queued_resource(request, allocation)["tpu"]["nodeSpec"][0]["node"]
    options: dict[str, str | bool] = {
        "node-id": allocation.name,
        "project": str(config.project),
        "zone": str(config.zone),
        "accelerator-type": node["acceleratorType"],
        "runtime-version": node["runtimeVersion"],
        "spot": config.spot,
        "service-account": config.service_account or False,
        "labels": ",".join(f"{name}={value}" for name, value in node.get("labels", {}).items()),
        "metadata-from-file": f"startup-script={SCRIPT}",  # relative, as gcloud would split a path at its commas
    }
    words = [*_GCLOUD, "create", allocation.name, *settings.long_options(options | config.options)]
    return Command(words, allocation.folder)


def _pack(folder: Path) -> None:
    """The staged job, and this very package laid out as in its wheel, since no index has it."""
    package = Path(__file__).resolve().parent.parent

    def without_bytecode(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.endswith("__pycache__") else entry

    with local_files.replacing(folder / ARCHIVE) as scratch, tarfile.open(scratch, "w:gz", dereference=True) as archive:
        for name in (*staged_files(folder), SETUP):
            archive.add(folder / name, name)
        archive.add(package, "package/runner", filter=without_bytecode)
        for name in ("conf", "requirements"):
            if not shipped(name).is_relative_to(package):
                archive.add(shipped(name), f"package/runner/{name}")


def _gcloud(submission: Submission, *words: str) -> Command:
    handle = submission.handle
    return Command([*_GCLOUD, *words, f"--project={handle['project']}", f"--zone={handle['zone']}"])


def _states(submission: Submission) -> dict[str, Any]:
    """Of the zone's queued resources, by name. To `describe`, a missing one would be an error like any other."""
    listed = json.loads(_gcloud(submission, "list", "--format=json").run() or "[]")
    return {resource["name"].rpartition("/")[2]: resource["state"] for resource in listed}


def _delete(submission: Submission, allocation: Allocation) -> None:
    fix = "a TPU cannot be deleted while it is PROVISIONING: try again later; otherwise check your rights"
    _gcloud(submission, "delete", allocation.name, "--force", "--quiet").run(fix)


def _mark_cancelled(submission: Submission, allocation: Allocation) -> bool:
    """Whether the startup script will learn that the job was cancelled."""
    if "marker" not in submission.handle:
        return False
    try:
        storage.put_text(f"{allocation.files}/{submission.handle['marker']}", json.dumps({"format": FORMAT}))
    except JobError:  # a bucket that cannot be written must not keep the TPU from being deleted
        return False
    return True
