"""Guesses the source, and its paths, from the files in a data folder."""

import contextlib
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from runner.data.labels.formats import RasterFormat
from runner.data.labels.formats.one_label import OneLabel
from runner.data.listing import Listed, Request, list_files, unread_among
from runner.data.sources.table_rows import open_table
from runner.data.splits.lists import PathIndex
from runner.discovery import pairing, target_columns
from runner.discovery.account.leftover import Leftover
from runner.discovery.columns import Columns, image_columns
from runner.discovery.job.class_folders import are_sorted_by_class, class_folders, lack_labels
from runner.discovery.job.pairs import Block, PairFinder, below
from runner.discovery.patterns import locations_of
from runner.discovery.split_names import split_in, split_named
from runner.findings import Findings, JobError, Reading, override, question, refusal
from runner.io.annotations.kinds import kind_of
from runner.io.tables import TABLE_ENDINGS, Table
from runner.support import storage
from runner.support.filetypes import FILE_KINDS, is_image_name
from runner.support.mirror_names import with_addresses
from runner.support.text import counted, listed, words_of

_MOST_LISTS = 24  # more text files are one for each image
_KEYS = (
    "name the data: data.images and data.targets for pairs, data.root for a folder per class, "
    "data.manifest for a table, or data.files for shards and arrays"
)


class Guess(NamedTuple):
    keys: Block  # those that name the data
    leftovers: dict[str, Leftover]  # by path, on files that the job may leave out
    has_masks: bool = False  # the targets look like masks


def guess_source(folder: str, given: Block, request: Request, has_task: bool) -> Guess:
    """`given` is what the user has set, and is not guessed again."""
    quiet = Request(request.data, request.task, request.cache, Findings())
    files = list_files([folder], "DATA_DIR", quiet, lambda name: True)
    images = [file.relative for file in files if is_image_name(file.relative)]
    kind = given.get("kind")
    leftovers = _images_passed_over(files, given)
    if "manifest" in given:
        if "images" in given:
            return Guess({}, leftovers)
        tables = given["manifest"] if isinstance(given["manifest"], list) else [given["manifest"]]
        return Guess(_images_of(tables, folder, files), leftovers)
    if given.keys() & {"root", "files", "dataset"} or given.keys() >= {"images", "targets"}:
        return Guess({}, leftovers)

    def allows(name: str) -> bool:
        return kind in (None, name)

    finder = None
    pairs = None  # the finder, if it has pairs that the task can learn from
    masks: set[str] = set()
    if images and kind != "folders":
        finder = PairFinder(folder, files, given, request)
        masks = finder.mask_files()
        if finder.has_found and request.rasters:
            pairs = finder

    photos = [file for file in images if file not in masks]
    # Beside class folders a table is likelier to describe the files. The account asks if it has other labels.
    are_classes = are_sorted_by_class(photos) and isinstance(request.task.target_format, RasterFormat | OneLabel)
    has_pairs = bool(pairs) and kind is None
    is_table_wanted = has_pairs or not are_classes or kind == "manifest" or "columns" in given
    tables = _sample_tables(files, request, has_pairs) if images and is_table_wanted else []

    if finder and request.rasters:
        leftovers = finder.leftovers(is_used=bool(pairs)) | leftovers
    if finder and request.labels:
        reason = Leftover(f"masks, which task={request.task.name} does not learn from")
        leftovers |= {file.path: reason for file in files if file.relative in masks}

    if tables and allows("manifest"):
        chosen_tables = _choose_tables(folder, tables, files)
        if pairs:
            places = pairs.keys()
        else:
            places = _images_of([posixpath.join(folder, table) for table in tables], folder, files)
        return Guess({"manifest": chosen_tables} | places, leftovers)

    if pairs and allows("pairs"):
        if not (has_task or given.keys() & {"images", "targets", "kind"}):
            _ask_about_other_labels(pairs, files, request)
        return Guess(pairs.keys(), leftovers, pairs.has_masks)

    for name, is_of_kind in FILE_KINDS.items():
        count = sum(is_of_kind(posixpath.basename(file.relative)) for file in files)
        if count and allows(name) and (kind or count >= len(images) or not class_folders(images)):
            return Guess({"kind": name, "files": folder}, leftovers)

    if allows("folders") and class_folders(images) and (kind or not lack_labels(images)):
        _warn_of_pairs(folder, images, request)
        keys: Block = {"root": folder}
        if finder and masks and "unused" not in given:
            keys["unused"] = finder.mask_locations()
        return Guess(keys, leftovers)

    raise _why_nothing_was_found(folder, files, request)


def _images_passed_over(files: list[Listed], given: Block) -> dict[str, Leftover]:
    """Where the user has named the data, that is why any other image is left out."""
    for key in ("images", "root", "files", "dataset"):
        if key in given:
            reason = Leftover(f"not in data.{key}")
            return {file.path: reason for file in files if is_image_name(file.relative)}
    return {}


def _why_nothing_was_found(folder: str, files: list[Listed], request: Request) -> JobError:
    for file in files:
        if file.path.lower().endswith(TABLE_ENDINGS) and "submission" not in file.relative.lower():
            open_table(Path(file.path), request)  # one that cannot be read may be why nothing was found
    if other_format := unread_among([file.path for file in files if not is_image_name(file.relative)]):
        return other_format
    return refusal("init-unclear", f"{folder} shows no images with masks or labels. It holds:", _KEYS, _contents(files))


