"""Which channels a pretrained encoder takes as red, green and blue. A transformer can look at two such sets."""

from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.data.bands import Bands
from runner.findings import refusal
from runner.plan.evidence import Evidence
from runner.plan.inputs import Inputs
from runner.plan.recipe import Recipe

Channels = tuple[int, int, int]
_FIRST_THREE: Channels = (0, 1, 2)


class BandSets(NamedTuple):
    first: Channels
    second: Channels


def count(config: JobConfig, evidence: Evidence) -> int:
    """That the job wants. Transforms may yet leave too few channels."""
    encoder = evidence.encoder
    if config.model.band_sets != "auto":
        return config.model.band_sets
    if not (encoder and encoder.spec.gives_tokens and config.model.pretrained) or evidence.data.has_volumes:
        return 1
    if evidence.source and evidence.source.model.band_sets == 1:
        return 1
    return 2 if evidence.data.bands and two_sets_of(evidence.data.bands) else 1


def channels(config: JobConfig, recipe: Recipe, evidence: Evidence, inputs: Inputs) -> dict[str, object]:
    """As fields of the plan's model."""
    has_bands = evidence.encoder is not None and inputs.has_all_bands
    sets = None
    if recipe.band_sets == 2 and recipe.has_tokens and config.model.pretrained and has_bands:
        sets = two_sets_of(inputs.bands)
    if sets:
        return {"band_sets": 2, "rgb": sets.first, "second_rgb": sets.second}
    if config.model.band_sets == 2:
        message = "model.band_sets=2 needs a pretrained transformer, and a pair of dates or six bands"
        raise refusal("key-unused", message, "remove it with ~model.band_sets")
    return {"band_sets": 1, "rgb": inputs.bands.rgb if has_bands else None}


def two_sets_of(bands: Bands) -> BandSets | None:
    if dates := _first_and_last_date(bands):
        return dates
    first = bands.rgb or _FIRST_THREE
    others = [channel for channel in range(len(bands.selected)) if channel not in first]
    if len(others) < len(first):
        return None
    # Neighbouring bands are much alike, so these are spread out: the middle of each third.
    red, green, blue = (others[len(others) * sixth // 6] for sixth in (1, 3, 5))
    return BandSets(first, (red, green, blue))


def _first_and_last_date(bands: Bands) -> BandSets | None:
    """Rasters with the same number of bands. More than two with a single band each are the bands of one scene."""
    by_raster = []
    start = 0
    for layer in bands.layers:
        own = range(start, start + layer.channels)
        by_raster.append([channel for channel, band in enumerate(bands.selected) if band in own])
        start += layer.channels
    by_raster = [of_raster for of_raster in by_raster if of_raster]
    if len(by_raster) < 2 or len(set(map(len, by_raster))) > 1:
        return None
    first, last = by_raster[0], by_raster[-1]
    if len(first) == 1 and len(by_raster) > 2:
        return None

    red, green, blue = _FIRST_THREE if len(first) >= len(_FIRST_THREE) else (0, len(first) - 1, 0)
    for of_raster in by_raster:
        if bands.rgb and set(bands.rgb) <= set(of_raster):
            red, green, blue = map(of_raster.index, bands.rgb)
    return BandSets((first[red], first[green], first[blue]), (last[red], last[green], last[blue]))
