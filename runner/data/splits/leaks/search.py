"""All ties among a job's samples, and what follows from them."""

import itertools
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.data.sample import FEWEST_GROUPS, Numbers
from runner.data.splits.leaks import places, ties
from runner.data.splits.leaks.ties import TieKind, Ties, by_key, components
from runner.data.survey import thumbnails
from runner.data.survey.samples import Surveyed
from runner.discovery import name_ties
from runner.discovery.split_names import split_named
from runner.support.text import natural_order

_MOST_COPIES = 64  # more near-copies in one chain are the frames of a film
_LARGEST_UNIT = 0.4  # of its class; a larger one leaves too little for the other splits
_SHORTEST_CHAIN = 8


@dataclass(frozen=True)
class Dependence:
    samples: Sequence[Surveyed]
    ties: Sequence[Ties]

    def units(self, among: np.ndarray) -> tuple[list[list[int]], list[list[list[int]]]]:
        """The flagged samples as units, which are not split; and as chains, which are too long for one split.

        A chain is a row of units in their order in space or time.
        """
        classes = [class_of(sample) for sample in self.samples]
        class_sizes = {name: int(among[members].sum()) for name, members in by_key(classes).items()}
        total = int(among.sum())
        firm = components([tied for tied in self.ties if tied.kind.is_firm], among)

        units = []
        chains = []
        for members in _members(components(self.ties, among), among):
            class_size = class_sizes[classes[members[0]]]
            fills_class = len(members) >= max(_SHORTEST_CHAIN, _LARGEST_UNIT * class_size)
            is_too_long = len(members) > 1 and (fills_class or len(members) >= _LARGEST_UNIT * total)
            chain = self._as_chain(members, firm) if is_too_long else []
            if len(chain) > 1:
                chains.append(chain)
            else:
                units.append(members)
        return units, chains

    def _as_chain(self, members: list[int], firm: np.ndarray) -> list[list[int]]:
        """Samples that have the same number in `firm` stay in one unit."""
        ordered = sorted(members, key=lambda position: _place(self.samples[position]))
        units: dict[int, list[int]] = {}
        for position in ordered:
            units.setdefault(int(firm[position]), []).append(position)
        return list(units.values())

    def tied_to(self, chosen: np.ndarray) -> dict[TieKind, np.ndarray]:
        """By the kind of tie, flags of the other samples that depend on a chosen one."""
        by_kind = {tied.kind: tied.tied_to(chosen) & ~chosen for tied in self.ties}
        copies = components([tied for tied in self.ties if tied.kind.is_copy], np.ones(len(chosen), bool))
        is_few = np.bincount(copies)[copies] <= min(_MOST_COPIES, max(_SHORTEST_CHAIN, _LARGEST_UNIT * len(chosen)))
        is_tied = np.any(list(by_kind.values()), axis=0)
        copies_of_copies = np.isin(copies, copies[chosen]) & is_few & ~chosen & ~is_tied
        by_kind[ties.NEAR_COPY] = by_kind.get(ties.NEAR_COPY, False) | copies_of_copies
        return by_kind


def search(samples: Sequence[Surveyed], groups: Mapping[str, str], is_on: bool = True) -> Dependence:
    """`groups` are the declared ones, by id. They and identical pixels tie samples even when the search is off."""
    declared = by_key(groups.get(surveyed.id) for surveyed in samples)
    from_data = by_key(surveyed.sample.group for surveyed in samples)
    all_ties = [
        Ties.of_sets(ties.GROUP, [*declared.values(), *from_data.values()]),
        Ties.of_keys(ties.IDENTICAL, (surveyed.image_digest for surveyed in samples)),
    ]
    if is_on:
        all_ties.append(Ties.of_keys(ties.NAMED_COPY, name_ties.originals(samples)))
        all_ties.append(_subjects(samples, has_groups=bool(declared or from_data)))
        all_ties += places.on_the_map(samples)
        all_ties.append(places.across_borders(samples))
        all_ties += _by_content(samples)
    return Dependence(samples, all_ties)


def class_of(surveyed: Surveyed) -> str:
    """The same for all samples that have no class."""
    label = surveyed.sample.label
    if label is None or isinstance(label, Numbers):
        return "class "
    return f"class {label}"


def _members(numbers: np.ndarray, among: np.ndarray) -> list[list[int]]:
    """The flagged positions that share each number."""
    keys = (numbers + 1) * among  # `by_key` passes over 0
    return list(by_key(keys.tolist()).values())


