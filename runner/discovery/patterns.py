"""Describes a set of files by a few folders or globs."""

import os
import posixpath
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import product

from runner.discovery import pairing
from runner.support.filetypes import split_ending
from runner.support.text import natural_order


def locations_of(files: Collection[str], others: Collection[str]) -> list[str]:
    """Locations that reach the `files` and none of the `others`. All are paths below the data folder."""
    folders = {posixpath.dirname(file) for file in files}
    other_folders = {posixpath.dirname(file) for file in others}
    every_folder = folders | other_folders
    taken: set[str] = set()  # the folders that have one of the others somewhere below them
    for folder in other_folders:
        taken.update(["", *ancestors(folder)])

    if not folders & taken:
        tops = {_highest_free(folder, taken) for folder in folders}
        if tops == {""}:
            return [posixpath.commonpath(list(folders))]
        return as_glob(sorted(tops, key=natural_order), every_folder)

    beside = [posixpath.basename(file) for file in others if posixpath.dirname(file) in folders]
    patterns = _name_patterns([posixpath.basename(file) for file in files], beside)
    if not patterns or len(files) == 1:
        return sorted(files, key=natural_order)
    places = as_glob(sorted(folders, key=natural_order), every_folder, may_end_open=True)
    return [posixpath.join(place, pattern) for place, pattern in product(places, patterns)]


def _highest_free(folder: str, taken: set[str]) -> str:
    return next(top for top in ["", *ancestors(folder)] if top not in taken)


def shared_start(names: Sequence[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (these are names, and not paths)


def ancestors(folder: str) -> list[str]:
    """`a` and `a/b` for `a/b`."""
    parts = folder.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]


def as_glob(tops: list[str], folders: Collection[str], may_end_open: bool = False) -> list[str]:
    """`*/images` in place of a list, if it reaches the same folders."""
    depths = sorted({_depth(top) for top in tops})
    if len(depths) > 1:
        globs = []
        for depth in depths:
            globs += as_glob([top for top in tops if _depth(top) == depth], folders, may_end_open)
        return globs
    if len(tops) == 1:
        return tops

    levels = zip(*(top.split("/") for top in tops), strict=True)
    parts = [names[0] if len(set(names)) == 1 else "*" for names in levels]
    pattern = "/".join(parts)
    at_depth: set[str] = set()
    for folder in folders:
        at_depth.update(ancestors(folder)[len(parts) - 1 : len(parts)])
    reached = {top for top in at_depth if top and fnmatchcase(top, pattern)}
    if reached == set(tops) and (may_end_open or parts[-1] != "*"):
        return [pattern]
    return tops


def _depth(folder: str) -> int:
    return folder.count("/") + 1 if folder else 0


def _name_patterns(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """A glob for each extension; none if no simple one tells the names from the others."""
    patterns = []
    for extension in sorted({split_ending(name)[1] for name in names}):
        pattern = _name_pattern([name for name in names if name.endswith(extension)], extension, others)
        if not pattern:
            return []
        patterns.append(pattern)
    return patterns


def _name_pattern(names: Sequence[str], extension: str, others: Sequence[str]) -> str | None:
    """The simplest glob that matches all the names and none of the others."""
    stems = [pairing.stem_of(name) for name in names]
    shared_end = shared_start([stem[::-1] for stem in stems])[::-1]
    start = re.sub(r"\d*$", "", shared_start(stems))
    end = re.sub(r"^\d*", "", shared_end)
    words = re.findall(r"[_.-][^\W\d_]+", stems[0])
    candidates = ["*", f"*{end}", f"{start}*", f"{start}*{end}", "*[0-9]"]
    candidates += [f"*{word}*" for word in reversed(words)]

    for candidate in candidates:
        pattern = candidate + extension
        matches_all = all(fnmatchcase(name, pattern) for name in names)
        if matches_all and not any(fnmatchcase(name, pattern) for name in others):
            return pattern
    return None
