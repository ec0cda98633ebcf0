"""The plan: every decision about a job, frozen. All that follows only carries it out."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
from pydantic import SerializeAsAny, ValidationInfo, computed_field, field_validator

from runner.config.schema import Component
from runner.data.bands import Bands
from runner.data.spec import IMAGE, MIXED_IN, TOKENS, ArraySpec, ExampleSpec, Field
from runner.data.survey.samples import Surveyed
from runner.grid import Size, as_size, cell_counts
from runner.plan.encoder_spec import EncoderSpec
from runner.support import accelerators
from runner.support.frozen import Frozen
from runner.tasks import task_named
from runner.tasks.targets import Targets
from runner.tasks.task import Parts, Task

PLAN_FORMAT = 2
ZOOM_STEPS = 64  # a zoom is a multiple of one of these, so that every runtime gets the same sizes from it
Reasons = dict[str, str]
Spacing = tuple[float, ...]  # millimetres from voxel to voxel
NEIGHBOURING_SLICES = (-1, 0, 1)
Placement = Literal["host", "split", "step"]  # of augmenting and normalising; see `pipeline/placement.py`


def zoomed(size: Size, zoom: float) -> Size:
    steps = round(zoom * ZOOM_STEPS)
    return tuple(max(1, (side * steps + ZOOM_STEPS // 2) // ZOOM_STEPS) for side in size)


def at_spacing(size: Size, own: Spacing | None, spacing: Spacing | None) -> Size:
    """Of a volume that is resampled. It is worked out in 32 bits, as an export does it."""
    if not (own and spacing):
        return size
    sides = np.array(size, np.float32) * np.array(own, np.float32) / np.array(spacing, np.float32)
    return as_size(np.maximum(np.floor(sides + np.float32(0.5)), 1).astype(int))


class Device(Frozen):
    kind: Literal["cpu", "gpu", "tpu"]
    type: str | None
    replicas: int  # over all workers
    workers: int
    hosts: int  # of a TPU slice
    layout: Literal["channels_last", "channels_first"]
    precision: str
    jit: bool
    steps_per_call: int
    deterministic: bool = False
    engine: Literal["tensorflow", "jax"] = "tensorflow"
    preprocess: Placement = "host"
    attention: Literal["plain", "cudnn"] = "plain"

    @property
    def has_remote_hosts(self) -> bool:
        """TensorFlow drives a whole slice from one process. JAX has a worker on each host."""
        return self.hosts > self.workers

    @property
    def chips(self) -> int:
        """The accelerators that are paid for. Some TPU chips hold two replicas."""
        if self.kind == "tpu" and self.type:
            return accelerators.tpu_type(self.type, self.hosts).chips
        return 0 if self.kind == "cpu" else self.replicas


class Geometry(Frozen):
    size: Size
    # `none`: the files have this size. `letterbox`: shrink to fit, then pad. `crop`: resize the middle, which
    # has the input's shape.
    fit: Literal["none", "resize", "crop", "pad", "letterbox", "tile"]
    record: Size  # a training record; larger than `size` so that tiles can be cropped at random
    favor_rare: float = 0.0
    crop: Size | None = None  # a decoder on stored tokens trains on parts of the input of this size
    centred_share: float = 0.0  # of those parts, which are placed on a class that is drawn by its rarity
    zoom: float = 1.0  # images are scaled by this as they are read, and then padded or tiled
    spacing: Spacing | None = None  # to which volumes are resampled as they are read

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def trained_size(self) -> Size:
        return self.crop or self.size

    @property
    def keeps_scale(self) -> bool:
        return self.fit in ("none", "pad", "tile")

    def zoomed(self, size: Size) -> Size:
        return zoomed(size, self.zoom)

    def scaled(self, size: Size) -> Size:
        """What an image of this size is brought to, before it is padded or tiled."""
        if self.keeps_scale:
            return self.zoomed(size)
        if self.fit != "letterbox":
            return self.size
        factor = min(1, *map(operator.truediv, self.size, size))
        return tuple(max(1, round(side * factor)) for side in size)

    def pieces(self, size: Size) -> int:
        """How many model inputs an image of this size makes."""
        if self.fit != "tile":
            return 1
        return math.prod(cell_counts(self.zoomed(size), self.size))

    def pieces_of(self, sizes: Iterable[tuple[Size, int]]) -> int:
        """Of images of these sizes, each with its count."""
        return sum(count * self.pieces(size) for size, count in sizes)


class Scaling(Frozen):
    """`(x - offset) / scale` for each channel, after the transforms."""

    offset: tuple[float, ...]
    scale: tuple[float, ...]
    # Of the training data once scaled. Missing values become the mean.
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Augment(Frozen):
    flip: str = "none"
    turns: bool = False
    crop: float = 1.0
    area: float = 1.0
    shift: float = 0.0
    rotate: float = 0.0
    scale: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    color: float = 0.0
    blur: float = 0.0
    noise: float = 0.0
    elastic: float = 0.0
    randaugment: float = 0.0
    erase: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def warps(self) -> bool:
        return bool(self.crop < 1 or self.shift or self.rotate or self.scale)


class Stream(Frozen):
    """Batches are read from shards, of which a host holds only a few at a time."""

    lanes: int  # parts of each batch that read their own shards. It is fixed, so any number of workers gets the same
    keeps_encoded: bool  # the records are JPEG or PNG files, and are cropped while they are decoded


class Model(Frozen):
    kind: str
    version: int = 1  # of a built-in model's layers
    filters: int
    depth: int
    upsampling: str
    norm: str
    dropout: float
    encoder: str | None
    freeze_epochs: int
    builder: str | None
    args: dict[str, Any]
    encoder_spec: EncoderSpec | None = None
    encoder_folder: str | None = None  # where this machine has its files
    encoder_digest: str | None = None  # of its weights
    encoder_config_digest: str | None = None  # of its config.json
    encoder_config: dict[str, Any] | None = None  # in place of its files, for one with random weights
    pretrained: bool = True
    drop_path: float = 0.0
    sync_batch_norm: bool = False
    rgb: tuple[int, int, int] | None = None  # the channels that the encoder takes as red, green and blue; or the first
    band_sets: int = 1  # a transformer runs once for each
    second_rgb: tuple[int, int, int] | None = None  # the channels of the second
    fine_tune: bool = True
    stores_tokens: bool = False  # the encoder runs once over the data, and only the decoder is in the step
    encoder_bits: Literal[8, 32] = 32  # of the products with its weights, where a CPU computes stored tokens
    class_tokens: int = 1  # a head for the whole image reads those of this many of the last blocks
    reads_middle: bool = False  # a decoder gets the tokens of the middle block, before those of the last
    enlarged: Size | None = None  # the size at which the encoder sees a small image
    sees_pixels: bool = True  # beside the tokens
    standardizes: bool = False  # the encoder standardises its own input, as `data.normalize` does not
    may_take_raw_pixels: bool = False  # a custom model gets them, if its first layers scale 8-bit values
    by_slices: bool = False  # a model of planes sees each slice of a volume with its neighbours
    strides: tuple[Size, ...] = ()  # of a model of volumes: from each level to the next
    kernels: tuple[Size, ...] = ()  # and of each level
    residual: bool = False  # the input is added to the output, both in standard deviations

    @property
    def has_tokens(self) -> bool:
        return self.encoder_spec is not None and self.encoder_spec.gives_tokens

    @property
    def token_stride(self) -> int:
        """The side of the square of pixels that one token stands for, in a dense task. 1 without tokens."""
        if self.encoder_spec and self.has_tokens:
            return self.encoder_spec.strides[0]
        return 1

    @property
    def token_width(self) -> int:
        return self.encoder_spec.token_width if self.encoder_spec else 0

    def is_frozen_in(self, epoch: int) -> bool:
        return not self.stores_tokens and (epoch < self.freeze_epochs or not self.fine_tune)


class Optimizer(Frozen):
    kind: str
    lr: float
    schedule: str
    warmup: int
    momentum: float
    weight_decay: float
    clip_norm: float | None
    ema: float
    encoder_lr: float | None = None  # None is `lr`
    layer_decay: float = 1.0


class Goal(Frozen):
    """What is minimised, and what picks the best weights."""

    losses: tuple[Component, ...]
    metrics: tuple[Component, ...]  # the user's own
    monitor: str
    direction: Literal["min", "max"] | None  # in a draft, None if only the user's code can tell
    patience: int | None

    @property
    def watched_class(self) -> str:
        """The class in a monitor such as `val/iou/road`; empty for any other monitor."""
        return self.monitor.removeprefix("val/").partition("/")[2]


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
