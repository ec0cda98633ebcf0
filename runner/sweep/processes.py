"""Runs an agent's trials in processes of their own, so that a crash or a leak ends only that trial."""

import contextlib
import subprocess
import threading
import time
from pathlib import Path

from runner.config import jobfile, keys, stored
from runner.config.schema import JobConfig
from runner.findings import JobError, refusal
from runner.pipeline.records import key_of
from runner.pipeline.sizes import PREPARED_SPLITS
from runner.runs import logs
from runner.support import local_files, storage
from runner.support.environment import cores, module_command, users_variables
from runner.support.interruptions import EXIT_INTERRUPTED, EXIT_REFUSED, Interrupted, stop_requests
from runner.support.machine import inspect_machine
from runner.support.progress import Progress
from runner.sweep import space
from runner.sweep.agent import Agent
from runner.sweep.definition import Sweep, share_of
from runner.sweep.study import Study, Trial
from runner.sweep.trial import is_fault_of_the_machine
from runner.tracking.store import tracking_uri
from runner.workflow.check import Checked

_JOB = "job.yaml"
_SECONDS_BETWEEN_LOOKS = 4
_SECONDS_TO_END = 30
_SECONDS_FOR_OTHER_HOSTS = 60  # to record how a trial ended


class InputsChanged(Interrupted):
    pass


