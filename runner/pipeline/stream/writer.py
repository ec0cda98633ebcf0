"""Prepares a split's shards, together with any other machine that sets about the same.

Samples are dealt into groups by a hash of their id. That mixes data which is sorted by class, and a sample that is new
or has changed touches only its own group. A group becomes one shard, or several if its samples are large.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from runner.data.opener import Opener
from runner.data.spec import IMAGE
from runner.data.splits.split import Split
from runner.data.survey.samples import Surveyed
from runner.io.raster import ReadOptions
from runner.pipeline import crops as tiling
from runner.pipeline.examples import as_surveyed
from runner.pipeline.records import Column, check_room, columns_for, stored_target
from runner.pipeline.stream import photo_files, shards
from runner.pipeline.stream.shards import CORNERS, FILES, SIZES, ShardIndex
from runner.plan.schema import Draft
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.support.progress import Progress
from runner.support.shared_work import SharedWork
from runner.support.tensor import Arrays

if TYPE_CHECKING:
    from runner.pipeline.record_maker import RecordMaker

SHARD_BYTES = 4 << 20  # on average, at most. A host holds a few for each lane
_FEWEST_GROUPS = 128  # where there are samples enough, so that workers seldom need the same shard
_GROUPS_PER_CHUNK = 16


def shard_index(
    samples: Sequence[Surveyed], split: str, plan: Draft, options: ReadOptions, cache: Cache, progress: Progress
) -> ShardIndex:
    """If the split is prepared, only its index is read."""
    members = Split.of(samples)
    name = shards.index_name(members, split, plan)
    index = ShardIndex.load(name, cache)
    if index is None:
        index = _Writer(list(members), split, plan, options, cache, progress).write(name)
        index.save(cache)
    return index


class _Writer:
    def __init__(
        self, samples: list[Surveyed], split: str, plan: Draft, options: ReadOptions, cache: Cache, progress: Progress
    ) -> None:
        assert plan.stream
        self._samples = samples
        self._split = split
        self._plan = plan
        self._options = options
        self._cache = cache
        self._progress = progress
        self._folder = shards.folder_for(split, plan)

        geometry = plan.geometry
        training = split == "train"
        size = geometry.record if training else geometry.size
        self._columns = columns_for([sample.size for sample in samples], size, plan)
        self._maker: RecordMaker | None = None
        if plan.stream.keeps_encoded:
            del self._columns[IMAGE]
            self._columns[SIZES] = Column(dtype="int32", shape=(2,))
        else:
            from runner.pipeline import record_maker  # photos need no TensorFlow

            self._maker = record_maker.RecordMaker(plan, self._columns)
        self._columns[CORNERS] = Column(dtype="int32", shape=(3, geometry.rank))

        self._crops = None
        self._counts = np.ones(len(samples), np.int64)  # of each sample's records
        if geometry.fit == "tile":
            self._crops = tiling.crops_of(samples, training, plan, self._search)
            self._counts = np.array([len(crops) for crops in self._crops])

    def write(self, name: str) -> ShardIndex:
        groups = self._groups()
        present = self._cache.sizes(f"{self._folder}/data")
        if not self._cache.is_remote:
            check_room(self._expected_bytes() - sum(present.values()), self._cache.local)

        def if_present(written: list[list[Any]]) -> list[list[Any]] | None:
            for shard, size, _ in written:
                # Another machine may have written it since the listing.
                if present.get(shard) != size and not self._cache.has(f"{self._folder}/data/{shard}"):
                    return None
            return written

        work = SharedWork(
            self._cache,
            f"{self._folder}/groups",
            keys=[self._key_of(group) for group in groups],
            compute=lambda numbers: [self._write_group(groups[number]) for number in numbers],
            restore=if_present,
            chunk_size=_GROUPS_PER_CHUNK,
        )
        written = []
        for of_group in work.results(f"prepare {self._split}", self._progress):
            written += of_group
        names, sizes, counts = zip(*written, strict=True)
        order = np.concatenate(groups)
        return ShardIndex(
            name=name,
            columns={field: (column.dtype, list(column.shape)) for field, column in self._columns.items()},
            shards=np.array(names, "S"),
            sizes=np.array(sizes, np.int64),
            counts=np.array(counts, np.int64),
            samples=np.repeat(order, self._counts[order]).astype(np.int32),
        )

    def _expected_bytes(self) -> int:
        if self._maker is None:
            return photo_files.expected_bytes(Counter(sample.size for sample in self._samples).items(), self._plan)
        return int(self._counts.sum()) * sum(column.bytes for column in self._columns.values())

    def _groups(self) -> list[list[int]]:
        """The positions of each one's samples. Their number is a power of two, so it seldom changes as data grows."""
        needed = max(self._expected_bytes() / SHARD_BYTES, min(_FEWEST_GROUPS, len(self._samples) / 4), 1)
        count = 2 ** math.ceil(math.log2(needed))
        groups = defaultdict(list)
        for position, sample in enumerate(self._samples):
            if self._counts[position]:
                groups[xxhash.xxh3_64_intdigest(ascii(sample.id).encode()) % count].append(position)
        return [groups[number] for number in sorted(groups)]

    def _key_of(self, group: list[int]) -> str:
        contents = [self._samples[position].content for position in group]
        crops = self._crops and [self._crops[position] for position in group]
        return digest(self._columns, contents, crops)

    def _write_group(self, group: list[int]) -> list[list[Any]]:
        """The name, size and count of each of its shards."""
        written = []
        records: list[Arrays] = []
        held_bytes = 0
        for record in self._records(group):
            records.append(record)
            held_bytes += sum(values.nbytes for values in record.values())
            if held_bytes >= 2 * SHARD_BYTES:
                written.append(self._write_shard(records))
                records = []
                held_bytes = 0
        if records:
            written.append(self._write_shard(records))
        return written

    def _write_shard(self, records: list[Arrays]) -> list[Any]:
        content = shards.packed(records)
        name = shards.name_of(content)
        self._cache.write(f"{self._folder}/data/{name}", content)
        return [name, len(content), len(records)]

    def _records(self, group: list[int]) -> Iterator[Arrays]:
        with Opener(self._options) as opener:
            for position in group:
                with as_surveyed(self._samples[position]):
                    for record in self._records_of(position, opener):
                        yield {name: self._as_stored(name, values) for name, values in record.items()}

    def _as_stored(self, name: str, values: np.ndarray) -> np.ndarray:
        if name == FILES:
            return values
        return np.asarray(values, self._columns[name].dtype)

    def _records_of(self, position: int, opener: Opener) -> Iterator[Arrays]:
        surveyed = self._samples[position]
        no_corners = np.zeros(self._columns[CORNERS].shape)
        if self._maker is None:
            yield self._encoded_record(surveyed, opener) | {CORNERS: no_corners}
            return
        crops = self._crops[position] if self._crops else None
        for number, record in enumerate(self._maker.records(surveyed, crops, opener)):
            corners = crops[number].corners if crops else None
            yield record | {CORNERS: np.array(corners) if corners else no_corners}

    def _encoded_record(self, surveyed: Surveyed, opener: Opener) -> Arrays:
        plan = self._plan
        fields = plan.targets.fields
        record = {
            FILES: np.frombuffer(photo_files.photo_file(surveyed, opener, plan), np.uint8),
            SIZES: np.array(photo_files.stored_size(surveyed.size, plan)),
        }
        for name, values in plan.targets.read(surveyed.sample, None, None).items():
            record[name] = stored_target(values, fields[name])
        return record

    def _search(self) -> list[tiling.Searched]:
        def search(positions: list[int]) -> Iterator[tiling.Searched]:
            with Opener(self._options) as opener:
                for position in positions:
                    with as_surveyed(self._samples[position]):
                        searched = tiling.search_sample(self._samples[position], opener, self._plan)
                    yield searched

        keys = [digest(sample.id, sample.content) for sample in self._samples]
        work = SharedWork(self._cache, f"{self._folder}/labels", keys, search, tiling.restore_searched)
        return work.results("find labels", self._progress)
