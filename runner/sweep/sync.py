"""`runner sync` for a sweep's folder: its trials, under one parent run."""

from collections.abc import Sequence

from runner.findings import refusal
from runner.runs.folder import CHECKPOINTS, PLAN, RunFolder
from runner.support import storage
from runner.sweep.parent import ParentRun
from runner.sweep.study import Study
from runner.tracking import mirror
from runner.workflow.stored_data import stored_config


def sync_sweep(location: str, overrides: Sequence[str]) -> list[mirror.Mirror]:
    study = Study(storage.absolute(location))
    started = [trial for trial in study.trials() if storage.exists(f"{study.trial_dir(trial.number)}/{PLAN}")]
    if not started:
        raise refusal("run-folder", f"no trial in {location} has begun to train", "run the sweep first")
    folders = [RunFolder(study.trial_dir(trial.number)) for trial in started]
    for folder in folders:
        folder.pull(leave_out=(CHECKPOINTS,))

    tracking = mirror.with_its_store(folders[0], stored_config(folders[0], overrides).tracking)
    with study.turn():
        parent = ParentRun(study, tracking.model_copy(update={"parent": None}))
    of_trials = tracking.model_copy(update={"parent": parent.run_id, "register_as": None})
    synced = [
        mirror.sync(folder, of_trials, is_over=trial.outcome is not None)
        for trial, folder in zip(started, folders, strict=True)
    ]
    with study.turn():
        if study.is_summed_up:
            parent.end()
    return synced
