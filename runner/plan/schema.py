"""The plan: every decision about a job, frozen. All that follows only carries it out."""

from typing import Any, Self

import numpy as np
from pydantic import SerializeAsAny, ValidationInfo, computed_field, field_validator

from runner.config.schema import Component
from runner.data.bands import Bands
from runner.data.spec import IMAGE, MIXED_IN, TOKENS, ArraySpec, ExampleSpec, Field
from runner.data.survey.samples import Surveyed
from runner.grid import Size
from runner.plan.sections import (
    NEIGHBOURING_SLICES,
    Augment,
    Device,
    Geometry,
    Goal,
    Model,
    Optimizer,
    Placement,
    Scaling,
    Spacing,
    Stream,
    at_spacing,
)
from runner.support.frozen import Frozen
from runner.tasks import task_named
from runner.tasks.targets import Targets
from runner.tasks.task import Parts, Task

PLAN_FORMAT = 2
Reasons = dict[str, str]


class Draft(Frozen):
    """All that can be decided without running any of the user's code, or any transform."""

    format: int = PLAN_FORMAT
    task: str
    seed: int
    fingerprint: str  # of the data
    splits: dict[str, int]  # source samples
    block: int
    bands: Bands
    geometry: Geometry
    transforms: tuple[Component, ...]
    normalize: str
    channels: int | None  # after the transforms; None until the user's own is traced
    scaling: Scaling | None  # None until the transforms have run over training data
    targets: SerializeAsAny[Targets]
    augment: Augment
    model: Model
    objective: Goal
    callbacks: tuple[Component, ...]  # the user's own
    optimizer: Optimizer
    device: Device
    batch_size: int
    accumulate: int
    drop_remainder: bool
    samples_per_epoch: int
    steps_per_epoch: int
    eval_steps: dict[str, int]
    epochs: int
    minutes_per_epoch: float | None = None  # of a run that train.minutes gave its length
    preset: str = "quick"
    stream: Stream | None = None  # None for records that a host has whole
    reasons: Reasons

    @field_validator("targets", mode="before")
    @classmethod
    def _as_its_task(cls, targets: Any, info: ValidationInfo) -> Any:
        if "task" not in info.data:
            return None
        return task_named(info.data["task"]).targets.model_validate(targets)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def input_shape(self) -> tuple[int, ...] | None:
        return None if self.channels is None else (*self.geometry.size, self.channels)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.targets.classes

    @computed_field  # type: ignore[prop-decorator]
    @property
    def replicas(self) -> int:
        return self.device.replicas

    @computed_field  # type: ignore[prop-decorator]
    @property
    def engine(self) -> str:
        return self.device.engine

    @computed_field  # type: ignore[prop-decorator]
    @property
    def layout(self) -> str:
        return self.device.layout

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> str:
        return self.device.precision

    @computed_field  # type: ignore[prop-decorator]
    @property
    def head(self) -> str:
        return self.definition.head

    @computed_field  # type: ignore[prop-decorator]
    @property
    def encoder_runtime(self) -> str | None:
        """What computes the stored tokens."""
        if not self.model.stores_tokens:
            return None
        if self.device.kind == "cpu":
            return f"onnxruntime in {self.model.encoder_bits} bits"
        return f"{self.engine} in {self.precision}"

    @property
    def definition(self) -> Task:
        """Of its task."""
        return task_named(self.task)

    @property
    def parts(self) -> dict[str, Parts]:
        """By target."""
        return self.definition.parts(self.targets)

    @property
    def main(self) -> Parts:
        return self.parts[self.example.main]

    @property
    def dense(self) -> bool:
        return self.definition.dense

    @property
    def tiles_large_images(self) -> bool:
        """Whether a prediction for an image larger than the input is blended from windows. Otherwise it is resized."""
        return self.dense and (self.geometry.keeps_scale or self.scales_on_reading)

    @property
    def finds_objects(self) -> bool:
        return self.definition.finds_objects

    @property
    def has_volumes(self) -> bool:
        return self.geometry.rank == 3

    @property
    def scales_on_reading(self) -> bool:
        """Whether images come to the model's scale as they are read. Otherwise they are resized whole, afterwards."""
        return self.finds_objects or self.has_volumes

    def size_as_read(self, size: Size, spacing: Spacing | None = None) -> Size:
        """Of an image with this size and spacing, in training and in prediction."""
        if not self.scales_on_reading:
            return size
        if not self.dense:
            return self.geometry.size
        return self.geometry.scaled(at_spacing(size, spacing, self.geometry.spacing))

    def size_of(self, surveyed: Surveyed) -> Size:
        return self.size_as_read(surveyed.size, surveyed.spacing)

    @property
    def example(self) -> ExampleSpec:
        inputs = {IMAGE: Field("image", self.channels or len(self.bands.selected), interpolates=True)}
        if self.model.stores_tokens:
            inputs[TOKENS] = self.tokens
        return ExampleSpec(inputs, self.targets.fields)

    @property
    def tokens(self) -> Field:
        """What the encoder gives for each set of bands: a map, or the class tokens and the mean of the others."""
        model = self.model
        width = model.band_sets * model.token_width
        if self.dense:
            return Field("features", (2 if model.reads_middle else 1) * width, stride=model.token_stride)
        return Field("values", (model.class_tokens + 1) * width)

    def batch_layout(self, count: int, training: bool) -> dict[str, ArraySpec]:
        """Of a finished batch, as the network and the loss take it."""
        size = self.geometry.trained_size if training else self.geometry.size
        layout = self.example.batch_layout(count, size)
        if training and self.augment.mixes:
            layout[MIXED_IN] = ArraySpec((count,), "float32")
        return layout

    @property
    def syncs_norms(self) -> bool:
        return self.model.sync_batch_norm and self.replicas > 1

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def pass_size(self) -> int:
        """Samples in one forward pass over all replicas, which is also the evaluation batch."""
        return self.batch_size // self.accumulate

    @property
    def shown_rgb(self) -> tuple[int, int, int] | None:
        """The channels of the model's input that a picture shows, if their names tell."""
        has_all_bands = self.channels is not None and self.channels >= len(self.bands.selected)
        return self.bands.rgb if has_all_bands else None

    def on_pixels(self) -> Self:
        """This plan with its encoder in the step: the form in which people look at batches."""
        return self.replace(
            model=self.model.replace(stores_tokens=False), geometry=self.geometry.replace(crop=None, centred_share=0.0)
        )

    def preprocessed_in(self, placement: Placement) -> Self:
        return self.replace(device=self.device.replace(preprocess=placement))

    def on_host(self) -> Self:
        """This plan for one CPU, in float32 and channels last: the form of trials and exports."""
        host = {"kind": "cpu", "replicas": 1, "workers": 1, "hosts": 1, "steps_per_call": 1, "preprocess": "host"}
        host["attention"] = "plain"
        host["jit"] = self.engine == "jax"  # which always compiles
        return self.replace(device=self.device.replace(**host, layout="channels_last", precision="float32"))


class Plan(Draft):
    """A draft with nothing left open. Only this trains, and only this is stored."""

    channels: int
    scaling: Scaling

    @computed_field  # type: ignore[prop-decorator]
    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.geometry.size, self.channels)

    def of_one_slice(self) -> Self:
        """The plan of the model that runs on each slice. Each band's neighbours are channels beside it."""
        count = len(NEIGHBOURING_SLICES)
        scaling = Scaling(**{name: np.repeat(values, count).tolist() for name, values in self.scaling})
        return self.replace(
            geometry=self.geometry.replace(size=self.geometry.size[1:], record=self.geometry.record[1:], spacing=None),
            model=self.model.replace(by_slices=False),
            channels=count * self.channels,
            scaling=scaling,
        )
