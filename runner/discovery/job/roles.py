"""Finds, by their pixels, which files are images and which are their targets. Names only break ties.

Folder names differ from set to set, and a wrong guess from them passes the check.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.data.listing import Listed
from runner.discovery.job import name_clues, pixel_clues
from runner.discovery.job.pixel_clues import PixelClues
from runner.discovery.job.series import Series, files_of, links

Link = tuple[Listed, Listed]  # an image, and its target
_MOST_TRIED = 16  # series, nearest first, among which a series of masks looks for its images
_TWO_VERSIONS = 0.5  # of their union; masks that overlap more are two opinions, and not two classes


@dataclass
class FileGroup:
    """Series that play one part, such as the masks of every scene."""

    name: str
    series: list[Series] = field(default_factory=list)
    partners: dict[Listed, Listed] = field(default_factory=dict)  # its own file, by that of the other side

    @property
    def files(self) -> list[Listed]:
        return files_of(self.series)

    @property
    def clues(self) -> list[PixelClues]:
        return pixel_clues.clues_of_files([file.path for file in self.partners.values()])

    def beside(self, other: "FileGroup") -> list[tuple[PixelClues, PixelClues]]:
        """Its files and the other's, of the same samples."""
        shared = [key for key in self.partners if key in other.partners]
        return pixel_clues.pairs_of([(self.partners[key].path, other.partners[key].path) for key in shared])


class Roles(NamedTuple):
    """More than one kind on a side is a question for the user, unless the flag beside it is set."""

    images: list[FileGroup]
    are_bands: bool
    targets: list[FileGroup]
    are_classes: bool
    passed_over: dict[Series, str]  # those that pair up and are not used, each with the reason


class _Match(NamedTuple):
    images: Series
    targets: Series
    links: list[Link]

    @property
    def image_role(self) -> str:
        return self.images.role_beside(self.targets)

    @property
    def target_role(self) -> str:
        return self.targets.role_beside(self.images)


def with_masks(candidates: Sequence[Series], is_target: Callable[[Series], bool], for_objects: bool) -> Roles | None:
    """None unless some series of targets pairs up with one of images."""
    images = [series for series in candidates if not is_target(series)]
    matches = []
    for series in candidates:
        if is_target(series):
            matches += _nearest_matches(series, images)
    matches += _parallel_matches(matches, images)

    targets = _kinds((match.target_role, match.targets, dict(match.links)) for match in matches)
    targets = [kind for kind in targets if _says_something(kind)]
    if not targets:
        return None
    passed_over: dict[Series, str] = {}
    targets = _best_masks(targets, passed_over, for_objects)
    kinds = _best_images(_kinds_of_images(matches, targets), passed_over)
    return Roles(kinds, _are_bands(kinds), targets, _are_classes(targets), passed_over)


def _kinds_of_images(matches: Sequence[_Match], targets: list[FileGroup]) -> list[FileGroup]:
    # Images are told apart by one kind of mask, or the same images would be a kind for each.
    commonest = max(targets, key=lambda kind: len(kind.partners))
    parts = []
    for match in matches:
        if match.targets in commonest.series:
            image_by_mask = {mask: image for image, mask in match.links}
            parts.append((match.image_role, match.images, image_by_mask))
    kinds = _kinds(parts)

    if len(kinds) == 1:  # then the images of the other masks are of that kind too
        for match in matches:
            is_used = any(match.targets in kind.series for kind in targets)
            if is_used and match.images not in kinds[0].series:
                kinds[0].series.append(match.images)
    return kinds


def _parallel_matches(matches: Sequence[_Match], images: Sequence[Series]) -> list[_Match]:
    """Series that pair up just as the matched ones do are images and masks too, though soft masks look like photos."""
    roles = {(match.image_role, match.target_role) for match in matches}
    matched = {match.images for match in matches}
    free = [series for series in images if series not in matched]
    parallel = []
    for first, second in itertools.permutations(free[: 16 * _MOST_TRIED], 2):
        has_same_roles = (first.role_beside(second), second.role_beside(first)) in roles
        if has_same_roles and (pairs := links(first, second)):
            parallel.append(_Match(first, second, pairs))
    return parallel


def _says_something(kind: FileGroup) -> bool:
    """Blank pictures among class folders are not masks."""
    return name_clues.names_a_mask(kind.name) or any(clue.values > 1 for clue in kind.clues)


