"""`data=tfrecord`: the user's own records, or those of TFDS, with encoded images or raw bytes."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.data.labels.formats import BadLabel, Row
from runner.data.labels.formats.measurements import Measurements
from runner.data.listing import Request, list_files
from runner.data.sample import Sample
from runner.data.sources.shards import fields, files_to_read
from runner.data.sources.shards.listings import Shard, report_bad, scan_shards
from runner.data.sources.shards.record_pixels import SHAPE_FIX, Feature, RecordFile, shape_of
from runner.discovery import record_features
from runner.discovery.split_names import split_named
from runner.findings import refusal
from runner.io.raster import BadFile
from runner.io.shards import tfds
from runner.io.shards.records import first_features, list_records
from runner.io.shards.streams import Stream
from runner.support.local_files import read_json
from runner.support.text import counted


class _Reading(NamedTuple):
    """How one file's records are read."""

    file: RecordFile
    target: str


def list_samples(request: Request) -> list[Sample]:
    _, is_wanted = files_to_read(request)
    files = list_files(request.data.files, "data.files", request, is_wanted)
    descriptions = {folder: tfds.describe(Path(folder)) for folder in {os.path.dirname(file.path) for file in files}}
    shards, bad = scan_shards(files, list_records, request)
    readings = {}
    for shard in shards:
        try:
            if reading := _reading_of(shard, descriptions[os.path.dirname(shard.path)], request):
                readings[shard.path] = reading
        except BadFile as error:
            bad.append(f"{shard.path}: {error}")

    shards = [shard for shard in shards if shard.path in readings]
    if request.only_images:
        report_bad(bad, request)
        return [sample for shard in shards for sample in _images_of(shard, readings[shard.path].file)]
    bulky = {readings[shard.path].target for shard in shards if readings[shard.path].target in shard.listing.bulky}
    if request.labels and bulky:
        shards, unread = scan_shards([file for file in files if file.path in readings], list_records, request, bulky)
        bad += unread

    names = [_class_names(shard, descriptions[os.path.dirname(shard.path)]) for shard in shards]
    shards, class_names = fields.with_one_numbering(shards, names)
    samples = _samples(shards, readings, class_names, bad, request) if shards else []
    report_bad(bad, request)
    return samples


def _images_of(shard: Shard, file: RecordFile) -> Iterator[Sample]:
    for number, place in enumerate(shard.listing.layout["places"]):
        yield Sample(f"{shard.relative}#{number}", (Feature(file, number, tuple(place)),))


def _class_names(shard: Shard, description: tfds.Description) -> dict[str, list[str]]:
    stems = {name: tfds.label_file_stem(name) for name in shard.listing.cells}
    return {name: description.class_names[stem] for name, stem in stems.items() if stem in description.class_names}


def _reading_of(shard: Shard, description: tfds.Description, request: Request) -> _Reading | None:
    """None for a test file without targets."""
    source = shard.path
    written = description.length_of(os.path.basename(source))
    if written is not None and written != shard.listing.length:
        raise BadFile(f"it has {counted(shard.listing.length, 'record')}, and dataset_info.json says {written:,}")
    features = first_features(shard.listing)
    has_target = record_features.has_target(features, request)
    if shard.split == "test" and not (has_target or request.only_images):
        request.findings.note("test-unlabelled", f"left out {shard.relative}, whose records have no targets")
        return None

    data = request.data
    target = ""
    if has_target or not request.only_images:  # it is never taken for a band
        target = record_features.target_feature(features, source, request)
    bands = record_features.image_features(features, target, source, request)
    described = _described(description, features, bands, target, request)
    sides: tuple[int, ...] = ()
    if not described.keys() >= set(bands):
        if len(bands) > 1 and shape_of(features, data) is None:
            sides = _unequal_sides(features, bands, source)
        if not sides and not data.shape:
            size = _patch_size(features[bands[0]], len(bands), source)
            if size and shape_of(features, data) is None:
                data = data.model_copy(update={"shape": size})

    layout = shard.listing.layout
    stream = Stream(source, layout["compression"], layout["size"], request.cache.local)
    settings = (bands, data.shape, data.dtype, data.target_dtype, data.channels_first, *sides, *described.items())
    return _Reading(RecordFile(stream, str(settings), bands, data, sides, described), target)


def _described(
    description: tfds.Description, features: dict[str, Any], bands: Sequence[str], target: str, request: Request
) -> dict[str, tfds.Feature]:
    """The features that are read as features.json says, which are those that nothing else gives a shape."""
    data = request.data
    names: list[str] = []
    if not data.shape and shape_of(features, data) is None:
        names += bands
    if request.rasters and not data.target_dtype and isinstance(features.get(target), list):
        names.append(target)
    return {name: description.features[name] for name in names if name in description.features}


