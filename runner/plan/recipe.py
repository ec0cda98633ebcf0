"""What `auto` gives for the size of the input, the model, the batch, the rate and the length of a run.

This is what all tasks share. `pixel_recipe.py` and `image_recipe.py` have the rest.
"""

import abc
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from runner.config.schema.training import AugmentConfig
from runner.grid import Size
from runner.plan.sections import Device, Geometry


class Length(NamedTuple):
    """The usual number of epochs, stretched or cut to a span of steps."""

    epochs: int
    fewest_steps: int
    enough_steps: int
    most_epochs: int


class Preset(NamedTuple):
    encoder: str
    token_width: int  # of that encoder
    width: int  # times the filters of a quick model from scratch
    decoder_filters: int  # on tokens
    from_scratch: Length
    fine_tuning: Length
    on_stored_tokens: Length  # such steps are cheap
    encoder_work: float  # the multiply-adds, over all the data, up to which an encoder gets larger images than usual


PRESETS = {
    "quick": Preset(
        encoder="dinov2_small",
        token_width=384,
        width=1,
        decoder_filters=16,
        from_scratch=Length(epochs=30, fewest_steps=300, enough_steps=600, most_epochs=150),
        fine_tuning=Length(epochs=30, fewest_steps=300, enough_steps=600, most_epochs=150),
        on_stored_tokens=Length(epochs=50, fewest_steps=2000, enough_steps=2400, most_epochs=150),
        encoder_work=24e12,  # some minutes of a core
    ),
    "standard": Preset(
        encoder="dinov2_small",
        token_width=384,
        width=2,
        decoder_filters=32,
        from_scratch=Length(epochs=100, fewest_steps=3000, enough_steps=20_000, most_epochs=500),
        fine_tuning=Length(epochs=50, fewest_steps=2000, enough_steps=10_000, most_epochs=300),
        on_stored_tokens=Length(epochs=80, fewest_steps=3000, enough_steps=6000, most_epochs=400),
        encoder_work=100e12,
    ),
    "best": Preset(
        encoder="dinov2_base",
        token_width=768,
        width=4,
        decoder_filters=64,
        from_scratch=Length(epochs=300, fewest_steps=10_000, enough_steps=60_000, most_epochs=1500),
        fine_tuning=Length(epochs=100, fewest_steps=5000, enough_steps=30_000, most_epochs=600),
        on_stored_tokens=Length(epochs=300, fewest_steps=10_000, enough_steps=20_000, most_epochs=1000),
        encoder_work=1000e12,
    ),
}
SMALLEST_FOR_ENCODER = 96  # pixels a side; below it there are too few tokens

USUAL_DEPTH = 5
_USUAL_BLOCKS = 12  # of a transformer
_SMALLEST_FEATURES = 4  # pixels a side

_PIXELS_PER_REPLICA = {"cpu": 4 * 256**2, "gpu": 16 * 256**2, "tpu": 16 * 256**2}
_LARGEST_PER_REPLICA = {"cpu": 64, "gpu": 128, "tpu": 128}
_RESTORING_PER_REPLICA = 16  # a short run gains more from many steps than from large ones
_STEPS_WANTED = 8  # per epoch, where the data allows
_SETTLING_PART = 3
_MOST_SETTLING_STEPS = 600
_FEWEST_EPOCHS = {"cpu": 5, "gpu": 20, "tpu": 20}


def preset_for(declared: str, device: Device) -> str:
    if declared != "auto":
        return declared
    return "quick" if device.kind == "cpu" else "standard"


def affords(preset: str, inputs: int, tokens: float, width: int) -> bool:
    """Running an encoder over this many inputs, with that many tokens each."""
    of_a_block = tokens * width * (12 * width + 2 * tokens)  # its linear layers, and attention
    return inputs * _USUAL_BLOCKS * of_a_block <= PRESETS[preset].encoder_work


class InputSize(NamedTuple):
    size: Size
    fit: str  # as in `Geometry`
    reason: str


class Orientation(NamedTuple):
    up_matters: bool = False
    sides_matter: bool = False


