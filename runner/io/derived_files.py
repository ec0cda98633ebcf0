"""Keeps random-access copies of compressed data files in the cache."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from runner.support import local_files
from runner.support.cache_parts import cache_folder
from runner.support.digests import digest
from runner.support.storage import file_stamp


def derived(source: str, purpose: str, cache: Path, write: Callable[[Path], object]) -> Path:
    """A file made from `source` by `write`, once for each version of `source`, and again if it is damaged."""
    target = cache_folder(cache, "unpacked", hold=True) / digest(file_stamp(source), purpose)
    checksum = target.with_suffix(".checksum")
    with contextlib.suppress(OSError):
        if checksum.read_bytes() == local_files.file_digest(target).encode():
            return target
    with local_files.replacing(target) as scratch:
        write(scratch)
    local_files.write_text(checksum, local_files.file_digest(target))
    return target
