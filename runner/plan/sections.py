"""The sections of a plan: its device, geometry, model and so on."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from runner.config.schema import Component
from runner.grid import Size, as_size, cell_counts
from runner.plan.encoder_spec import EncoderSpec
from runner.support import accelerators
from runner.support.frozen import Frozen

ZOOM_STEPS = 64  # a zoom is a multiple of one of these, so that every runtime gets the same sizes from it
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
    dilations: tuple[int, ...] = ()  # of a hybrid's convolutions that look across the tokens of a large object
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