@dataclass(frozen=True)
class Recipe(abc.ABC):
    can_tile: ClassVar[bool]

    preset: str
    device: Device
    is_pretrained: bool = False  # it has an encoder, or starts from another run
    token_stride: int = 0  # 0 without tokens
    stores_tokens: bool = False
    tunes_transformer: bool = False  # a pretrained one
    band_sets: int = 1
    enlarges: bool = False  # the encoder gets a small image at a larger size, and a network on its pixels votes too
    photo_side: int = 224  # to which larger photos are shrunk, where one label describes them
    zoom: float = 1.0  # as in `Geometry`
    pyramid_levels: int = 0  # of a pretrained one
    restores: bool = False  # a built-in model learns from scratch to give a better version of its input

    @property
    def has_tokens(self) -> bool:
        return self.token_stride > 0

    @property
    def has_pyramid(self) -> bool:
        return self.pyramid_levels > 0

    @property
    def takes_small_steps(self) -> bool:
        return self.restores and self.preset == "quick"

    @property
    def sizes_for_tokens(self) -> bool:
        """Whether the input would have another size without the encoder."""
        return False

    @abc.abstractmethod
    def tokens_can_follow(self, declared: AugmentConfig) -> bool:
        """Whether tokens that were stored once stay right under these changes."""

    @abc.abstractmethod
    def input_size(self, sizes: Sequence[Size], largest: Size, declared_fit: str, is_a_view: bool) -> InputSize:
        """A view has a top and a bottom, as a street has."""

    def looking_closer(self, sizes: Sequence[Size], width: int) -> Self:
        """With more tokens for each image, if that helps and a frozen encoder of this width can afford it."""
        return self

    def fit_to_declared_size(self, shrinking: float, has_blocks: bool) -> str:
        return "resize"

    def crop(self, size: Size) -> Size | None:
        """The part of the input that a step trains on, if that is not all of it."""
        return None

    def crops_per_piece(self, geometry: Geometry, pieces: int) -> int:
        """In an epoch. They cover it about once, unless the fewest epochs would then outlast the preset's steps."""
        pixels = math.prod(geometry.trained_size)
        enough = self.length().enough_steps * self.batch_size(self.device.replicas, 2**31, pixels)
        affordable = enough / _FEWEST_EPOCHS[self.device.kind] / max(1, pieces)
        return max(1, round(min(math.prod(geometry.size) / pixels, affordable)))

    def model_kind(self, usual: str) -> str:
        return usual

    def enlarged(self, size: Size) -> Size | None:
        """The size at which the encoder sees an input, if that is not its own."""
        return None

    def dilations(self) -> tuple[int, ...]:
        return ()

    def needs_pixels(self, sees_all_it_needs: bool) -> bool:
        """Whether the layers after the encoder get the pixels too."""
        return True

    @abc.abstractmethod
    def depth(self, kind: str, size: Size) -> int: ...

    @staticmethod
    def halvings(size: Size) -> int:
        """The most that leave a model some features."""
        return max(1, int(math.log2(min(size) / _SMALLEST_FEATURES)))

    @abc.abstractmethod
    def filters(self, kind: str, depth: int) -> int: ...

    def per_replica(self, pixels: int) -> int:
        kind = self.device.kind
        fitting = _clamp(_PIXELS_PER_REPLICA[kind] // pixels, 2, _LARGEST_PER_REPLICA[kind])
        return min(fitting, _RESTORING_PER_REPLICA) if self.takes_small_steps else fitting

    def batch_size(self, multiple: int, samples: int, pixels: int) -> int:
        """`multiple` times a power of two."""
        affordable = max(samples // _STEPS_WANTED, min(4, samples)) // multiple
        per_replica = max(1, min(self.per_replica(pixels), affordable))
        return multiple * 2 ** int(math.log2(per_replica))

    def favor_rare(self) -> float:
        return 0.0

    def length(self) -> Length:
        preset = PRESETS[self.preset]
        if self.stores_tokens:
            return preset.on_stored_tokens
        return preset.fine_tuning if self.is_pretrained else preset.from_scratch

    def epochs(self, steps_per_epoch: int) -> int:
        """There are a few however large the data."""
        length = self.length()
        steps = _clamp(length.epochs * steps_per_epoch, length.fewest_steps, length.enough_steps)
        return _clamp(round(steps / steps_per_epoch), _FEWEST_EPOCHS[self.device.kind], length.most_epochs)

    def optimizer(self, kind: str, total_steps: int) -> dict[str, Any]:
        rate = 0.05 if kind == "sgd" else 2e-3
        if self.stores_tokens:
            rate *= 1.5
        elif self.is_pretrained:
            rate /= 2
        decays = kind == "adamw" or (kind == "adam" and self.tunes_transformer)
        return {
            "lr": rate,
            "warmup": warmup(total_steps),
            "weight_decay": 0.05 if decays else 0,
            "clip_norm": 1 if self.tunes_transformer else None,
        }

    def new_layers_factor(self) -> float:
        """On the usual rate, for layers that start anew after an encoder with a rate of its own."""
        return 1

    @abc.abstractmethod
    def augment(self, task: str, safe: Mapping[str, object], orientation: Orientation) -> tuple[dict[str, object], str]:
        """From what cannot change the task's right answer. It comes with its reason."""

    def strengthened(self, safe: Mapping[str, object]) -> dict[str, object]:
        """A target that does not follow the light does not follow colour or zoom either."""
        if "brightness" not in safe:
            return dict(safe)
        # So that the branch on the pixels does not rely on the colours of the training scenes.
        light = {"brightness": 0.2, "contrast": 0.2, "color": 0.2}
        if self.stores_tokens:
            return {**safe, **light}
        if self.tunes_transformer and self.can_tile:
            return {**safe, **light, "scale": 0.2}
        if self.preset == "quick":
            return dict(safe)
        # A long run has time to learn from more changes, and needs them not to overfit.
        return {**safe, "scale": 0.2, "color": 0.1}


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def median_size(sizes: Sequence[Size]) -> Size:
    return tuple(map(statistics.median_low, zip(*sizes, strict=True)))


def shrunk(median: Size, longest: int) -> InputSize:
    factor = min(1, longest / max(median))
    size = tuple(max(1, round(side * factor)) for side in median)
    reason = "the median size, shrunk" if factor < 1 else "the median size"
    return InputSize(size, "resize", reason)


def warmup(total_steps: int) -> int:
    return min(total_steps // 20, 1000)


def settling_epochs(epochs: int, steps_per_epoch: int) -> int:
    """In which only the new layers train, as their first gradients would spoil the encoder (Kumar et al., 2022).

    Where an epoch is far longer than that needs, the warm-up does it.
    """
    return min(epochs // _SETTLING_PART, round(_MOST_SETTLING_STEPS / steps_per_epoch))
