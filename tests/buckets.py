"""A bucket in this process's memory, which notes what is read from it. tests/submit has the real emulators."""

import contextlib
import uuid
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from runner.support import bucket_reads, local_files, storage


class Bucket:
    def __init__(self, patch):
        self.url = f"memory://{uuid.uuid4().hex}"
        self.reads = []  # of each request: the object's path in the bucket, and the bytes sent
        self.on_read = lambda name, content: content  # may raise, or give other bytes
        self._patch = patch
        self._machines = 0
        cat_file = MemoryFileSystem.cat_file

        def noted(filesystem, path, start=None, end=None, **_):
            name = path.lstrip("/").partition("/")[2]
            content = self.on_read(name, cat_file(filesystem, path, start, end))
            self.reads.append((name, len(content)))
            return content

        patch.setattr(MemoryFileSystem, "cat_file", noted)
        patch.setattr(MemoryFileSystem, "get_file", lambda fs, path, to: Path(to).write_bytes(noted(fs, path)))
        patch.setattr(bucket_reads, "FIRST_PAUSE", 0)

    def put(self, path, name=None):
        """Moves a file or folder into the bucket."""
        url = f"{self.url}/{name or path}"
        storage.upload(Path(path), url)
        local_files.remove(Path(path))
        return url

    def names_read(self, start):
        return [name for name, _ in self.reads if name.startswith(start)]

    def new_machine(self):
        """With an empty disk, and nothing read yet."""
        self._machines += 1
        self._patch.setenv("RUNNER_CACHE_DIR", str(Path(f"machine-{self._machines}").absolute()))
        self.reads.clear()


@contextlib.contextmanager
def in_memory():
    with pytest.MonkeyPatch.context() as patch:
        bucket = Bucket(patch)
        bucket.new_machine()
        yield bucket
        MemoryFileSystem.store.clear()