def _ask_about_other_labels(pairs: PairFinder, files: list[Listed], request: Request) -> None:
    """Masks beside class folders or a table of classes are two sets of labels, for two tasks."""
    if tables := _sample_tables(files, request, must_name_masks=False, must_be_named=True):
        labels = f"the labels in {tables[0]}"
    elif are_sorted_by_class(pairs.labelled_folders()):
        labels = "the folders that they lie in"
    else:
        return
    held = "masks or outlines"
    to_locate = Reading("the model should outline what they show", ("task=segmentation",))
    if pairs.has_only_boxes:
        held = "boxes"
        to_locate = Reading("the model should find what they show", ("task=detection",))
    readings = [to_locate, Reading(f"it should learn {labels}", ("task=classification",))]
    if pairs.has_masks or pairs.has_outlines:
        raise question("init-unclear", f"the images have {held}, and also {labels}", readings)


def _tables_among(files: list[Listed]) -> list[Listed]:
    texts = [file for file in files if file.path.lower().endswith(".txt")]
    tables = [file for file in files if file.path.lower().endswith(TABLE_ENDINGS)]
    if not tables and len(texts) <= _MOST_LISTS:
        tables = texts
    return [file for file in tables if "submission" not in file.relative.lower()]


def _sample_tables(
    files: list[Listed], request: Request, must_name_masks: bool, must_be_named: bool = False
) -> list[str]:
    """The tables with a column of images and one of targets."""
    images = [file.relative for file in files if is_image_name(file.relative)]
    folders = {posixpath.basename(posixpath.dirname(file)) for file in images}
    index = PathIndex(images)
    declared = request.data.columns.target
    target_names = [declared] if isinstance(declared, str) else declared
    usual_names: tuple[str, ...] = target_columns.CLASS_COLUMNS
    if not must_be_named:
        usual_names += target_columns.MASK_COLUMNS

    tables = []
    named_tables = []  # those whose targets have a usual name
    for file in _tables_among(files):
        if request.rasters and kind_of(file.path) == "table":  # of boxes, with a row for each
            continue
        with contextlib.suppress(JobError):
            table = open_table(Path(file.path), request)
            columns = Columns(Path(file.path), table, replace(request, findings=Findings()))
            names = table.cells(image_columns(columns)[0])
            column = table.column(target_names or usual_names)
            targets = [] if column is None else table.cells(column)
            if must_name_masks:
                has_targets = any(map(is_image_name, targets))
            elif not must_be_named and not target_names and not targets:
                has_targets = any(map(index.find, names[:100])) and target_columns.has_candidates(columns)
            else:
                has_targets = bool(targets)
            if has_targets and not _lists_folders(table, folders):
                tables.append(file.relative)
                if targets:
                    named_tables.append(file.relative)
    return named_tables or tables


def _lists_folders(table: Table, folders: set[str]) -> bool:
    """Whether the table has a row for each class folder, rather than for each sample."""
    for index in range(len(table.header)):
        column = [cells[index] for _, cells in table.rows if index < len(cells)]
        if len(set(column)) == len(column) > 1 and set(column) == folders:
            return True
    return False


def _choose_tables(folder: str, tables: list[str], files: list[Listed]) -> str | list[str]:
    """Tables whose names differ only by their split belong together, as those of one fold do."""
    sets = defaultdict(list)
    for table in tables:
        rest = tuple(word for word in words_of(table) if not split_named(word))
        key = rest if split_in(table) else table
        sets[key].append(table)
    splits = [split_in(table) for table in tables]
    has_one_per_split = None not in splits and len(set(splits)) == len(splits)
    if len(sets) == 1 or has_one_per_split:
        return below(folder, tables)
    if len(set(map(posixpath.dirname, tables))) == len(tables) > 2:  # one in each folder of images
        others = {file.relative for file in files} - set(tables)
        return below(folder, locations_of(tables, others))

    choices = list(sets.values())
    if not any(splits):
        choices.append(tables)
    readings = []
    for choice in choices:
        readings.append(Reading(f"it is {listed(choice)}", (override("data.manifest", below(folder, choice)),)))
    raise question("init-unclear", f"{len(tables)} tables list samples", readings, tables)


def _images_of(tables: Sequence[str], folder: str, files: list[Listed]) -> Block:
    """A table's images are looked for below it. Those of one in a folder of its own lie elsewhere."""
    images = [file for file in files if is_image_name(file.relative)]
    homes = tuple(os.path.dirname(os.path.abspath(table)) + os.sep for table in tables)
    if not images or storage.is_remote(folder) or any(with_addresses(file.path).startswith(homes) for file in images):
        return {}

    tops = defaultdict(set)
    for file in images:
        tops[file.relative.partition("/")[0]].add(pairing.stem_of(file.relative))
    first, *others = tops.values()
    if others and not any(map(split_named, tops)) and all(stems == first for stems in others):
        readings = [Reading(f"it is {top}", (override("data.images", below(folder, [top])),)) for top in tops]
        raise question("init-unclear", f"{len(tops)} folders may hold the images", readings)
    common_folder = posixpath.commonpath([posixpath.dirname(file.relative) for file in images])
    return {"images": below(folder, [common_folder])}


def _warn_of_pairs(folder: str, images: Sequence[str], request: Request) -> None:
    classes = class_folders(images)
    stems = [sorted(map(pairing.stem_of, files)) for files in classes.values()]
    if len(classes) == 2 and stems[0] == stems[1] and request.rasters:
        first, second = classes
        message = f"{first} and {second} are taken for classes, though their files have the same names"
        fix = "if they are inputs and targets, name them with data.images and data.targets"
        request.findings.warn("init-guess", message, fix)


def _contents(files: list[Listed]) -> list[str]:
    kinds = Counter((posixpath.dirname(file.relative), os.path.splitext(file.path)[1].lower()) for file in files)
    lines = []
    for (where, ending), count in kinds.items():
        noun = f"{ending} file".strip()
        lines.append(f"{where or '.'}: {counted(count, noun)}")
    return lines
