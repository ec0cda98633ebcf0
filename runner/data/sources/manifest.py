"""`data=manifest`: a table with a row per sample, or per run-length mask."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from runner.data.labels.drawn.run_length import RunLengthMask, looks_like_runs
from runner.data.labels.drawn.unannotated import unlisted_as_background
from runner.data.labels.formats import BadLabel, LabelFormat, cells
from runner.data.listing import Request, list_files
from runner.data.sample import File, Label, LabelSet, Pixels, Sample
from runner.data.sources.table_paths import BadRow, Finder
from runner.data.sources.table_rows import SampleRow, read_rows
from runner.discovery.split_names import split_among, split_in
from runner.findings import Findings, refusal
from runner.io import mirror
from runner.io.annotations.kinds import kind_of
from runner.support import storage
from runner.support.filetypes import is_image_name
from runner.support.text import counted, natural_order

LabelOf = Callable[[SampleRow], Label]


def list_samples(request: Request) -> list[Sample]:
    data = request.data
    if isinstance(data.images, dict) or not data.manifest:
        fix = "set data.manifest=TABLE; to stack rasters, list their columns in data.columns.image"
        raise refusal("data-missing", "data=manifest needs a table, and data.images to be a folder", fix)
    tables = _read_tables(request)

    # All tables together, so that a class has one value in every split.
    every_row = [row for rows in tables.values() for row in rows]
    run_values = _run_values(every_row, request)
    label_of = _label_reader(every_row, request.labels, request) if request.labels else None
    located = []
    for path, rows in tables.items():
        located += _samples(rows, path, data.images, label_of, run_values, request)
    if run_values and located and not request.findings.refused:
        folders = data.images or sorted({os.path.dirname(image) for image, _ in located})
        located += _without_rows(folders, {image for image, _ in located}, run_values, request)

    root = os.path.commonpath([os.path.dirname(image) for image, _ in located]) if located else ""
    named_samples = [replace(sample, id=Path(image).relative_to(root).as_posix()) for image, sample in located]
    _warn_of_loose_rows(every_row, request)
    return _once_each(_split_by_folders(named_samples), request)


def _read_tables(request: Request) -> dict[Path, list[SampleRow]]:
    """Among several tables, the name of each may give the split of its rows."""
    paths = []
    for location in request.data.manifest:
        paths += _local_tables(location, request)
    if request.rasters and (boxes := [path for path in paths if kind_of(str(path)) == "table"]):
        fix = f"set data=pairs data.images=FOLDER data.targets={boxes[0]} task=detection"
        raise refusal("task-source", f"{boxes[0].name} has a row for each box, and not for each sample", fix)
    tables = {path: read_rows(path, request) for path in paths}
    if len(tables) > 1:
        root = os.path.commonpath(paths)
        for path, rows in tables.items():
            named = split_in(path.relative_to(root).as_posix())
            tables[path] = [replace(row, split=row.split or named) for row in rows]
    return {path: _without_unlabelled_test(rows, request) for path, rows in tables.items()}


def _split_by_folders(samples: list[Sample]) -> list[Sample]:
    """A table without splits keeps those of the folders, if all its images lie in some."""
    named = [split_among(sample.id.split("/")[:-1]) for sample in samples]
    if any(sample.split for sample in samples) or None in named or "train" not in named:
        return samples
    return [replace(sample, split=split) for sample, split in zip(samples, named, strict=True)]


def _without_rows(
    folders: Sequence[str], listed: set[str], values: dict[str, int], request: Request
) -> list[tuple[str, Sample]]:
    """Tables of run lengths often have no rows for the images that show nothing."""
    files = list_files(folders, "data.images", replace(request, findings=Findings()))
    if not request.data.images:  # the table's own folder may hold a whole project
        files = [file for file in files if os.path.dirname(file.path) in folders]
    unlisted = unlisted_as_background([file for file in files if file.path not in listed], len(files), request)
    located = []
    for file in unlisted:
        image = File(file.path)
        mask = RunLengthMask(image.name, image, ((0, ""),), request.data.rle, tuple(values.items()))
        located.append((image.path, Sample("", (image,), mask)))
    return located


def _warn_of_loose_rows(rows: list[SampleRow], request: Request) -> None:
    loose = [row.where for row in rows if not row.group]
    if loose and (len(loose) < len(rows) or request.data.columns.group):
        message = f"{counted(len(loose), 'row')} without a group may fall in any split"
        request.findings.warn("split-group", message, "fill in their group", loose)


def _local_tables(location: str, request: Request) -> list[Path]:
    if storage.is_remote(location) and not request.data.images:
        mirror.localize(posixpath.dirname(location), request.cache)
    path = mirror.localize(location, request.cache)
    if "*" in path and not os.path.isfile(path):
        return [Path(file.path) for file in list_files([location], "data.manifest", request, lambda name: True)]
    if not os.path.isfile(path):
        raise refusal("data-missing", f"data.manifest: there is no file {location}", "correct data.manifest")
    return [Path(path)]


def _without_unlabelled_test(rows: list[SampleRow], request: Request) -> list[SampleRow]:
    tests = [row for row in rows if row.split == "test"]
    if not tests or any(any(row.targets.values()) for row in tests):
        return rows
    request.findings.note("test-unlabelled", f"left out {counted(len(tests), 'test row')} without targets")
    return [row for row in rows if row.split != "test"]


def _label_reader(rows: list[SampleRow], target_format: LabelFormat, request: Request) -> LabelOf:
    """For the rows of all tables, whose columns may differ in order. A class that a split lacks may have none."""
    layouts = list(dict.fromkeys(tuple(row.targets) for row in rows)) or [("target",)]
    if all(len(layout) == 1 for layout in layouts):
        read = target_format.reader(layouts[0], [[row.target] for row in rows], request)
        return lambda row: read([row.target])

    headings = tuple(dict.fromkeys(chain.from_iterable(layouts)))
    filled = []
    for row in rows:
        filled += [cell for cell in row.targets.values() if not cells.is_gap(cell)]
    absent = "0" if cells.is_flag_column(filled) else ""

    def cells_of(row: SampleRow) -> list[str]:
        return [row.targets.get(heading, absent) for heading in headings]

    read = target_format.reader(headings, list(map(cells_of, rows)), request)
    return lambda row: read(cells_of(row))


def _samples(
    rows: list[SampleRow],
    table: Path,
    folders: Sequence[str],
    label_of: LabelOf | None,
    run_values: dict[str, int],
    request: Request,
) -> list[tuple[str, Sample]]:
    """Each row's sample, still without an id, and the path of its image."""
    images = Finder(table, folders, "data.images", request)
    targets = Finder(table, request.data.targets, "data.targets", request)
    run_classes = tuple(run_values.items())

    # Class numbers would otherwise be taken for the names of images such as 3.png.
    values = {row.target for row in rows}
    are_grades = not request.data.targets and 2 * len(values) <= len(rows) and all(map(str.isdecimal, values))
    needs_files = rows and not run_values and not label_of
    if needs_files and (are_grades or not any(targets.find(row.target) for row in rows[:50])):
        message = f"task={request.task.name} needs target images, and {rows[0].where} has {rows[0].target[:60]!r}"
        fix = "set data.targets to their folder" if is_image_name(rows[0].target) else "set task=classification"
        raise refusal("task-source", message, fix)

    def sample_of(row: SampleRow) -> tuple[str, Sample]:
        files = tuple(images.file(cell, row.split) for cell in row.images)
        target: Pixels | None = None
        if run_values:
            if row.label not in run_values and looks_like_runs(row.target):
                raise BadRow("its runs have no class")
            runs = ((run_values.get(row.label, 0), row.target),)
            target = RunLengthMask(row.where, files[0], runs, request.data.rle, run_classes)
        elif not label_of:
            target = targets.file(row.target, row.split)
        label = label_of(row) if label_of else None
        return files[0].path, Sample("", files, target, label, row.split, row.group, subject=row.subject)

    samples = []
    bad = []
    for row in rows:
        try:
            samples.append(sample_of(row))
        except (BadRow, BadLabel) as error:
            bad.append(f"{row.where}: {error}")
    if bad:
        message = f"{counted(len(bad), 'row')} without a usable file or label (looked in {images.folders[0]})"
        request.leave_out("table-row", message, "correct them, or set data.images to the images' folder", bad)
    return samples


