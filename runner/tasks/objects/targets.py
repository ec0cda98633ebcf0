"""The objects of each image: their classes and sizes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from runner.config.schema import DataConfig, JobConfig
from runner.config.schema.data import flattened
from runner.data.labels.formats.objects import UNNAMED, Boxes, Outlines
from runner.data.sample import Sample
from runner.data.spec import NO_OBJECT, Example, Field
from runner.data.splits.assignment import Splits
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, choose_from, refusal
from runner.grid import Size, Window
from runner.io.raster import Raster
from runner.objects import ANY_CLASS, CROWD, Objects
from runner.support.text import natural_order
from runner.tasks.objects.checks import check_objects, facts_of
from runner.tasks.objects.maps import field_of
from runner.tasks.objects.scores import USUAL_THRESHOLD
from runner.tasks.objects.sizes import ObjectSizes, sizes_of
from runner.tasks.shared import label_classes
from runner.tasks.shared.class_targets import ClassTargets

OBJECTS = "objects"
_MOST_CLASSES = 2048  # the whole numbers that a record's 16-bit floats hold


class ObjectTargets(ClassTargets):
    rare_share = 0.005
    rare_fix = "label more of it; if it is stray, list it in data.ignore"
    target_format: ClassVar[Outlines] = Outlines()

    sizes: ObjectSizes
    zoom: float = 1.0  # the model's pixels for each of a typical file's
    ignored: tuple[str, ...] = ()  # labels whose objects are neither right nor wrong
    category_ids: tuple[int, ...]  # each class's number in the files
    thresholds: tuple[float, ...]  # an object is reported if its score reaches that of its class

    @classmethod
    def strata(cls, samples: Sequence[Surveyed]) -> list[str]:
        """Each sample's rarest class."""
        counts = _counts(samples)
        names_by_sample = [facts_of(surveyed).names for surveyed in samples]
        return [min(names, key=lambda name: (counts[name], name), default="") for names in names_by_sample]

    @classmethod
    def planned(
        cls, samples: Sequence[Surveyed], train: Sequence[Surveyed], config: JobConfig, findings: Findings
    ) -> Self:
        data = config.data
        check_objects(samples, findings)
        numbers = dict(getattr(samples[0].sample.target, "classes", ()))
        present = sorted(_counts(samples), key=lambda name: (numbers.get(name, 0), natural_order(name)))
        ignored = _ignored(data, present)
        texts = [name for name in present if name not in ignored]
        in_training = _counts(train)
        if not any(in_training[name] for name in texts):
            fix = "check that data.targets are the labels, and what data.ignore leaves of them"
            raise refusal("class-missing", "the training split has no object", fix)
        if len(texts) > _MOST_CLASSES:
            message = f"the objects have {len(texts):,} classes, over the limit of {_MOST_CLASSES:,}"
            raise refusal("class-many", message, "merge or leave out some in the annotations")

        labels = label_classes.labels_among(texts, data)
        if texts == [UNNAMED] and len(labels.names) == 1:  # the job may name what the files only number
            labels = labels.replace(texts={UNNAMED: 0})
        label_classes.check_known(labels, _labelled(samples, ignored))
        if data.classes == "auto":
            label_classes.check_twins(texts)
        counts = [0] * len(labels.names)
        for text, class_id in labels.texts.items():
            counts[class_id] += in_training[text]

        category_ids = [numbers.get(name, 0) for name in labels.names]
        return cls(
            labels=labels.replace(counts=tuple(counts), threshold=data.threshold),
            sizes=sizes_of(train, texts),
            ignored=ignored,
            category_ids=category_ids if all(category_ids) else range(1, len(counts) + 1),
            thresholds=[USUAL_THRESHOLD] * len(counts),
        )

    @property
    def has_masks(self) -> bool:
        return self.target_format.needs_outlines

    def review(self, splits: Splits, findings: Findings) -> None:
        super().review(splits, findings)
        for name, report in (("val", findings.error), ("test", findings.warn)):
            if splits[name] and not self.classes_in(splits[name]):
                message = f"the {name} split has no object, so it cannot be scored"
                report("split-unlabelled", message, f"try another data.split.seed, or set data.split.{name}=0")

    def classes_in(self, samples: Sequence[Surveyed]) -> set[str]:
        return {self.classes[self.labels.texts[name]] for name in _counts(samples) if name in self.labels.texts}

    def summary(self) -> dict[str, str]:
        sizes = self.sizes
        spread = f"mostly {sizes.small:.0f} to {sizes.large:.0f} pixels"
        return super().summary() | {
            "objects": f"{sum(self.labels.counts):,}, {spread}, up to {sizes.most:,} in a sample"
        }

    def at_scale(self, zoom: float) -> Self:
        return self.replace(zoom=zoom)

    def as_declared(self) -> list[int | str]:
        return [] if self.classes == (UNNAMED,) else list(self.classes)

    @property
    def fields(self) -> dict[str, Field]:
        return {OBJECTS: Field("objects", len(NO_OBJECT) + len(self.classes), filler=NO_OBJECT)}

    def objects(self, sample: Sample, raster: Raster) -> Objects:
        """All that are labelled, in the sample's own pixels."""
        objects = self.target_format.read(raster, sample.window or raster.whole, self.labels.threshold)
        ids = np.array([self.labels.texts.get(name, ANY_CLASS) for name in objects.classes.tolist()], int)
        return replace(objects, classes=ids, roles=np.where(ids == ANY_CLASS, CROWD, objects.roles))

    def read(self, sample: Sample, raster: Raster | None, window: Window | None) -> Example:
        assert raster
        area = sample.window or raster.whole
        return self.read_scaled(sample, raster, area.size, (window or area).relative_to(area))

    def read_scaled(self, sample: Sample, raster: Raster, size: Size, window: Window) -> Example:
        own_size = (sample.window or raster.whole).size
        return {OBJECTS: field_of(self.objects(sample, raster), own_size, size, window)}

    def reading_key(self) -> object:
        return super().reading_key(), self.ignored

    def cover(self, training_pixels: int) -> bool:
        return True

    @property
    def rare_classes(self) -> list[int]:
        """Beside the background, all are."""
        return list(range(len(self.classes)))

    def for_other_data(self, data: DataConfig) -> tuple[DataConfig, Mapping[str, int] | None]:
        return data.model_copy(update={"threshold": self.labels.threshold}), None

    def fitted_to(self, samples: Sequence[Surveyed], findings: Findings) -> Self:
        check_objects(samples, findings)
        labels = self.labels
        names = set(_counts(samples)) - set(self.ignored)
        if len(names) == len(labels.names) == 1 and UNNAMED in names | labels.texts.keys():
            labels = labels.replace(texts=labels.texts | dict.fromkeys(names, 0))
        label_classes.check_known(labels, _labelled(samples, self.ignored))
        return self.replace(labels=labels)

    def calibrated(self, result: Mapping[str, Any]) -> Self:
        return self.replace(thresholds=tuple(float(result["thresholds"][name]) for name in self.classes))

    def averaged_with(self, others: Sequence[Self]) -> Self:
        thresholds = np.mean([targets.thresholds for targets in (self, *others)], axis=0)
        return self.replace(thresholds=tuple(thresholds.tolist()))


class BoxTargets(ObjectTargets):
    target_format = Boxes()


def _counts(samples: Sequence[Surveyed]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for surveyed in samples:
        counts.update(facts_of(surveyed).names)
    return counts


def _labelled(samples: Sequence[Surveyed], ignored: Sequence[str]) -> label_classes.Labelled:
    return [(surveyed.name, set(facts_of(surveyed).names) - set(ignored)) for surveyed in samples]


def _ignored(data: DataConfig, present: list[str]) -> tuple[str, ...]:
    ignored = () if data.ignore == "auto" else tuple(map(str, flattened(data.ignore)))
    for name in ignored:
        if name not in present:
            message = f"data.ignore takes the names of the objects' classes, and {name} is none"
            raise refusal("class-declaration", message, choose_from(name, present))
    return ignored
