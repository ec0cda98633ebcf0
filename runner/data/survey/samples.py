"""Decodes every sample once, on all cores and machines, and remembers what it found."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from runner.config.schema import DataConfig
from runner.data.labels.formats import RasterFormat
from runner.data.labels.formats.objects import ObjectFacts
from runner.data.labels.formats.rasters import threshold_of
from runner.data.labels.masks.facts import MaskFacts
from runner.data.listing import Request
from runner.data.opener import Opener, naming
from runner.data.sample import Sample
from runner.data.survey.image_facts import ImageFacts, restore_image, survey_image
from runner.findings import question
from runner.grid import Size
from runner.io.images.tiff import STACK_FIX, STACK_READINGS
from runner.io.raster import BadFile, ReadOptions
from runner.support.digests import digest
from runner.support.progress import Progress
from runner.support.shared_work import SharedWork
from runner.support.text import counted

_FORMAT = 12


class Surveyed(NamedTuple):
    sample: Sample
    stamp: str  # of its files, when they were read
    images: tuple[ImageFacts, ...]
    target: ImageFacts | MaskFacts | ObjectFacts | None

    @property
    def id(self) -> str:
        return self.sample.id

    @property
    def name(self) -> str:
        return self.sample.name

    @property
    def size(self) -> Size:
        return (self.sample.window or self.images[0].header).size

    @property
    def spacing(self) -> tuple[float, ...] | None:
        return self.images[0].header.spacing

    @property
    def image_digest(self) -> str:
        return "".join(facts.header.digest for facts in self.images)

    @property
    def target_digest(self) -> str:
        return self.target.header.digest if self.target else str(self.sample.label)

    @property
    def content(self) -> tuple[object, ...]:
        """All that its records depend on."""
        tags = [(facts.scaling, facts.band_names) for facts in self.images]
        return self.image_digest, self.target_digest, self.spacing, tags, self.target and self.target.band_names

    @property
    def pixel_bytes(self) -> int:
        """Once it is decoded."""
        per_pixel = 0
        for facts in (*self.images, self.target):
            if isinstance(facts, ImageFacts):
                per_pixel += facts.bands * np.dtype(facts.dtype).itemsize
            elif facts:  # a mask, whose type the survey does not keep
                per_pixel += np.dtype(np.int64).itemsize
        return math.prod(self.size) * per_pixel


def read_options(data: DataConfig) -> ReadOptions:
    return ReadOptions(data.pages, data.max_pixels, data.mask_band)


def survey(samples: Sequence[Sample], request: Request, progress: Progress, are_all: bool = True) -> list[Surveyed]:
    """The samples that can be read. The others become findings."""
    data = request.data
    settings = (
        _FORMAT,
        type(request.rasters).__name__,
        data.pages,
        data.mask_band,
        data.nodata,
        data.target_nodata,
        threshold_of(data),
    )
    places = (data.images, data.targets, data.root, data.manifest, data.files, data.dataset)
    stamps = [stamp_of(sample) for sample in samples]
    work = SharedWork(
        request.cache,
        f"surveys/{digest(settings, places)}",
        stamps,
        compute=lambda positions: _survey_each([samples[position] for position in positions], request),
        restore=lambda row: _restored(row, request.rasters),
        forgets_others=are_all,
    )

    surveyed = []
    bad: dict[tuple[str, str], list[str]] = defaultdict(list)
    for sample, stamp, result in zip(samples, stamps, work.results("survey", progress), strict=True):
        if isinstance(result, BadFile):
            bad[result.code, result.fix].append(str(result))
        else:
            surveyed.append(Surveyed(sample, stamp, *result))
    for (code, fix), files in bad.items():
        _report(code, fix, list(dict.fromkeys(files)), request)
    return surveyed


def changed_since_survey(samples: Sequence[Surveyed], request: Request) -> list[Surveyed]:
    """Those whose pixels are gone or are others now. A file that was only touched has not changed."""
    touched = [surveyed for surveyed in samples if stamp_of(surveyed.sample) != surveyed.stamp]
    results = _survey_each([surveyed.sample for surveyed in touched], request)
    changed = []
    for before, result in zip(touched, results, strict=True):
        if isinstance(result, BadFile):
            changed.append(before)
            continue
        now = Surveyed(before.sample, "", *result)
        if (now.image_digest, now.target_digest) != (before.image_digest, before.target_digest):
            changed.append(before)
    return changed


def _report(code: str, fix: str, files: list[str], request: Request) -> None:
    message = f"{counted(len(files), 'file')} cannot be used"
    is_skipped = request.data.skip_bad and code in ("image-too-large", "run-length", "annotation", "format-unread")
    if code == "bad-file" or is_skipped:
        request.leave_out(code, message, "replace or remove them", files)
    elif fix == STACK_FIX:
        request.findings.extend(
            question(code, f"{message}, as nothing says what their pages are", STACK_READINGS, files).findings
        )
    else:
        request.findings.error(code, message, fix, files)


def stamp_of(sample: Sample) -> str:
    text = f"{[source.stamp() for source in sample.rasters]} {sample.window}"
    return xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))


def _survey_each(samples: list[Sample], request: Request) -> list[Any]:
    """The facts of each, or its `BadFile`."""
    results = []
    with Opener(read_options(request.data)) as opener:
        for sample in samples:
            try:
                results.append(_survey_sample(sample, opener, request))
            except BadFile as error:
                results.append(error)
    return results


def _survey_sample(sample: Sample, opener: Opener, request: Request) -> Any:
    data = request.data
    images, target = opener.open(sample)
    if images[0].is_volume and request.takes_objects:
        reason = f"{sample.name} is a volume, and task={request.task.name} takes planes"
        raise BadFile(reason, "task-source", "use task=segmentation, or for a stack data.pages=samples")

    image_facts = []
    for source, raster in zip(sample.images, images, strict=True):
        with naming(source):
            image_facts.append(survey_image(raster, sample.window, data.nodata, centroids=sample.target is not None))

    if sample.target is None or request.rasters is None:
        return tuple(image_facts), None
    assert target is not None
    with naming(sample.target):
        return tuple(image_facts), request.rasters.survey(target, sample.window, data)


def _restored(row: list[Any], target_format: RasterFormat | None) -> Any:
    images, target = row
    image_facts = tuple(map(restore_image, images))
    if target_format and target:
        return image_facts, target_format.restore(target)
    return image_facts, None
