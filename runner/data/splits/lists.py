"""Text files that say which samples are in which split: a name on each line, or an image and its target."""

import contextlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.data.listing import Request, list_files
from runner.data.survey.samples import Surveyed
from runner.discovery.split_names import split_named
from runner.findings import Findings, JobError, refusal
from runner.io import mirror
from runner.support.filetypes import is_image_name, split_ending
from runner.support.text import NOT_TEXT, counted, folded, listed, read_text, words_of

_FOLDERS = (
    "ImageSets/Segmentation",
    "ImageSets",
    "splits",
    "split",
    "lists",
    "list",
    "annotations",
    ".",
    "ImageSets/Main",
)
_LEVELS_ABOVE = 2
_MOST_NEIGHBOURS = 32
_HOLDOUT = re.compile(r"(^|/)(hold|held)[ _-]?(out)?/", re.IGNORECASE)
_NAME_START = re.compile(r"(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)[a-c]?(?![a-z])")
_HEADER = re.compile(r'"?(file|image|img|path|name|id)[a-z_ ]*"?([,;\t]|$)', re.IGNORECASE)
_FILLER = {"list", "lists", "ids", "id", "names", "files", "pairs", "idx", "autosplit"}


class Entry(NamedTuple):
    file: str
    split: str
    words: list[str]  # the line, and then its parts


class PathIndex:
    """Finds files by their name, with or without its extension and with any of their last folders."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._by_stem = defaultdict(list)
        for position, path in enumerate(paths):
            stem = split_ending(folded(path))[0]
            self._by_stem[posixpath.basename(stem)].append((position, stem))

    def find(self, name: str) -> list[int]:
        name = folded(name.replace("\\", "/"))
        if is_image_name(name):
            name = split_ending(name)[0]
        parts = name.split("/")
        candidates = self._by_stem.get(parts[-1], [])
        for count in range(2, len(parts) + 1):
            ending = "/" + "/".join(parts[-count:])
            candidates = [(position, stem) for position, stem in candidates if stem.endswith(ending)] or candidates
        return [position for position, _ in candidates]

    def named_in(self, entry: Entry) -> list[int]:
        for word in entry.words[:2]:
            if positions := self.find(word):
                return positions
        return []


def entries_for(images: Sequence[str], request: Request) -> list[Entry]:
    """The lines of the declared lists; or of those that lie near `images`, if most of their lines name one."""
    declared = request.data.split.lists
    encoding = request.data.encoding
    if declared is not None:
        by_file = {path: _read(path, split, encoding) for path, split in _declared_files(declared, request)}
        if empty := [path for path, entries in by_file.items() if not entries]:
            raise refusal("split-lists", "a file of data.split.lists is empty", "fill it, or leave it out", empty)
        return [entry for entries in by_file.values() for entry in entries]

    index = None
    top = Path(os.path.commonpath([os.path.dirname(path) for path in images]))
    for folder in _folders_near(top, request.data.targets):
        try:
            entries = []
            for path, split in _files_in(folder):
                entries += _read(path, split, encoding)
        except (OSError, JobError):  # a file that nobody named, and that is no list
            continue
        if entries:
            index = index or PathIndex(images)
            if 2 * sum(len(index.named_in(entry)) == 1 for entry in entries) > len(entries):
                return entries
    return []


def files_near(top: str, targets: Sequence[str]) -> list[str]:
    """All that `entries_for` may read, for images whose common folder is `top`."""
    paths = []
    for folder in _folders_near(Path(top), targets):
        with contextlib.suppress(OSError):
            paths += [path for path, _ in _files_in(folder)]
    return paths


def _folders_near(top: Path, targets: Sequence[str]) -> Iterator[Path]:
    """The usual places first, and then any folder beside the images' own that is not another data set."""
    for above in (top, *top.parents[:_LEVELS_ABOVE]):
        for name in _FOLDERS:
            yield above / name
    for above in (top, top.parent):
        with contextlib.suppress(OSError), os.scandir(above) as entries:
            folders = sorted(entry.path for entry in entries if entry.is_dir())
            if len(folders) > _MOST_NEIGHBOURS:
                continue
            for folder in map(Path, folders):
                is_ours = any(Path(os.path.abspath(target)).is_relative_to(folder) for target in targets)
                with contextlib.suppress(OSError):
                    if _files_in(folder) and (is_ours or not _holds_images(folder)):
                        yield folder


def _holds_images(folder: Path) -> bool:
    return any(is_image_name(name) for _, _, names in os.walk(folder) for name in names)


def _split_of(name: str) -> str | None:
    words = [word.removesuffix("list") for word in words_of(split_ending(name)[0]) if word not in _FILLER]
    return "trainval" if words == ["trainval"] else split_named(" ".join(words))


def _named_files(paths: Sequence[str]) -> list[tuple[str, str]]:
    """`trainval` is for training where there is no list for that alone."""
    splits = [(path, _split_of(os.path.basename(path))) for path in paths]
    has_train = any(split == "train" for _, split in splits)
    named = []
    for path, split in splits:
        if split == "trainval":
            split = None if has_train else "train"
        if split:
            named.append((path, split))
    return named


def _is_list_name(name: str) -> bool:
    return name.lower().endswith((".txt", ".lst", ".list"))


def _files_in(folder: Path) -> list[tuple[str, str]]:
    names = filter(_is_list_name, os.listdir(folder))
    return _named_files(sorted(str(folder / name) for name in names))


