"""Copies of shards on this machine's disk, which spare later epochs the bucket. Together they keep within a limit.

Once that is reached, no shard of the running job makes way for another: the order is random, so each is as likely to be
needed next.
"""

import contextlib
import os
import time
from pathlib import Path

from filelock import FileLock

from runner.findings import JobError
from runner.io import mirror
from runner.support import disks, local_files
from runner.support.cache import Cache
from runner.support.cache_parts import cache_folder
from runner.support.digests import digest

_IDLE_SECONDS = 3600  # after which the shards of other data make way


class LocalCopies:
    def __init__(self, cache: Cache, data: str) -> None:
        """`data` names the set of shards."""
        self._top = cache_folder(cache.local, "streamed", hold=True)
        self._folder = self._top / digest(data)
        self._lock = FileLock(self._top / "usage.lock")  # the limit is for all processes on this machine
        self._usage = self._top / "usage"
        self._limit = 0
        with contextlib.suppress(OSError), self._lock:
            self._folder.mkdir(exist_ok=True)
            os.utime(self._folder)
            used = _bytes_in(self._top)
            if cache.disk is None:
                self._limit = (disks.free_bytes(self._top) + used) // 2
            else:
                self._limit = max(0, cache.disk - mirror.kept_bytes(cache))
            self._usage.write_text(str(self._make_room(used)))

    def _make_room(self, used: int) -> int:
        """Returns the bytes that are left in use."""
        folders = sorted(filter(Path.is_dir, self._top.iterdir()), key=os.path.getmtime)
        for folder in folders:
            is_idle = time.time() - os.path.getmtime(folder) > _IDLE_SECONDS
            if used > self._limit or (is_idle and used > self._limit // 2):
                used -= _bytes_in(folder)
                local_files.remove(folder)
        return used

    def get(self, name: str) -> bytes | None:
        try:
            os.utime(self._folder)
            return (self._folder / name).read_bytes()
        except OSError:
            return None

    def put(self, name: str, content: bytes) -> None:
        """If there is room. Training does not depend on it, so a full disk is no error."""
        with contextlib.suppress(OSError, ValueError, JobError):
            with self._lock:
                used = int(self._usage.read_text()) + len(content)
                if used > self._limit:
                    return
                self._usage.write_text(str(used))
            with local_files.replacing(self._folder / name) as scratch:
                scratch.write_bytes(content)


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # another process renames its files
            if path.is_file():
                total += path.stat().st_size
    return total
