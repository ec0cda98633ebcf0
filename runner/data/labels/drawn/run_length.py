"""Masks written as `start length start length …`."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from runner.config.schema.data import RunLengthConfig
from runner.data.sample import Pixels
from runner.grid import Window
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.objects import Objects, Patch
from runner.support.digests import digest

_FIX = "correct these rows, or check data.rle.start and data.rle.order"


def looks_like_runs(cell: str) -> bool:
    if re.fullmatch(r"[0-9]+,[0-9]+", cell):  # a decimal comma
        return False
    starts_with_numbers = re.match(r"\[?[0-9]+[\s,]+[0-9]", cell) is not None
    return starts_with_numbers and not re.search(r"[A-Za-z/]", cell[:200])


def decode(text: str, height: int, width: int, style: RunLengthConfig) -> np.ndarray:
    """A boolean mask. An empty cell, or `-1`, is an empty mask."""
    words = [] if text in ("-1", "NA", "NaN", "nan") else text.strip("[]").replace(",", " ").split()
    if len(words) % 2 or not all(word.isascii() and word.isdigit() and len(word) < 16 for word in words):
        raise BadFile("its runs are not pairs of whole numbers", "run-length", _FIX)

    numbers = np.array(words, dtype=np.int64)
    starts = numbers[0::2] - style.start
    ends = starts + numbers[1::2]
    if len(starts) and starts.min() < 0:
        raise BadFile("a run starts at pixel 0", "run-length", "set data.rle.start=0")
    if len(ends) and ends.max() > height * width:
        reason = f"a run ends at pixel {ends.max():,}, past the {height}×{width} image"
        raise BadFile(reason, "run-length", _FIX)

    edges = np.zeros(height * width + 1, np.int32)
    np.add.at(edges, starts, 1)
    np.add.at(edges, ends, -1)
    mask = np.cumsum(edges[:-1], dtype=np.int32) > 0
    return mask.reshape((height, width), order=_numpy_order(style))


def _numpy_order(style: RunLengthConfig) -> Literal["F", "C"]:
    return "F" if style.order == "column" else "C"


def encode(mask: np.ndarray, style: RunLengthConfig) -> str:
    flat = mask.ravel(order=_numpy_order(style))
    edges = np.flatnonzero(np.diff(flat, prepend=False, append=False))
    edges[1::2] -= edges[0::2]
    edges[0::2] += style.start
    return " ".join(map(str, edges))


@dataclass(frozen=True, slots=True)
class RunLengthMask:
    name: str
    image: Pixels  # gives the size
    runs: tuple[tuple[int, str], ...]  # mask value; its runs
    style: RunLengthConfig
    classes: tuple[tuple[str, int], ...] = ()  # each class name of the table, with its mask value

    def stamp(self) -> str:
        return f"{self.image.stamp()}:{digest(self.runs, self.style.order, self.style.start, self.classes)}"

    def open(self, options: ReadOptions) -> Raster:
        with self.image.open(options) as image:
            mask = np.zeros((image.height, image.width), np.uint16)
        for value, text in self.runs:
            mask[decode(text, image.height, image.width, self.style)] = value

        def objects(window: Window, with_masks: bool) -> Objects:
            """A row is an object."""
            names = {value: name or "object" for name, value in self.classes}
            rows = [(Patch(0, 0, decode(text, *mask.shape, self.style)).tight(), value) for value, text in self.runs]
            rows = [(patch, value) for patch, value in rows if patch.where.size]
            return Objects.of_masks([patch for patch, _ in rows], [names[value] for _, value in rows])

        return replace(Raster.of(mask), objects=objects)
