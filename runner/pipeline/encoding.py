"""Turns a sample into its fixed-shape records."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.images.raster import Window
from runner.data.labels import IGNORED
from runner.data.opening import Opener
from runner.data.survey import Surveyed
from runner.pipeline import fitting
from runner.pipeline.crops import Crop
from runner.pipeline.examples import read_example
from runner.pipeline.records import Column
from runner.plan.types import Plan

_IMAGE = tf.TensorSpec((None, None, None))


def columns_for(samples: Sequence[Surveyed], size: tuple[int, int], plan: Plan) -> dict[str, Column]:
    """`x` keeps the files' type unless it needs NaN. `y` is a class id plus one, with 0 for ignored."""
    height, width = plan.geometry.size
    is_padded = plan.geometry.fit == "letterbox" or (
        plan.geometry.keeps_scale and any(each.size[0] < height or each.size[1] < width for each in samples)
    )
    dtype = "float32" if is_padded or plan.bands.has_missing else plan.bands.dtype.name
    x = Column(dtype=dtype, shape=(*size, len(plan.bands.selected)))
    if plan.target:
        return {"x": x, "y": Column(dtype="float32", shape=(*size, plan.outputs))}
    return {"x": x, "y": Column(dtype="uint8" if plan.outputs < 255 else "int32", shape=size if plan.dense else ())}


class Encoder:
    def __init__(self, plan: Plan, columns: dict[str, Column]) -> None:
        self.plan, self.columns = plan, columns

        def resizer(whole_numbers: bool) -> Any:
            def resize(image: Any) -> Any:
                size = fitting.scaled_size(tf.shape(image)[:2], plan.geometry)
                with tf.device("CPU:0"):
                    return fitting.resize(image[None], size, whole_numbers)[0]

            return tf.function(resize, autograph=False).get_concrete_function(_IMAGE)

        if not plan.geometry.keeps_scale:
            self._resize_input, self._resize_target = resizer(plan.bands.dtype.kind != "f"), resizer(False)

    def records(
        self, each: Surveyed, crops: Sequence[Crop] | None, opener: Opener, training: bool
    ) -> Iterator[dict[str, np.ndarray]]:
        """One record for each crop, or for the whole sample."""
        rasters = opener.open(each.sample)
        if crops is None:
            yield self._padded(*self._resized(*read_example(each.sample, rasters, None, self.plan)))
            return
        # Neighbours in a row are read together, as a striped TIFF decodes whole rows anyway.
        for (top, height), row in itertools.groupby(crops, lambda crop: (crop.window.top, crop.window.height)):
            together = list(row)
            left = min(crop.window.left for crop in together)
            right = max(crop.window.left + crop.window.width for crop in together)
            row_x, row_y = read_example(each.sample, rasters, Window(top, left, height, right - left), self.plan)
            for crop in together:
                columns = slice(crop.window.left - left, crop.window.left - left + crop.window.width)
                x, y = row_x[:, columns], row_y[:, columns].copy()
                if not training:
                    y[: crop.low[0]] = y[:, : crop.low[1]] = np.nan if self.plan.target else IGNORED
                yield self._padded(x, y)

    def _resized(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.plan.geometry.keeps_scale or x.shape[:2] == self.plan.geometry.size:
            return x, y
        x = self._resize_input(x.astype(np.float32, copy=False)).numpy()
        if self.plan.target and not self.plan.target.bands.has_missing:
            y = self._resize_target(y).numpy()
        elif self.plan.dense:
            # Nearest neighbour: a mean of two classes is not a class, and sparse targets would vanish.
            rows, columns = (
                (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(x.shape[:2], y.shape[:2], strict=True)
            )
            y = y[rows][:, columns]
        return x, y

    def _padded(self, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"x": _pad(x, self.columns["x"]), "y": _pad(y if self.plan.target else y + 1, self.columns["y"])}


def _pad(values: np.ndarray, column: Column) -> np.ndarray:
    if values.shape == column.shape:
        return np.asarray(values)
    padded = np.full(column.shape, np.nan if column.dtype == "float32" else 0, column.dtype)
    padded[: values.shape[0], : values.shape[1]] = values
    return padded
