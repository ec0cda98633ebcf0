"""`runner status` and `cancel`."""

import contextlib
from typing import Any, NamedTuple

from runner.findings import Finding, JobError, refusal
from runner.runs.folder import RESULT
from runner.submit import record
from runner.submit.record import Point, Submission
from runner.submit.target import ACTIVE, Report, State
from runner.submit.targets import TARGETS
from runner.support import storage
from runner.support.digests import digest
from runner.support.parallel import in_threads
from runner.support.progress import Progress
from runner.sweep import space
from runner.sweep.location import holds_a_sweep
from runner.sweep.study import DUPLICATE, Study, Trial

# Several are in the first of these states that any of them is in.
_PRECEDENCE: tuple[State, ...] = ("running", "queued", "staged", "cancelled", "interrupted", "failed", "finished")


class RunStatus(NamedTuple):
    dir: str
    state: str  # a State; or for a trial, `refused` or `pruned`
    detail: str
    steps: int
    metrics: dict[str, float]
    overrides: tuple[str, ...]
    chip_hours: float


class Status(NamedTuple):
    state: State
    runs: list[RunStatus]
    reports: dict[int, Report]  # by allocation
    study: Study | None = None

    @property
    def chip_hours(self) -> float:
        return round(sum(run.chip_hours for run in self.runs), 4)


def submission_at(location: str) -> Submission:
    location = storage.absolute(location)
    submission = record.find(location)
    if not submission:
        message = f"nothing was submitted from {location}"
        raise refusal("run-missing", message, "give the folder that `runner submit` printed")
    if submission.target not in TARGETS:
        message = f"{location} went to an unknown target, {submission.target}"
        raise refusal("run-format", message, "upgrade this package")
    return submission


def reports_on(submission: Submission) -> dict[int, Report]:
    if not submission.handle:
        return {}
    reports = TARGETS[submission.target].ask(submission)
    for number in submission.due:
        report = reports.get(number, Report("staged"))
        if report.state not in ACTIVE:
            reports[number] = Report("interrupted", "it has not been started", report.remains)
    return reports


def active_state(submission: Submission) -> State | None:
    """`running` or `queued`, if any of its allocations is."""
    states = {report.state for report in reports_on(submission).values()}
    return next((state for state in _PRECEDENCE if state in states and state in ACTIVE), None)


def status_of(submission: Submission) -> Status:
    # The target first: a job that ends between the two questions has then written its result.
    reports = reports_on(submission)
    if submission.agents:
        return _status_of_sweep(submission, reports)
    runs = []
    for number, point in enumerate(submission.points or [Point(overrides=())]):
        location = f"{submission.location}/{number}" if submission.points else submission.location
        result = storage.fetch_json(f"{location}/{RESULT}")
        report = _settle(submission, reports.get(number), result)
        state = "refused" if point.refusal else report.state
        runs.append(_run_status(location, state, point.refusal or report.detail, point.overrides, result))
    states = {run.state for run in runs}
    return Status(next(state for state in _PRECEDENCE if state in states), runs, reports)


def _run_status(
    location: str, state: str, detail: str, overrides: tuple[str, ...], result: dict[str, Any]
) -> RunStatus:
    steps = result.get("steps", 0)
    return RunStatus(location, state, detail, steps, result.get("metrics", {}), overrides, result.get("chip_hours", 0))


def _status_of_sweep(submission: Submission, reports: dict[int, Report]) -> Status:
    study = Study(submission.location) if holds_a_sweep(submission.location) else None
    overall = _state_of_sweep(submission, reports, study)
    trials = [trial for trial in study.trials() if trial.values] if study else []
    runs = []
    if study:
        results = in_threads(study.result_of, [trial.number for trial in trials], mostly_waits=True)
        for trial, result in zip(trials, results, strict=True):
            state, detail = _state_of_trial(trial, reports, overall)
            overrides = tuple(space.as_overrides(trial.values or {}))
            runs.append(_run_status(study.trial_dir(trial.number), state, detail, overrides, result))

    for number in range(len(trials), len(submission.points)):  # that no agent has come to yet
        point = submission.points[number]
        location = study.trial_dir(number) if study else f"{submission.location}/trial-{number:03d}"
        state = "refused" if point.refusal else _state_of_waiting(overall)
        runs.append(_run_status(location, state, point.refusal or "", point.overrides, {}))
    return Status(overall, runs, reports, study)


def _state_of_sweep(submission: Submission, reports: dict[int, Report], study: Study | None) -> State:
    states = {report.state for number, report in reports.items() if number < submission.agents}
    if "running" in states:
        return "running"
    if study and study.is_summed_up:  # an agent that is still queued will find nothing to do
        return "finished" if study.has_best else "failed"
    if "queued" in states:
        return "queued"
    if not submission.handle:
        return "staged"
    if submission.cancelled:
        return "cancelled"
    return next((state for state in _PRECEDENCE if state in states - {"finished"}), "interrupted")


def _state_of_trial(trial: Trial, reports: dict[int, Report], overall: State) -> tuple[str, str]:
    if outcome := trial.outcome:
        if outcome.state == DUPLICATE:
            return "refused", "an earlier trial had the same values"
        return outcome.state.replace("crashed", "failed"), outcome.detail
    if any(str(number) == trial.agent and report.state == "running" for number, report in reports.items()):
        return "running", f"on agent {trial.agent}"
    return _state_of_waiting(overall), ""


def _state_of_waiting(overall: State) -> State:
    if overall in ACTIVE:
        return "queued"
    return "interrupted" if overall == "failed" else overall


def mark_of(result: dict[str, Any]) -> str:
    """It changes as soon as another attempt writes the result."""
    return digest([result.get(name) for name in ("status", "steps", "seconds")])


def _settle(submission: Submission, report: Report | None, result: dict[str, Any]) -> Report:
    """The target knows whether the job still runs. The run folder knows how far it got."""
    written = result.get("status")
    detail = report.detail if report else ""
    if report and report.state in ACTIVE:
        return report
    if report and report.state != "finished" and submission.earlier_result == mark_of(result):
        return Report("cancelled", detail) if submission.cancelled else report
    if written == "finished" and not (report and report.state == "failed"):
        return Report("finished", detail)
    if not submission.handle:
        return Report("staged", "written, and not submitted")
    if submission.cancelled and written != "failed":
        return Report("cancelled", detail)
    if written == "failed":
        return Report("failed", "; ".join(filter(None, (result.get("reason"), detail))))
    if report and report.state != "finished":
        return report
    if written:
        return Report("interrupted", "the job is gone, and the run is unfinished")
    return Report("failed", "the job ended before training began")


def cancel_job(submission: Submission, progress: Progress | None = None) -> bool:
    """Whether the job was still queued or running. `progress` hears of what could not be freed yet."""
    if not submission.handle:
        return False
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(JobError, OSError):  # a folder that cannot be written must not keep it billed
            stack.enter_context(record.turn_at(submission.location))
            submission = submission_at(submission.location)
        states = {report.state for report in reports_on(submission).values()}
        if not states.isdisjoint((*ACTIVE, "interrupted")):  # first, or a watcher might start it again
            with contextlib.suppress(JobError, OSError):
                submission.replace(cancelled=True, due=()).save()
        delay = TARGETS[submission.target].cancel(submission)
    if delay and progress:
        fix = f"check later with `runner status {submission.location}` that it is gone"
        progress.report(Finding("submit-failed", "warning", delay, fix))
    return not states.isdisjoint(ACTIVE)
