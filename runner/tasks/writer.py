"""The fourth part of a task: a prediction for one target in the user's own terms, in files and in pictures."""

import abc
from typing import NamedTuple

import numpy as np

from runner.support.tensor import Arrays


class Writer(abc.ABC):
    @abc.abstractmethod
    def constants(self) -> Arrays:
        """What the exported model carries beside its weights."""

    def legend(self) -> dict[str, np.ndarray]:
        """The colour of each class, as red, green and blue from 0 to 1."""
        return {}


class ArrayWriter(Writer):
    @abc.abstractmethod
    def decode(self, activated: np.ndarray) -> np.ndarray:
        """From probabilities or values to a prediction."""


class RowWriter(ArrayWriter):
    """A prediction is a row of `predictions.csv`."""

    @property
    @abc.abstractmethod
    def header(self) -> tuple[str, ...]:
        """The columns after the image's."""

    @abc.abstractmethod
    def row(self, activated: np.ndarray) -> tuple[object, ...]: ...

    @abc.abstractmethod
    def caption(self, target: np.ndarray) -> str:
        """A target in words, for a picture."""

    def in_words(self, activated: np.ndarray) -> str:
        """Probabilities or values, for a picture."""
        return self.caption(activated)

    def caption_of_prediction(self, predicted: np.ndarray) -> str:
        return self.caption(predicted)


class ImageFormat(NamedTuple):
    dtype: np.dtype
    channels: int
    # Written where the input has no data. None where every value of the type may be a prediction.
    nodata: float | None
    palette: dict[int, int] | None = None
    is_colour: bool = False  # the channels are red, green and blue in any kind of file


class RasterWriter(ArrayWriter):
    """A prediction is an image on the input's grid."""

    @property
    @abc.abstractmethod
    def image_format(self) -> ImageFormat: ...

    @abc.abstractmethod
    def paint(self, target: np.ndarray, over: np.ndarray | None = None) -> np.ndarray:
        """A target or a prediction as colours, or as one band, from 0 to 1. `over` is the image that it lies on."""

    def can_paint(self, values: np.ndarray) -> bool:
        """Whether these lie on the targets' scale."""
        return False


def rounded(chances: np.ndarray) -> list[float]:
    """Probabilities as a table shows them."""
    return [round(chance, 6) for chance in chances.tolist()]
