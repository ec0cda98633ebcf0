"""One class for each pixel."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from runner.config.schema import DataConfig, JobConfig
from runner.data.labels.masks import classes, other_masks
from runner.data.labels.masks.counts import MaskCounts, masks_of
from runner.data.sample import Sample
from runner.data.spec import IGNORED, Example, Field
from runner.data.splits.assignment import Splits
from runner.data.survey.samples import Surveyed
from runner.findings import Findings
from runner.grid import Window
from runner.io.raster import Raster
from runner.tasks.shared.class_targets import ClassTargets

MASK = "mask"
# A class with less of the pixels than both of these is lifted towards that share.
_ENOUGH_SHARE = 0.02
_ENOUGH_OF_EVEN_SHARE = 0.25
_MOST_LIFT = 5.0
_BACKGROUNDS = ("background", "_background_", "bg", "none", "other")


class MaskTargets(ClassTargets):
    rare_share = 0.001
    rare_fix = "label more of it; if it is stray, list it in data.ignore"

    # Class weights weight the classes in Dice's mean. In a plan of format 1 they weight its pixels.
    weights_dice_by_class: bool = True
    are_volumes: bool = False

    @classmethod
    def planned(
        cls, samples: Sequence[Surveyed], train: Sequence[Surveyed], config: JobConfig, findings: Findings
    ) -> Self:
        labels = classes.plan_mask_classes(samples, train, config.data, findings)
        return cls(labels=labels, are_volumes=len(samples[0].size) == 3).with_weights(config)

    def with_weights(self, config: JobConfig) -> Self:
        """A loss of the user's is left as it is, unless the job asks for weights."""
        if config.train.class_weights != "rare" or config.train.has_own_loss:
            return super().with_weights(config)
        shares = self.shares
        enough = min(_ENOUGH_SHARE, _ENOUGH_OF_EVEN_SHARE / len(shares))
        weights = np.where(shares > 0, np.clip(enough / np.maximum(shares, 1e-12), 1, _MOST_LIFT), 1)
        return self.replace(class_weights=tuple(weights.tolist())) if weights.max() > 1 else self

    @property
    def has_background(self) -> bool:
        """Whether the first class is one: by its name, or without a name by the value 0."""
        first = self.classes[0]
        return first.casefold() in _BACKGROUNDS or (self.labels.codes[0][0] == 0 and first == self.labels.show(0))

    @property
    def monitor(self) -> str | None:
        return "foreground_dice" if self.are_volumes else None

    def review(self, splits: Splits, findings: Findings) -> None:
        super().review(splits, findings)
        for name, report in (("val", findings.error), ("test", findings.warn)):
            if splits[name] and not self.classes_in(splits[name]):
                message = f"every pixel of the {name} split is ignored, so it cannot be scored"
                report("split-unlabelled", message, f"try another data.split.seed, or set data.split.{name}=0")

    def classes_in(self, samples: Sequence[Surveyed]) -> set[str]:
        codes = MaskCounts(self.labels.encoding, masks_of(samples), {}).total()
        ids = map(self.labels.class_of, codes)
        return {self.classes[index] for index in ids if index is not None and index != IGNORED}

    def as_declared(self) -> list[int | str]:
        """Nothing where the data names its classes, or numbers its objects: that is found again each time."""
        labels = self.labels
        if any(name != labels.show(codes[0]) for name, codes in zip(labels.names, labels.codes, strict=True)):
            return []
        if labels.encoding == "colour":
            return list(self.classes)
        return [codes[0] for codes in labels.codes]

    @property
    def fields(self) -> dict[str, Field]:
        return {MASK: Field("mask", len(self.classes))}

    def read(self, sample: Sample, raster: Raster | None, window: Window | None) -> Example:
        assert raster
        return {MASK: self.labels.read_ids(raster, window)}

    def for_other_data(self, data: DataConfig) -> tuple[DataConfig, Mapping[str, int] | None]:
        labels = self.labels
        values = {name: codes[0] for name, codes in zip(labels.names, labels.codes, strict=True) if codes[0]}
        return data.model_copy(update={"threshold": labels.threshold}), values | labels.run_values

    def fitted_to(self, samples: Sequence[Surveyed], findings: Findings) -> Self:
        labels = other_masks.labels_for(self.labels, samples, findings)
        classes.check_known(labels, MaskCounts(labels.encoding, masks_of(samples), {}))
        return self.replace(labels=labels)

    def cover(self, training_pixels: int) -> bool:
        return sum(self.labels.counts) == training_pixels

    @property
    def rare_classes(self) -> list[int]:
        counts = self.labels.counts
        return [index for index, count in enumerate(counts) if count * len(counts) < sum(counts)]
