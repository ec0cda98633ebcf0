"""What `auto` gives for volumes: a patch that suits the device, and strides that follow the spacing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.config.schema.training import AugmentConfig
from runner.grid import Size, as_size
from runner.plan.image_recipe import ImageRecipe
from runner.plan.pixel_recipe import PixelRecipe
from runner.plan.recipe import PRESETS, InputSize, Length, Orientation, Recipe, median_size
from runner.plan.sections import Spacing

_VOXELS = {"cpu": 2**16, "gpu": 128**3, "tpu": 128**3}  # in one sample
_VOXELS_BY_SLICES = {"cpu": 4 * 160**2, "gpu": 8 * 256**2, "tpu": 8 * 256**2}
_SLICES = {"cpu": 4, "gpu": 8, "tpu": 8}
_PER_REPLICA = 2
_MOST_PER_REPLICA = 16
_LENGTHS = {
    "quick": Length(epochs=50, fewest_steps=2000, enough_steps=3000, most_epochs=300),
    "standard": Length(epochs=200, fewest_steps=10_000, enough_steps=50_000, most_epochs=2000),
    "best": Length(epochs=1000, fewest_steps=50_000, enough_steps=250_000, most_epochs=10_000),
}
_FILTERS = {"quick": 8, "standard": 24, "best": 32}
_SMALLEST_FEATURES = 4  # voxels a side
_MOST_LEVELS = 5
_MOST_UNEVEN = 2  # an axis that is so much coarser than the finest is neither halved nor convolved along
_FOREGROUND_SHARE = 1 / 3


def levels(size: Size, spacing: Spacing, most: int = _MOST_LEVELS) -> tuple[list[Size], list[Size]]:
    """The strides from each level to the next, and each level's kernel, as nnU-Net chooses them."""
    sides = np.array(size)
    steps = np.array(spacing, np.float64)
    strides: list[Size] = []
    kernels = [as_size(np.where(steps < _MOST_UNEVEN * steps.min(), 3, 1))]
    while len(strides) < most and (can_halve := sides >= 2 * _SMALLEST_FEATURES).any():
        stride = np.where(can_halve & (steps < _MOST_UNEVEN * steps[can_halve].min()), 2, 1)
        sides = -(-sides // stride)
        steps = steps * stride
        strides.append(as_size(stride))
        kernels.append(as_size(np.maximum(kernels[-1], np.where(steps < _MOST_UNEVEN * steps.min(), 3, 1))))
    return strides, kernels


def _within(size: Size, spacing: Spacing, voxels: int) -> Size:
    """Its longest side in millimetres is shortened until it has no more voxels."""
    sides = list(size)
    while math.prod(sides) > voxels:
        longest = max(range(len(sides)), key=lambda axis: (sides[axis] > 1, sides[axis] * spacing[axis]))
        sides[longest] -= max(1, sides[longest] // 32)
    return tuple(sides)


@dataclass(frozen=True, kw_only=True)
class VolumeRecipe(Recipe):
    """What the two below share."""

    spacing: Spacing  # the same along every axis where no file says

    def tokens_can_follow(self, declared: AugmentConfig) -> bool:
        return False

    def depth(self, kind: str, size: Size) -> int:
        return max(1, len(levels(size, self.spacing)[0]))

    def filters(self, kind: str, depth: int) -> int:
        return _FILTERS[self.preset]

    def per_replica(self, pixels: int) -> int:
        return min(_MOST_PER_REPLICA, max(_PER_REPLICA, _PER_REPLICA * _VOXELS[self.device.kind] // pixels))

    def length(self) -> Length:
        return PRESETS[self.preset].fine_tuning if self.is_pretrained else _LENGTHS[self.preset]

    def optimizer(self, kind: str, total_steps: int) -> dict[str, Any]:
        usual = super().optimizer(kind, total_steps)
        is_short_and_small = self.preset == "quick" and kind != "sgd" and not self.is_pretrained
        # Such a run sees each of its few volumes often, and would learn them by heart.
        return usual | {"lr": 1e-2, "weight_decay": 0.05} if is_short_and_small else usual


@dataclass(frozen=True, kw_only=True)
class VoxelRecipe(VolumeRecipe, PixelRecipe):
    """Each voxel has a target."""

    by_slices: bool

    def input_size(self, sizes: Sequence[Size], largest: Size, declared_fit: str, is_a_view: bool) -> InputSize:
        if declared_fit == "pad":
            return InputSize(largest, "pad", "holds the largest volume")
        median = median_size(sizes)
        kind = self.device.kind
        if self.by_slices:
            depth = min(median[0], _SLICES[kind])
            plane = _within(median[1:], self.spacing[1:], _VOXELS_BY_SLICES[kind] // depth)
            return InputSize((depth, *plane), "tile", f"a few slices, as large as a {kind.upper()} affords")
        patch = _within(median, self.spacing, _VOXELS[kind])
        stride = np.prod([(1, 1, 1), *levels(patch, self.spacing)[0]], axis=0)
        patch = as_size(np.maximum(patch // stride, 1) * stride)
        return InputSize(patch, "tile", f"as much of the median volume as a {kind.upper()} affords")

    def fit_to_declared_size(self, shrinking: float, has_blocks: bool) -> str:
        return "tile"

    def favor_rare(self) -> float:
        return _FOREGROUND_SHARE

    def depth(self, kind: str, size: Size) -> int:
        return PixelRecipe.depth(self, kind, size[1:]) if self.by_slices else super().depth(kind, size)

    def filters(self, kind: str, depth: int) -> int:
        return PixelRecipe.filters(self, kind, depth) if self.by_slices else super().filters(kind, depth)

    def augment(self, task: str, safe: Mapping[str, object], orientation: Orientation) -> tuple[dict[str, object], str]:
        usual, reason = super().augment(task, safe, orientation)
        if not math.isclose(*self.spacing[1:], rel_tol=0.1):
            usual["turns"] = False
        return usual, reason


@dataclass(frozen=True, kw_only=True)
class WholeVolumeRecipe(VolumeRecipe, ImageRecipe):
    """A target describes the whole volume."""

    def input_size(self, sizes: Sequence[Size], largest: Size, declared_fit: str, is_a_view: bool) -> InputSize:
        """Its finest axis is shrunk first."""
        median = median_size(sizes)
        extent = np.multiply(median, self.spacing)
        step = min(self.spacing)
        size = median
        while math.prod(size) > _VOXELS[self.device.kind]:
            step *= 1.02
            size = as_size(np.minimum(median, np.ceil(extent / step)).astype(int))
        return InputSize(size, "resize", "the median size" + (", shrunk" if size != median else ""))

    def length(self) -> Length:
        return PRESETS[self.preset].from_scratch

    def optimizer(self, kind: str, total_steps: int) -> dict[str, Any]:
        return ImageRecipe.optimizer(self, kind, total_steps)
