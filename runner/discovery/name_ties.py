"""What names add to the search by content: copies that were changed too much to be found, and subjects."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from runner.data.sample import File
from runner.data.survey.samples import Surveyed
from runner.discovery.split_names import split_among, split_named
from runner.support.filetypes import split_ending
from runner.support.text import folded

_CHANGE = (
    r"(?:[hv]|horizontal|vertical)?[_-]?flip(?:ped)?(?:[_-]?(?:lr|ud|tb|[hv]))?|mirror(?:ed)?|rot(?:ated?|ation)?|"
    r"aug(?:ment(?:ed|ation)?)?|copy|blur(?:red)?|bright(?:ness)?|contrast|noise|zoom(?:ed)?|shear(?:ed)?|jitter"
)
_ENDING = re.compile(rf"(?:[ _-]+(?:(?:{_CHANGE})(?:[ _-]?\d+)?|\d+deg))+$")
_START = re.compile(r"^(?:aug(?:mented)?|flip(?:ped)?|rot(?:ated)?)(?:[_-]?\d+)?[_-]+(?=.)")
_EXPORT_MARK = re.compile(r"\.rf\.[0-9a-f]+$|(?<=\.(?:jpg|png))_[0-9a-f-]{36}$")  # Roboflow's, and Augmentor's
_SUBJECT = re.compile(r"(?<![a-z])(patient|subject|subj|sub|participant|donor|video|clip)[ _-]?0*(\d+)", re.IGNORECASE)
_MOST_COPIES = 64  # more files of one name are not copies; the name only says nothing


def originals(samples: Sequence[Surveyed]) -> list[str]:
    """For each sample, a name that it shares with its copies; or none."""
    names = list(map(_original_name, samples))
    uses = Counter(names)
    return [name if uses[name] <= _MOST_COPIES else "" for name in names]


def subject(path: str) -> str:
    """`patient 7` in `train/patient007/left.png`; or none."""
    match = _SUBJECT.search(path)
    if not match:
        return ""
    # A split's folder may number its own from 1. Other folders are often classes, which one subject has several of.
    split = split_among(path[: match.start()].split("/")[:-1])
    return f"{split} {match[1].lower()} {match[2]}"


def _original_name(surveyed: Surveyed) -> str:
    first = surveyed.sample.images[0]
    if not isinstance(first, File) or first.page is not None or surveyed.sample.window:
        return ""
    *folders, name = folded(surveyed.id).split("/")
    stem = split_ending(name)[0]
    original = _EXPORT_MARK.sub("", stem)
    original = _ENDING.sub("", original)
    original = _START.sub("", original)
    # Plain names such as 1.png repeat from split to split. A name that an export gave does not by chance.
    if _EXPORT_MARK.search(stem):
        folders = [folder for folder in folders if not split_named(folder)]
    return "/".join([*folders, original])


def numbered_folders(paths: Sequence[str]) -> Iterator[list[str]]:
    """From the outermost level in: each path's folder there, if its name has a number, as a slide's has."""
    parts = [path.split("/")[:-1] for path in paths]
    splits = [split_among(folders) for folders in parts]  # each may number its own from 1
    names = []
    for folders in parts:
        names.append([name for name in folders if not split_named(name)])

    for depth in range(max(map(len, names), default=0)):
        level = []
        for split, folders in zip(splits, names, strict=True):
            is_numbered = depth < len(folders) and re.search(r"\d", folders[depth])
            level.append(f"{split}/{folders[depth]}" if is_numbered else "")
        yield level
