"""What a target is in the user's data. A task names its format, and every source reads targets through it."""

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from runner.config.schema import DataConfig
from runner.data.sample import Label
from runner.grid import Window
from runner.io.raster import Raster

if TYPE_CHECKING:
    from runner.data.listing import Request

Cell = str | int | float
Row = Sequence[Cell]  # one sample's cells in a table, or its values in an array or a record
Reader = Callable[[Row], Label]


class BadLabel(Exception):
    """One row is not a label of this format."""


class LabelFormat(abc.ABC):
    """The target describes the whole image, and is written in a table, an array or a record."""

    usual_names: tuple[str, ...]  # of its column or feature, most likely first

    @abc.abstractmethod
    def reader(self, headings: Sequence[str], rows: Sequence[Row], request: "Request") -> Reader:
        """Settles from all rows how they are written. Only a table has `headings`."""


class RasterFormat(abc.ABC):
    """The target is an image on the input's grid."""

    may_be_input = False  # an image may be its own target
    takes_annotations = False  # polygons, run lengths, and masks that are merged
    takes_objects = False  # each is kept apart
    needs_outlines = True  # a box is not enough

    @abc.abstractmethod
    def survey(self, raster: Raster, window: Window | None, data: DataConfig) -> Any:
        """What one pass over its pixels finds out, as a named tuple that starts with a `header`."""

    @abc.abstractmethod
    def restore(self, row: list[Any]) -> Any:
        """Those facts again, from their JSON in the cache."""


TargetFormat = LabelFormat | RasterFormat
