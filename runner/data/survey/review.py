"""Mistakes that show when a sample's rasters are seen side by side."""

from collections import defaultdict
from collections.abc import Sequence

from runner.data.survey.layers import check_mask_bands
from runner.data.survey.samples import Surveyed
from runner.findings import Findings
from runner.io.raster import APART
from runner.support.text import counted


def review_rasters(samples: Sequence[Surveyed], findings: Findings) -> None:
    _rasters_share_a_place(samples, findings)
    _masks_are_upright(samples, findings)
    with findings.collecting():
        check_mask_bands(samples, classes=())


def _rasters_share_a_place(samples: Sequence[Surveyed], findings: Findings) -> None:
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for surveyed in samples:
        for source, facts in zip(surveyed.sample.rasters, (*surveyed.images, surveyed.target), strict=False):
            if facts and facts.header.regridding:
                files[facts.header.regridding][source.name] = None

    for regridding, names in files.items():
        kind, _, reason = regridding.partition(": ")
        if kind == APART:
            message = f"{counted(len(names), 'file', 'are')} laid over the image pixel by pixel, though {reason}"
            findings.warn("geo-mismatch", message, "check the pairing, and their coordinate systems", names)
        else:
            message = f"{counted(len(names), 'file', 'are')} brought to the image's grid {reason}, by nearest neighbour"
            findings.note("geo-resampled", message, files=names)


def _masks_are_upright(samples: Sequence[Surveyed], findings: Findings) -> None:
    turned = []
    for sample in samples:
        if sample.target and sample.images[0].header.orientation != sample.target.header.orientation:
            turned.append(sample.name)
    if turned:
        message = f"{counted(len(turned), 'image', 'are')} turned upright by an orientation tag that their targets lack"
        fix = "look at `runner preview`; if the masks were drawn on the stored pixels, remove the images' tags"
        findings.warn("orientation", message, fix, turned)
