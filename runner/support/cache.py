"""`cache.dir`: files that any machine may have written, and that any may read. It is a folder or a bucket."""

import contextlib
import os
from pathlib import Path

from runner.support import disks, local_files, storage
from runner.support.bucket_reads import read_object
from runner.support.cache_parts import cache_folder

_KEPT_FREE = 2**30  # for checkpoints and exports, which may share the disk


class Cache:
    """One command's view of it. Names are paths from its top, and begin with one of its parts, such as `surveys`."""

    def __init__(self, location: str, disk: int | None = None) -> None:
        self.location = location.rstrip("/") or "/"
        self.is_remote = storage.is_remote(location)
        self.local = storage.local_cache(location)  # for what only this machine needs
        self.disk = disk  # the most bytes of a bucket's data that this machine may keep
        # A command lists each place in a bucket once, so all its stages see the same data.
        self.listings: dict[str, dict[str, storage.StoredObject]] = {}
        self.mirrored: set[str] = set()
        self.promised = 0  # the bytes that the command's prepared data will take

    @property
    def has_room_to_spare(self) -> bool:
        """For files that only save time."""
        return self.is_remote or disks.free_bytes(self.local) > self.promised + _KEPT_FREE

    def address(self, name: str) -> str:
        return f"{self.location}/{name}"

    def has(self, name: str) -> bool:
        return storage.exists(self.address(name))

    def sizes(self, folder: str) -> dict[str, int]:
        """Of its complete files."""
        if self.is_remote:
            return {name: stored.size for name, stored in storage.objects_in(self.address(folder)).items()}
        sizes = {}
        with contextlib.suppress(OSError), os.scandir(self.address(folder)) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if not entry.name.startswith("."):
                        sizes[entry.name] = entry.stat().st_size
        return sizes

    def read(self, name: str) -> bytes | None:
        """None if it is not there."""
        try:
            if self.is_remote:
                return read_object(self.address(name))
            content = Path(self.address(name)).read_bytes()
        except OSError:
            return None
        self._part_of(name)  # marks it as used
        return content

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all."""
        if self.is_remote:
            with storage.bucket(self.address(name)) as (filesystem, path):
                filesystem.pipe_file(path, content)
            return
        self._part_of(name)
        with local_files.replacing(self.local / name) as scratch:
            scratch.write_bytes(content)

    def delete(self, name: str) -> None:
        storage.delete(self.address(name))

    def _part_of(self, name: str) -> Path:
        return cache_folder(self.local, name.partition("/")[0])
