"""Why files that are not images may be left out. Tables and lists are read, to see whether they name the samples."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.data.splits.metadata import Description, describe
from runner.discovery import target_columns
from runner.discovery.account.leftover import AccountContext, Leftover, doubt
from runner.discovery.split_names import split_among, split_in, split_named
from runner.findings import Findings, JobError, Reading, override
from runner.io import unsupported
from runner.io.annotations.kinds import BOX_KINDS, is_annotation_name, kind_of
from runner.io.mirror import size_of
from runner.io.tables import TABLE_ENDINGS
from runner.support.filetypes import is_array_name, is_record_name
from runner.support.text import listed, read_text, words_of

_MOST_OPENED = 64  # more files of one type in a folder are one for each image
_LISTS = (".txt", ".lst", ".list")
_HOLD_DATA = (*TABLE_ENDINGS, *_LISTS, ".json", ".mat", ".npy", ".npz", ".pkl", ".pickle", ".xlsx", ".xls", ".parquet")
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|7z|rar|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
_LARGE_ARCHIVE = 0.1  # of the samples' bytes
_OTHER = Leftover("neither images nor labels")
_UNUSED_LIST = Leftover("a list of samples")


def judge(paths: Sequence[str], context: AccountContext) -> dict[str, Leftover]:
    alike = defaultdict(list)
    for path in paths:
        alike[os.path.dirname(path), os.path.splitext(path)[1].lower()].append(path)
    leftovers: dict[str, Leftover] = {}
    for files in alike.values():
        if together := _judge_together(files, context):
            leftovers |= dict.fromkeys(files, together)
        else:
            leftovers |= {path: _judge(path, context) for path in files}
    lists = [path for path, leftover in leftovers.items() if leftover is _UNUSED_LIST]
    return leftovers | dict.fromkeys(lists, _as_split_lists(lists))


def _judge_together(files: Sequence[str], context: AccountContext) -> Leftover | None:
    """Files of one type in one folder, of which each may be about one image, or be one."""
    middle = files[len(files) // 2]
    if len(files) > 1 and context.name_samples(files):
        return _as_annotations(middle, context) or Leftover("one for each sample, and no labels that are read")
    unread_format = None if _ARCHIVE.search(middle) else unsupported.by_name(middle)
    is_test = split_among(middle.split(os.sep)[-3:-1]) == "test"
    if unread_format and context.are_many(len(files)) and not is_test:
        return doubt(f"they are {unread_format.verdict}. To use them, {unread_format.conversion}")
    if len(files) > _MOST_OPENED:
        return Leftover("not named after the samples")
    return None


def _judge(path: str, context: AccountContext) -> Leftover:
    name = os.path.basename(path).lower()
    if _ARCHIVE.search(name):
        return _as_archive(path, context)
    if leftover := _as_annotations(path, context):
        return leftover
    if "submission" in name:
        return Leftover("a form for results")
    if name.endswith((*TABLE_ENDINGS, *_LISTS)) and (leftover := _as_table(path, context)):
        return leftover
    if name.endswith(_HOLD_DATA) and _is_named_for_splits(path):
        return _as_splits(path, context)
    if unread_format := unsupported.by_name(name):
        return Leftover(unread_format.verdict)
    if is_array_name(name) or is_record_name(name):
        return Leftover("arrays or records beside the data")
    return _OTHER


def _as_annotations(path: str, context: AccountContext) -> Leftover | None:
    if not (is_annotation_name(path) and os.path.getsize(path) and kind_of(path)):
        return None
    held = "boxes" if kind_of(path) in BOX_KINDS else "outlines"
    if context.request.labels:
        return Leftover(f"{held}, which task={context.request.task.name} does not learn from")
    return Leftover(f"{held} beside the targets that are used")


def _as_archive(path: str, context: AccountContext) -> Leftover:
    unpacked = _ARCHIVE.sub("", path)
    if os.path.isdir(unpacked) or os.path.basename(unpacked) in Path(path).parts:
        return Leftover("an archive that has been unpacked")
    if not context.paths:
        return Leftover("an archive beside the data")

    stride = max(1, len(context.paths) // 100)
    measured = context.paths[::stride]
    samples_size = sum(map(size_of, measured)) * len(context.paths) / len(measured)
    if size_of(path) < _LARGE_ARCHIVE * samples_size:
        return Leftover("a small archive")

    names = unsupported.names_in_zip(path)
    if names and sum(bool(context.index.find(name)) for name in names) > len(names) / 4:
        return Leftover("an archive that has been unpacked")
    return doubt(
        "archives among other files are not read, and this one is large enough to hold samples. To use them, unpack it"
    )


def _as_table(path: str, context: AccountContext) -> Leftover | None:
    """None for a file that is no table of the samples."""
    request = replace(context.request, findings=Findings())
    try:
        description = describe(Path(path), context.index, request)
    except JobError as error:
        for finding in error.findings:
            if "data.columns.unused" in finding.fix:
                return doubt(finding.message, _as_metadata(path, context), is_evident=True)
        return None
    if description is None:
        return None

    samples = context.samples
    new_splits = any(split != samples[position].split for position, split in description.splits.items())
    if new_splits and not context.has_splits:
        return doubt("it gives the samples' splits", _as_metadata(path, context), is_evident=True)
    has_groups = request.data.split.group or any(sample.group or sample.subject for sample in samples)
    if description.subjects and not has_groups:
        return doubt("it says which samples belong together", _as_metadata(path, context), is_evident=True)
    if _is_named_for_splits(path) and not context.has_splits and len(description.rows) < len(samples):
        return _UNUSED_LIST

    if request.data.kind == "folders" and (rivals := _other_labels(description, context)):
        keys = ["data=manifest", override("data.manifest", path), override("data.images", list(request.data.root))]
        readings = []
        for name in rivals:
            readings.append(Reading(f"the labels are in {name}", (*keys, override("data.columns.target", name))))
        return doubt(f"its {listed(rivals)} may be the labels, in place of the folders' names", *readings)
    return Leftover("no further labels, splits or groups")


def _as_metadata(path: str, context: AccountContext) -> Reading:
    return Reading("that should count", (override("data.metadata", [*context.request.data.metadata, path]),))


def _other_labels(description: Description, context: AccountContext) -> list[str]:
    """The columns of classes that do not follow from the samples' own labels."""
    columns = description.columns
    rivals = []
    for index in columns.free:
        cells = columns.table.cells(index)
        pairs = {(context.samples[position].label, cells[row]) for position, row in description.rows.items()}
        labels = {label for label, _ in pairs}
        if len(pairs) == len(labels) == len({cell for _, cell in pairs}):
            return []  # the table agrees that the folders are the classes
        if target_columns.holds_classes(columns, index) and len(pairs) > len(labels):
            rivals.append(columns.heading(index))
    return rivals


