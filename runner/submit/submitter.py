"""`runner submit`: checks a job for its target, stages it, and hands it over."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.findings import Findings, JobError, refusal
from runner.plan.device import plan_device
from runner.runs.folder import RESULT
from runner.runs.identity import Identity
from runner.submit import programs, reach, record, run_location, settings, start_up, status
from runner.submit.disk import disk_need
from runner.submit.record import Submission
from runner.submit.staged_files import fetch_staged_files, stage
from runner.submit.target import ACTIVE, JobRequest, Target
from runner.submit.targets import TARGETS
from runner.support import digests, storage
from runner.support.machine import Cluster, Machine
from runner.support.progress import Progress
from runner.sweep.agent import farewell_of
from runner.workflow.check import Checked, check_fully, check_quickly, check_with_compiler


class Manner(NamedTuple):
    """The command's flags."""

    quick: bool = False
    fresh: bool = False
    dry_run: bool = False
    watch: bool = False


class Submitted(NamedTuple):
    request: JobRequest
    is_needed: bool  # False if the job had already finished

    @property
    def command(self) -> str:
        """What starts it, as it would be typed."""
        submission = self.request.submission
        launches = TARGETS[submission.target].launches(self.request, submission.allocations)
        return "\n".join(str(launch.command) for launch in launches)


def target_of(config: JobConfig) -> Target:
    if config.submit.kind not in TARGETS:
        choices = " or ".join(f"submit={kind}" for kind in TARGETS)
        fix = f"set {choices}; on this machine, use `runner train`"
        raise refusal("submit-setting", "the job names no target", fix)
    return TARGETS[config.submit.kind]


def check(config: JobConfig, manner: Manner, progress: Progress) -> Checked:
    """Plans for the target's workers and devices. What this machine has plays no part."""
    target = target_of(config)
    findings = Findings()
    config = target.configured(config if manner.dry_run else target.fitted(config))
    if config.cache.data_version:  # of an earlier submission
        config = config.model_copy(update={"cache": config.cache.model_copy(update={"data_version": None})})
    workers = config.submit.workers
    machine = _target_machine(workers)

    # Needs no data, so these are refused before any is read or fetched.
    device_findings = Findings()
    device = plan_device(config, machine, {}, device_findings)
    for finding in device_findings:
        if finding.severity == "error" and finding.code != "pod-paths":
            findings.append(finding)
    if device.kind == "tpu" and workers not in (1, device.hosts):
        raise refusal("submit-device", "a TPU gets one process on each of its hosts", "set submit.workers=1")
    settings.check_shared(config.submit, device, findings)
    with findings.collecting():
        target.check(config, device, findings)
    reach.check_reach(config, target, findings)
    findings.raise_if_refused()

    if config.device.kind == "auto" and device.kind == "cpu":
        findings.note("submit-device", "the job declares no device, so it asks for no GPU", "set device=gpu for one")
    with findings.refusing():
        job = check_quickly(config, progress, machine)
        target.check_disk(job, findings)
        start_up.check_start_up(job, target, findings)
    findings.raise_if_refused()

    if not manner.quick:
        with findings.refusing():
            if device.kind == "tpu":
                job, _ = check_with_compiler(job, progress)
            else:
                job = check_fully(job)
    job.findings.extend(findings)
    return job


def _target_machine(workers: int) -> Machine:
    if workers == 1:
        return Machine()
    addresses = tuple(f"worker-{index}" for index in range(workers))
    return Machine(cluster=Cluster(addresses), tpu_hosts=workers)


def request_for(job: Checked, submission: Submission, may_ask: bool) -> JobRequest:
    resources = TARGETS[submission.target].resources(job, may_ask)
    return JobRequest(submission, job.config.submit, job.plan.device, resources, disk_need(job).gibibytes)


def new_submission(config: JobConfig, location: str, identity: Identity | None = None) -> Submission:
    rented = [config.submit.model_dump(exclude={"restarts"}), config.device.model_dump()]
    digest = digests.digest(identity.keys(), rented) if identity else ""
    return Submission(target=config.submit.kind, name=name_for(location), location=location, identity=digest)


