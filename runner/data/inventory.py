"""From a data config to surveyed samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import xxhash

from runner.data.exclusions import without_excluded
from runner.data.listing import Request
from runner.data.sample import File, Sample
from runner.data.sources import source_for
from runner.data.splits.lists import listed_splits
from runner.data.splits.metadata import with_metadata
from runner.data.survey import subdivision
from runner.data.survey.samples import Surveyed, survey
from runner.findings import JobError
from runner.io.volumes import series
from runner.support.progress import Progress
from runner.support.text import counted


@dataclass(frozen=True)
class Inventory:
    samples: list[Surveyed]
    block: int  # side of the blocks that scenes were cut into, or 0
    listed_splits: dict[str, str | None]  # by id, from split lists; empty without any
    listed: list[Sample]  # as the source gave them, before they were cut up or found unreadable


def take_inventory(request: Request, progress: Progress) -> Inventory:
    """Findings about single files are added to the request's; with no sample left, they are raised."""
    listed = _listed(replace(request, progress=progress))
    samples, block = _subdivided(listed, request)
    with request.findings.refusing():
        samples = without_excluded(samples, request)
    surveyed = survey(samples, request, progress)
    if not surveyed:
        if not request.findings.refused:
            request.findings.error("data-missing", "no usable sample is left", "check the data's paths and files")
        raise JobError(request.findings)
    with request.findings.refusing():
        splits = listed_splits(surveyed, request)
    if splits:
        listed = [replace(sample, split=splits.get(sample.id, sample.split)) for sample in listed]
    return Inventory(surveyed, block, splits, listed)


def surveyed_again(ids: Sequence[str] | None, request: Request, is_subdivided: bool) -> dict[str, Surveyed]:
    """Of samples that were checked earlier, those that the data still has; by id. None stands for all."""
    samples = _listed(request)
    if is_subdivided:
        samples, _ = _subdivided(samples, request)
    if ids is not None:
        wanted = set(ids)
        samples = [sample for sample in samples if sample.id in wanted]
    return {surveyed.id: surveyed for surveyed in survey(samples, request, Progress(), are_all=False)}


def _listed(request: Request) -> list[Sample]:
    with request.findings.refusing():
        samples = source_for(request.data.kind)(request)
        return list(map(_with_patient, with_metadata(samples, request)))


def _with_patient(sample: Sample) -> Sample:
    first = sample.images[0]
    patient = (
        series.patient_of(first.path) if isinstance(first, File) and not (sample.subject or sample.group) else None
    )
    return replace(sample, subject=patient) if patient else sample


def _subdivided(samples: list[Sample], request: Request) -> tuple[list[Sample], int]:
    """The samples to survey, and the side of their blocks."""
    samples = _without_hidden_labels(samples, request)
    if request.data.pages == "samples":
        samples = subdivision.by_page(samples, request)
    if block := subdivision.block_side(samples, request):
        samples = subdivision.by_block(samples, block, request)
    return samples, block


def _without_hidden_labels(samples: list[Sample], request: Request) -> list[Sample]:
    """Published sets often label their whole test split -1."""
    rest = [sample for sample in samples if sample.split != "test"]
    hidden = {sample.label for sample in samples if sample.split == "test"} == {"-1"}
    if not hidden or not rest or any(sample.label == "-1" for sample in rest):
        return samples
    request.findings.note("test-unlabelled", f"left out {counted(len(samples) - len(rest), 'test sample')} labelled -1")
    return rest


def fingerprint(samples: list[Surveyed], with_splits: bool = True) -> str:
    """Names the samples by their content, wherever they lie."""
    digest = xxhash.xxh3_128()
    for surveyed in samples:
        split = surveyed.sample.split if with_splits else None
        fields = (surveyed.id, surveyed.image_digest, surveyed.target_digest, split, surveyed.sample.group)
        digest.update(ascii(fields).encode())
    return digest.hexdigest()
