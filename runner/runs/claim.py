"""Finds the folder that a job trains in, and keeps other processes out of it."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from runner.config import defaults
from runner.config.schema import JobConfig
from runner.config.validate import cache_dir
from runner.findings import JobError, refusal
from runner.migrations import identities as earlier
from runner.migrations.jobs import with_current_names
from runner.runs import folder as names
from runner.runs.folder import RunFolder
from runner.runs.identity import MINUTES, GridIdentity, Identity
from runner.support import disks, local_files, storage
from runner.support.cache_parts import cache_folder
from runner.support.digests import digest
from runner.support.lease import Lease
from runner.support.progress import Progress
from runner.version import __version__


def run_name(config: JobConfig, identity: Identity | GridIdentity, stored_format: int = defaults.FORMAT) -> str:
    name = re.sub(r"[^\w.-]+", "-", config.name or config.task)
    name = name.strip("-.")[:60] or config.task
    return f"{name}-{digest(identity.keys(stored_format))[:8]}"


def default_locations(
    config: JobConfig, identity: Identity | GridIdentity, stored_format: int = defaults.FORMAT
) -> Iterator[str]:
    root = config.output.root
    if not storage.is_remote(root):
        root = str(Path(root).absolute())
    first = f"{root.rstrip('/')}/{run_name(config, identity, stored_format)}"
    return itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))


@contextlib.contextmanager
def claim(
    config: JobConfig, identity: Identity, fresh: bool, progress: Progress, will_train: bool = True
) -> Iterator[RunFolder]:
    """Yields the locked folder: new, unfinished, or at an explicit `output.dir` also finished."""
    explicit = config.output.dir
    locations = [explicit] if explicit else _candidates(config, identity)
    for location in locations:
        folder = RunFolder(location, working_copy(location, config))
        with contextlib.ExitStack() as stack:
            if holder := _lock(folder, stack):
                if explicit:
                    message = f"output.dir={location} is in use by {holder}"
                    raise refusal("run-locked", message, "wait for it, or choose another output.dir")
                continue
            if folder.remote:
                local_files.remove(folder.path)  # the bucket is the truth
                folder.pull(() if will_train else (names.CHECKPOINTS, names.SAVED_MODEL, names.SUBMIT))

            holds_run = (folder.path / names.IDENTITY).exists() or folder.has_trained
            if explicit and holds_run and fresh:
                _set_aside(folder, progress)
            elif explicit:
                _check_same_job(folder, config, identity)
            elif holds_run and (fresh or folder.status == "finished" or not _holds(folder, config, identity)):
                continue

            if not folder.read(names.IDENTITY):
                folder.write(names.IDENTITY, {"keys": identity.keys(), earlier.RELEASE: __version__})
            for leftover in list(folder.path.rglob(".partial-*")):
                local_files.remove(leftover)
            yield folder
            return


def _candidates(config: JobConfig, identity: Identity) -> Iterator[str]:
    for name in earlier.earlier_names(identity):
        yield from itertools.takewhile(_has_identity, default_locations(config, *name))
    yield from default_locations(config, identity)


def _has_identity(location: str) -> bool:
    return storage.exists(f"{location}/{names.IDENTITY}")


def _holds(folder: RunFolder, config: JobConfig, identity: Identity) -> bool:
    """Whether the run in `folder` is of this job."""
    stored = folder.read_if_sound(names.IDENTITY)
    if not stored:
        return False
    if _differences(stored, identity):
        identity = earlier.as_that_release_saw_it(identity, stored)
    try:
        if _differences(stored, identity):
            # A job may come to say that it has no encoder, where `auto` gave it none.
            is_alike = not _differences(stored, earlier.with_encoder(identity, "auto"))
            return is_alike and config.model.encoder is None and folder.plan().model.encoder is None
        return earlier.may_be_same_encoder(stored, lambda: folder.plan().model.encoder, config)
    except JobError:
        return False


def _differences(stored: dict[str, Any], identity: Identity) -> list[str]:
    """Between the content of identity.json and a job, in words."""
    before = with_current_names(stored["keys"])
    current = identity.keys(stored["format"])
    compared = before.keys() | current.keys()
    if MINUTES in before:  # another budget, or a number of epochs, extends the run
        compared.remove(MINUTES)
    differences = []
    for key in sorted(compared):
        # As tuples, in which the one NaN that `json` gives equals itself.
        if (key in before, before.get(key)) != (key in current, current.get(key)):
            differences.append(f"{key}: {before.get(key, 'its default')} there, {current.get(key, 'its default')} here")
    return differences


def working_copy(location: str, config: JobConfig) -> Path | None:
    if not storage.is_remote(location):
        return None
    return cache_folder(storage.local_cache(cache_dir(config)), "staging") / digest(location)


def _lock(folder: RunFolder, stack: contextlib.ExitStack) -> str | None:
    """Returns who has the folder, if another does. The system drops a lock on disk when its process dies."""
    path = Path(f"{folder.path}.lock") if folder.remote else folder.path / ".lock"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(path, timeout=0))
    except Timeout:
        return "a live run"
    except OSError as error:
        message = f"the run folder {folder.path} cannot be written: {disks.obstacle(folder.path) or error.strerror}"
        raise refusal("run-folder", message, "set output.dir to a writable folder") from error

    if folder.remote:
        lease = Lease(folder.remote)
        if not lease.acquire():
            return f"a live run on {lease.other_host}"
        folder.lease = lease
        stack.callback(folder.release)
    return None


def seems_live(location: str) -> bool:
    """Whether a process is training there."""
    if storage.is_remote(location):
        return not Lease(location).seems_free()
    try:
        with FileLock(Path(location, ".lock"), timeout=0):
            return False
    except OSError:  # which `Timeout` is too
        return True


def _check_same_job(folder: RunFolder, config: JobConfig, identity: Identity) -> None:
    stored = folder.read(names.IDENTITY)
    if not stored and folder.has_trained:
        raise folder.damage(names.IDENTITY, "it is missing")
    if not stored:
        if taken := [name for name in names.OWN_NAMES if (folder.path / name).exists()]:
            message = f"output.dir={folder} is not a run folder, and a run would overwrite its {', '.join(taken)}"
            raise refusal("run-folder", message, "choose another output.dir")
    elif not _holds(folder, config, identity):
        differences = _differences(stored, identity)
        message = f"output.dir={folder} holds another job, which differs in " + "; ".join(differences)
        raise refusal("run-differs", message, "choose another output.dir, or add --fresh to set that run aside")


def _set_aside(folder: RunFolder, progress: Progress) -> None:
    if folder.remote:
        raise refusal("run-folder", f"--fresh would overwrite the run in {folder}", "choose another output.dir")
    number = 1
    while (folder.path / f"earlier-{number}").exists():
        number += 1
    place = folder.path / f"earlier-{number}"
    place.mkdir()
    for name in names.WRITTEN_NAMES:  # the identity last
        if (folder.path / name).exists():
            (folder.path / name).rename(place / name)
    progress.say(f"the earlier run was moved to {place}")
