"""Work that is done once, by however many processes and machines set about it, with no scheduler.

The items are cut into chunks. A process claims a chunk by a marker file, and saves its results as one file in the
cache. It first does the chunks that nobody has claimed, and then those that still have no results. So a process that
was killed holds up nobody, and at worst a chunk is done twice, with the same results.
"""

import contextlib
import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from runner.findings import JobError
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.support.parallel import chunks, in_threads
from runner.support.progress import Progress

_RESULTS = ".jsonl"
_CLAIM = ".claim"
_FEWEST_CHUNKS = 64  # where there are items enough


class _Chunk(NamedTuple):
    name: str  # of its files, which follows from its keys
    positions: list[int]


@dataclass
class SharedWork:
    cache: Cache
    folder: str
    keys: Sequence[str]  # of the items. An item that has changed has another
    # From positions, a result for each. It is saved as JSON, unless it is an exception, which the next run tries again.
    compute: Callable[[list[int]], Iterable[Any]]
    restore: Callable[[Any], Any] = lambda row: row  # a result from its JSON, or None if it no longer holds
    chunk_size: int = 256
    forgets_others: bool = False  # no other keys are wanted in this folder, so their results may go

    def results(self, activity: str, progress: Progress) -> list[Any]:
        """In the order of the keys."""
        self._needed = set(self.keys)
        results = self._load()
        waiting = self._chunks_without(results)
        total = sum(len(chunk.positions) for chunk in waiting)
        # In one order, two processes that meet at a chunk would go on together, and both do all that follow.
        random.SystemRandom().shuffle(waiting)

        done = 0
        for work_on in (self._unless_claimed, self._finished):
            claimed = []
            for chunk, of_chunk in zip(waiting, in_threads(work_on, waiting, self._waits_for_network), strict=True):
                if of_chunk is None:
                    claimed.append(chunk)
                    continue
                results |= of_chunk
                done += len(chunk.positions)
                progress.update(activity, done, total)
            waiting = claimed

        return [results[key] for key in self.keys]

    @property
    def _waits_for_network(self) -> bool:
        return self.cache.is_remote or bool(self.cache.listings)

    def _load(self) -> dict[str, Any]:
        files = [f"{self.folder}/{name}" for name in self.cache.sizes(self.folder) if name.endswith(_RESULTS)]
        results: dict[str, Any] = {}
        unused = []
        for name, of_file in zip(files, in_threads(self._read, files, self.cache.is_remote), strict=True):
            results |= of_file
            if not of_file:
                unused.append(name)
        # A few may belong to a job on more of the same data. So many are of data that has changed.
        if self.forgets_others and len(unused) > len(files) / 2:
            with _if_writable():
                for name in unused:
                    self.cache.delete(name)
        return results

    def _chunks_without(self, results: dict[str, Any]) -> list[_Chunk]:
        """All items are cut up, and not only the missing ones, so that a process that starts late gets the same."""
        size = min(self.chunk_size, 1 + len(self.keys) // _FEWEST_CHUNKS)
        waiting = []
        for positions in chunks(range(len(self.keys)), size):
            missing = [position for position in positions if self.keys[position] not in results]
            if missing:
                name = digest([self.keys[position] for position in missing])
                waiting.append(_Chunk(f"{self.folder}/{name}", missing))
        return waiting

    def _unless_claimed(self, chunk: _Chunk) -> dict[str, Any] | None:
        if self.cache.has(chunk.name + _CLAIM):
            return None
        return self._finished(chunk)

    def _finished(self, chunk: _Chunk) -> dict[str, Any]:
        results = self._read(chunk.name + _RESULTS)
        missing = [position for position in chunk.positions if self.keys[position] not in results]
        if not missing:
            return results

        with _if_writable():
            self.cache.write(chunk.name + _CLAIM, b"")
        for position, result in zip(missing, self.compute(missing), strict=True):
            results[self.keys[position]] = result
        rows = [_row(key, result) for key, result in results.items() if not isinstance(result, Exception)]
        with _if_writable():
            if rows:
                self.cache.write(chunk.name + _RESULTS, b"".join(rows))
            self.cache.delete(chunk.name + _CLAIM)
        return results

    def _read(self, name: str) -> dict[str, Any]:
        """A damaged row only costs the time to compute it again."""
        results = {}
        for line in (self.cache.read(name) or b"").splitlines():
            checksum, _, row = line.partition(b" ")
            if checksum != _checksum(row):
                continue
            key, content = json.loads(row)
            if key in self._needed and (result := self.restore(content)) is not None:
                results[key] = result
        return results


def _row(key: str, result: Any) -> bytes:
    row = json.dumps([key, result], default=bytes.hex).encode()
    return b"%s %s\n" % (_checksum(row), row)


def _checksum(row: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(row).encode()


def _if_writable() -> contextlib.AbstractContextManager[None]:
    """A check also works with a cache that it may only read."""
    return contextlib.suppress(OSError, JobError)
