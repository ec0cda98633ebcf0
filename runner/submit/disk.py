"""How much of a worker's own disk a job fills. Needs no TensorFlow, so the model's part is a generous guess."""

import math
from pathlib import Path
from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.data.listing import files_at
from runner.io import mirror, tfrecord
from runner.pipeline.sizes import all_prepared_bytes, cached_token_bytes
from runner.plan.sections import Model
from runner.support import storage
from runner.support.text import readable_bytes
from runner.workflow.check import Checked

GIB = 2**30
_FLOAT_BYTES = 4
# For logs, pictures, surveys, temporary files and a profile.
_SPARE_BYTES = 2 * GIB
# For a pretrained encoder or the user's own model, whose size only TensorFlow can tell. DINOv2 base has 87 million.
_ASSUMED_PARAMETERS = 100_000_000
_WIDEST_LEVEL = 512  # filters, in the built-in models
_CONVOLUTIONS_PER_LEVEL = 6  # 3×3 ones from a level's width to itself; a U-Net's come to fewer weights
_COPIES_PER_CHECKPOINT = 5  # the weights, two moments of the optimizer, their average, and the best so far
_EXPORTED_COPIES = 5  # the Keras file, the SavedModel, the plain weights, MLflow's copy, and a downloaded encoder
# ZIP, gzip, zlib and IDX: such a file is unpacked into the cache before it is read.
_PACKED_STARTS = (b"PK", b"\x1f\x8b", b"\x78", b"\0\0")
_PACKED_ENDINGS = (".gz", ".npz", "ubyte")
_USUAL_STREAMED_BYTES = 20 * GIB


class DiskNeed(NamedTuple):
    """In bytes. What lies on a volume claim is left out."""

    copied: int  # from buckets, or unpacked
    prepared: int
    run: int  # checkpoints and exported models

    @property
    def total(self) -> int:
        return self.copied + self.prepared + self.run + _SPARE_BYTES

    @property
    def gibibytes(self) -> int:
        return math.ceil(self.total / GIB)

    def __str__(self) -> str:
        return (
            f"{readable_bytes(self.total)} of disk ({readable_bytes(self.copied)} for copies of the data, "
            f"{readable_bytes(self.prepared)} for prepared data, {readable_bytes(self.run)} for the model, "
            f"and {readable_bytes(_SPARE_BYTES)} to spare)"
        )


def disk_need(job: Checked) -> DiskNeed:
    config = job.config
    copied = prepared = run = 0
    if not _is_on_volume(config.cache.dir, config):
        copied = mirror.bytes_on_disk(job.cache) + _unpacked_bytes(job)
        streamed = streamed_bytes(job)
        prepared = all_prepared_bytes(job.data.summary, job.plan) if streamed is None else streamed
        if not job.cache.is_remote:
            prepared += cached_token_bytes(job.data.summary, job.plan)
    if job.source and job.source.remote:
        copied += sum(path.stat().st_size for path in job.source.path.rglob("*") if path.is_file())
    if not _is_on_volume(config.output.dir or config.output.root, config):
        # The newest checkpoint is written before the oldest is removed.
        copies = (config.train.keep_checkpoints + 1) * _COPIES_PER_CHECKPOINT + _EXPORTED_COPIES
        run = copies * most_parameters(job.plan.model) * _FLOAT_BYTES
    return DiskNeed(copied, prepared, run)


def _is_on_volume(location: str | None, config: JobConfig) -> bool:
    if not location or storage.is_remote(location):
        return False
    return any(Path(location).absolute().is_relative_to(mount) for mount in config.submit.volumes.values())


def streamed_bytes(job: Checked) -> int | None:
    """How much of its disk a worker may fill with copies of shards. None if it streams none from a bucket."""
    if not (job.plan.stream and job.cache.is_remote):
        return None
    if job.cache.disk is not None:
        return job.cache.disk
    return min(2 * all_prepared_bytes(job.data.summary, job.plan), _USUAL_STREAMED_BYTES)


def _unpacked_bytes(job: Checked) -> int:
    """The size of the pixels, if they come in packed files."""
    if job.config.data.dataset or _has_packed_files(job):
        return job.data.summary.pixel_bytes
    return 0


def _has_packed_files(job: Checked) -> bool:
    """Of a bucket only the names tell, as none of its data is read here."""
    for location in job.config.data.files:
        if storage.is_remote(location):
            names = [location, *mirror.listing(location, job.cache)]
            if any(name.lower().endswith(_PACKED_ENDINGS) for name in names):
                return True
        elif any(map(_is_packed, files_at(location, job.request))):
            return True
    return False


def _is_packed(file: str) -> bool:
    with open(file, "rb") as content:
        head = content.read(12)
    return head.startswith(_PACKED_STARTS) and not tfrecord.starts_a_record(head)


def most_parameters(model: Model) -> int:
    if model.encoder or model.builder:
        return _ASSUMED_PARAMETERS
    widest = max(_WIDEST_LEVEL, model.filters)
    widths = [min(model.filters << level, widest) for level in range(model.depth + 1)]
    return sum(_CONVOLUTIONS_PER_LEVEL * 3 * 3 * width**2 for width in widths)
