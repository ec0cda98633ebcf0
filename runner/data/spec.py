"""What an example holds: named fields, each of a kind.

Records, augmentation, the step and scoring go by a field's kind, so none of them knows a task.

| Kind     | Lies on the grid      | Holds                        | A gap is |
|----------|-----------------------|------------------------------|----------|
| image    | yes                   | float channels               | NaN      |
| mask     | yes                   | a class id                   | IGNORED  |
| features | yes, at a stride      | an encoder's float channels  |          |
| objects  | yes                   | its object: see CLASS below  | NaN      |
| label    | no                    | a class id                   | IGNORED  |
| values   | no                    | float channels               | NaN      |

A batch has no gaps. There each target has a filler in them, and a weight beside it that is 0 there.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from runner.grid import Size, cell_counts
from runner.support.tensor import Arrays, Tensor

IMAGE = "image"
TOKENS = "tokens"
MIXED_IN = "mixed_in"  # in a finished training batch: the share of each image that is its partner's
IGNORED = -1

# What a pixel of an `objects` field holds. So no window has a limit on their number, and a crop keeps each whole box.
CLASS = 0
CORE = 1  # how deep it lies in its object, up to 1; 0 for the background
EDGES = slice(2, 6)  # how far its middle is from the left, top, right and bottom of the object's box
NO_OBJECT = (0.0, 0.0, 1.0, 1.0, 1.0, 1.0)
# A model gives the logit of lying on an object, that of CORE, the logarithms of EDGES, and a logit for each class.
INSIDE = 0
CLASS_LOGITS = slice(6, None)

Kind = Literal["image", "mask", "features", "objects", "label", "values"]
Example = Arrays  # by field
Batch = dict[str, Tensor]  # by field, and by `weight_of` each target


def weight_of(target: str) -> str:
    return f"{target}_weight"


def partners(count: int) -> np.ndarray:
    """With whom each sample of a batch is mixed: its neighbour, so that it is the same on any number of replicas."""
    return np.minimum(np.arange(count, dtype=np.int32) ^ 1, count - 1)


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Field:
    kind: Kind
    channels: int  # for class ids, how many classes there are. A model gives this many for a target
    filler: float | tuple[float, ...] = 0  # a harmless target for what does not count
    interpolates: bool = False  # a mean of neighbours is a value too, as resizing and rotating would make one
    stride: int = 1  # the pixels along each axis that one element stands for

    @property
    def on_grid(self) -> bool:
        return self.kind in ("image", "mask", "features", "objects")

    @property
    def holds_ids(self) -> bool:
        return self.kind in ("mask", "label")

    @property
    def dtype(self) -> str:
        return "int32" if self.holds_ids else "float32"

    @property
    def stored_dtype(self) -> str:
        """Of a target in a record."""
        if self.kind == "objects":
            return "float16"
        return "uint8" if self.holds_ids and self.channels < 255 else self.dtype

    @property
    def gap(self) -> float:
        return IGNORED if self.holds_ids else math.nan

    def grid(self, size: Size) -> Size:
        """Its elements along each axis, in an example of this size. Its weight has this shape."""
        if not self.on_grid:
            return ()
        return cell_counts(size, (self.stride,) * len(size))

    def shape(self, size: Size) -> tuple[int, ...]:
        if self.holds_ids:
            return self.grid(size)
        return (*self.grid(size), len(NO_OBJECT) if self.kind == "objects" else self.channels)

    def class_ids(self, values: np.ndarray) -> np.ndarray:
        """For each element of a mask or of objects. It is IGNORED where there is none."""
        if self.holds_ids:
            return values
        return np.where(values[..., CORE] > 0, values[..., CLASS], IGNORED).astype(np.int32)

    def is_valid(self, values: np.ndarray) -> np.ndarray:
        """For each element, whether it counts."""
        if self.holds_ids:
            return np.asarray(values != IGNORED)
        return np.asarray(~np.isnan(values).any(axis=-1))

    def where(self, is_valid: np.ndarray, values: np.ndarray, otherwise: object) -> np.ndarray:
        """`values`, with something else in each element that is not valid."""
        if not self.holds_ids:
            is_valid = is_valid[..., None]
        return np.where(is_valid, values, np.asarray(otherwise, self.dtype)).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class ExampleSpec:
    """The targets all lie on the grid, or none does. The model has an output for each, under the same name."""

    inputs: dict[str, Field]  # IMAGE, and TOKENS where they are stored
    targets: dict[str, Field]

    @property
    def fields(self) -> dict[str, Field]:
        return self.inputs | self.targets

    @property
    def spatial_fields(self) -> dict[str, Field]:
        """Those that are cropped, flipped and warped together."""
        return {name: field for name, field in self.fields.items() if field.on_grid}

    @property
    def main(self) -> str:
        """The target that is drawn and written, and that a loss of the user's is given."""
        return next(iter(self.targets))

    def batch_layout(self, count: int, size: Size) -> dict[str, ArraySpec]:
        layout = {}
        for name, field in self.fields.items():
            layout[name] = ArraySpec((count, *field.shape(size)), field.dtype)
        for name, field in self.targets.items():
            layout[weight_of(name)] = ArraySpec((count, *field.grid(size)), "float32")
        return layout

    def weighted(self, example: Example) -> Batch:
        """The targets as a loss takes them."""
        batch = {}
        for name, field in self.targets.items():
            is_valid = field.is_valid(example[name])
            batch[name] = field.where(is_valid, example[name], field.filler)
            batch[weight_of(name)] = is_valid.astype(np.float32)
        return batch

    # Outside the step, all outputs travel as one array, so that they are blended, averaged and exported as one.

    @property
    def output_channels(self) -> int:
        return sum(field.channels for field in self.targets.values())

    def output_shape(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Of all outputs for one image."""
        if not self.targets[self.main].on_grid:
            return (self.output_channels,)
        return (*size, self.output_channels)

    def split_outputs(self, joined: Tensor) -> dict[str, Tensor]:
        if len(self.targets) == 1:
            return {self.main: joined}
        outputs = {}
        start = 0
        for name, field in self.targets.items():
            outputs[name] = joined[..., start : start + field.channels]
            start += field.channels
        return outputs

    def unflipped(self, outputs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """The outputs for a batch of flipped images, as those for the images themselves. Axes count from the last."""
        if not self.targets[self.main].on_grid:
            return outputs
        outputs = np.flip(outputs, axes)
        if self.targets[self.main].kind != "objects":
            return outputs
        order = np.arange(outputs.shape[-1])
        for axis in axes:
            near = EDGES.start + (-2 - axis)  # left for the columns, and top for the rows
            order[[near, near + 2]] = near + 2, near
        return outputs[..., order]
