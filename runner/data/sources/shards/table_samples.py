"""The samples of shards whose fields are a table's columns: Parquet's and WebDataset's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runner.data.labels.formats import BadLabel, Row, cells
from runner.data.labels.formats.measurements import Measurements
from runner.data.listing import Request
from runner.data.sample import Label, Pixels, Sample
from runner.data.sources.shards import fields
from runner.data.sources.shards.listings import Shard
from runner.discovery import columns as roles
from runner.discovery.columns import Columns
from runner.discovery.raster_fields import image_fields, raster_fields
from runner.discovery.split_names import split_named
from runner.discovery.target_columns import CLASS_COLUMNS, declared_targets, find_targets
from runner.io.tables import plain
from runner.support.text import counted

_WEBDATASETS_LABEL = "cls"


@dataclass(frozen=True)
class ShardTable:
    shards: list[Shard]
    ids: list[str]  # of the samples of all shards, in order
    rasters: list[str]  # the fields that hold images
    pixels: Callable[[str], list[Pixels | None]]  # of such a field, for each sample
    class_names: fields.ClassNames


def bulky_targets(shards: Sequence[Shard], request: Request) -> list[str]:
    """The fields that may be the labels, and were too long for the usual listing."""
    if request.only_images or not request.labels:
        return []
    declared = request.data.columns.target or (*request.labels.usual_names, *CLASS_COLUMNS)
    names = set(map(plain, [declared] if isinstance(declared, str) else declared))
    return sorted({name for shard in shards for name in shard.listing.bulky if plain(name) in names})


def samples_of(table: ShardTable, request: Request) -> list[Sample]:
    columns = fields.columns_of(table.shards, table.ids, table.rasters, table.class_names, request)
    if request.only_images:
        return _images_of(table, image_fields(table.rasters, columns), request)
    stacked, target_field = raster_fields(table.rasters, columns)
    targets = declared_targets(columns) if request.labels else []
    group = roles.group_column(columns)
    splits = roles.row_splits(columns)
    if request.labels and not targets:
        targets = _label_columns(columns, table.class_names)
    subject = None
    if group is None:
        subject = roles.subject_column(columns, table.rasters.index(stacked[0]), targets)
    columns.report_unused()

    belongings = list(fields.belongings(columns, splits, group, subject))
    shard_splits = [shard.split for shard in table.shards for _ in range(shard.listing.length)]
    row_splits = [split_named(cell) if cell else named for cell, named in zip(splits, shard_splits, strict=True)]
    headings = [columns.heading(index) for index in targets]
    class_names = table.class_names.get(headings[0], ()) if len(headings) == 1 else ()
    stacks = list(zip(*map(table.pixels, stacked), strict=True))
    masks = table.pixels(target_field) if target_field else [None] * len(table.ids)
    rows = _label_rows(table.shards, headings, bool(class_names)) if headings else []

    has_target = list(map(_has_label, rows)) if rows else [mask is not None for mask in masks]
    kept = _without_hidden_test(row_splits, has_target, request)
    read = _label_reader(headings, [rows[position] for position in kept], class_names, request) if rows else None

    def sample_at(position: int) -> Sample:
        cell, group_name, subject_name = belongings[position]
        if cell and not row_splits[position]:
            raise BadLabel(f"the split {cell!r} is not train, val or test")
        if None in stacks[position]:
            raise BadLabel(f"it has no {stacked[stacks[position].index(None)]}")
        if target_field and not masks[position]:
            raise BadLabel(f"it has no {target_field}")
        return Sample(
            table.ids[position],
            stacks[position],
            masks[position],
            label=read(rows[position]) if read else None,
            split=row_splits[position],
            group=group_name,
            subject=subject_name,
            class_names=class_names,
        )

    samples = []
    bad = []
    for position in kept:
        try:
            samples.append(sample_at(position))
        except BadLabel as error:
            bad.append(f"{table.ids[position]}: {error}")
    if bad:
        request.leave_out("table-row", f"{counted(len(bad), 'sample')} cannot be used", "correct them", bad)
    return samples


def _images_of(table: ShardTable, stacked: Sequence[str], request: Request) -> list[Sample]:
    samples = []
    lacking = []
    for sample_id, *stack in zip(table.ids, *map(table.pixels, stacked), strict=True):
        if None in stack:
            lacking.append(sample_id)
        else:
            samples.append(Sample(sample_id, tuple(stack)))
    if lacking:
        request.findings.warn(
            "files-skipped", f"skipped {counted(len(lacking), 'sample')} with no image", files=lacking
        )
    return samples


def _label_columns(columns: Columns, class_names: fields.ClassNames) -> list[int]:
    """A field that the format itself calls a class is the label, unless measurements are wanted."""
    of_classes = [index for index in columns.free if columns.heading(index) in (*class_names, _WEBDATASETS_LABEL)]
    if isinstance(columns.request.labels, Measurements):
        for index in of_classes:
            if columns.heading(index) in class_names:
                columns.unused[index] = "holds classes"
    elif len(of_classes) == 1 and not roles.is_subject(columns, of_classes[0]):
        is_named = columns.heading(of_classes[0]) == _WEBDATASETS_LABEL
        if is_named or columns.named(CLASS_COLUMNS) is None:
            return [columns.take(of_classes[0])]
    return find_targets(columns)


def _label_rows(shards: Sequence[Shard], headings: list[str], are_classes: bool) -> list[Row]:
    """A list of numbers is a row of its own, as in a record, unless the format says that they are classes."""
    values = [fields.values_of(shards, heading) for heading in headings]
    if len(headings) == 1 and not are_classes and any(map(_is_numbers, values[0])):
        return [value if _is_numbers(value) else _row_without_numbers(value) for value in values[0]]
    return [list(map(fields.as_text, row)) for row in zip(*values, strict=True)]


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, int | float) for item in value)


def _row_without_numbers(value: Any) -> Row:
    return [] if value in (None, []) else [fields.as_text(value)]


def _has_label(row: Row) -> bool:
    return not all(cells.is_gap(cell) or cells.is_uncertain(cell) or cell in ("[]", "[-1]") for cell in row)


def _without_hidden_test(splits: list[str | None], has_target: list[bool], request: Request) -> Sequence[int]:
    """The positions of the other samples. Published sets give their test split no targets, or -1."""
    tests = [position for position, split in enumerate(splits) if split == "test"]
    if not 0 < len(tests) < len(splits) or any(has_target[position] for position in tests):
        return range(len(splits))
    request.findings.note("test-unlabelled", f"left out {counted(len(tests), 'test sample')} without targets")
    return [position for position, split in enumerate(splits) if split != "test"]


def _label_reader(
    headings: list[str], rows: list[Row], class_names: Sequence[str], request: Request
) -> Callable[[Row], Label]:
    target_format = request.labels
    assert target_format
    has_lists = any(len(row) != len(headings) for row in rows)
    if class_names and not any(str(row[0]).startswith("[") for row in rows):
        request = replace(request, known_classes=request.known_classes or {})  # however many, they are no measurements
    elif headings == [_WEBDATASETS_LABEL]:
        headings = ["class"]
    read = target_format.reader(() if has_lists else headings, rows, request)

    def read_known(row: Row) -> Label:
        if row == ["-1"]:
            raise BadLabel("its label is -1, which stands for none")
        return read(row)

    return read_known if class_names else read