def _run_values(rows: list[SampleRow], request: Request) -> dict[str, int]:
    """The mask value that each class of run-length rows is painted with; empty if the targets are not runs."""
    if not (request.rasters and request.rasters.takes_annotations):
        return {}
    with_runs = [row for row in rows if looks_like_runs(row.target)]
    if not with_runs:
        return {}

    names = sorted({row.label for row in with_runs if row.label}, key=natural_order)
    run_classes = request.known_classes
    if run_classes is not None and names and set(names) <= run_classes.keys():
        return dict(run_classes)
    if names and all(re.fullmatch(r"0*[1-9][0-9]{0,3}(\.0)?", name) for name in names):
        return {name: int(float(name)) for name in names}
    if run_classes is not None:
        return _as_one_class(names, run_classes)
    if not names:
        return {"": 1}
    values = {name: value for value, name in enumerate(names, 1)}
    listed = ", ".join(f"{value} is {name}" for name, value in values.items())
    request.findings.note("mask-values", f"in the run-length masks 0 is the background, {listed}")
    return values


def _as_one_class(names: list[str], run_classes: Mapping[str, int]) -> dict[str, int]:
    """Where the run or the table does not name its classes, they match only if each has a single one."""
    values = set(run_classes.values())
    is_unnamed = not names or all(name.isdecimal() or not name for name in run_classes)
    if len(values) == 1 and len(names) <= 1 and is_unnamed:
        name = names[0] if names else ""
        return {name: values.pop()}
    strangers = ", ".join(name for name in names if name not in run_classes) or "no class"
    message = f"the table has runs of {strangers}, and the run's classes are {', '.join(filter(None, run_classes))}"
    raise refusal("class-unknown", message, "give each row one of the run's classes")


def _joined(first: RunLengthMask, second: RunLengthMask) -> RunLengthMask:
    row_number = second.name.split()[-1]
    return replace(first, name=f"{first.name}, {row_number}", runs=first.runs + second.runs)


def _once_each(samples: list[Sample], request: Request) -> list[Sample]:
    """Joins the rows of an image that each give one run-length mask, or some of its classes.

    Other repeated rows must agree.
    """
    by_id: dict[str, Sample] = {}
    conflicts = []
    for sample in samples:
        first = by_id.setdefault(sample.id, sample)
        if first is not sample and isinstance(first.target, RunLengthMask) and isinstance(sample.target, RunLengthMask):
            joined = _joined(first.target, sample.target)
            first = replace(first, target=joined)
            sample = replace(sample, target=joined)
        if isinstance(first.label, LabelSet) and isinstance(sample.label, LabelSet) and not first.label.among:
            united = LabelSet(tuple(sorted({*first.label.names, *sample.label.names})))
            first = replace(first, label=united)
            sample = replace(sample, label=united)
        by_id[sample.id] = first
        if first != sample:
            conflicts.append(sample.name)
    if conflicts:
        message = f"{counted(len(conflicts), 'image')} in several rows with different targets, splits or groups"
        request.findings.error("table-row", message, "keep one row for each", conflicts)
    return [by_id[name] for name in sorted(by_id)]
