"""Accounts for every file: it is used, or left out for a reason that was checked, or the job is refused."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from runner.data.listing import Request, files_reached, unused_files
from runner.data.sample import File, Sample
from runner.discovery.account import documents, pictures
from runner.discovery.account.leftover import AccountContext, Leftover
from runner.discovery.account.usage import data_locations, used_files
from runner.discovery.patterns import locations_of
from runner.findings import JobError, Reading, override, question
from runner.support.filetypes import is_image_name
from runner.support.mirror_names import with_addresses
from runner.support.text import counted, listed

_MOST_PATTERNS = 24


def account_for(
    samples: Sequence[Sample],
    request: Request,
    folder: str | None = None,
    known: Mapping[str, Leftover] | None = None,
) -> None:
    """Adds a note on the unused files, and raises the first question about them.

    The files are those under the job's locations, or under `folder`. `known` has verdicts by path.
    """
    locations = [folder] if folder else data_locations(request.data)
    files = sorted({path for location in locations for path in files_reached([location], request)})
    if not folder and request.data.manifest and not request.data.images:
        files = sorted({*files, *_files_beside(samples, request)})

    used = used_files(files, samples, request)
    context = AccountContext(samples, request)
    known = known or {}
    left = [path for path in files if path not in used]
    unjudged = [path for path in left if path not in known]
    leftovers = {path: known[path] for path in left if path in known}
    leftovers |= pictures.judge([path for path in unjudged if is_image_name(path)], context)
    leftovers |= documents.judge([path for path in unjudged if not is_image_name(path)], context)
    paths_by_leftover = defaultdict(list)
    for path, leftover in leftovers.items():
        paths_by_leftover[leftover].append(path)

    lines = []
    for leftover, paths in paths_by_leftover.items():
        if leftover.is_doubt:
            raise _ask(leftover, paths, files, request)
        lines.append(f"{_summary(paths, files)}: {leftover.reason}")
    if lines or folder:
        count = len(files) - len(left)
        verb = "is" if count == 1 else "are"
        message = f"{count:,} of {counted(len(files), 'file')} {verb} used"
        if lines:
            message += ", and not these"
        request.findings.note("files-unused", message, files=lines)


def _files_beside(samples: Sequence[Sample], request: Request) -> list[str]:
    """For a table that names no folder. Its own may hold a whole project."""
    folders: set[str] = set()
    for sample in samples:
        folders.update(os.path.dirname(raster.path) for raster in sample.rasters if isinstance(raster, File))
    unused = unused_files(request)
    paths = []
    for folder in folders:
        for entry in os.scandir(folder):
            if entry.is_file() and not entry.name.startswith(".") and entry.path not in unused:
                paths.append(entry.path)
    return paths


def _ask(doubt: Leftover, paths: Sequence[str], files: Sequence[str], request: Request) -> JobError:
    readings = list(doubt.readings)
    patterns = _patterns(paths, files)
    if _are_few_patterns(patterns, paths):
        unused = override("data.unused", [*request.data.unused, *patterns])
        readings.append(Reading("the job needs none of it", (unused,)))
    elif not doubt.readings:
        readings.append(Reading("they have not been labelled", ("data.unannotated=skip",)))
    # A key names a file in a bucket or a zip file by its address.
    readings = [reading._replace(overrides=tuple(map(with_addresses, reading.overrides))) for reading in readings]
    message = f"{_summary(paths, files)} would not be used: {doubt.reason}"
    if doubt.is_evident:
        return question("files-describe", message, readings, paths)
    return question("files-unclear", message, readings, paths)


def _are_few_patterns(patterns: Sequence[str], paths: Sequence[str]) -> bool:
    """A list of single images is no pattern."""
    if len(patterns) > _MOST_PATTERNS:
        return False
    single_images = [pattern for pattern in patterns if is_image_name(pattern) and pattern in paths]
    return len(single_images) <= 1


def _patterns(paths: Collection[str], files: Sequence[str]) -> list[str]:
    root = os.path.commonpath([os.path.dirname(path) for path in files])
    relative = {os.path.relpath(path, root) for path in paths}
    others = {os.path.relpath(path, root) for path in files} - relative
    locations = sorted(relative) if len(relative) == 1 else locations_of(relative, others)
    return [posixpath.join(root, location) for location in locations]


def _summary(paths: Sequence[str], files: Sequence[str]) -> str:
    """A few names, or else a count with the folders."""
    root = os.path.commonpath([os.path.dirname(path) for path in files])
    if len(paths) <= 3:
        return ", ".join(os.path.relpath(path, root) for path in paths)
    endings = sorted({os.path.splitext(path)[1].lower() for path in paths})
    folders = sorted({os.path.relpath(os.path.dirname(path), os.path.dirname(root)) for path in paths})
    kind = f"{endings[0]} file".strip() if len(endings) == 1 else "file"
    return f"{counted(len(paths), kind)} in {listed(folders, 3)}"
