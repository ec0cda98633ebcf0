"""Assigns samples to train, val and test.

Samples that must stay together form a unit. Units are ranked by a hash of their name, so the split does
not depend on the order of files, and a file added later moves few others. Test is cut from one end of
the ranking and validation from the other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import xxhash

from runner.config import defaults
from runner.config.schema import SplitConfig
from runner.data.copies import originals
from runner.data.leaks import warn_of_leaks
from runner.data.sample import SPLITS
from runner.data.survey import Surveyed
from runner.findings import Findings
from runner.support.text import composed, counted

Splits = dict[str, list[Surveyed]]
Unit = list[Surveyed]
ClassesOf = Callable[[Sequence[Surveyed]], set[str]]


def split_samples(
    samples: Sequence[Surveyed],
    strata: Sequence[str],
    config: SplitConfig,
    findings: Findings,
    classes_of: ClassesOf | None = None,
) -> Splits:
    """`strata` has a name for each sample. Every split gets its share of the samples with that name.

    With `classes_of`, each split also gets each class where that is possible.
    """
    if config.val + config.test >= 1:
        message = f"data.split.val={config.val} and data.split.test={config.test} leave nothing to train on"
        findings.error("split-fractions", message, "set data.split.val=0.15 data.split.test=0.15")
    if config.fold >= (config.folds or 1):
        message = f"data.split.fold={config.fold} does not exist with data.split.folds={config.folds}"
        findings.error("split-fractions", message, f"set data.split.folds={config.fold + 1}; folds count from 0")
        config = config.model_copy(update={"fold": 0})
    groups = _groups(samples, config, findings)
    splits = _own_splits(samples, config, findings)
    has_own = any(each.sample.split for each in splits["train"] + splits["val"]) or bool(splits["test"])
    for name, is_settled in (("val", bool(splits["val"])), ("test", has_own)):
        share = getattr(config, name)
        if is_settled and share and not defaults.is_default(f"data.split.{name}", share):
            message = f"data.split.{name}={share} has no effect, as the data's own splits are kept"
            findings.warn("key-unused", message, f"to choose its samples, put them in a folder or split named {name}")
    if config.folds and splits["val"]:
        findings.note("split-own", "the data's own validation samples join the training ones, to be dealt into folds")
        splits["train"], splits["val"] = splits["train"] + splits["val"], []

    stratum_of = {each.sample.id: stratum for each, stratum in zip(samples, strata, strict=True)}
    copies = originals(samples)
    units = _in_page_order(_ranked(_units(splits["train"], groups, copies), stratum_of, config.seed), groups)
    total = len(splits["train"])
    if config.test and not has_own:
        splits["test"], units = _cut(units, config.test * total, keep=2 if config.val or config.folds else 1)
    if config.folds:
        splits["val"], units = _fold(units, config, findings)
    elif config.val and not splits["val"]:
        splits["val"], units = _cut(units[::-1], config.val * total, keep=1)
    if classes_of and not config.folds:
        cut = [name for name in ("val", "test") if splits[name] and not splits[name][0].sample.split]
        _spread_classes(splits, units, cut, classes_of)
    splits["train"] = [each for unit in units for each in unit]

    order = {each.sample.id: position for position, each in enumerate(samples)}
    splits = {name: sorted(splits[name], key=lambda each: order[each.sample.id]) for name in SPLITS}
    for name, wanted in (("val", config.val), ("test", config.test and not has_own)):
        if wanted and not splits[name]:
            message = f"too few independent samples to spare any for a {name} split, so there is none"
            findings.warn("split-small", message, f"add data, or set data.split.{name}=0")
    warn_of_leaks(splits, groups, copies, findings)
    return splits


def unit_numbers(samples: Sequence[Surveyed], config: SplitConfig) -> list[int]:
    """For each sample, from 0. Samples of one unit are not independent of each other."""
    units = _units(samples, _groups(samples, config, Findings()), originals(samples))
    numbers = {each.sample.id: number for number, (_, unit) in enumerate(units) for each in unit}
    return [numbers[each.sample.id] for each in samples]


def _own_splits(samples: Sequence[Surveyed], config: SplitConfig, findings: Findings) -> Splits:
    splits: Splits = {name: [] for name in SPLITS}
    for each in samples:
        splits[each.sample.split or "train"].append(each)
    if not splits["train"]:
        findings.warn("split-own", "no sample is marked for training, so the data's own split names are not used")
        return {
            "train": [each._replace(sample=replace(each.sample, split=None)) for each in samples],
            "val": [],
            "test": [],
        }
    loose = [each.sample.name for each in splits["train"] if not each.sample.split]
    if 0 < len(loose) < len(splits["train"]):
        message = f"{counted(len(loose), 'sample')} in none of the data's own splits go to training"
        findings.warn("split-own", message, "move them into a split, or narrow the paths", loose)
    if len(loose) < len(samples):
        sizes = ", ".join(f"{name} {len(found):,}" for name, found in splits.items() if found)
        findings.note("split-own", f"the data's own splits are kept: {sizes}")
    for name, share in (("val", config.val or config.folds), ("test", config.test)):
        if splits[name] and not share:
            findings.note("split-own", f"data.split.{name}=0 leaves out {counted(len(splits[name]), 'sample')}")
            splits[name] = []
    return splits


def _groups(samples: Sequence[Surveyed], config: SplitConfig, findings: Findings) -> dict[str, str]:
    """The group of each sample that has one, by id."""
    if config.group is None:
        return {each.sample.id: each.sample.group for each in samples if each.sample.group}
    try:
        pattern = re.compile(config.group)
    except re.error as error:
        message = f"data.split.group={config.group} is not a regular expression: {error}"
        findings.error("split-group", message, r"write one such as data.split.group='patient_(\d+)'")
        return {}
    groups, unmatched = {}, []
    for each in samples:
        # The path below the data folder first, so that a folder above it cannot match for every file.
        if match := pattern.search(each.sample.id) or pattern.search(each.sample.name):
            groups[each.sample.id] = "/".join(filter(None, match.groups())) or match[0]
        else:
            unmatched.append(each.sample.id)
    if unmatched:
        message = f"data.split.group={config.group} does not match {counted(len(unmatched), 'sample')}"
        findings.error("split-group", message, "change the pattern so that it matches every path", unmatched)
    elif len(set(groups.values())) == 1 and (config.val or config.test):
        message = f"data.split.group={config.group} puts every sample in one group, {next(iter(groups.values()))!r}"
        findings.error("split-group", message, "capture the part of the path that differs between groups")
    return groups


def _units(samples: Sequence[Surveyed], groups: dict[str, str], copies: dict[str, list[str]]) -> list[tuple[str, Unit]]:
    """Joins samples of one group, and copies of one image. Each unit comes with its name."""
    parent = list(range(len(samples)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first: dict[tuple[str, str], int] = {}
    for index, each in enumerate(samples):
        by_pattern, its_own = groups.get(each.sample.id, ""), each.sample.group or ""
        ties = [("image", each.image_digest), ("group", by_pattern), ("own group", its_own)]
        for tie in (*ties, *(("copy", name) for name in copies[each.sample.id])):
            if tie[1]:
                parent[root(index)] = root(first.setdefault(tie, index))
    units = defaultdict(list)
    for index, each in enumerate(samples):
        units[root(index)].append(each)
    return [(min(groups.get(each.sample.id, each.sample.id) for each in unit), unit) for unit in units.values()]


def _ranked(units: list[tuple[str, Unit]], stratum_of: dict[str, str], seed: int) -> list[Unit]:
    """Units in hash order, with each stratum spread evenly from end to end."""
    by_stratum = defaultdict(list)
    for name, unit in units:
        counts = Counter(stratum_of[each.sample.id] for each in unit)
        commonest = min(counts, key=lambda each: (-counts[each], each))
        by_stratum[commonest].append((xxhash.xxh3_64_intdigest(ascii(composed(name)).encode(), seed), name, unit))
    placed = [
        ((rank + 0.5) / len(members), draw, name, unit)
        for members in by_stratum.values()
        for rank, (draw, name, unit) in enumerate(sorted(members, key=lambda member: member[:2]))
    ]
    return [unit for *_, unit in sorted(placed, key=lambda member: member[:3])]


def _in_page_order(units: list[Unit], groups: dict[str, str]) -> list[Unit]:
    """Neighbouring pages of a stack are near twins, so each split takes one run of them from each stack."""
    pages = [getattr(unit[0].sample.images[0], "page", None) for unit in units]
    if None in pages or groups:
        return units
    stacks = [unit[0].sample.id.rpartition("#")[0] for unit in units]
    lengths = Counter(stacks)
    places = [((page or 0) + 0.5) / lengths[stack] for page, stack in zip(pages, stacks, strict=True)]
    return [units[position] for position in sorted(range(len(units)), key=lambda each: (places[each], stacks[each]))]


def _spread_classes(splits: Splits, units: list[Unit], names: list[str], classes_of: ClassesOf) -> None:
    """Trades units between training and the named splits, until each has each class that there is enough of."""
    held = {id(unit): classes_of(unit) for unit in units}
    for name in reversed(names):  # training comes first, and it is the test split that can best spare a class
        for each in list(splits[name]):
            if (own := classes_of([each])) - set().union(*held.values()) and not each.sample.group and splits[name][1:]:
                splits[name].remove(each)
                units.append([each])
                held[id(units[-1])] = own
    for name in names:
        uses = Counter(kind for classes in held.values() for kind in classes)
        for kind in sorted(uses, key=lambda each: (uses[each], each)):
            spare = [
                unit for unit in units if kind in held[id(unit)] and all(uses[each] > 1 for each in held[id(unit)])
            ]
            if spare and kind not in classes_of(splits[name]):
                units.remove(spare[-1])
                uses.subtract(held.pop(id(spare[-1])))
                splits[name] += spare[-1]


def _cut(units: list[Unit], wanted: float, keep: int) -> tuple[list[Surveyed], list[Unit]]:
    """Takes about `wanted` samples from the front, at least one unit, and leaves `keep` units."""
    taken: list[Surveyed] = []
    left: list[Unit] = []
    for position, unit in enumerate(units):
        can_spare = len(left) + len(units) - position > keep
        if can_spare and len(taken) + len(unit) / 2 <= wanted + 1e-9:
            taken += unit
        else:
            left.append(unit)
    if not taken and len(left) > keep:
        taken = left.pop(min(range(len(left)), key=lambda position: len(left[position])))
    return taken, left


def _fold(units: list[Unit], config: SplitConfig, findings: Findings) -> tuple[list[Surveyed], list[Unit]]:
    folds = config.folds or 1
    if len(units) < folds:
        message = f"data.split.folds={folds} is more than the {len(units)} independent samples or groups"
        findings.error("split-small", message, f"set data.split.folds={max(2, len(units))}")
        return [], units
    start, end = (len(units) * fold // folds for fold in (config.fold, config.fold + 1))
    return [each for unit in units[start:end] for each in unit], units[:start] + units[end:]
