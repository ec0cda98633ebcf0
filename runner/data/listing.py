"""Finds the files that a folder, glob or file name stands for."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from runner.config.schema import DataConfig
from runner.data.labels.formats import LabelFormat, RasterFormat, TargetFormat
from runner.discovery.split_names import split_among, split_named
from runner.findings import Findings, JobError, nearest, refusal
from runner.io import file_tree, mirror, unsupported
from runner.io.volumes import series
from runner.support.cache import Cache
from runner.support.filetypes import is_image_name
from runner.support.mirror_names import with_addresses
from runner.support.progress import Progress
from runner.support.text import counted


class TaskTraits(Protocol):
    """All that the data needs to know of the task."""

    @property
    def name(self) -> str: ...

    @property
    def target_format(self) -> TargetFormat: ...


@dataclass(frozen=True)
class Request:
    """What a source needs to list its samples."""

    data: DataConfig
    task: TaskTraits
    cache: Cache
    findings: Findings
    # When a finished run is scored: the class names that it knows, each with its value or number.
    known_classes: Mapping[str, int] | None = None
    is_scoring: bool = False  # what to train on was settled then, and is not asked again
    only_images: bool = False  # of shards, to predict for: targets, splits and groups are not read
    progress: Progress = field(default_factory=Progress)

    @property
    def labels(self) -> LabelFormat | None:
        """How labels are read; None if the targets are images."""
        target_format = self.task.target_format
        return target_format if isinstance(target_format, LabelFormat) else None

    @property
    def rasters(self) -> RasterFormat | None:
        target_format = self.task.target_format
        return target_format if isinstance(target_format, RasterFormat) else None

    @property
    def takes_objects(self) -> bool:
        return self.rasters is not None and self.rasters.takes_objects

    def declared_classes(self) -> set[str]:
        """Every label that the job, or the run that is scored, names."""
        return {*map(str, self.data.class_entries), *(self.known_classes or ())}

    def leave_out(self, code: str, message: str, fix: str, files: Iterable[str]) -> None:
        """Reports samples that `data.skip_bad` covers."""
        if self.data.skip_bad:
            self.findings.warn(code, f"{message}; left out, as data.skip_bad is set", files=files)
        else:
            self.findings.error(code, message, f"{fix}, or leave them out with data.skip_bad=true", files)


class Listed(NamedTuple):
    path: str
    relative: str  # below the root that all the given locations share
    split: str | None
    origin: int  # which of the given locations it came from
    inner: str = ""  # below that location


def list_files(
    locations: Sequence[str],
    key: str,
    request: Request,
    wanted: Callable[[str], bool] = is_image_name,
    report_skipped: bool = False,
) -> list[Listed]:
    """Every wanted file, in an order that does not depend on the file system. None is of `data.unused`."""
    if not locations or not all(locations):
        raise refusal("data-missing", f"{key} is not set", f"set {key}=PATH, or run `runner init DATA_DIR`")

    origins: dict[str, int] = {}
    roots = []
    skipped = list[str]()
    links = list[str]()
    unused = unused_files(request)
    for origin, given in enumerate(locations):
        root, paths = _expand(os.path.abspath(mirror.localize(given, request.cache)), wanted, skipped, links)
        paths = _with_series([path for path in paths if path not in unused], skipped, unused, wanted)
        if paths == [root + series.ENDING]:
            root = os.path.dirname(root)
        if not paths:
            raise _nothing_found(key, given, root, skipped)
        roots.append(root)
        origins = dict.fromkeys(paths, origin) | origins

    if report_skipped:
        _report_skipped(key, sorted(skipped), request.findings)
    if links:
        message = f"{key}: skipped {counted(len(links), 'link')} to a folder whose files are listed already"
        request.findings.warn("files-skipped", message, "to use a folder twice, list each link in the key", links)

    root = os.path.commonpath(roots)
    listed = []
    for path, origin in sorted(origins.items()):
        relative = _below(root, path)
        split = split_among(relative.split("/")[:-1])
        listed.append(Listed(path, relative, split, origin, _below(roots[origin], path)))
    if split_named(os.path.basename(root)) == "train" and not any(file.split for file in listed):
        listed = [file._replace(split="train") for file in listed]
    return listed


def _with_series(paths: list[str], skipped: list[str], unused: set[str], wanted: Callable[[str], bool]) -> list[str]:
    """The slices of each DICOM series give way to one name. Those without an ending leave `skipped`."""
    if not wanted(series.ENDING):
        return paths
    by_name = series.series_among(path for path in (*paths, *skipped) if path not in unused)
    slices = set().union(*by_name.values())
    skipped[:] = [path for path in skipped if path not in slices]
    return [*(path for path in paths if path not in slices), *by_name]


def files_reached(
    locations: Sequence[str], request: Request, wanted: Callable[[str], bool] = lambda name: True
) -> set[str]:
    """Their paths, without any finding. None at all if a location cannot be listed, which the check reports."""
    try:
        return {file.path for file in list_files(locations, "data", replace(request, findings=Findings()), wanted)}
    except JobError:
        return set()


def files_at(location: str, request: Request, enters_zip: bool = True) -> list[str]:
    """Every file that a folder, glob or file name stands for."""
    local = os.path.abspath(mirror.localize(location, request.cache, enters_zip))
    _, paths = _expand(local, lambda name: True, [], [])
    return paths


def unused_files(request: Request) -> set[str]:
    unused = set()
    for location in request.data.unused:
        unused.update(files_at(location, request, enters_zip=False))
    return unused


def _below(root: str, path: str) -> str:
    return path[len(root) :].lstrip(os.sep).replace(os.sep, "/")


def _report_skipped(key: str, skipped: list[str], findings: Findings) -> None:
    pictures = [path for path in skipped if unsupported.by_name(path) and f"{os.sep}._" not in path]
    if pictures and (unread := unsupported.by_name(pictures[0])):
        message = f"{key}: skipped {counted(len(pictures), 'file')} in a format that is not read, such as {unread.name}"
        findings.warn("files-skipped", message, unread.conversion, pictures)
    if others := sorted(set(skipped) - set(pictures)):
        findings.note(
            "files-skipped", f"{key}: passed over {counted(len(others), 'file')} of other types", files=others
        )


def _expand(
    location: str, is_wanted: Callable[[str], bool], skipped: list[str], links: list[str]
) -> tuple[str, list[str]]:
    if os.path.isfile(location):
        return os.path.dirname(location), [location]
    root = location
    matches = [location]
    if not os.path.isdir(location):
        # Only what follows the last existing folder is a pattern, so brackets before it are literal.
        root = next(str(parent) for parent in Path(location).parents if os.path.isdir(parent))
        pattern = os.path.relpath(location, root)
        pattern = re.sub(r"(?<=\.)[A-Za-z]+$", _in_any_case, pattern)  # the extension
        matches = file_tree.matches(root, pattern, links) if "\0" not in pattern else []

    paths: list[str] = []
    for path in matches:
        if os.path.isdir(path):
            for folder, names in file_tree.walk(path, links):
                for name in names:
                    if is_wanted(name) and name[0] != ".":
                        paths.append(os.path.join(folder, name))
                    else:
                        skipped.append(os.path.join(folder, name))
        elif is_wanted(os.path.basename(path)):
            paths.append(path)
        else:
            skipped.append(path)
    return root, paths


def _in_any_case(letters: re.Match[str]) -> str:
    """A glob pattern, such as `[tT][iI][fF]`."""
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in letters[0])


def unread_among(paths: Sequence[str]) -> JobError | None:
    """A refusal that names their format, if some are images or labels in one that is not read."""
    formats = Counter(filter(None, map(unsupported.by_name, paths)))
    if not formats and paths and (sniffed := unsupported.of_file(paths[len(paths) // 2])):
        formats[sniffed] = len(paths)  # a file may have no extension
    if formats:
        unread, count = formats.most_common(1)[0]
        message = f"{counted(count, 'file', 'are')} {unread.verdict}"
        files = [path for path in paths if unsupported.by_name(path)]
        return refusal("format-unread", message, unread.conversion, files)
    return None


def _nothing_found(key: str, given: str, root: str, skipped: list[str]) -> Exception:
    if unread_refusal := unread_among(skipped):
        return unread_refusal
    if os.path.isdir(given) or skipped:
        message = f"{key}: {given} holds no file that can be read as data"
        return refusal("data-missing", message, f"point {key} at the folder with the data", sorted(skipped))

    entries = sorted(os.listdir(root))
    match = None
    if with_addresses(root) == root:
        match = nearest(os.path.relpath(given, root).split(os.sep)[0], entries)
    fix = f"did you mean {os.path.join(root, match)}?" if match else f"correct {key}"
    held = ", ".join(entries[:8]) or "nothing"
    if len(entries) > 8:
        held += ", …"
    return refusal("data-missing", f"{key}: nothing matches {given}; {root} holds {held}", fix)
