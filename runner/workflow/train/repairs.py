"""Rebuilds what a run folder has lost, where the job or the folder's other files hold the same."""

import contextlib

from runner.data.sample import SPLITS
from runner.data.splits.split import Split
from runner.engine import load_engine
from runner.findings import Finding, JobError, refusal
from runner.inference.predictor import Predictor
from runner.models.weights import load_weights
from runner.plan.schema import Plan
from runner.runs import folder as names
from runner.runs.folder import RunFolder
from runner.support import local_files
from runner.support.progress import Progress
from runner.version import __version__
from runner.workflow.check import Ready
from runner.workflow.export_process import exported
from runner.workflow.train import split_ids


def stored_splits(folder: RunFolder, plan: Plan, job: Ready, progress: Progress) -> dict[str, Split]:
    stored = {}
    for name in SPLITS:
        with contextlib.suppress(JobError):
            stored[name] = list(folder.split(name))
    kept = split_ids.splits_by_id(stored, job)
    lost = [name for name in SPLITS if name not in kept]
    if not lost:
        return {name: kept[name] for name in SPLITS}

    current = split_ids.ids_of(job.splits)
    agrees = all(current[name] == split.ids for name, split in kept.items())
    has_same_sizes = all(len(current[name]) == plan.splits[name] for name in lost)
    # With one split lost, the others settle it. With more, only the release that made them can be trusted.
    release = folder.read_if_sound(names.RESULT).get("versions", {}).get("runner")
    is_settled = len(lost) == 1 or release == __version__
    files = " and ".join(f"{names.SPLITS}/{name}.json" for name in lost)
    if not (agrees and has_same_sizes and is_settled):
        raise refusal("run-damaged", f"{folder} has lost {files}", names.START_ANEW)
    folder.write_splits(job.splits)
    _report(f"{files} had to be rebuilt from the data", progress)
    return job.splits


def mend_finished(folder: RunFolder, plan: Plan, job: Ready, progress: Progress) -> bool:
    """False if the model is lost, and has to come from the last checkpoint again."""
    try:
        folder.config()
    except JobError:
        folder.write_config(job.config)
        _report(f"{names.CONFIG} had to be written again", progress)

    try:
        weights = folder.weights()
        plan = plan.replace(targets=folder.finished_plan().targets)
    except JobError as error:
        _report(f"{error.findings[0].message}; so the model is exported again from the last checkpoint", progress)
        return False

    try:
        folder.verify(names.KERAS_MODEL)
        Predictor.load(folder)
    except JobError:
        network = load_engine(plan.engine).step(plan.on_host()).network
        if not load_weights(network, weights):
            return False
        with local_files.staging(folder.path) as stage:
            exported(network, plan, stage, progress)
        folder.publish(*names.EXPORTS)
        _report(f"the exported model had to be rebuilt from {names.WEIGHTS}", progress)
    return True


def _report(message: str, progress: Progress) -> None:
    progress.report(Finding("run-damaged", "warning", message))
