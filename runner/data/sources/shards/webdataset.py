"""`data=webdataset`: tar files in which the members of a sample share a name."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from runner.data.listing import Request, list_files
from runner.data.sample import Pixels, Sample
from runner.data.sources.shards.listings import Shard, report_bad, scan_shards
from runner.data.sources.shards.table_samples import ShardTable, bulky_targets, samples_of
from runner.findings import refusal
from runner.io.images import open_stream
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.shards.streams import Stream
from runner.io.shards.tar import list_tar
from runner.support.filetypes import is_tar_name
from runner.support.storage import file_stamp

_ANY_IMAGE = "image"  # the field of samples that have one image each, of whatever format


@dataclass(frozen=True)
class _Field:
    """Of one shard."""

    stream: Stream
    name: str
    channels_first: bool


@dataclass(frozen=True, slots=True)
class _Member:
    field: _Field
    key: str
    offset: int
    length: int

    @property
    def name(self) -> str:
        return f"{self.field.stream.path}, member {self.key}.{self.field.name}"

    def stamp(self) -> str:
        return f"{file_stamp(self.field.stream.path)}:{self.offset}:{self.field.channels_first}"

    def encoded(self) -> bytes | None:
        if self.field.name.endswith("npy"):
            return None
        return self.field.stream.read(self.offset, self.length)

    def open(self, options: ReadOptions) -> Raster:
        if (content := self.encoded()) is not None:
            return open_stream(io.BytesIO(content), options)
        content = self.field.stream.read(self.offset, self.length)
        try:
            array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        except Exception as error:  # a damaged header can raise anything
            raise BadFile(f"it cannot be read as an array of numbers: {error}") from error
        if self.field.channels_first and array.ndim == 3:
            array = np.moveaxis(array, 0, -1)
        return Raster.of(array)


def list_samples(request: Request) -> list[Sample]:
    files = list_files(request.data.files, "data.files", request, is_tar_name)
    shards, bad = scan_shards(files, list_tar, request)
    if wanted := bulky_targets(shards, request):
        shards, bad = scan_shards(files, list_tar, request, wanted)
    report_bad(bad, request)
    if not shards:
        return []
    if not request.only_images:
        _refuse_plain_archives(shards)

    rasters = list(dict.fromkeys(chain.from_iterable(shard.listing.layout["images"] for shard in shards)))
    formats = _formats_of_one_image(rasters, shards)
    if formats:
        rasters = [_ANY_IMAGE, *(name for name in rasters if name not in formats)]

    def pixels(name: str) -> list[Pixels | None]:
        names = formats if name == _ANY_IMAGE else [name]
        return list(chain.from_iterable(_members(shard, names, request) for shard in shards))

    ids = []
    for shard in shards:
        # With its slashes, a key would make the shard look like a folder of one subject.
        ids += [f"{shard.relative}#{key.replace('/', ':')}" for key in shard.listing.layout["keys"]]
    return samples_of(ShardTable(shards, ids, rasters, pixels, {}), request)


def _refuse_plain_archives(shards: Sequence[Shard]) -> None:
    """In a WebDataset, most samples have an image and something more."""
    samples = 0
    complete = 0
    for shard in shards:
        images = list(shard.listing.layout["images"].values())
        for index in range(shard.listing.length):
            image_count = sum(spans[index] is not None for spans in images)
            has_more = image_count > 1 or any(values[index] is not None for values in shard.listing.cells.values())
            samples += shard.split != "test" or has_more
            complete += image_count > 0 and (has_more or bool(shard.listing.bulky))
    if 2 * complete < samples:
        message = "the tar files are no WebDataset, where an image and its target share a name, as 7.jpg and 7.cls do"
        raise refusal("format-unread", message, "unpack them with `tar -xf`", [shard.path for shard in shards])


def _formats_of_one_image(rasters: Sequence[str], shards: Sequence[Shard]) -> list[str]:
    """Such as `jpg` and `png`, if no sample has both."""
    formats = [name for name in rasters if "." not in name]
    if len(formats) < 2:
        return []
    for shard in shards:
        columns = [spans for name, spans in shard.listing.layout["images"].items() if name in formats]
        if any(len(spans) - spans.count(None) > 1 for spans in zip(*columns, strict=True)):
            return []
    return formats


def _members(shard: Shard, names: Sequence[str], request: Request) -> list[Pixels | None]:
    layout = shard.listing.layout
    stream = Stream(shard.path, layout["compression"], layout["size"], request.cache.local)
    members: list[Pixels | None] = [None] * shard.listing.length
    for name in names:
        field = _Field(stream, name, request.data.channels_first)
        for index, span in enumerate(layout["images"].get(name, ())):
            if span:
                members[index] = _Member(field, layout["keys"][index], *span)
    return members