class _TrialProcess:
    def __init__(self, agent: Agent, number: int, config: JobConfig, variables: dict[str, str]) -> None:
        self.number = number
        self._agent = agent
        self._last_look = time.monotonic()
        self._published = ""
        study = agent.study
        job = f"{study.trial_name(number)}/{_JOB}"
        variables = _hand_over(config, study.local(job)) | variables
        self._log = f"{study.trial_name(number)}/{logs.name_for(agent.host, agent.hosts)}"
        if storage.is_remote(study.location):  # it goes on from an earlier attempt's
            local_files.write_text(study.local(self._log), storage.fetch_text(f"{study.location}/{self._log}"))

        command = [*module_command("runner"), "sweep-trial", study.location, str(study.local(job)), str(number)]
        with study.local(self._log).open("ab") as log:
            self._process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def exit_code(self) -> int | None:
        if self._process.poll() is None and time.monotonic() - self._last_look > _SECONDS_BETWEEN_LOOKS:
            self._publish_log()
            with contextlib.suppress(JobError):
                if self._agent.hosts > 1 and self._agent.has_moved_past(self.number):
                    self._abandon()
            self._last_look = time.monotonic()
        return self._process.returncode

    def _abandon(self) -> None:
        try:
            self._process.communicate(timeout=_SECONDS_TO_END)
        except subprocess.TimeoutExpired:  # it waits for peers that will not come
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        """Closing its input makes it save and stop."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._publish_log()

    def last_lines(self) -> list[str]:
        return self._text().strip().splitlines()[-10:] or [""]

    def _text(self) -> str:
        return storage.fetch_text(str(self._agent.study.local(self._log)))

    def _publish_log(self) -> None:
        location = self._agent.study.location
        if storage.is_remote(location) and (text := self._text()) != self._published:
            with contextlib.suppress(JobError):
                storage.put_text(f"{location}/{self._log}", text)
                self._published = text


def run_trials(sweep: Sweep, agent: Agent, progress: Progress) -> None:
    running: dict[int, _TrialProcess] = {}  # by slot
    has_more = True
    with stop_requests() as stop:
        try:
            while not (stop.is_set() or agent.is_dismissed):
                free = [slot for slot in range(sweep.config.sweep.parallel) if slot not in running]
                if free and has_more:
                    trial = agent.next_trial([process.number for process in running.values()], stop)
                    has_more = trial is not None
                    if trial and (process := _start(sweep, agent, trial, free[0], progress)):
                        running[free[0]] = process
                    continue
                if not running:
                    return
                for slot, process in list(running.items()):
                    if (code := process.exit_code()) is not None:
                        running.pop(slot).close()
                        _settle(process, code, agent, stop)
                        _announce(agent.study, process.number, progress)
                        has_more = True
                stop.wait(0.2)
        finally:
            for process in running.values():
                process.close()
    raise Interrupted("the sweep was stopped")


def _start(sweep: Sweep, agent: Agent, trial: Trial, slot: int, progress: Progress) -> _TrialProcess | None:
    """None if the trial is refused."""
    study = agent.study
    assert trial.values is not None
    reason = sweep.refusals.get(trial.number)
    try:
        config = None if reason else _job_of(trial, sweep, study, progress)
    except JobError as error:
        if is_fault_of_the_machine(error, trial.values):
            raise
        config = None
        reason = str(error)
    if config is None:
        study.record(trial.number, "refused", detail=str(reason))
        _announce(study, trial.number, progress)
        return None

    progress.say(f"trial {trial.number} starts: {' '.join(space.as_overrides(trial.values))}")
    return _TrialProcess(agent, trial.number, config, _share_of_machine(sweep.config.sweep.parallel, slot))


def _job_of(trial: Trial, sweep: Sweep, study: Study, progress: Progress) -> JobConfig:
    values = dict(trial.values or {})
    chooses_model = values.keys() & {"model", "model.kind", "model.encoder"}
    if study.is_from_scratch and sweep.config.model.encoder == "auto" and not chooses_model:
        values["model.encoder"] = "null"
    job = sweep.check(values, progress)
    if changed := sweep.changed_since_start(job):
        what = " and ".join(changed)
        raise InputsChanged(f"{what} changed during the sweep, and later trials would not compare unless you undo that")

    if sweep.owns_disk:
        _remove_other_records(job)
    parent = study.settings.get("mlflow_run_id")
    placed = {
        "output": job.config.output.model_copy(update={"dir": study.trial_dir(trial.number)}),
        "tracking": job.config.tracking.model_copy(update={"parent": parent, "register_as": None}),
    }
    return _like_the_first(job, study, trial.number).model_copy(update=placed)


def _remove_other_records(job: Checked) -> None:
    """Those of another fold or size, say. The bucket keeps them."""
    if not job.cache.is_remote:
        return
    needed = {key_of(job.splits[name], name, job.plan) for name in PREPARED_SPLITS if job.splits[name]}
    for folder in job.cache.local.glob("prepared/*/"):
        if folder.name not in needed:
            local_files.remove(folder)


def _share_of_machine(parallel: int, slot: int) -> dict[str, str]:
    """As variables."""
    if parallel == 1:
        return {}
    threads = users_variables().get("TF_NUM_INTRAOP_THREADS") or str(max(1, cores() // parallel))
    gpus = share_of(inspect_machine(), parallel, slot).gpus
    return {"TF_NUM_INTRAOP_THREADS": threads, "CUDA_VISIBLE_DEVICES": ",".join(gpu.id for gpu in gpus)}


def _hand_over(config: JobConfig, file: Path) -> dict[str, str]:
    """Writes the job for the trial's process, and returns that process's environment."""
    tree = stored.declared(config)
    keys.drop(tree, "sweep")
    keys.drop(tree, "tracking.uri")  # it may hold a password
    local_files.write_text(file, jobfile.dump(tree | {"name": config.name}))
    return users_variables() | {"MLFLOW_TRACKING_URI": tracking_uri(config.tracking)}


def _like_the_first(job: Checked, study: Study, number: int) -> JobConfig:
    """A study that was begun before there were presets goes on with the recipe that it had."""
    config = job.config
    plan = study.first_plan
    if number == 0 or plan is None:
        return config
    if config.train.preset == "auto" and "preset" not in plan.reasons and job.plan.preset != plan.preset:
        train = config.train.model_copy(update={"preset": plan.preset})
        return config.model_copy(update={"train": train})
    return config


def _settle(process: _TrialProcess, code: int, agent: Agent, stop: threading.Event) -> None:
    """Records a crash, which the trial's own process could not. If the trial stays open, the agent ends."""
    study = agent.study
    number = process.number
    if study.outcome(number) or stop.is_set():
        return
    if agent.hosts > 1 and agent.has_moved_past(number):
        return
    if code == EXIT_REFUSED:
        message = f"this machine cannot run trial {number}, which stays open"
        raise refusal("sweep-resources", message, "mend that, and start the sweep again", process.last_lines())
    if code not in (0, EXIT_INTERRUPTED):
        study.record(number, "crashed", detail=f"exit code {code}: {process.last_lines()[-1][:200]}")
        return

    deadline = time.monotonic() + _SECONDS_FOR_OTHER_HOSTS
    while agent.hosts > 1 and time.monotonic() < deadline and not stop.wait(1):
        if agent.has_moved_past(number):
            return
    stop.set()


def _announce(study: Study, number: int, progress: Progress) -> None:
    if outcome := study.outcome(number):
        result = f"{study.settings['metric']} {outcome.score:.4f}" if outcome.state == "finished" else outcome.detail
        progress.say(f"trial {number} {outcome.state}: {result}")
