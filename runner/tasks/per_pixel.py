"""Where: a target for each pixel. Predictions are images."""

import abc
from typing import NamedTuple

import numpy as np

from runner.tasks.task import Task


class ImageFormat(NamedTuple):
    """How a prediction is written."""

    dtype: np.dtype
    channels: int
    # Written where the input has no data. None where every value of the type may be a prediction.
    nodata: float | None
    palette: dict[int, int] | None = None
    is_colour: bool = False  # the channels are red, green and blue in any kind of file


class PerPixel(Task):
    dense = True
    unit = "pixels"
    model = "unet"

    @property
    @abc.abstractmethod
    def image_format(self) -> ImageFormat: ...

    @abc.abstractmethod
    def paint(self, target: np.ndarray, over: np.ndarray | None = None) -> np.ndarray:
        """A target or a prediction as colours, or as one band, from 0 to 1. `over` is the image that it lies on."""

    def can_paint(self, values: np.ndarray) -> bool:
        """Whether these lie on the targets' scale."""
        return False

    def is_like_input(self, bands: int) -> bool:
        """Whether targets are in the units of an input with this many bands."""
        return False

    def legend(self) -> dict[str, np.ndarray]:
        """The colour of each class."""
        return {}

    @abc.abstractmethod
    def counts_all_of(self, training_pixels: int) -> bool:
        """Whether every training pixel has a target. Tiles then need no search for those that have."""

    @property
    def rare_classes(self) -> list[int]:
        """The ids that `data.favor_rare` places tiles on."""
        return []

    @property
    def can_blend(self) -> bool:
        """Whether a mean of neighbouring targets is a target, as resizing and rotating would make one."""
        return False
