"""`runner prepare` on a cluster: `submit.workers` machines without accelerators all run it, and so share the work."""

import contextlib
import os

from runner.config import stored
from runner.config.schema import JobConfig
from runner.findings import Findings, JobError, refusal
from runner.models.encoders.published import find_encoder
from runner.plan import recipe
from runner.plan.device import plan_device
from runner.plan.sections import Device
from runner.runs.folder import RESULT, RunFolder
from runner.submit import reach, record, settings, submitter
from runner.submit.staged_files import stage_config
from runner.submit.status import status_of
from runner.submit.submitter import Manner, Submitted
from runner.submit.target import ACTIVE, DECLARED, Amount, JobRequest, Resources
from runner.support import storage
from runner.support.digests import digest
from runner.support.machine import Machine
from runner.support.progress import Progress

# The size of the data is not known yet. More machines serve better than more cores, of which Python can use only a few.
_CPUS = Amount(4, "for decoding")
_MEMORY = Amount(16 * 1024, "for the survey of about two million samples")
_DISK_GIB = 10


def submit_preparation(config: JobConfig, manner: Manner, progress: Progress) -> Submitted:
    """Nothing of the data is read here. The workers' log has what the check finds."""
    target = submitter.target_of(config)
    config = target.configured(config)
    submit = config.submit
    location = _location(config)
    machines = _cpu_machines(submit.workers)

    findings = Findings()
    # The records are made for the device that will train, so the staged job still declares that.
    trained_on = plan_device(config, Machine(), {}, Findings())
    bare = config.model_copy(update={"submit": submit.model_copy(update={"options": {}})})
    with findings.collecting():
        target.check(bare, machines, findings)
    offline = config.tracking.model_copy(update={"offline": True})
    reach.check_reach(config.model_copy(update={"tracking": offline}), target, findings)
    if not reach.shares_cache(config, target):
        message = f"submit={submit.kind} shares no cache with this machine, so what it prepares would be lost"
        findings.error("submit-unreachable", message, "set cache.dir=gs://BUCKET/cache, or a folder on a volume claim")
    findings.raise_if_refused()

    earlier = record.find(location)
    if earlier and earlier.handle and not manner.dry_run:
        if status_of(earlier).state in ACTIVE:
            raise refusal("run-locked", f"{location} is preparing this data already", "wait for it, or cancel it")
        RunFolder(location).remove(RESULT)
    if target.shares_disk:
        _fetch_encoder(config, trained_on)

    submission = submitter.new_submission(config, location)
    settled = {"output.dir": location, "device.kind": trained_on.kind}
    stage_config(config, settled, submission.folder, target)
    request = JobRequest(
        submission=submission,
        config=submit.model_copy(update={"node_selector": submit.node_selector if trained_on.kind == "cpu" else {}}),
        device=machines,
        resources=Resources(
            Amount(submit.cpus, DECLARED) if submit.cpus else _CPUS,
            Amount(settings.mebibytes(submit.memory), DECLARED) if submit.memory else _MEMORY,
        ),
        disk_gib=_DISK_GIB,
        only_prepares=True,
    )
    with submitter.turn_for(location, manner):
        return submitter.hand_over(request, manner, progress)


def _location(config: JobConfig) -> str:
    """A folder for the staged job, the log and the outcome, beside the runs."""
    root = config.output.root
    if config.output.dir and "root" not in config.output.model_fields_set:
        root = os.path.dirname(config.output.dir.rstrip("/"))
    if not storage.is_remote(root):
        root = os.path.abspath(root)
    declared = stored.declared(config)
    name = digest([declared.get(key) for key in ("task", "data", "device", "cache")])
    return f"{root.rstrip('/')}/prepare-{name[:8]}"


def _cpu_machines(count: int) -> Device:
    return Device(
        kind="cpu",
        type=None,
        replicas=count,
        workers=count,
        hosts=1,
        layout="channels_last",
        precision="float32",
        jit=False,
        steps_per_call=1,
    )


def _fetch_encoder(config: JobConfig, device: Device) -> None:
    """Into the cache that the nodes share, as they may have no internet. If it is needed and missing, they say so."""
    name = config.model.encoder
    if name == "auto":
        name = recipe.PRESETS[recipe.preset_for(config.train.preset, device)].encoder
    if name and config.model.kind != "custom":
        with contextlib.suppress(JobError):
            find_encoder(name, config)
