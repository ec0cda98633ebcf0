"""From the files' bands to the model's input: which bands, which transforms, and on what scale."""

from typing import NamedTuple

from runner.config.schema import Component, JobConfig
from runner.data.bands import Bands
from runner.findings import Findings, JobError
from runner.plan.bands import are_bytes_like_a_photos, choose_normalization, scaling_from
from runner.plan.evidence import Evidence
from runner.plan.recipe import Recipe
from runner.plan.schema import Plan, Reasons
from runner.plan.sections import Geometry, Scaling
from runner.plan.transforms import plan_transforms
from runner.plan.volumes import normalizes_by_volume
from runner.transforms.base import Signal


class Inputs(NamedTuple):
    bands: Bands
    transforms: tuple[Component, ...]
    normalize: str
    channels: int | None  # None until a transform of the user's is traced
    scaling: Scaling | None  # None until the transforms have run over training data
    is_inherited: bool = False  # from the run that train.init_from names

    @property
    def is_photo(self) -> bool:
        layers = self.bands.layers
        return len(layers) == 1 and layers[0].photo and len(self.bands.selected) <= 3 and not self.transforms

    @property
    def has_all_bands(self) -> bool:
        """No transform has dropped one."""
        return self.channels is None or self.channels >= len(self.bands.selected)


def plan_inputs(
    config: JobConfig, recipe: Recipe, evidence: Evidence, geometry: Geometry, reasons: Reasons, findings: Findings
) -> Inputs:
    source = evidence.source
    bands = evidence.data.bands
    if bands is None:
        raise JobError(findings)
    everywhere = evidence.data.stats("all")
    steps, channels = plan_transforms(config.transforms, Signal(everywhere.low, everywhere.high), geometry, findings)

    if not normalizes_by_volume(config):
        bands = bands.replace(intensities=())
    if bands.intensities:  # which are applied as a volume is read
        zeros = (0.0,) * len(bands.selected)
        ones = (1.0,) * len(bands.selected)
        return Inputs(bands, steps, "volume", channels, Scaling(offset=zeros, scale=ones, mean=zeros, std=ones))

    normalize = choose_normalization(config.data, bands, bool(evidence.encoder), bool(steps))
    scaling = None
    if not steps:
        stats = evidence.data.stats("train")
        if config.data.normalize == "auto" and recipe.stores_tokens and are_bytes_like_a_photos(stats, bands):
            normalize = "imagenet"  # which does not follow the split, so that folds share an image's tokens
        scaling = scaling_from(normalize, stats, bands, findings)

    if (
        source
        and not source.bands.intensities
        and _has_same_input(bands, steps, source)
        and config.data.normalize in ("auto", source.normalize)
    ):
        reasons["normalize"] = "as in train.init_from"
        return Inputs(bands, steps, source.normalize, source.channels, source.scaling, is_inherited=True)
    reasons["normalize"] = "from the training split" if normalize in ("standard", "minmax") else "fixed"
    return Inputs(bands, steps, normalize, channels, scaling)


def _has_same_input(ours: Bands, steps: tuple[Component, ...], source: Plan) -> bool:
    theirs = source.bands
    if all(ours.selected_names) and sorted(ours.selected_names) == sorted(theirs.selected_names):
        has_same_bands = ours.selected_names == theirs.selected_names
    else:
        has_same_bands = ours.selected == theirs.selected
    return has_same_bands and ours.dtype == theirs.dtype and steps == source.transforms
