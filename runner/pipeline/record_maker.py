"""Turns a sample into its fixed-shape records."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner import grid
from runner.data.opener import Opener
from runner.data.spec import IMAGE, Example
from runner.data.survey.samples import Surveyed
from runner.pipeline import resizer
from runner.pipeline.crops import Crop
from runner.pipeline.examples import read_example
from runner.pipeline.records import Column, stored_target
from runner.plan.schema import Draft
from runner.plan.sections import Geometry
from runner.support.tensor import Arrays


class RecordMaker:
    def __init__(self, plan: Draft, columns: dict[str, Column]) -> None:
        self._plan = plan
        self._columns = columns
        self._targets = plan.example.targets
        self._resizes = not (plan.geometry.keeps_scale or plan.scales_on_reading)
        if self._resizes:
            self._resize_image = _resizer(plan.geometry, whole_numbers=plan.bands.dtype.kind != "f")
            self._resize_target = _resizer(plan.geometry, whole_numbers=False)

    def records(self, surveyed: Surveyed, crops: Sequence[Crop] | None, opener: Opener) -> Iterator[Arrays]:
        """One record for each crop, or for the whole sample."""
        read = functools.partial(read_example, surveyed.sample, opener.open(surveyed.sample), plan=self._plan)
        if crops is None:
            yield self._stored(self._resized(read(None)))
            return
        # Neighbours in a row are read together, as a striped TIFF decodes whole rows anyway.
        for _, row in itertools.groupby(crops, lambda crop: (crop.window.start[:-1], crop.window.size[:-1])):
            together = list(row)
            strip = grid.around([crop.window for crop in together])
            example = read(strip)
            for crop in together:
                part = {name: values[crop.window.relative_to(strip).slices] for name, values in example.items()}
                if crop.counted:
                    part |= self._only_within(part, crop.counted)
                yield self._stored(part)

    def _only_within(self, example: Example, window: grid.Window) -> Example:
        targets = {}
        for name, field in self._targets.items():
            targets[name] = np.full_like(example[name], field.gap)
            targets[name][window.slices] = example[name][window.slices]
        return targets

    def _resized(self, example: Example) -> Example:
        geometry = self._plan.geometry
        if not self._resizes or example[IMAGE].shape[:-1] == geometry.size:
            return example
        image = self._resize_image(example[IMAGE].astype(np.float32, copy=False)).numpy()
        resized = example | {IMAGE: image}
        for name, field in self._targets.items():
            if field.interpolates:
                resized[name] = self._resize_target(example[name]).numpy()
            elif field.on_grid:
                # A mean of two classes is not a class, and sparse targets would vanish.
                resized[name] = grid.nearest(example[name], image.shape[:-1])
        return resized

    def _stored(self, example: Example) -> Arrays:
        record = {}
        for name, values in example.items():
            column = self._columns[name]
            if name in self._targets:
                values = stored_target(values, self._targets[name])
            if values.shape != column.shape:
                values = grid.padded(values.astype(column.dtype), column.shape, column.gap)
            record[name] = values
        return record


def _resizer(geometry: Geometry, whole_numbers: bool) -> Any:
    def resize(image: Any) -> Any:
        size = resizer.scaled_size(tf.shape(image)[:2], geometry)
        with tf.device("CPU:0"):
            return resizer.resize(resizer.cropped(image[None], geometry), size, whole_numbers)[0]

    return tf.function(resize, autograph=False).get_concrete_function(tf.TensorSpec((None, None, None)))
