"""Files on this machine's disk, which are written whole or not at all."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from runner.support import disks

_LONGEST_KEPT_NAME = 100  # bytes


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _scratch_for(path: Path) -> Path:
    # Only the end of a long name, which has the extension, so that this one is not too long for the file system.
    ending = os.fsencode(path.name)[-_LONGEST_KEPT_NAME:].decode(errors="ignore")
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{ending}")


def _move_into_place(source: Path, path: Path) -> None:
    """A folder cannot be replaced in one step, so the old one is moved aside first and removed last."""
    old = _scratch_for(path)
    if path.is_dir():
        path.rename(old)
    os.replace(source, path)
    remove(old)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or folder, which takes the place of `path` only once complete."""
    scratch = _scratch_for(path)
    try:
        with disks.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            _move_into_place(scratch, path)
    finally:
        remove(scratch)


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder. What it holds takes its place in `folder` only once all of it is complete."""
    scratch = _scratch_for(folder / "staged")
    try:
        with disks.writing(scratch):
            scratch.mkdir()
            yield scratch
            for entry in sorted(scratch.iterdir()):
                _move_into_place(entry, folder / entry.name)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
