"""All that planning needs to know of the samples. It is small, so large data is planned without going through them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import SerializeAsAny, ValidationInfo, field_validator

from runner.config.schema import JobConfig
from runner.data.bands import Bands
from runner.data.inventory import Inventory, fingerprint
from runner.data.splits.assignment import Division
from runner.data.survey.image_facts import Stats
from runner.data.survey.layers import pooled_stats
from runner.data.survey.review import review_rasters
from runner.data.survey.samples import Surveyed
from runner.findings import Findings
from runner.grid import Size
from runner.plan import volumes
from runner.plan.bands import plan_bands
from runner.plan.orientation import orientation_of
from runner.plan.recipe import Orientation
from runner.plan.schema import Reasons
from runner.plan.sections import Spacing, at_spacing
from runner.support.digests import digest
from runner.support.frozen import Frozen
from runner.tasks import task_named
from runner.tasks.targets import Targets

SizeCounts = tuple[tuple[Size, int], ...]  # each size with its number of samples, in the order in which they first come


class DataSummary(Frozen):
    task: str
    fingerprint: str
    unsplit_fingerprint: str  # without the data's own splits
    split_lists: str | None  # a digest of what they say
    block: int  # the side of the blocks that scenes were cut into, or 0
    spacing: Spacing | None = None  # the common one of volumes
    sizes: SizeCounts  # at that spacing; also of the samples that are in no split
    sizes_by_split: dict[str, SizeCounts]
    pixel_bytes: int  # of all splits, decoded
    largest_pixel_bytes: int
    orientation: Orientation
    # These are empty if they were refused.
    targets: SerializeAsAny[Targets] | None
    validated_classes: tuple[str, ...]
    bands: Bands | None
    packed_stats: dict[str, str]  # of the selected bands, in `all` samples and in `train`
    reasons: Reasons

    @field_validator("targets", mode="before")
    @classmethod
    def _as_its_task(cls, targets: Any, info: ValidationInfo) -> Any:
        return targets and task_named(info.data["task"]).targets.model_validate(targets)

    @property
    def every_size(self) -> list[Size]:
        """One for each sample."""
        return list(Counter(dict(self.sizes)).elements())

    @property
    def has_volumes(self) -> bool:
        return len(self.sizes[0][0]) == 3

    @property
    def restores(self) -> bool:
        return self.targets is not None and self.targets.restores

    @property
    def are_plain_photos(self) -> bool:
        """Whether a JPEG or PNG decoder gives the selected bands."""
        if self.bands is None or len(self.bands.layers) > 1:
            return False
        (layer,) = self.bands.layers
        colours = layer.channels - layer.alpha
        has_gaps = self.bands.has_missing or self.bands.nodata is not None
        has_all_colours = colours in (1, 3) and self.bands.selected == tuple(range(colours))
        return layer.photo and layer.dtype == "uint8" and has_all_colours and not (has_gaps or layer.is_rescaled)

    def stats(self, name: str) -> Stats:
        return Stats(*np.frombuffer(bytes.fromhex(self.packed_stats[name])).reshape(len(Stats._fields), -1))


def summarize(
    inventory: Inventory,
    division: Division,
    targets: Targets | None,
    inherited: Bands | None,
    config: JobConfig,
    findings: Findings,
) -> DataSummary:
    """`inherited` are the bands of the run that train.init_from names."""
    samples = inventory.samples
    splits = division.splits
    in_splits = [*splits["train"], *splits["val"], *splits["test"]]
    reasons = {"splits": division.reason}

    with findings.refusing():
        volumes.check_one_rank(samples)
        spacing = volumes.common_spacing(samples, splits["train"], config, reasons, findings)

    bands = None
    packed_stats = {}
    with findings.collecting():
        bands = plan_bands(samples, config.data, inherited, reasons, findings)
        if len(samples[0].size) == 3:
            bands = volumes.with_intensities(bands, splits["train"], inherited, config, reasons)
        for name, members in (("all", samples), ("train", splits["train"])):
            stats = pooled_stats([sample.images for sample in members], bands)
            packed_stats[name] = np.array(stats, np.float64).tobytes().hex()

    validated_classes: set[str] = set()
    if targets and not findings.refused:
        targets.review(splits, findings)
        review_rasters(in_splits, findings)
        validated_classes = targets.classes_in(splits["val"])

    whole = unsplit = fingerprint(samples)
    if any(surveyed.sample.split for surveyed in samples):
        unsplit = fingerprint(samples, with_splits=False)
    return DataSummary(
        task=config.task,
        fingerprint=whole,
        unsplit_fingerprint=unsplit,
        split_lists=digest(inventory.listed_splits) if inventory.listed_splits else None,
        block=inventory.block,
        spacing=spacing,
        sizes=_size_counts(samples, spacing),
        sizes_by_split={name: _size_counts(members, spacing) for name, members in splits.items()},
        pixel_bytes=sum(sample.pixel_bytes for sample in in_splits),
        largest_pixel_bytes=max(sample.pixel_bytes for sample in samples),
        orientation=orientation_of(splits["train"]),
        targets=targets,
        validated_classes=tuple(sorted(validated_classes)),
        bands=bands,
        packed_stats=packed_stats,
        reasons=reasons,
    )


def _size_counts(samples: Sequence[Surveyed], spacing: Spacing | None) -> SizeCounts:
    return tuple(Counter(at_spacing(sample.size, sample.spacing, spacing) for sample in samples).items())
