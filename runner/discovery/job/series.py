"""Sorts a folder's image files into series: those that lie in the same place and are named in the same way."""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from runner.data.listing import Listed
from runner.data.sources import file_sets
from runner.discovery import pairing
from runner.discovery.job import pixel_clues
from runner.discovery.patterns import ancestors
from runner.discovery.split_names import split_named
from runner.support.filetypes import split_ending
from runner.support.text import folded, words_of

_MOST_NAMED_FOLDERS = 24  # more in one place are scenes, subjects or classes, and not kinds of file
_MOST_NUMBERED_KINDS = 4  # as in S1 and S2; more numbered folders are scenes
_BAND = re.compile(r"(?<![a-z0-9])(b|band|ch|channel)[ _]?\d\d?a?(?![a-z0-9])")
_RAREST_WORD = 1 / 40  # of the files; a rarer word names a sample


@dataclass(eq=False)
class Series:
    words: tuple[str, ...]  # its folders, and the words that recur in its names; without the words for splits
    extension: str
    split: str | None
    files: list[Listed]

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @functools.cached_property
    def is_masks(self) -> bool:
        return pixel_clues.are_masks(self.paths)

    def nearness(self, other: "Series") -> tuple[int, bool]:
        return len(set(self.words) & set(other.words)), self.split == other.split

    def role_beside(self, *others: "Series") -> str:
        """What sets it apart from the others, such as `masks` in `site 1/masks` beside `site 1/images`."""
        distinct = []
        for word in self.words:
            if any(word not in series.words for series in others):
                distinct.append(word)
        return "/".join(distinct) or self.extension


class _HasFiles(Protocol):
    @property
    def files(self) -> list[Listed]: ...


def files_of(groups: Iterable[_HasFiles]) -> list[Listed]:
    files = []
    for group in groups:
        files += group.files
    return files


def series_of(files: Sequence[Listed]) -> list[Series]:
    parts_by_file = [_parts(file) for file in files]
    uses: Counter[str] = Counter()  # how many files have each part, or word of a part
    for parts in parts_by_file:
        words = set(parts)
        for part in parts:
            words.update(_letters(part))
        uses.update(words)
    all_parts = set().union(*parts_by_file)
    variants = Counter(tuple(_letters(part)) for part in all_parts)
    folders = _plain_folders({posixpath.dirname(file.relative) for file in files})
    least = max(2, _RAREST_WORD * len(files))

    def words_in(part: str) -> list[str]:
        """Of `tile7` only `tile` names a kind of file. `B04` and `manual1` do so as they are."""
        is_a_kind = _BAND.fullmatch(part) or uses[part] > variants[tuple(_letters(part))]
        candidates = [part] if is_a_kind else _letters(part)
        return [word for word in candidates if uses[word] >= least]

    members = defaultdict(list)
    for file, parts in zip(files, parts_by_file, strict=True):
        names = list(folders[posixpath.dirname(file.relative)])
        for part in parts:
            names += words_in(part)
        distinct = tuple(name for name in dict.fromkeys(names) if name)
        extension = split_ending(file.relative)[1].lower()
        members[distinct, extension, file.split].append(file)
    return [Series(*key, series_files) for key, series_files in members.items()]


def _parts(file: Listed) -> list[str]:
    parts = re.findall(r"[^\W_]+", folded(pairing.stem_of(file.relative)))
    return [part for part in parts if not part.isdecimal() and not _is_split(part)]


def _letters(part: str) -> list[str]:
    if re.fullmatch(r"[0-9a-f]{8,}", part):  # a digest
        return []
    return [word for word in re.findall(r"\D+", part) if not _is_split(word)]


def _is_split(word: str) -> bool:
    return split_named(word) is not None


def _plain_folders(folders: set[str]) -> dict[str, list[str]]:
    """Each folder's names from the top, without those of scenes, subjects or classes."""
    children = defaultdict(set)
    for folder in folders:
        for path in ancestors(folder):
            children[posixpath.dirname(path)].add(posixpath.basename(path))
    kept = {parent: _names_of_kinds(names) for parent, names in children.items()}

    plain = {}
    for folder in folders:
        names = []
        for path in ancestors(folder):
            parent, name = posixpath.split(path)
            if name in kept[parent]:
                names.append(" ".join(word for word in words_of(name) if not _is_split(word)))
        plain[folder] = names
    return plain


def _names_of_kinds(siblings: set[str]) -> set[str]:
    if len(siblings) > _MOST_NAMED_FOLDERS:
        return {name for name in siblings if any(map(pairing.is_role_word, words_of(name)))}
    numbered = {name for name in siblings if re.search(r"\d", name) and not _BAND.search(folded(name))}
    if len(numbered) > _MOST_NUMBERED_KINDS:
        return siblings - numbered
    return siblings


def links(images: Series, others: Series) -> list[tuple[Listed, Listed]]:
    """The files of two series that go together by name. Empty unless most of the shorter series do."""
    if images.split and others.split and images.split != others.split:
        return []

    def are_most(pairs: list[tuple[Listed, Listed]], files: list[Listed]) -> bool:
        return 2 * len(pairs) > min(len(files), len(others.files))

    files = images.files
    pairs = _paired(files, others.files)
    if are_most(pairs, files):
        return pairs

    if cases := file_sets.numbered_channels(files):
        files = list(cases)
        pairs = [(cases[case][0], partner) for case, partner in _paired(files, others.files)]
        if are_most(pairs, files):
            return pairs

    pairs = []
    for position, masks in (file_sets.mask_sets(files, others.files) or {}).items():
        first_mask, _ = masks[0]
        pairs.append((files[position], first_mask))
    return pairs if are_most(pairs, files) else []


def _paired(ours: list[Listed], theirs: list[Listed]) -> list[tuple[Listed, Listed]]:
    paired = pairing.pair([file.relative for file in ours], [file.relative for file in theirs])
    positions = list(paired.pairs.items())
    positions += [(lefts[0], rights[0]) for lefts, rights in paired.ambiguous]
    return [(ours[left], theirs[right]) for left, right in positions]
