"""Shards in the cache. Each is a safetensors file with an array for each column, and is named by its checksum."""

import functools
import io
import json
import zipfile
import zlib
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import xxhash

from runner.data.splits.split import Split
from runner.pipeline.records import settings_of
from runner.plan.schema import Draft
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.support.tensor import Arrays

_FORMAT = 1
# The columns beside an example's fields.
CORNERS = "record.corners"  # a `CornerRange`
FILES = "record.files"  # in place of the image: the bytes of all its encoded photos, one after another
ENDS = "record.ends"  # where each of them ends
SIZES = "record.sizes"  # its height and width


def folder_for(split: str, plan: Draft) -> str:
    assert plan.stream
    return f"shards/{digest(_FORMAT, settings_of(split, plan), plan.stream.keeps_encoded)}"


def index_name(samples: Split, split: str, plan: Draft) -> str:
    return f"{folder_for(split, plan)}/index-{samples.digest}.npz"


def name_of(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def packed(records: list[Arrays]) -> bytes:
    columns = {}
    for name in records[0]:
        values = [record[name] for record in records]
        if name == FILES:
            columns[FILES] = np.concatenate(values)
            columns[ENDS] = np.cumsum([len(file) for file in values], dtype=np.int64)
        else:
            columns[name] = np.stack(values)
    return bytes(safetensors.numpy.save(columns))


def unpacked(content: bytes) -> Arrays:
    """Each column has a row for each record. That of `FILES` holds bytes objects."""
    columns: Arrays = safetensors.numpy.load(content)
    if FILES in columns:
        files = np.split(columns[FILES], columns.pop(ENDS)[:-1])
        columns[FILES] = np.array([file.tobytes() for file in files], object)
    return columns


@dataclass(frozen=True)
class ShardIndex:
    """All that a host reads of a split before its shards."""

    name: str  # of its own file in the cache
    columns: dict[str, tuple[str, list[int]]]  # the type and shape of each in one record, but for `FILES`
    shards: np.ndarray  # their names
    sizes: np.ndarray  # in bytes
    counts: np.ndarray  # of their records
    samples: np.ndarray  # for each record, the number of its sample in the split

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    def shard_name(self, number: int) -> str:
        return f"{self.folder}/data/{self.shards[number].decode()}"

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    def samples_at(self, shards: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.samples[self._starts[shards] + rows])

    def save(self, cache: Cache) -> None:
        file = io.BytesIO()
        np.savez_compressed(
            file,
            columns=json.dumps(self.columns),
            shards=self.shards,
            sizes=self.sizes,
            counts=self.counts,
            samples=self.samples,
        )
        cache.write(self.name, file.getvalue())

    @classmethod
    def load(cls, name: str, cache: Cache) -> "ShardIndex | None":
        """None if it is missing or damaged."""
        content = cache.read(name)
        if content is None:
            return None
        try:
            with np.load(io.BytesIO(content)) as file:
                arrays = dict(file)
            return cls(name, json.loads(arrays.pop("columns").item()), **arrays)
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, TypeError):
            return None