def _samples(
    shards: list[Shard], readings: dict[str, _Reading], class_names: fields.ClassNames, bad: list[str], request: Request
) -> list[Sample]:
    """Adds to `bad` the files with a record that cannot be used."""
    rows: dict[str, list[Row]] = {}
    if request.labels:
        for shard in shards:
            try:
                rows[shard.path] = _rows(shard, readings[shard.path].target)
            except BadFile as error:
                bad.append(f"{shard.path}: {error}")
        shards = [shard for shard in shards if shard.path in rows]
    if not shards:
        return []
    # All files together, so that a list of numbers means the same in each.
    every_row = [row for shard_rows in rows.values() for row in shard_rows]
    names: tuple[str, ...] = ()
    if request.labels and not isinstance(request.labels, Measurements):
        names = class_names.get(readings[shards[0].path].target, ())
    if names and all(len(row) == 1 for row in every_row):
        request = replace(request, known_classes=request.known_classes or {})  # however many, they are no measurements
    read = request.labels.reader((), every_row, request) if request.labels else None

    belongings = _belongings(shards, readings, class_names, request)
    samples = []
    for shard in shards:
        file, target = readings[shard.path]
        of_shard = []
        shard_belongings = [next(belongings) for _ in range(shard.listing.length)]
        try:
            for number, (split, group, subject) in enumerate(shard_belongings):
                if split and not split_named(split):
                    raise BadLabel(f"the split {split!r} is not train, val or test")
                place = tuple(shard.listing.layout["places"][number])
                sample = Sample(
                    f"{shard.relative}#{number}",
                    images=(Feature(file, number, place),),
                    target=None if read else Feature(file, number, place, target),
                    label=read(rows[shard.path][number]) if read else None,
                    split=split_named(split) or shard.split,
                    group=group,
                    subject=subject,
                    class_names=names,
                )
                of_shard.append(sample)
        except BadLabel as error:
            bad.append(f"{shard.path}: in a record, {error}")
        else:
            samples += of_shard
    return samples


def _rows(shard: Shard, name: str) -> list[Row]:
    if name in shard.listing.bulky:
        raise BadFile(f"a record's feature {name} is not a label")
    rows: list[Row] = []
    for value in fields.values_of([shard], name):
        if value is None:
            raise BadFile(f"a record has no feature {name}")
        row = value if isinstance(value, list) else [value]
        if "" in row:
            raise BadFile(f"a record's feature {name} is not a label")
        rows.append(row)
    return rows


def _belongings(
    shards: list[Shard], readings: dict[str, _Reading], class_names: fields.ClassNames, request: Request
) -> Iterator[fields.Belonging]:
    rasters: dict[str, None] = {}
    labels = set[str]()
    for file, target in readings.values():
        rasters |= dict.fromkeys(file.bands)
        if request.labels:
            labels.add(target)
        else:
            rasters[target] = None
    ids = list(map(str, range(sum(shard.listing.length for shard in shards))))
    columns = fields.columns_of(shards, ids, list(rasters), class_names, request)
    targets = [columns.take(index) for index, name in enumerate(columns.table.header) if name in labels]
    splits, group, subject = record_features.other_features(columns, targets)
    return fields.belongings(columns, splits, group, subject)


def _unequal_sides(features: dict[str, Any], bands: tuple[str, ...], source: str) -> tuple[int, ...]:
    lengths = [len(features[name]) for name in bands if isinstance(features[name], np.ndarray)]
    if len(lengths) < len(bands) or len(set(lengths)) == 1:
        return ()
    sides = tuple(map(math.isqrt, lengths))
    if [side**2 for side in sides] != lengths or 0 in sides:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in zip(bands, lengths, strict=True))
        raise refusal("record-shape", f"the bands of {source} differ in their number of values: {sizes}", SHAPE_FIX)
    return sides


def _patch_size(values: Any, bands: int, source: str) -> tuple[int, int] | None:
    """From Earth Engine's mixer file. Without one, the lists of several bands are taken to be square."""
    if not isinstance(values, np.ndarray):
        return None
    for mixer in sorted(Path(source).parent.glob("*mixer.json")):
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
            layout = read_json(mixer)
            width, height = layout["patchDimensions"]
            across, down = layout.get("kernelDimensions", (0, 0))
            # A kernel adds half its size on each side.
            for size in ((height, width), (height + down // 2 * 2, width + across // 2 * 2)):
                if math.prod(size) == len(values) and min(size) > 0:
                    return int(size[0]), int(size[1])
    side = math.isqrt(len(values))
    return (side, side) if bands > 1 and side**2 == len(values) else None
