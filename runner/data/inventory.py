"""From a data config to surveyed samples."""

from dataclasses import dataclass

import xxhash

from runner.data import subdividing
from runner.data.listing import Request
from runner.data.sources import source_for
from runner.data.survey import Surveyed, survey
from runner.findings import JobError
from runner.progress import Progress


@dataclass(frozen=True)
class Inventory:
    samples: list[Surveyed]
    block: int  # side of the blocks that scenes were cut into, or 0


def take_inventory(request: Request, progress: Progress) -> Inventory:
    """Findings about single files are added to the request's; with no sample left, they are raised."""
    with request.findings.refusing():
        samples = source_for(request.data.kind)(request)
    if request.data.pages == "samples":
        samples = subdividing.by_page(samples, request)
    if block := subdividing.block_side(samples, request):
        samples = subdividing.by_block(samples, block, request)
    surveyed = survey(samples, request, progress)
    if not surveyed:
        if not request.findings.refused:
            request.findings.error("data-missing", "no usable sample is left", "check the data's paths and files")
        raise JobError(request.findings)
    return Inventory(surveyed, block)


def fingerprint(samples: list[Surveyed]) -> str:
    """Names the samples by their content, wherever they lie."""
    digest = xxhash.xxh3_128()
    for each in samples:
        fields = (each.sample.id, each.image_digest, each.target_digest, each.sample.split, each.sample.group)
        digest.update(ascii(fields).encode())
    return digest.hexdigest()
