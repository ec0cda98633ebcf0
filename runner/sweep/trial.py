"""What a trial's own process does."""

import contextlib
import functools
import math
import signal
import time
from collections.abc import Iterable

from runner.config.compose import load_config
from runner.findings import JobError, refusal
from runner.runs.claim import working_copy
from runner.runs.folder import PLAN
from runner.support import local_files, storage
from runner.support.child import stop_with_parent
from runner.support.interruptions import Interrupted, TrainingFailed
from runner.support.progress import Progress, Relay
from runner.sweep.study import Study
from runner.workflow.check import Checked, check_quickly
from runner.workflow.train.launch import Trained, launch

_FAULTS_OF_THE_MACHINE = {"installation", "storage-unreachable", "tracking-unreachable", "run-folder", "cluster-config"}
_FAULTS_OF_ITS_DEVICES = {"device-missing", "device-engine", "device-precision", "device-replicas"}
_SECONDS_BETWEEN_TRIES = 2


def is_fault_of_the_machine(error: JobError, swept_keys: Iterable[str]) -> bool:
    """Such a refusal is no outcome. Or one broken machine would use up all the trials within minutes."""
    faults = set(_FAULTS_OF_THE_MACHINE)
    if not any(key.lstrip("+").startswith("device") for key in swept_keys):
        faults |= _FAULTS_OF_ITS_DEVICES
    return any(finding.severity == "error" and finding.code in faults for finding in error.findings)


class _Pruning(Relay):
    def __init__(self, study: Study, number: int, inner: Progress) -> None:
        super().__init__(inner)
        self._study = study
        self._number = number
        self._trial = study.trial(number)
        self.reason = ""

    @functools.cached_property
    def _epochs(self) -> int:
        """With train.minutes, the check only guessed them."""
        return int(storage.fetch_json(f"{self._study.trial_dir(self._number)}/{PLAN}")["epochs"])

    def validated(self, epoch: int, metrics: dict[str, float]) -> None:
        if self.reason or not self._study.settings["prune"]:
            return
        with contextlib.suppress(JobError):  # a bucket that fails for a moment must not end the training
            self._trial.report(metrics.get(self._study.settings["metric"], math.nan), epoch)
            # The first fifth is mostly warm-up, and after the last epoch there is nothing left to save.
            if self._epochs // 5 < epoch < self._epochs and self._trial.should_prune():
                self.reason = f"below the median after epoch {epoch}"
                signal.raise_signal(signal.SIGTERM)  # on which all the run's workers stop together


def run_trial(location: str, job_file: str, number: int, progress: Progress) -> None:
    """Records the outcome in the study. If this process dies instead, its agent records that."""
    stop_with_parent()
    study = Study(location)
    if study.outcome(number):
        return
    pruning = _Pruning(study, number, progress)
    try:
        _train_and_record(job_file, study, number, pruning)
    finally:
        _remove_working_copy(job_file, study, number)


def _remove_working_copy(job_file: str, study: Study, number: int) -> None:
    """Those of a long sweep in a bucket would fill the disk."""
    if storage.is_remote(study.location) and study.outcome(number):
        copy = working_copy(study.trial_dir(number), load_config(job_file))
        assert copy
        local_files.remove(copy)


def _train_and_record(job_file: str, study: Study, number: int, pruning: _Pruning) -> None:
    try:
        job = check_quickly(load_config(job_file), pruning)
        trained = _train_when_free(job, study, number, pruning)
        if trained and trained.is_chief:
            metric = study.settings["metric"]
            metrics = trained.folder.finished_result()["metrics"]
            if metric not in metrics:
                raise refusal("sweep-metric", f"the trial has no {metric}", "see the findings in its log")
            study.record(number, "finished", metrics[metric])
    except Interrupted:
        if not pruning.reason:
            raise
        study.record(number, "pruned", detail=pruning.reason)
    except JobError as error:
        if not is_fault_of_the_machine(error, study.noted(number, "values")):
            study.record(number, "refused", detail=str(error))
        raise
    except TrainingFailed as error:
        study.record(number, "crashed", detail=str(error))
        raise


def _train_when_free(job: Checked, study: Study, number: int, progress: Progress) -> Trained | None:
    """After a kill, the trial's earlier process may still be saving, or may even finish it."""
    while not study.outcome(number):
        try:
            return launch(job, False, progress)
        except JobError as error:
            if error.findings[0].code != "run-locked":
                raise
            if job.plan.device.workers > 1:  # they can connect only once in a process
                raise Interrupted(error.findings[0].message) from error
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return None
