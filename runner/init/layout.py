"""Tells from the names of folders and files which are images and which are their targets."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from runner.data import pairing
from runner.data.listing import split_named
from runner.text import natural_order, words_of

_IMAGE = re.compile(pairing.IMAGE_WORDS)
_INPUT = re.compile(rf"{pairing.IMAGE_WORDS}|rgb|colou?r|raw|source|noisy|blur|blurred|blurry|hazy|low|lr|x")
_OUTPUT = re.compile(r"depths?|outputs?|clean|sharp|clear|high|hr|y")
_MASK = re.compile(r"masks?|msks?|labels?|lbls?|seg|segs|segmentations?|anns?|annots?|annotations?")


class Sides(NamedTuple):
    """Folders or globs below the data folder, by what they are called apart from their split."""

    images: dict[str, list[str]]
    targets: dict[str, list[str]]


def names_a_mask(path: str) -> bool:
    return _has(_MASK, path)


def find_sides(files: Sequence[str]) -> Sides | None:
    """None if the files do not look like pairs."""
    folders = {posixpath.dirname(file) for file in files}
    for is_target in (pairing.names_a_target, lambda name: _has(_OUTPUT, name)):
        targets = _tops(folders, is_target)
        images = {folder: _image_top(folder, targets.values()) for folder in folders - targets.keys()}
        # Pictures that lie loose beside the folders, such as a legend, are not samples.
        images = {folder: top for folder, top in images.items() if top} or images
        if not targets or not images:
            continue
        # `clean` and `dirty`, or `mask` and `no_mask`, may as well be classes.
        is_evident = any(_has(_IMAGE, top) for top in images.values())
        is_likely = is_target is pairing.names_a_target or all(_has(_INPUT, top) for top in images.values())
        is_target_file = [posixpath.dirname(file) in targets for file in files]
        if is_evident or (is_likely and pairing.mostly_pair(files, is_target_file)):
            return Sides(_by_name(set(images.values()), folders), _by_name(set(targets.values()), folders))
    flags = pairing.separate(files)
    if flags and _share_folders(files, flags):
        return Sides({"": [""]}, {"": [""]})
    return None


def _has(pattern: re.Pattern[str], path: str) -> bool:
    return any(map(pattern.fullmatch, words_of(path)))


def _ancestors(folder: str) -> list[str]:
    """`a` and `a/b` for `a/b`."""
    parts = folder.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _tops(folders: Collection[str], is_target: Callable[[str], bool]) -> dict[str, str]:
    """For each folder of targets, the folder at or above it whose name says so."""
    tops = {}
    for folder in folders:
        for top in _ancestors(folder):
            # A wrapper such as `road_segmentation` holds the images too.
            if is_target(posixpath.basename(top)) and not _holds_images(top, folders):
                tops[folder] = top
                break
    return tops


def _holds_images(top: str, folders: Collection[str]) -> bool:
    below = {folder[len(top) + 1 :] for folder in folders if folder.startswith(top + "/")}
    return any(map(pairing.names_a_target, below)) and not all(map(pairing.names_a_target, below))


def _image_top(folder: str, target_tops: Collection[str]) -> str:
    """The highest folder that holds this one and no targets."""
    clear = (top for top in _ancestors(folder) if not any(each.startswith(top + "/") for each in target_tops))
    return next(clear, folder)


def _share_folders(files: Sequence[str], is_target: Sequence[bool]) -> bool:
    sides = {(posixpath.dirname(file), flag) for file, flag in zip(files, is_target, strict=True)}
    return all((folder, False) in sides for folder, _ in sides)


def _by_name(tops: set[str], folders: Collection[str]) -> dict[str, list[str]]:
    named = defaultdict(list)
    for top in sorted(tops, key=natural_order):
        words = [word for word in words_of(posixpath.basename(top)) if not split_named(word)]
        named[" ".join(words)].append(top)
    return {name: _as_glob(found, folders) for name, found in named.items()}


def _as_glob(tops: list[str], folders: Collection[str]) -> list[str]:
    """`*/images` in place of a list, if it reaches the same folders."""
    split = [top.split("/") for top in tops]
    if len(tops) == 1 or len(set(map(len, split))) > 1:
        return tops
    parts = [names[0] if len(set(names)) == 1 else "*" for names in zip(*split, strict=True)]
    pattern = "/".join(parts)
    at_depth = {top for folder in folders for top in _ancestors(folder)[len(parts) - 1 : len(parts)]}
    reached = {top for top in at_depth if fnmatchcase(top, pattern)}
    return [pattern] if reached == set(tops) and parts[-1] != "*" else tops
