"""What every source produces: samples that say where their pixels are."""

import abc
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from runner.grid import Window
from runner.io.geo import sidecars
from runner.io.images import open_file
from runner.io.mirror import open_source
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.volumes import series
from runner.support.storage import file_stamp

SPLITS = ("train", "val", "test")
FEWEST_GROUPS = 5  # fewer would leave too little to train on once two are held out


class Pixels(Protocol):
    """One raster of a sample."""

    @property
    def name(self) -> str:
        """How findings refer to it."""

    def stamp(self) -> str:
        """Changes whenever the content may have, and is cheap to get."""

    def open(self, options: ReadOptions) -> Raster: ...


class DrawnMask(abc.ABC):
    """A mask that has no file of pixels, and is drawn on the grid of its sample's images."""

    name: str
    classes: Mapping[str, int]  # the value that each class is drawn with; 0 is under no polygon
    has_polygons = True
    is_on_map = False  # its polygons are geographic

    @abc.abstractmethod
    def stamp(self) -> str: ...

    @abc.abstractmethod
    def draw_on(self, grid: Raster, options: ReadOptions) -> Raster: ...


RasterSource = Pixels | DrawnMask


@dataclass(frozen=True, slots=True)
class File:
    path: str
    page: int | None = None

    @property
    def name(self) -> str:
        return self.path if self.page is None else f"{self.path}, page {self.page}"

    def stamp(self) -> str:
        if folder := series.folder_of(self.path):
            return series.stamp_of(folder)
        sidecar_stamps = [file_stamp(path) for path in sidecars.beside(self.path).values()]
        return " ".join([f"{file_stamp(self.path)}:{self.page}", *sidecar_stamps])

    def open(self, options: ReadOptions) -> Raster:
        return open_file(self.path, options, self.page)

    def encoded(self) -> bytes | None:
        if self.page is not None or series.folder_of(self.path):
            return None
        try:
            with open_source(self.path) as file:
                return file.read()
        except OSError as error:
            raise BadFile(f"it cannot be opened: {error.strerror}") from error


@dataclass(frozen=True, slots=True)
class LabelSet:
    """Any number of classes."""

    names: tuple[str, ...]
    among: tuple[str, ...] = ()  # all classes in their order, where the data has a column for each
    unknown: tuple[str, ...] = ()  # classes that do not count for this sample

    def __str__(self) -> str:
        return json.dumps(sorted(self.names) + [[name] for name in self.unknown], ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Numbers:
    """Measurements of one image."""

    values: tuple[float, ...]
    names: tuple[str, ...]

    def __str__(self) -> str:
        if len(self.values) > 1:
            return json.dumps(dict(sorted(zip(self.names, self.values, strict=True))))
        return json.dumps(self.values)


Label = str | LabelSet | Numbers  # a target that describes the whole image


@dataclass(frozen=True, slots=True)
class Sample:
    id: str  # unique, and the same wherever the data lies
    images: tuple[Pixels, ...]  # stacked as bands
    target: RasterSource | None = None
    label: Label | None = None
    split: str | None = None  # the user's own
    group: str | None = None
    window: Window | None = None  # a block of a larger scene
    subject: str | None = None  # such as a patient, where the data names one and the job declares no group
    class_names: tuple[str, ...] = ()  # what the numbers in its label stand for, where the data says

    @property
    def name(self) -> str:
        block = f", block at {','.join(map(str, self.window.start))}" if self.window else ""
        return self.images[0].name + block

    @property
    def rasters(self) -> tuple[RasterSource, ...]:
        return (*self.images, self.target) if self.target else self.images
