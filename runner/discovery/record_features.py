"""Which features of a record hold the image, which the target, and what the others say."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from runner.data.listing import Request
from runner.discovery import columns as roles
from runner.discovery.columns import Columns
from runner.findings import JobError, choose_from, override, refusal
from runner.support.text import natural_order

_IMAGE_FEATURES = ("image", "image/encoded", "image_raw", "img_raw", "img", "image_bytes", "x")
_LABEL_FEATURES = ("label", "image/class/label", "class", "target", "image/class/text", "y")
_DENSE_FEATURES = (
    "mask",
    "mask_raw",
    "image/segmentation/class/encoded",
    "segmentation_mask",
    "target",
    "label",
    "y",
    "class",
    "landcover",
)
_LIST_FEATURES = ("labels", "tags", "classes", "targets", "value", "values")
_SIZE_FEATURE = re.compile(r"(image[/_])?(shape|height|rows|width|cols|channels|depth|bands)")
_FEWEST_PIXELS = 16  # a shorter list of numbers is no image


def has_target(features: dict[str, Any], request: Request) -> bool:
    return bool(features.keys() & {request.data.features.target, *_usual_targets(request)})


def target_feature(features: dict[str, Any], source: str, request: Request) -> str:
    if not (request.labels or request.only_images):
        _check_dense(features, source, request)
    return _choose("target", request.data.features.target, _usual_targets(request), list(features), source)


def _usual_targets(request: Request) -> tuple[str, ...]:
    if request.labels:
        return (*_LABEL_FEATURES, *request.labels.usual_names, *_LIST_FEATURES)
    return _DENSE_FEATURES


def image_features(features: dict[str, Any], target: str, source: str, request: Request) -> tuple[str, ...]:
    declared = request.data.features.image
    names = list(features)
    if isinstance(declared, tuple):
        return tuple(_choose("image", name, (), names, source) for name in declared)
    if declared or set(names) & set(_IMAGE_FEATURES):
        return (_choose("image", declared, _IMAGE_FEATURES, names, source),)

    # Earth Engine writes a list of numbers for each band.
    lengths = {}
    for name, values in features.items():
        if isinstance(values, np.ndarray) and name != target:
            lengths[name] = len(values)
    longest = max(lengths.values(), default=0)
    if longest < _FEWEST_PIXELS:
        return (_choose("image", None, _IMAGE_FEATURES, names, source),)

    def is_band(length: int) -> bool:
        """Also a coarser one, such as Sentinel-2 has."""
        if length == longest:
            return True
        return length >= _FEWEST_PIXELS and _is_square(length) and _is_square(longest) and longest % length == 0

    band_names = [name for name, length in lengths.items() if is_band(length)]
    bands = tuple(sorted(band_names, key=natural_order))
    message = f"the features {', '.join(bands)} are stacked as bands"
    request.findings.note("record-features", message, "for others, list them in data.features.image")
    return bands


def _is_square(number: int) -> bool:
    return math.isqrt(number) ** 2 == number


def _first_present(declared: str | None, usual: tuple[str, ...], names: list[str]) -> str | None:
    """The usual names count only if none is declared."""
    candidates = (declared,) if declared else usual
    return next((name for name in candidates if name in names), None)


def _check_dense(features: dict[str, Any], source: str, request: Request) -> None:
    declared = request.data.features.target
    usual = (*_DENSE_FEATURES, *_LABEL_FEATURES, *_LIST_FEATURES)
    name = _first_present(declared, usual, list(features))
    if name is None:
        return
    values = features[name]
    if isinstance(values, np.ndarray):
        is_label = len(values) < _FEWEST_PIXELS or name in _LIST_FEATURES
    else:
        is_label = all(re.fullmatch(rb"[^\0-\x1f\xff]{1,100}", value) for value in values)
    if is_label:
        message = f"task={request.task.name} needs target images, and the feature {name} of {source} is a label"
        raise refusal("task-source", message, "set task=classification")


def _choose(role: str, declared: str | None, usual: tuple[str, ...], names: list[str], source: str) -> str:
    name = _first_present(declared, usual, names)
    if name is None:
        message = f"the records of {source} have no feature {declared or 'known as the ' + role}"
        fix = f"set data.features.{role}: {choose_from(declared or role, sorted(names))}"
        raise refusal("record-features", message, fix)
    return name


def other_features(columns: Columns, targets: Sequence[int]) -> tuple[list[str], int | None, int | None]:
    """Each record's split, and the columns of groups and of subjects. The images are in the first.

    Splits and groups are part of a run's fingerprint, and jobs on records have run without them. So they count only
    where a key names them, and what a table would be refused for is a warning.
    """
    keys = columns.request.data.columns
    for index in columns.free:
        if _SIZE_FEATURE.fullmatch(columns.heading(index)):
            columns.take(index)

    splits = [""] * columns.table.row_count
    if keys.split:
        splits = roles.row_splits(columns)
    else:
        with _as_warnings(columns):
            _warn_of_splits(columns)

    group = None
    subject = None
    if keys.group:
        group = roles.group_column(columns)
    elif columns.request.data.split.leak_search:
        subject = roles.group_column(columns)
    if group is None and subject is None:
        subject = roles.widest_subject(columns)
        with _as_warnings(columns):
            roles.subject_column(columns, 0, targets)
        if subject is not None:
            columns.take(subject)
    columns.report_unused()
    return splits, group, subject


def _warn_of_splits(columns: Columns) -> None:
    before = set(columns.taken)
    roles.row_splits(columns)
    for index in columns.taken - before:
        heading = columns.heading(index)
        message = f"the feature {heading} seems to hold the records' splits, and is not used"
        fix = f"set {override('data.columns.split', heading)}; or, {columns.if_unused(index)}"
        columns.request.findings.warn("record-features", message, fix)


@contextlib.contextmanager
def _as_warnings(columns: Columns) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        for finding in error.findings:
            columns.request.findings.warn("record-features", finding.message, finding.fix)
