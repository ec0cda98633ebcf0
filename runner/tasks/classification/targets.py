"""One class for each image."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from runner.config.schema import JobConfig
from runner.data.sample import Sample
from runner.data.spec import Example, Field
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, refusal
from runner.grid import Window
from runner.io.raster import Raster
from runner.support.text import natural_order
from runner.tasks.classification.objective import TOP
from runner.tasks.scores import MOST_PER_CLASS_METRICS
from runner.tasks.shared import label_classes
from runner.tasks.shared.class_targets import ClassTargets

LABEL = "label"


class LabelTargets(ClassTargets):
    rare_share = 0.05

    @classmethod
    def strata(cls, samples: Sequence[Surveyed]) -> list[str]:
        return [str(surveyed.sample.label) for surveyed in samples]

    @classmethod
    def planned(
        cls, samples: Sequence[Surveyed], train: Sequence[Surveyed], config: JobConfig, findings: Findings
    ) -> Self:
        texts = sorted({str(surveyed.sample.label) for surveyed in samples}, key=natural_order)
        labels = label_classes.labels_among(texts, config.data, samples[0].sample.class_names)
        label_classes.check_known(labels, _labelled(samples))
        if len({labels.texts[text] for text in texts}) < 2:
            message = f"every sample has the class {texts[0]}, so there is nothing to tell apart"
            raise refusal("one-class", message, "check that the data has a folder or a label for each class")
        if config.data.classes == "auto":
            label_classes.check_twins(texts)
        label_classes.warn_of_many(texts, len(samples), findings)

        counts = Counter(labels.texts[str(surveyed.sample.label)] for surveyed in train)
        labels = labels.replace(counts=tuple(counts[index] for index in range(len(labels.names))))
        return cls(labels=labels).with_weights(config)

    def classes_in(self, samples: Sequence[Surveyed]) -> set[str]:
        texts = {str(surveyed.sample.label) for surveyed in samples}
        return {self.classes[self.labels.texts[text]] for text in texts}

    @property
    def lacking_metrics(self) -> dict[str, str]:
        if len(self.classes) <= TOP:
            return {"top5": f"it needs over {TOP} classes"}
        if len(self.classes) > MOST_PER_CLASS_METRICS:
            return {"auc": f"it is kept for up to {MOST_PER_CLASS_METRICS} classes"}
        return {}

    @property
    def fields(self) -> dict[str, Field]:
        return {LABEL: Field("label", len(self.classes))}

    def read(self, sample: Sample, raster: Raster | None, window: Window | None) -> Example:
        return {LABEL: np.array(self.labels.texts[str(sample.label)], np.int32)}

    def fitted_to(self, samples: Sequence[Surveyed], findings: Findings) -> Self:
        labels = self.labels
        if samples:
            texts = {str(surveyed.sample.label) for surveyed in samples}
            labels = label_classes.renumbered(labels, texts, samples[0].sample.class_names)
        label_classes.check_known(labels, _labelled(samples))
        return self.replace(labels=labels)


def _labelled(samples: Sequence[Surveyed]) -> label_classes.Labelled:
    return [(surveyed.name, [str(surveyed.sample.label)]) for surveyed in samples]