def _nearest_matches(targets: Series, images: Sequence[Series]) -> list[_Match]:
    """Pictures with the labels drawn on them are often nearer to the masks than the images are."""

    def rank(series: Series) -> tuple[bool, tuple[int, bool]]:
        return not name_clues.names_a_view(series.role_beside(targets)), targets.nearness(series)

    def likeness_to_input(series: Series) -> int:
        return name_clues.likeness_to_input(" ".join(series.words))

    matches: list[_Match] = []
    nearest = sorted(images, key=rank, reverse=True)[:_MOST_TRIED]
    for _, tier in itertools.groupby(nearest, key=rank):
        linked: set[Listed] = set()
        for match in matches:
            linked.update(target for _, target in match.links)
        has_enough = 2 * len(linked) > len(targets.files)
        if has_enough and any(likeness_to_input(match.images) >= 0 for match in matches):
            break
        for series in tier:
            if has_enough and likeness_to_input(series) <= 0:
                continue
            pairs = links(series, targets)
            if pairs and pixel_clues.have_one_shape(_clues_of_links(pairs)):
                matches.append(_Match(series, targets, pairs))
    return matches


def _clues_of_links(pairs: Iterable[Link]) -> list[tuple[PixelClues, PixelClues]]:
    return pixel_clues.pairs_of([(image.path, target.path) for image, target in pairs])


def _kinds(parts: Iterable[tuple[str, Series, dict[Listed, Listed]]]) -> list[FileGroup]:
    """Series of one role are one kind. So are roles that no sample has both of, such as two names for the masks."""
    by_role: dict[str, FileGroup] = {}
    for role, series, partners in parts:
        kind = by_role.setdefault(role, FileGroup(role))
        if series not in kind.series:
            kind.series.append(series)
        kind.partners |= partners

    kinds: list[FileGroup] = []
    for kind in by_role.values():
        same = _same_kind(kind, kinds)
        if same:
            same.series = list(dict.fromkeys(same.series + kind.series))
            same.partners |= kind.partners
        else:
            kinds.append(kind)
    return kinds


def _same_kind(kind: FileGroup, candidates: list[FileGroup]) -> FileGroup | None:
    """The first with the same series; or else the first that shares no sample with it."""
    for candidate in candidates:
        if set(candidate.series) == set(kind.series):
            return candidate
    for candidate in candidates:
        if candidate.partners.keys().isdisjoint(kind.partners):
            return candidate
    return None


def _without(
    kinds: list[FileGroup], is_worse: Callable[[FileGroup], bool], why: str, reasons: dict[Series, str]
) -> list[FileGroup]:
    """Drops the worse kinds and records `why`, unless none would be left."""
    if len(kinds) < 2:
        return kinds
    worse = [kind for kind in kinds if is_worse(kind)]
    if len(worse) == len(kinds):
        return kinds
    for kind in worse:
        reasons |= dict.fromkeys(kind.series, why)
    return [kind for kind in kinds if kind not in worse]


def _best_masks(kinds: list[FileGroup], reasons: dict[Series, str], for_objects: bool) -> list[FileGroup]:
    def is_only_for_tests(kind: FileGroup) -> bool:
        return all(series.split == "test" for series in kind.series)

    def is_in_colour(kind: FileGroup) -> bool:
        return any(clue.is_colour for clue in kind.clues)

    def is_a_rendering(kind: FileGroup) -> bool:
        plain = [rival for rival in kinds if not is_in_colour(rival)]
        return kind not in plain and any(_same_classes(rival, kind) for rival in plain)

    def numbers_objects(kind: FileGroup) -> bool:
        return any(_splits_up(kind, rival) for rival in kinds if rival is not kind)

    def is_named_for_objects(kind: FileGroup) -> bool:
        return name_clues.names_objects(kind.name)

    kinds = _without(kinds, lambda kind: pixel_clues.are_all_alike(kind.clues), "its masks are all alike", reasons)
    kinds = _without(kinds, is_only_for_tests, "it has no masks to train on", reasons)
    if for_objects:
        kinds = _without(kinds, lambda kind: not numbers_objects(kind), "other masks number the objects", reasons)
        kinds = _without(kinds, lambda kind: not is_named_for_objects(kind), "others are named for objects", reasons)
    else:
        kinds = _without(kinds, numbers_objects, "it numbers objects, and other masks hold classes", reasons)
        kinds = _without(kinds, is_named_for_objects, "it is named for objects", reasons)
    kinds = _without(kinds, is_a_rendering, "it shows other masks in colour", reasons)
    return _without(kinds, lambda kind: name_clues.names_a_view(kind.name), "it is named like a result", reasons)


def _same_classes(values: FileGroup, colours: FileGroup) -> bool:
    pairs = values.beside(colours)
    return bool(pairs) and pixel_clues.determines(pairs) and any(clue.values > 2 for _, clue in pairs)


def _splits_up(objects: FileGroup, classes: FileGroup) -> bool:
    """Each mask of objects cuts that of classes finer, and what a number means changes from mask to mask."""
    pairs = objects.beside(classes)
    is_within = all(pixel_clues.determines([pair]) for pair in pairs)
    is_finer = is_within and any(ours.values > theirs.values for ours, theirs in pairs)
    # Masks that show more than the others' foreground are the more complete, and not its objects.
    adds_nothing = all(len(set(ours.codes[theirs.codes == 0].tolist())) <= 1 for ours, theirs in pairs)
    return is_finer and adds_nothing and not pixel_clues.determines(pairs)