def submit_run(job: Checked, manner: Manner, progress: Progress) -> Submitted:
    if manner.fresh and not manner.dry_run:  # before an earlier run is set aside
        programs.require(target_of(job.config).program)
    location = run_location.place_run(job, manner.fresh, manner.watch, progress)
    submission = new_submission(job.config, location, job.identity)
    with turn_for(location, manner):
        if active := run_location.joinable(submission, manner.watch and not manner.fresh):
            return rejoin(request_for(job, active, may_ask=True), progress)
        if not (manner.fresh and manner.dry_run):  # which must not set a run aside
            run_location.check_usable(job, location, manner.fresh, progress)

        if not manner.fresh and run_location.is_finished(job, location):
            progress.say(f"{location} has already finished")
            return Submitted(request_for(job, record.find(location) or submission, may_ask=False), is_needed=False)
        stage(job, submission, target_of(job.config))
        return hand_over(request_for(job, submission, may_ask=not manner.dry_run), manner, progress)


def turn_for(location: str, manner: Manner) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if manner.dry_run else record.turn_at(location)


def rejoin(request: JobRequest, progress: Progress) -> Submitted:
    """Writes what a restart needs, from the files that the active job was staged with."""
    submission = request.submission
    progress.say(f"{submission.location} is with {submission.target} already")
    fetch_staged_files(submission)
    TARGETS[submission.target].write(request)
    return Submitted(request, is_needed=True)


def hand_over(request: JobRequest, manner: Manner, progress: Progress) -> Submitted:
    """Writes the target's files, and unless it is a dry run starts the job. Within the submission's turn."""
    staged = request.submission
    target = TARGETS[staged.target]
    target.write(request)
    earlier = record.find(staged.location)
    if not (earlier and earlier.handle):  # `status` and `logs` need that one until another has started
        staged.save()
    if manner.dry_run:
        return Submitted(request, is_needed=True)

    programs.require(target.program)
    if earlier and earlier.handle:
        _clear_away(earlier, staged)
    if storage.is_remote(staged.location):
        storage.upload(staged.folder, staged.files)
    earlier_result = status.mark_of(storage.fetch_json(f"{staged.location}/{RESULT}"))
    located = staged.replace(handle=target.locate(request), earlier_result=earlier_result)
    record.add_to_index(staged.location)
    try:
        submission = start(replace(request, submission=located), range(len(staged.allocations)), progress)
    except JobError:
        with contextlib.suppress(JobError):
            _take_back(located, earlier)
        raise
    return Submitted(replace(request, submission=submission), is_needed=True)


def _clear_away(earlier: Submission, new: Submission) -> None:
    """Once the record is replaced, nothing could find what is left of the earlier submission."""
    reports = status.reports_on(earlier).values()
    if earlier.agents > new.agents or any(report.remains for report in reports):
        TARGETS[earlier.target].cancel(earlier)


def _take_back(submission: Submission, earlier: Submission | None) -> None:
    """A command that fails, as when the network does, may have started the job all the same."""
    if status.active_state(submission):
        return
    if earlier and earlier.handle:
        earlier.save()
    else:
        submission.withdraw()


def start(request: JobRequest, numbers: Collection[int], progress: Progress) -> Submission:
    """Starts those allocations, unless the target has them already. Refuses if it takes none."""
    target = TARGETS[request.submission.target]
    active = {number for number, report in target.ask(request.submission).items() if report.state in ACTIVE}
    wanted = [allocation for allocation in request.submission.allocations if allocation.number in numbers]
    due = [allocation for allocation in wanted if allocation.number not in active]
    # First, so that whatever a kill leaves running can be found, and whatever it leaves out is started later.
    others = set(request.submission.due) - set(numbers)
    submission = request.submission.replace(due=(*others, *(allocation.number for allocation in due)))
    submission.save()

    failures = Findings()
    for launch in target.launches(request, due) if due else ():
        started = {allocation.number for allocation in launch.allocations}
        with failures.collecting():
            if submission.agents:
                for number in started:
                    storage.delete(farewell_of(submission.location, str(number)))
            handle = submission.handle | target.start(submission, launch)
            submission = submission.replace(handle=handle, due=tuple(set(submission.due) - started))
            submission.save()
    if set(numbers) <= set(submission.due):
        failures.raise_if_refused()
    for failure in failures:
        progress.report(replace(failure, severity="warning", message=f"not all agents have started: {failure.message}"))
    return submission


def name_for(location: str) -> str:
    """One that every target takes: lower case, starting with a letter, with room for a worker's number."""
    folder_name = location.rpartition("/")[2]
    words = re.sub(r"[^a-z0-9]+", "-", folder_name.lower())[:30].strip("-")
    return "-".join(filter(None, ("runner", words, digests.digest(location)[:8])))
