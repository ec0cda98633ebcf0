"""`runner cache`."""

import contextlib
import datetime
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import psutil
from filelock import Timeout

from runner.cli.output import Console
from runner.cli.views import read_config
from runner.config.validate import cache_dir
from runner.pipeline.records import MANIFEST, lock_of
from runner.support import local_files, storage
from runner.support.cache_parts import CACHE_TAG
from runner.support.text import readable_bytes

_KINDS = {
    "prepared": "prepared data, incomplete or damaged",
    "tokens": "what frozen encoders gave for each image",
    "surveys": "surveys",
    "indexes": "checked data",
    "shards": "prepared data that is streamed",
    "streamed": "copies of shards from buckets",
    "unpacked": "unpacked arrays and records",
    "datasets": "Keras's data sets",
    "remote": "copies of remote files",
    "staging": "working copies of runs in buckets",
    "compiled": "what compilers said of steps",
    "programs": "steps that JAX has compiled",
    "tpu-environments": "the TPU compiler",
}


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # a running job renames its files
            if path.is_file():
                total += path.stat().st_size
    return total


def _entries(root: Path) -> Iterator[tuple[Path, str, float]]:
    """Each part that can be removed by itself, with what it is and when it was last used."""
    for name, description in _KINDS.items():
        tag = root / name / CACHE_TAG
        if not tag.exists():
            continue
        if name != "prepared":
            yield root / name, description, tag.stat().st_mtime
        else:
            for folder in filter(Path.is_dir, sorted((root / name).iterdir())):
                with contextlib.suppress(FileNotFoundError):  # a scratch folder may be gone by now
                    yield folder, _description_of(folder) or description, folder.stat().st_mtime


def _description_of(folder: Path) -> str | None:
    try:
        return str(local_files.read_json(folder / MANIFEST)["description"])
    except (OSError, ValueError, TypeError, LookupError):
        return None


def _remove_if_unused(path: Path) -> bool:
    with contextlib.ExitStack() as stack:
        if path.parent.name == "prepared":
            try:
                stack.enter_context(lock_of(path).acquire(timeout=0))
            except Timeout:
                return False
        if _is_in_use(path):
            return False
        local_files.remove(path)
        return True


def _is_in_use(folder: Path) -> bool:
    """Whether a process on this machine has a file below `folder` open."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(Path(file.path).is_relative_to(folder.resolve()) for file in process.open_files()):
                return True
    return False


def cache(arguments: Namespace, console: Console) -> None:
    root = storage.local_cache(cache_dir(read_config(arguments, console)))
    cutoff = time.time() - 86400 * arguments.older_than
    total = 0
    rows = []
    for path, description, last_used in _entries(root):
        if last_used > cutoff:
            continue
        size = _size(path)
        if arguments.clear and not _remove_if_unused(path):
            description = f"kept, as a job is using it: {description}"
            size = 0
        total += size
        rows.append((readable_bytes(size), f"{datetime.datetime.fromtimestamp(last_used):%Y-%m-%d}", description))

    console.table(rows)
    label = "freed" if arguments.clear else "in all"
    console.say(f"{label} {readable_bytes(total)} in {root}")