def _place(surveyed: Surveyed) -> tuple[float, float, object]:
    """On a map the order runs from one corner to the opposite, as a corner has the shortest margin."""
    if footprint := surveyed.images[0].footprint:
        left, _, _, top = footprint.box
        return left - top, left, natural_order(surveyed.id)
    if window := surveyed.sample.window:
        return sum(window.start), window.left, ()
    return 0, 0, natural_order(surveyed.id)


def _subjects(samples: Sequence[Surveyed], has_groups: bool) -> Ties:
    """Named by a table or in the paths; or else the outermost of many folders with a number in their names."""
    ids = [surveyed.id for surveyed in samples]
    classes = [f"{class_of(surveyed)} in {surveyed.sample.split}" for surveyed in samples]
    subjects = list(by_key(surveyed.sample.subject or name_ties.subject(surveyed.id) for surveyed in samples).values())
    if len(subjects) >= 3 and not _are_classes(subjects, classes):
        return Ties.of_sets(ties.SUBJECT, subjects)
    if has_groups:
        return Ties.of_sets(ties.SUBJECT, [])
    for level in name_ties.numbered_folders(ids):
        folders = list(by_key(level).values())
        is_even = len(folders) >= FEWEST_GROUPS and max(map(len, folders)) < _LARGEST_UNIT * len(samples)
        if is_even and not _are_classes(folders, classes):
            return Ties.of_sets(ties.FOLDER, folders)
    return Ties.of_sets(ties.SUBJECT, [])


def _are_classes(subjects: Sequence[list[int]], classes: Sequence[str]) -> bool:
    """Subjects that are the classes, as in telling faces apart, must be in every split."""
    whole_classes = {members[0]: members for members in by_key(classes).values()}
    in_whole_classes = sum(len(members) for members in subjects if whole_classes.get(members[0]) == members)
    return 2 * in_whole_classes > sum(map(len, subjects))


def _by_content(samples: Sequence[Surveyed]) -> list[Ties]:
    from runner.data.splits.leaks.copies import near_copies
    from runner.data.splits.leaks.sequences import neighbours

    # In the order of their names, so that the order of listing does not matter; and identical ones once.
    ordered = sorted(range(len(samples)), key=lambda position: natural_order(samples[position].id))
    firsts: dict[str, int] = {}
    for position in ordered:
        if samples[position].images[0].thumbnail:
            firsts.setdefault(samples[position].image_digest, position)
    positions = np.array(list(firsts.values()), np.int64)
    shown = [samples[position] for position in firsts.values()]
    pictures = thumbnails.unpacked([sample.images[0].thumbnail for sample in shown])

    pairs = [_pages(samples, ordered)]
    pairs += [positions[neighbours(pictures, orders)] for orders in _orders(shown)]
    return [
        Ties.of_pairs(ties.NEAR_COPY, positions[near_copies(pictures)]),
        Ties.of_pairs(ties.NEIGHBOUR, np.concatenate(pairs)),
    ]


def _pages(samples: Sequence[Surveyed], ordered: list[int]) -> np.ndarray:
    """The pages of a stack are neighbours, whatever they show."""
    pages = [position for position in ordered if getattr(samples[position].sample.images[0], "page", None) is not None]
    stacks = by_key(samples[position].id.rpartition("#")[0] for position in pages).values()
    pairs: list[tuple[int, int]] = []
    for stack in stacks:
        pairs += itertools.pairwise(pages[index] for index in stack)
    return np.array(pairs, np.int64).reshape(-1, 2)


def _orders(samples: Sequence[Surveyed]) -> list[list[np.ndarray]]:
    """Each class as it is named; and as if its splits were one folder, since frames are often dealt among them."""
    if not samples:
        return []
    classes = list(by_key(map(class_of, samples)).values())
    orders = [list(map(np.array, classes))]
    if len({surveyed.sample.split for surveyed in samples}) > 1 and any("/" in surveyed.id for surveyed in samples):
        merged = [natural_order(_without_splits(surveyed.id)) for surveyed in samples]
        orders.append([np.array(sorted(members, key=merged.__getitem__)) for members in classes])
    return orders


def _without_splits(path: str) -> str:
    *folders, name = path.split("/")
    return posixpath.join(*(folder for folder in folders if not split_named(folder)), name)
