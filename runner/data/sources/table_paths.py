"""Turns a table's cell into a file: as written, with forward slashes, or by a name that is unique."""

import functools
import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.data.listing import Request, list_files
from runner.data.sample import File
from runner.discovery.split_names import split_among
from runner.findings import Findings, JobError
from runner.io import mirror
from runner.support.filetypes import split_ending
from runner.support.text import counted, folded


class BadRow(Exception):
    pass


class Finder:
    def __init__(self, table: Path, folders: Sequence[str], key: str, request: Request) -> None:
        self.folders = [mirror.localize(folder, request.cache) for folder in folders] or [str(table.parent)]
        self._table = table
        self._key = key
        self._request = request
        self._is_declared = bool(folders)

    def file(self, cell: str, split: str | None) -> File:
        paths = self.find(cell)
        if len(paths) > 1 and split:  # train/0.png and test/0.png
            paths = [path for path in paths if split_among(path.split("/")[-2::-1]) == split] or paths
        if len(paths) != 1:
            reason = f"{cell[:200]!r} matches {counted(len(paths), 'file')}" if cell else "a cell is empty"
            raise BadRow(reason)
        return File(paths[0])

    def find(self, cell: str) -> list[str]:
        cell = cell.replace("\\", "/")
        for bases in (self.folders, [str(self._table.parent)]):
            paths = dict.fromkeys(os.path.normpath(os.path.join(base, cell)) for base in bases)
            if existing := list(filter(os.path.isfile, paths)):
                return existing

        folders = [part for part in _folders_of(cell) if part != "."]
        name = folded(posixpath.basename(cell))
        # Of a path from another machine, as much counts as exists here: a missing clean/7.png is not noisy/7.png.
        is_foreign = cell.startswith("/") or cell[1:2] == ":"
        while is_foreign and folders and tuple(folders) not in self._folder_endings:
            folders.pop(0)
        candidates = self._by_name.get(name, [])
        return [path for path in candidates if not folders or _folders_of(path)[-len(folders) :] == folders]

    @functools.cached_property
    def _paths(self) -> list[str]:
        try:
            files = list_files(self.folders, self._key, replace(self._request, findings=Findings()))
        except JobError:
            if self._is_declared:
                raise
            return []  # the rows that lead nowhere say more
        return [file.path for file in files]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            name = folded(os.path.basename(path))
            index[name].append(path)
            index[split_ending(name)[0]].append(path)
        return index

    @functools.cached_property
    def _folder_endings(self) -> set[tuple[str, ...]]:
        folders = {tuple(_folders_of(path)) for path in self._paths}
        endings = set[tuple[str, ...]]()
        for parts in folders:
            endings.update(parts[start:] for start in range(len(parts)))
        return endings


def _folders_of(path: str) -> list[str]:
    return folded(path).split("/")[:-1]