def _are_classes(kinds: list[FileGroup]) -> bool:
    """On-and-off masks that lie in different places are a mask for each class."""
    if len(kinds) < 2 or any(clue.values > 2 for clue in _clues_of_kinds(kinds)):
        return False
    shares = []
    for first, second in itertools.combinations(kinds, 2):
        shares += [pixel_clues.overlap(*pair) for pair in first.beside(second)]
    return max(shares, default=0) < _TWO_VERSIONS


def _clues_of_kinds(kinds: list[FileGroup]) -> Iterator[PixelClues]:
    for kind in kinds:
        yield from kind.clues


def _best_images(kinds: list[FileGroup], reasons: dict[Series, str]) -> list[FileGroup]:
    def is_followed(kind: FileGroup) -> bool:
        pairs = [(image, mask) for mask, image in kind.partners.items()]
        return pixel_clues.masks_follow(_clues_of_links(pairs))

    def shows_something_else(kind: FileGroup) -> bool:
        followed = [rival for rival in kinds if is_followed(rival)]
        is_like_them = any(_types(rival) == _types(kind) for rival in followed)  # another sensor may see other things
        if not is_like_them or kind in followed:
            return False
        return not any(pixel_clues.show_the_same(kind.beside(rival)) for rival in followed)

    kinds = _without(kinds, lambda kind: name_clues.names_a_view(kind.name), "it is named like a result", reasons)
    are_measured = all(clue.placement or clue.dtype != "uint8" for clue in _clues_of_kinds(kinds))
    if are_measured:
        return kinds
    return _without(kinds, shows_something_else, "the masks do not follow it", reasons)


def _types(kind: FileGroup) -> set[tuple[int, str, bool]]:
    return {(clue.bands, clue.dtype, clue.is_colour) for clue in kind.clues}


def _are_bands(kinds: list[FileGroup]) -> bool:
    """Colour pictures beside the images may have the labels drawn on them, so they are never stacked unasked."""
    is_raw = not any(clue.is_colour and clue.dtype == "uint8" and clue.bands == 3 for clue in _clues_of_kinds(kinds))
    return len(kinds) > 1 and is_raw


def without_masks(candidates: Sequence[Series]) -> list[FileGroup]:
    """The kinds of picture that show the same scenes, as inputs and their targets do. Empty if there are none."""
    families: dict[Series, list[Series]] = {}
    for position, first in enumerate(candidates[: 4 * _MOST_TRIED]):
        later = [series for series in candidates[position + 1 :] if series.split == first.split]
        for second in sorted(later, key=first.nearness, reverse=True)[:2]:
            pairs = links(first, second)
            if pairs and _are_one_scene(_clues_of_links(pairs)):
                family = list(dict.fromkeys(families.get(first, [first]) + families.get(second, [second])))
                families |= dict.fromkeys(family, family)

    by_role: dict[str, FileGroup] = {}
    for series, family in families.items():
        role = series.role_beside(*family)
        by_role.setdefault(role, FileGroup(role)).series.append(series)
    if len(by_role) < 2:
        return []
    _add_namesakes(list(by_role.values()), [series for series in candidates if series not in families])
    return list(by_role.values())


def _add_namesakes(kinds: list[FileGroup], others: Sequence[Series]) -> None:
    """A few files can prove nothing by their pixels, so they join the one kind whose name they have."""
    for series in others:
        named = [kind for kind in kinds if set(kind.name.split("/")) <= {*series.words, series.extension}]
        if len(named) == 1:
            named[0].series.append(series)


def _are_one_scene(pairs: list[tuple[PixelClues, PixelClues]]) -> bool:
    """Photos of two classes are of one type, so files that pair up and differ in type are no classes."""
    first_types = {first.dtype for first, _ in pairs}
    second_types = {second.dtype for _, second in pairs}
    differ_in_type = bool(pairs) and first_types.isdisjoint(second_types)
    return pixel_clues.have_one_shape(pairs) and (differ_in_type or pixel_clues.show_the_same(pairs))


def band_names(kinds: Sequence[FileGroup]) -> list[str]:
    """Short if they then still differ."""
    short = [_as_key(kind.name.partition("/")[0]) for kind in kinds]
    if len(set(short)) == len(kinds):
        return short
    return [_as_key(kind.name) for kind in kinds]


def _as_key(name: str) -> str:
    """`band4_left` for `band 4/left`."""
    joined = re.sub(r" (?=\d)", "", name)
    return re.sub(r"\W+", "_", joined).strip("_")