def _is_named_for_splits(path: str) -> bool:
    words = words_of(Path(path).stem)
    return any(split_named(word.removesuffix("list")) or word in ("split", "splits", "fold", "folds") for word in words)


def _as_splits(path: str, context: AccountContext) -> Leftover:
    if context.has_splits or context.request.data.split.lists is not None:
        return Leftover("the job has its splits from elsewhere")
    if not path.lower().endswith((*_LISTS, *TABLE_ENDINGS)):
        return doubt("it may hold splits. To use them, write each split's file names to a list for data.split.lists")
    with contextlib.suppress(OSError, UnicodeError):
        lines = [line.strip() for line in read_text(Path(path)).splitlines() if line.strip()]
        if lines and context.index.named_by([re.split(r"[\s,;]+", line)[0] for line in lines]):
            return _UNUSED_LIST
        if abs(len(lines) - len(context.paths)) <= 1:
            return doubt("it has a line for each sample, and may hold splits. List their names in data.split.lists")
    return Leftover("names none of the samples")


def _as_split_lists(paths: Sequence[str]) -> Leftover:
    """Of several versions, such as `train1.txt` and `train2.txt`, the first is offered."""
    by_split = defaultdict(list)
    for path in paths:
        by_split[split_in(os.path.basename(path).replace("list", " "))].append(path)
    if not by_split.keys() & {"val", "test"}:
        if None in by_split:
            return doubt("it may be a split")
        return Leftover("a list of samples that holds none out")
    keys = tuple(override(f"data.split.lists.{split}", versions[0]) for split, versions in by_split.items() if split)
    is_evident = all(len(versions) == 1 for versions in by_split.values())
    return doubt("they list samples by split", Reading("they are the splits", keys), is_evident=is_evident)