def _declared_files(declared: dict | tuple[str, ...], request: Request) -> list[tuple[str, str]]:
    if isinstance(declared, dict):
        files = []
        for split, locations in declared.items():
            files += [(mirror.localize(location, request.cache), split) for location in locations]
        return files
    if not declared:
        return []
    paths = [file.path for file in list_files(declared, "data.split.lists", request, _is_list_name)]
    if not (named := _named_files(paths)):
        fix = "give them by split, as in data.split.lists={train:a.txt,val:b.txt}"
        raise refusal("split-lists", "no file of data.split.lists is named after a split", fix, paths)
    return named


def _read(path: str, split: str, encoding: str) -> list[Entry]:
    try:
        lines = [line.strip() for line in read_text(Path(path), encoding).splitlines()]
    except OSError as error:
        raise refusal("split-lists", f"{path} cannot be read: {error.strerror}", "correct data.split.lists") from error
    except UnicodeError as error:
        raise refusal("split-lists", f"{path} {NOT_TEXT}", "save it in UTF-8, or set data.encoding") from error
    if path.lower().endswith((".csv", ".tsv")) and lines and _HEADER.match(lines[0]):
        lines.pop(0)
    return [Entry(path, split, [line, *re.split(r"[\s,;]+", line)]) for line in lines if line and line[0] != "#"]


def listed_splits(samples: Sequence[Surveyed], request: Request) -> dict[str, str | None]:
    """The split of each sample by id, and None for one that the lists leave out. Empty without lists."""
    paths = [getattr(surveyed.sample.images[0], "path", "") for surveyed in samples]
    is_declared = request.data.split.lists is not None
    if not all(paths):
        return {}

    source_splits = {}
    if not is_declared:
        source_splits = {path: surveyed.sample.split for surveyed, path in zip(samples, paths, strict=True)}
    # Lists may cut a validation split from a folder named `train`. Other folders keep their meaning.
    splits = {path: "test" for path, split in source_splits.items() if split == "test"}
    files = [path for path in dict.fromkeys(paths) if path not in splits]
    entries = entries_for(files, request) if files and "val" not in source_splits.values() else []
    if any(source_splits.values()) and not any(entry.split == "val" for entry in entries):
        return _with_holdout(samples, request.findings)
    if splits:
        entries = [entry for entry in entries if entry.split != "test"]
    findings = request.findings
    if not entries:
        return {} if is_declared else _by_names(samples, findings)
    _add_entries(splits, entries, files, findings)

    # Lists that say only what is held out leave the rest to training.
    unlisted = None if "train" in splits.values() else "train"
    if left_out := [path for path in files if splits.get(path, unlisted) is None]:
        findings.warn(
            "split-lists", f"{counted(len(left_out), 'sample', 'are')} in no list, and left out", files=left_out
        )
    return {surveyed.id: splits.get(path, unlisted) for surveyed, path in zip(samples, paths, strict=True)}


def _add_entries(splits: dict[str, str], entries: list[Entry], files: list[str], findings: Findings) -> None:
    """Adds to `splits`, by path, each of the `files` that an entry names. Lists of held-out samples come first."""
    index = PathIndex(files)
    unknown = []
    twice = []
    for entry in sorted(entries, key=lambda entry: entry.split == "train"):
        paths = [files[position] for position in index.named_in(entry)]
        if len(paths) != 1:
            unknown.append(f"{os.path.basename(entry.file)}: {entry.words[0]} matches {counted(len(paths), 'sample')}")
        elif paths[0] not in splits:
            splits[paths[0]] = entry.split
        elif splits[paths[0]] != entry.split and "trainval" not in entry.file:
            twice.append(paths[0])

    names = sorted({entry.file for entry in entries})
    if not splits:
        raise refusal("split-lists", f"no line of {listed(names)} names a sample", "correct data.split.lists", unknown)
    findings.note("split-lists", "the splits are those of these lists", "to use none, set data.split.lists=[]", names)
    if unknown:
        findings.warn("split-lists", f"{counted(len(unknown), 'line')} of the lists cannot be used", files=unknown)
    if twice:
        message = f"{counted(len(twice), 'sample', 'are')} in several lists, and kept out of training"
        findings.warn("split-leak", message, "list each once", twice)


def _with_holdout(samples: Sequence[Surveyed], findings: Findings) -> dict[str, str | None]:
    """Beside `train`, a folder named `holdout` is a test set."""
    held = {surveyed.id for surveyed in samples if not surveyed.sample.split and _HOLDOUT.search(surveyed.id)}
    if not held:
        return {}
    findings.note("split-own", f"{counted(len(held), 'held-out sample')} count as test samples")
    splits: dict[str, str | None] = {}
    for surveyed in samples:
        splits[surveyed.id] = "test" if surveyed.id in held else (surveyed.sample.split or "train")
    return splits


def _by_names(samples: Sequence[Surveyed], findings: Findings) -> dict[str, str | None]:
    """Where every file starts with its split, as `train_1.png` and `testA_1.png` do."""
    splits = {}
    for sample in samples:
        start = _NAME_START.match(folded(posixpath.basename(sample.id)))
        splits[sample.id] = split_named(start[1]) if start else None
    if None in splits.values() or not set(splits.values()) > {"train"}:
        return {}
    findings.note("split-lists", "each file's name starts with its split", "to pass over that, set data.split.lists=[]")
    return splits
