"""Writes the resolved job and a copy of the user's code, so that later edits cannot change a queued job."""

import math
import shutil
from pathlib import Path

from runner.config import keys, locations, stored
from runner.config.compose import load_config
from runner.config.schema import JobConfig
from runner.findings import refusal
from runner.runs.identity import Identity, read_code
from runner.submit import disk, reach
from runner.submit.record import JOB, SWEEP, Submission
from runner.submit.start_up import start_up_on
from runner.submit.target import Target
from runner.support import hub, local_files, storage, usercode
from runner.support.credentials import scrub
from runner.tracking.store import experiment_name, tracking_uri
from runner.workflow.check import Checked

CODE = "code"
ENCODERS = "encoders"


def stage(job: Checked, submission: Submission, target: Target) -> None:
    settled = settled_keys(job, submission, target) | {"output.dir": submission.location}
    stage_config(job.config, settled, submission.folder, target)
    check_copy(job, load_config(submission.folder / JOB), submission.folder)


def stage_config(config: JobConfig, settled: keys.Tree, folder: Path, target: Target) -> None:
    """`settled` has values by dotted key."""
    tree = stored.declared(config)
    for key in ("submit", "sweep", "output"):
        keys.drop(tree, key)
    if config.cache.dir and not reach.is_visible(config.cache.dir, config, target):
        keys.drop(tree, "cache.dir")
    for key, value in settled.items():
        keys.put(tree, key, value)

    copies = copy_code(stored.code_references(config), folder)
    locations.rewrite(tree, "code", lambda name: copies.get(name, name))
    local_files.write_text(folder / JOB, stored.as_text(tree))


def settled_keys(job: Checked, submission: Submission, target: Target) -> keys.Tree:
    """What is decided here, so that the target does not decide it anew."""
    device = job.plan.device
    tracking = job.config.tracking
    settled: keys.Tree = {
        # As checked: a node without the GPUs refuses the job rather than training it another way.
        "device.kind": device.kind,
        "device.replicas": device.replicas,
        "tracking.uri": scrub(tracking_uri(tracking)),
    }
    if not tracking.offline:  # the machines are rented by then, and `runner status` can send the run later
        settled["tracking.optional"] = True
    if device.engine == "jax":  # otherwise `auto` may still take it, in an image whose TensorFlow has no TPU
        settled["device.engine"] = device.engine
    if experiment := experiment_name(tracking):
        settled["tracking.experiment"] = experiment
    if (streamed := disk.streamed_bytes(job)) is not None:  # a pod that fills more than it asked for is evicted
        settled["cache.disk"] = f"{math.ceil(streamed / 2**20)}M"
    if encoders := _stage_encoder(job, submission, target):
        settled["cache.encoders"] = encoders
    if job.cache.listings and start_up_on(target, job).is_prepared:  # a million objects take minutes to list
        settled["cache.data_version"] = job.data.version
    return settled


def check_copy(job: Checked, copy: JobConfig, folder: Path) -> None:
    checked = Identity(job.config, job.code).keys()
    staged = Identity(copy, read_code(copy)).keys()
    changed = sorted(key for key in checked.keys() | staged.keys() if checked.get(key) != staged.get(key))
    if changed:
        message = f"the copy in {folder} is not the job that was checked: it differs in {', '.join(changed)}"
        raise refusal("submit-code", message, "keep your modules in one folder or package, and submit again")


def _stage_encoder(job: Checked, submission: Submission, target: Target) -> str | None:
    """Copies downloaded weights beside the job, for nodes without internet. Returns where the target finds them."""
    model = job.plan.model
    location = submission.location
    if not (model.encoder and model.encoder.startswith(hub.PREFIX) and model.encoder_folder):
        return None
    if not (target.shares_disk or storage.is_remote(location)):
        if not job.config.cache.encoders:
            message = f"{location} is not on this machine, so the target has to download {model.encoder} itself"
            job.findings.warn("encoder", message, "if it has no internet, set cache.encoders to a copy on the volume")
        return None
    copy = submission.folder / ENCODERS / hub.folder_name(model.encoder)
    for file in hub.files_in(model.encoder_folder):
        if not (copy / file.name).exists():
            copy.mkdir(parents=True, exist_ok=True)
            with local_files.replacing(copy / file.name) as scratch:
                shutil.copyfile(file, scratch)
    return f"{submission.files}/{ENCODERS}"


def copy_code(references: list[str], folder: Path) -> dict[str, str]:
    """Returns each reference as the staged job writes it. Each import root gets a folder of its own."""
    local_files.remove(folder / CODE)
    roots: dict[Path, str] = {}
    copies = {}
    for reference in references:
        files = usercode.source_files(reference)
        if not files:
            continue
        root = usercode.import_root(files[0])
        place = roots.setdefault(root, f"{CODE}/{len(roots)}")
        for file in _with_packages(files, root):
            copy = folder / place / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        _, name = usercode.split_reference(reference)
        copies[reference] = f"{place}/{files[0].relative_to(root).as_posix()}:{name}"
    return copies


def _with_packages(files: list[Path], root: Path) -> list[Path]:
    """Importing a module also runs each `__init__.py` above it, and whatever that imports."""
    needed = [file for file in files if file.is_relative_to(root)]
    for file in needed:  # grows while it is walked
        for parent in file.relative_to(root).parents[:-1]:
            imported = usercode.source_files(f"{root / parent / '__init__.py'}:_")
            needed += [path for path in imported if path not in needed and path.is_relative_to(root)]
    return needed


def staged_files(folder: Path) -> dict[str, bytes]:
    """The job or sweep and its code, by path within `folder`."""
    files = [folder / JOB, folder / SWEEP, *sorted((folder / CODE).rglob("*.py"))]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files if file.exists()}


def fetch_staged_files(submission: Submission) -> None:
    """Another machine may have submitted it."""
    if storage.is_remote(submission.location):
        for name in (SWEEP if submission.agents else JOB, CODE):
            storage.download(f"{submission.files}/{name}", submission.folder / name)
