"""The first part of a task: what is to be predicted in one data set, and how it is read."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from runner.config.schema import DataConfig, JobConfig
from runner.data.sample import Sample
from runner.data.spec import Example, Field
from runner.data.splits.assignment import Splits
from runner.data.survey.samples import Surveyed
from runner.findings import Findings
from runner.grid import Size, Window
from runner.io.raster import Raster
from runner.resampling import nearest_of, resampled
from runner.support.frozen import Frozen


class Targets(Frozen):
    """Stored in the plan. Classes and names are those of the first field."""

    # Planning

    @classmethod
    def strata(cls, samples: Sequence[Surveyed]) -> list[str]:
        """A name for each sample. Every split gets its share of the samples with that name."""
        return [""] * len(samples)

    @classmethod
    @abc.abstractmethod
    def planned(
        cls, samples: Sequence[Surveyed], train: Sequence[Surveyed], config: JobConfig, findings: Findings
    ) -> Self:
        """Statistics come from `train` alone. It may read files."""

    def review(self, splits: Splits, findings: Findings) -> None:
        """Reports splits that the task cannot be learnt from, or scored on."""

    @abc.abstractmethod
    def summary(self) -> dict[str, str]:
        """Its rows in the printed plan."""

    @property
    def restores(self) -> bool:
        """Whether the target is a better version of the input itself."""
        return False

    @property
    def lacking_metrics(self) -> dict[str, str]:
        """Those of the task's that mean nothing for these targets, each with the reason."""
        return {}

    @property
    def monitor(self) -> str | None:
        """The metric that picks the best weights, where the task's first does not suit these targets."""
        return None

    def at_scale(self, zoom: float) -> Self:
        """For a model that sees a typical image enlarged by this."""
        return self

    # Reading

    @property
    @abc.abstractmethod
    def fields(self) -> dict[str, Field]: ...

    @abc.abstractmethod
    def read(self, sample: Sample, raster: Raster | None, window: Window | None) -> Example:
        """The sample's targets, with their gaps marked. `raster` is its target file, if it has one."""

    def read_scaled(self, sample: Sample, raster: Raster, size: Size, window: Window) -> Example:
        """The same in a window of the sample, once that has been brought to `size`."""
        area = sample.window or raster.whole

        def read(name: str, part: Window) -> np.ndarray:
            return self.read(sample, raster, part.within(area))[name]

        example = {}
        for name, field in self.fields.items():
            method = resampled if field.interpolates else nearest_of
            example[name] = method(functools.partial(read, name), area.size, size, window)
        return example

    @abc.abstractmethod
    def reading_key(self) -> object:
        """All that `read` depends on. Prepared records are shared by the jobs in which this is equal."""

    def cover(self, training_pixels: int) -> bool:
        """Whether every training pixel has a target. Tiles then need no search for those that have."""
        return False

    # Classes

    @property
    def classes(self) -> tuple[str, ...] | None:
        return None

    @property
    def output_names(self) -> tuple[str, ...]:
        """What each output means. Runs can be averaged, or share a head, only if these agree."""
        channels = next(iter(self.fields.values())).channels
        return self.classes or tuple(map(str, range(channels)))

    @property
    def shares(self) -> np.ndarray:
        """Of the training pixels or samples, by class."""
        return np.zeros(0)

    @property
    def rare_classes(self) -> list[int]:
        """The ids that `data.favor_rare` places tiles on."""
        return []

    def classes_in(self, samples: Sequence[Surveyed]) -> set[str]:
        return set()

    def as_declared(self) -> list[int | str]:
        """The classes that were found, as `data.classes` would declare them."""
        return list(self.classes or ())

    # For a finished run

    def for_other_data(self, data: DataConfig) -> tuple[DataConfig, Mapping[str, int] | None]:
        """How data to score is listed: the config, and the class names that the run knows."""
        return data, None

    @abc.abstractmethod
    def fitted_to(self, samples: Sequence[Surveyed], findings: Findings) -> Self:
        """The targets that read these samples in the run's own terms. Refuses those that they cannot."""

    def calibrated(self, result: Mapping[str, Any]) -> Self:
        """With what `Evaluator.calibration` chose."""
        return self

    def averaged_with(self, others: Sequence[Self]) -> Self:
        """For the mean of several runs' outputs."""
        return self
