"""All that one agent does for a sweep. The one that ends its last trial sums it up."""

import contextlib
from collections.abc import Iterator

from runner.findings import Finding, JobError, cause
from runner.support.interruptions import Interrupted
from runner.support.progress import Progress
from runner.sweep.agent import LOCAL, Leader
from runner.sweep.definition import Sweep
from runner.sweep.parent import ParentRun
from runner.sweep.processes import run_trials
from runner.sweep.study import Study
from runner.sweep.summary import write_summary


def lead(sweep: Sweep, study: Study, name: str, progress: Progress, hosts: int = 1) -> None:
    agent = Leader(sweep, study, name, hosts)
    with agent.working():
        parent = _open_parent(sweep, study, progress)
        try:
            run_trials(sweep, agent, progress)
        except BaseException as error:
            if parent and name == LOCAL:  # a submitted sweep goes on without one of its agents
                with study.turn(), _warning_of_outage(progress):
                    parent.set_status("KILLED" if isinstance(error, Interrupted) else "FAILED")
            raise

        with study.turn():
            if study.open_trials():
                return
            write_summary(sweep, study)
            if parent:
                with _warning_of_outage(progress):
                    parent.end()


def _open_parent(sweep: Sweep, study: Study, progress: Progress) -> ParentRun | None:
    tracking = sweep.config.tracking
    if tracking.offline:
        return None
    with study.turn(), _warning_of_outage(progress) if tracking.optional else contextlib.nullcontext():
        parent = ParentRun(study, tracking)
        parent.set_status("RUNNING")
        return parent
    return None


@contextlib.contextmanager
def _warning_of_outage(progress: Progress) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the folder has everything
        reason = error.findings[0].message if isinstance(error, JobError) else cause(error)
        progress.report(Finding("tracking-down", "warning", f"MLflow lacks how the sweep stands: {reason}"))
