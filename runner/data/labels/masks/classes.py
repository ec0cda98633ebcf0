"""The classes of a segmentation job, from what is declared and what the masks hold."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from runner.config.schema import DataConfig
from runner.config.schema.data import flattened
from runner.data.labels.class_map import IGNORED, Labels
from runner.data.labels.drawn.run_length import RunLengthMask
from runner.data.labels.formats.rasters import threshold_of
from runner.data.labels.masks.counts import MaskCounts, count_masks
from runner.data.labels.masks.declared_classes import (
    Classes,
    are_names,
    classes_for,
    codes_of,
    is_colour,
    listed_classes,
)
from runner.data.labels.masks.facts import MISSING_VALUE
from runner.data.sample import DrawnMask
from runner.data.survey.samples import Surveyed
from runner.discovery import mask_causes, mask_names
from runner.discovery.mask_causes import MANY_CLASSES
from runner.findings import Findings, refusal
from runner.support.text import counted

_MOST_FOUND_CLASSES = 256
_SMALL_ID = 100
_IGNORED_NAMES = ("ignore", "__ignore__")  # as nnU-Net and LabelMe call what has no label
_DOUBTFUL_NAMES = ("void", "unlabeled", "unlabelled")


def plan_mask_classes(
    samples: Sequence[Surveyed], train: Sequence[Surveyed], data: DataConfig, findings: Findings
) -> Labels:
    wants_colours = data.threshold is None and any(map(is_colour, _declared_labels(data)))
    mask_counts = count_masks(samples, wants_colours)
    counts = mask_counts.total()
    counts.pop(MISSING_VALUE, None)

    if drawing := mask_names.drawn_mask_of(samples):
        labels = _of_drawings(drawing, mask_counts, counts, data, findings)
    else:
        labels = _of_masks(samples, mask_counts, counts, data, findings)

    check_known(labels, mask_counts)
    if len({labels.class_of(code) for code in counts} - {IGNORED}) < 2:
        held = ", ".join(map(labels.show, sorted(counts.keys() - set(labels.ignored)))) or "ignored values"
        fix = "check that data.targets are the masks, and what data.ignore or data.threshold leave of them"
        raise refusal("one-class", f"all masks hold only {held}, so there is nothing to tell apart", fix)

    by_class: Counter[int | None] = Counter()
    for code, pixels in mask_counts.total(train).items():
        by_class[labels.class_of(code)] += pixels
    return labels.replace(counts=tuple(by_class[index] for index in range(len(labels.names))))


def _of_drawings(
    drawing: DrawnMask, mask_counts: MaskCounts, counts: Counter[int], data: DataConfig, findings: Findings
) -> Labels:
    names = mask_names.drawn_names(drawing)
    ignored: tuple[int, ...] = ()
    if mask_names.ignores_unlabelled(drawing, counts, data, findings):
        ignored = (0,)
    data = mask_names.in_values(data, drawing, unlabelled_counts=not ignored)
    if data.ignore != "auto":
        ignored += _codes_to_ignore(data.ignore, mask_counts)
    present = sorted(counts.keys() - set(ignored))
    if data.classes == "auto":
        classes = _named(present, names)
    else:
        classes = classes_for(data, present, mask_counts, Labels(names=(), encoding="value"))

    kept = {}
    for name, codes in classes:
        kept[name] = tuple(code for code in codes if code not in ignored)
    kept = {name: codes for name, codes in kept.items() if codes}
    return Labels(
        names=list(kept), encoding="value", codes=list(kept.values()), ignored=ignored, run_values=drawing.classes
    )


def _of_masks(
    samples: Sequence[Surveyed],
    mask_counts: MaskCounts,
    counts: Counter[int],
    data: DataConfig,
    findings: Findings,
) -> Labels:
    blank = Labels(names=(), encoding=mask_counts.encoding, palette=mask_counts.palette)
    threshold = threshold_of(data)
    if data.classes == "auto" and not threshold:
        mask_causes.check_one_band_is_not_the_label(mask_counts, counts)
        mask_causes.check_shades_do_not_number_objects(mask_counts, counts)
        if objects := _as_objects(mask_counts, counts, data, blank, findings):
            return objects
    if isinstance(data.classes, str | int) or are_names(data.classes):
        _check_crisp(mask_counts, counts, blank, data)

    ignored = () if threshold else _ignored(mask_counts, counts, data, findings)
    present = sorted(counts.keys() - set(ignored))
    classes = classes_for(data, present, mask_counts, blank)
    takes_names = data.classes == "auto" and not threshold
    if takes_names and (names := mask_names.names_from_files(samples, mask_counts, present, findings)):
        ignored += tuple(code for code in present if names[code] in _IGNORED_NAMES)
        classes = _named([code for code in present if code not in ignored], names)
        if data.ignore == "auto":
            _warn_of_doubtful_names(present, names, ignored, blank, findings)
    if data.ignore != "auto":
        classes = [(name, codes) for name, codes in classes if not set(codes) <= set(ignored)]
    _report_classes(classes, mask_counts, data, blank, findings)

    target = samples[0].sample.target
    return Labels(
        names=[name for name, _ in classes],
        encoding=mask_counts.encoding,
        codes=[codes for _, codes in classes],
        ignored=ignored,
        threshold=data.threshold,
        ignored_before_threshold=threshold.ignored if threshold else (),
        nearest=data.nearest_class,
        palette=mask_counts.palette,
        run_values=dict(target.classes) if isinstance(target, RunLengthMask) else {},
    )


def _warn_of_doubtful_names(
    present: Sequence[int], names: dict[int, str], ignored: tuple[int, ...], blank: Labels, findings: Findings
) -> None:
    """In street scenes `void` means unlabelled, and in materials a pore."""
    for code in present:
        if names[code].lower() in _DOUBTFUL_NAMES:
            fix = f"if it means no label, set data.ignore=[{','.join(map(blank.show, (*ignored, code)))}]"
            findings.warn("mask-ignore", f"{names[code]} is a class like any other", fix)


def _report_classes(
    classes: Classes, mask_counts: MaskCounts, data: DataConfig, blank: Labels, findings: Findings
) -> None:
    codes_are_ids = all(codes == (class_id,) for class_id, (_, codes) in enumerate(classes))
    if not codes_are_ids and len(classes) <= MANY_CLASSES:
        meanings = []
        for class_id, (_, codes) in enumerate(classes):
            meanings.append(f"{'+'.join(map(blank.show, codes))} → {class_id}")
        held = "colours" if mask_counts.encoding == "colour" else "values"
        findings.note("mask-values", f"mask {held} become ids: {', '.join(meanings)}")
    if data.classes == "auto" and len(classes) > MANY_CLASSES:
        fix = "if they number objects, set data.threshold=1" if mask_causes.are_blobs(mask_counts) else ""
        findings.warn("mask-values", f"the masks hold {len(classes)} values, and each becomes a class", fix)


def _as_objects(
    mask_counts: MaskCounts, counts: Counter[int], data: DataConfig, blank: Labels, findings: Findings
) -> Labels | None:
    """Object against background, if the masks number their objects."""
    if data.ignore != "auto":
        ignored = _ignored(mask_counts, counts, data, Findings())
    elif mask_counts.encoding == "colour":
        ignored = ()
    else:
        ignored = tuple(_unlabelled_values(mask_counts, counts))
    if 0 not in counts or 0 in ignored or not mask_causes.number_objects(mask_counts, ignored):
        return None

    different = len(counts.keys() - set(ignored))
    message = "the masks number their objects, so the job is object against background, and those that touch merge"
    fix = f"set task=instances; or if each value is a class of its own, give data.classes their count, {different}"
    findings.warn("mask-objects", message, fix)
    foreground = 0xFFFFFF if mask_counts.encoding == "colour" else 1
    names = (mask_names.BACKGROUND, "object")
    codes = ((0,), (foreground,))
    return Labels(names=names, encoding=blank.encoding, codes=codes, ignored=ignored, numbers_objects=True)


def _named(present: Sequence[int], names: dict[int, str]) -> Classes:
    merged: dict[str, tuple[int, ...]] = {}
    for code in present:
        merged[names[code]] = (*merged.get(names[code], ()), code)
    return list(merged.items())


def check_known(labels: Labels, mask_counts: MaskCounts) -> None:
    counts = mask_counts.total()
    unknown = [code for code, _ in counts.most_common() if labels.class_of(code) is None]
    if not unknown:
        return
    fix = "add them to data.classes"
    if len(labels.names) == 2 and mask_causes.number_objects(mask_counts, labels.ignored):
        fix = "they number objects: set data.threshold=1"
    elif any(facts.blurred for _, facts in mask_counts.masks) and len(unknown) > 8:
        fix = "they come from smoothing: if data.classes lists every true class, set data.nearest_class=true"
    elif len(unknown) <= 8:
        listed = ",".join(map(labels.show, (*labels.ignored, *unknown)))
        fix += f"; or if they mean unlabelled, set data.ignore=[{listed}]"
    message = f"the masks hold {_histogram(counts, unknown, labels)}, outside the classes"
    raise refusal("class-unknown", message, fix, mask_counts.files_with(unknown))


def _histogram(counts: Counter[int], codes: Sequence[int], labels: Labels) -> str:
    rest = f" and {len(codes) - 8:,} more" if len(codes) > 8 else ""
    return ", ".join(f"{labels.show(code)} ({counted(counts[code], 'pixel')})" for code in codes[:8]) + rest


def _declared_labels(data: DataConfig) -> list[Any]:
    ignored = () if data.ignore == "auto" else data.ignore
    return [*data.class_entries, *flattened(ignored)]


def _check_crisp(mask_counts: MaskCounts, counts: Counter[int], blank: Labels, data: DataConfig) -> None:
    if data.classes == "auto":
        declared = 0
    elif isinstance(data.classes, int):
        declared = data.classes
    else:
        declared = len(data.classes)
    blurred = list(dict.fromkeys(name for name, facts in mask_counts.masks if facts.blurred))
    if len(counts) <= declared + 1 or not (blurred or len(counts) > _MOST_FOUND_CLASSES):
        return
    if declared == 2 and mask_causes.number_objects(mask_counts, ()):
        return  # `check_known` names that cause
    histogram = _histogram(counts, [code for code, _ in counts.most_common()], blank)
    raise mask_causes.smoothing_refusal(mask_counts, counts, histogram, blurred)


def _ignored(mask_counts: MaskCounts, counts: Counter[int], data: DataConfig, findings: Findings) -> tuple[int, ...]:
    reasons = {} if mask_counts.encoding == "colour" else _unlabelled_values(mask_counts, counts)
    if isinstance(data.classes, dict | tuple) and not are_names(data.classes):
        classes = listed_classes(data.classes, mask_counts, Labels(names=(), encoding=mask_counts.encoding))
        listed_codes = {code for _, codes in classes for code in codes}
        reasons = {code: why for code, why in reasons.items() if code not in listed_codes}
    if data.ignore != "auto":
        is_triple = len(data.ignore) == 3 and all(isinstance(entry, int) for entry in data.ignore)
        is_rgb = is_triple and mask_counts.encoding == "colour"
        entries = (data.ignore,) if is_rgb else data.ignore
        ignored = _codes_to_ignore(entries, mask_counts)
        if not ignored or data.classes != "auto":
            return ignored
        for code in reasons.keys() - set(ignored):
            fix = f"if it means unlabelled, set data.ignore=[{','.join(map(str, (*ignored, code)))}]"
            findings.warn("mask-ignore", f"mask value {code} is a class, though {reasons[code]}", fix)
        return ignored

    if counts.keys() == {0, 1, 255} and 255 in reasons and data.classes in ("auto", 2):
        _check_one_convention(mask_counts)
    if len(counts) == 2 and (tags := _nodata_tags(mask_counts) & counts.keys()):
        message = f"the masks tag {tags.pop():g} as nodata, but it is one of only two values, so it is a class"
        findings.warn("mask-ignore", message)

    kept = counts.keys() - reasons.keys()
    are_greys = max(kept, default=0) > 8 * len(kept)  # such as 0, 85 and 255
    fix = "to make it a class, set data.ignore=[] data.classes=auto"
    for code, why in reasons.items():
        may_be_class = code == 0 or (code == 255 and are_greys)
        report = findings.warn if may_be_class else findings.note
        report("mask-ignore", f"mask value {code} is ignored, as {why}", fix)
    return tuple(sorted(reasons))


def _codes_to_ignore(entries: Sequence[Any], mask_counts: MaskCounts) -> tuple[int, ...]:
    codes: list[int] = []
    for entry in entries:
        codes += codes_of(entry, mask_counts, "data.ignore")
    return tuple(codes)


def _nodata_tags(mask_counts: MaskCounts) -> set[float]:
    return {facts.header.nodata for _, facts in mask_counts.masks if facts.header.nodata is not None}


def _unlabelled_values(mask_counts: MaskCounts, counts: Counter[int]) -> dict[int, str]:
    """The values that by custom mean no label, each with the reason."""
    reasons = {}
    if sum(code >= 0 for code in counts) >= 2:
        reasons = {code: "it is negative" for code in counts if code < 0}
    if len(counts) > 2:
        reasons |= {int(tag): "it is the masks' nodata tag" for tag in _nodata_tags(mask_counts) & counts.keys()}
    for top in (65535, 255):
        others = counts.keys() - {top, *reasons}
        if top in counts and len(others) >= 2:
            is_dense = len(others) == max(others) - min(others) + 1
            if max(others) < _SMALL_ID or (is_dense and max(others) < top - 1):
                reasons.setdefault(top, "it lies beside small ids")
    return reasons


def _check_one_convention(mask_counts: MaskCounts) -> None:
    with_1 = mask_counts.files_with([1])
    with_255 = mask_counts.files_with([255])
    if not set(with_1) & set(with_255) and set(with_255) & set(mask_counts.files_with([0])):
        message = "some masks hold 0 and 1 and others 0 and 255, so 255 may be the foreground or unlabelled"
        fix = "if both are foreground set data.threshold=1; otherwise list 255 in data.ignore"
        fewer = with_1 if len(with_1) < len(with_255) else with_255
        raise refusal("mask-values", message, fix, fewer)
