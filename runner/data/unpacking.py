"""Keeps random-access copies of compressed data files in the cache."""

from collections.abc import Callable
from pathlib import Path

from runner.data.sample import file_stamp
from runner.storage import cache_folder, digest, replacing


def derived(source: str, purpose: str, cache: Path, write: Callable[[Path], object]) -> Path:
    """A file made from `source` by `write`, once for each version of `source`."""
    target = cache_folder(cache, "unpacked", hold=True) / digest(file_stamp(source), purpose)
    if not target.exists():
        with replacing(target) as scratch:
            write(scratch)
    return target
