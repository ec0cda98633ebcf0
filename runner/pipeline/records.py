"""Prepared records on disk: for each field, shards of raw fixed-size arrays."""

import math
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from runner.data.spec import IMAGE, TOKENS, Field
from runner.data.splits.split import Split
from runner.findings import refusal
from runner.grid import Size, fits_in
from runner.pipeline.crops import favoured_classes
from runner.plan.schema import Draft
from runner.support import disks, local_files, usercode
from runner.support.digests import digest
from runner.support.frozen import Frozen
from runner.support.parallel import in_threads
from runner.support.tensor import Arrays
from runner.support.text import readable_bytes

MANIFEST = "records.json"
INDEX = "index.npy"
CHECKSUMS = "checksums.json"
_FORMAT = 7
_SHARD_BYTES = 4 << 20
_MOST_SHARDS = 2048


class Column(Frozen):
    dtype: str
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def gap(self) -> float:
        return math.nan if np.dtype(self.dtype).kind == "f" else 0


def columns_for(sample_sizes: Iterable[Size], size: Size, plan: Draft) -> dict[str, Column]:
    spec = plan.example
    # The transforms come later, so the image has the files' bands.
    columns = {IMAGE: Column(dtype=_image_dtype(sample_sizes, plan), shape=(*size, len(plan.bands.selected)))}
    for name, field in spec.targets.items():
        columns[name] = Column(dtype=field.stored_dtype, shape=field.shape(size))
    if TOKENS in spec.inputs:
        columns[TOKENS] = Column(dtype="float16", shape=spec.inputs[TOKENS].shape(size))
    return columns


def stored_target(values: np.ndarray, field: Field) -> np.ndarray:
    """A class id is stored plus one, with 0 for a gap."""
    return np.asarray(values + 1) if field.holds_ids else values


def stored_ids(stored: np.ndarray, field: Field) -> np.ndarray:
    """The class of each element of a record's target."""
    return field.class_ids(stored.astype(np.int32) - 1 if field.holds_ids else stored)


def _image_dtype(sample_sizes: Iterable[Size], plan: Draft) -> str:
    """That of the files, unless it needs NaN."""
    geometry = plan.geometry
    if plan.bands.intensities:
        return "float16"  # which holds standardised values well enough
    has_smaller = geometry.keeps_scale and not all(
        fits_in(geometry.size, geometry.zoomed(size)) for size in sample_sizes
    )
    if has_smaller or geometry.fit == "letterbox" or plan.bands.has_missing:
        return "float32"
    return plan.bands.dtype.name


def settings_of(split: str, plan: Draft) -> object:
    """All that a sample's records depend on, beyond the sample."""
    targets = (plan.task, plan.targets.reading_key(), favoured_classes(plan))
    return split == "train", plan.bands, plan.geometry, targets


def key_of(samples: Split, split: str, plan: Draft) -> str:
    return digest(_FORMAT, samples.digest, settings_of(split, plan), _seen_by_encoder(plan))


def _seen_by_encoder(plan: Draft) -> object:
    """All that stored tokens depend on, beyond the records themselves."""
    if not plan.model.stores_tokens:
        return None
    code = [usercode.version_in_use(step.name) for step in plan.transforms if usercode.is_reference(step.name)]
    model = plan.model
    encoder = model.encoder_digest, model.encoder_config_digest, model.encoder_spec, model.rgb, model.standardizes
    read = model.second_rgb, model.class_tokens, model.reads_middle, model.enlarged
    return encoder, read, plan.scaling, plan.transforms, code, plan.encoder_runtime


def empty_index(count: int, rank: int, centres: int = 0) -> np.ndarray:
    """For each record, the number of its sample, its `CornerRange`, and what `centres_in` gives."""
    fields = [("sample", np.int32), ("corners", np.int32, (3, rank)), ("centres", np.int32, (centres, rank))]
    return np.zeros(count, fields)


class RecordLayout(Frozen):
    format: int = 1
    description: str  # for `runner cache`
    count: int
    columns: dict[str, Column]

    @property
    def record_bytes(self) -> int:
        return sum(column.bytes for column in self.columns.values())

    @property
    def bytes(self) -> int:
        return self.count * self.record_bytes

    @property
    def per_shard(self) -> int:
        return max(1, _SHARD_BYTES // self.record_bytes, math.ceil(self.count / _MOST_SHARDS))

    def shards(self, column: str) -> list[str]:
        return [f"{column}-{number:04d}.raw" for number in range(math.ceil(self.count / self.per_shard))]


class Records:
    """A complete set of prepared records."""

    def __init__(self, folder: Path, remote: str | None = None) -> None:
        self.folder = folder
        self.remote = remote
        self.layout = RecordLayout.model_validate_json((folder / MANIFEST).read_bytes())
        # Stays open while the records are in use, which is how `runner cache` can tell.
        index_file = (folder / INDEX).open("rb")
        weakref.finalize(self, index_file.close)
        index = np.load(index_file)
        self.samples: np.ndarray = index["sample"]
        self.corners: np.ndarray = index["corners"]
        self.centres: np.ndarray = index["centres"]

    def paths(self, column: str, remote: bool = False) -> list[str]:
        folder = self.remote if remote else self.folder
        return [f"{folder}/{name}" for name in self.layout.shards(column)]


def check_room(needed: int, cache: Path) -> None:
    if needed > (free := disks.free_bytes(cache)):
        where = disks.existing_part(cache)
        message = f"the prepared data takes {readable_bytes(needed)}, and {where} has {readable_bytes(free)} free"
        raise refusal("disk-space", message, "set cache.dir to a larger disk, or run `runner cache --clear`")


def lock_of(entry: Path) -> FileLock:
    """Held while prepared data, or the scratch folder that becomes it, is written, verified or removed."""
    key = entry.name.rpartition("-")[2]
    return FileLock(entry.with_name(f"{key}.lock"))


def _checksums(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.iterdir() if file.name != CHECKSUMS)
    return dict(zip((file.name for file in files), in_threads(local_files.file_digest, files), strict=True))


def seal(folder: Path) -> None:
    local_files.write_json(folder / CHECKSUMS, _checksums(folder))


def is_sound(folder: Path) -> bool:
    """Reads every byte, which costs less than one epoch does."""
    try:
        return bool(local_files.read_json(folder / CHECKSUMS) == _checksums(folder))
    except (OSError, ValueError):
        return False


def write_record(folder: Path, layout: RecordLayout, slot: int, values: Arrays) -> None:
    """Records have a fixed size, so threads can write them in any order."""
    shard, position = divmod(slot, layout.per_shard)
    for name in values:
        column = layout.columns[name]
        assert values[name].shape == column.shape
        with open(os.open(folder / f"{name}-{shard:04d}.raw", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(position * column.bytes)
            file.write(values[name].astype(column.dtype, order="C", copy=False).data)
