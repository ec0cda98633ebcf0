"""One run, or the average of several, applied to the rasters of one sample."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from runner.data.bands import read_bands
from runner.findings import refusal
from runner.grid import Size, Window, regrouped
from runner.inference.activations import before_activation
from runner.inference.object_finder import find_objects, targets_and_writer
from runner.inference.predictor import Predictor
from runner.io.raster import Raster
from runner.objects import Objects
from runner.tasks.writer import ArrayWriter, RasterWriter

_STRIP_ROWS = 256
_STRIP_VOXELS = 1 << 23


class Ensemble:
    def __init__(self, predictors: Sequence[Predictor], threshold: float | None = None) -> None:
        """`threshold` takes the place of those that were chosen on validation."""
        self.predictors = predictors
        self.plan = predictors[0].plan
        traits = {
            "task": lambda plan: plan.task,
            "classes or outputs": lambda plan: plan.targets.output_names,
            "number of axes": lambda plan: plan.geometry.rank,
            "bands": lambda plan: tuple(layer.channels for layer in plan.bands.layers),
            "bit depth": lambda plan: tuple(layer.value_depth for layer in plan.bands.layers),
        }
        for name, trait in traits.items():
            values = {trait(predictor.plan) for predictor in predictors}
            if len(values) > 1:
                message = f"the runs differ in their {name}: {' and '.join(map(str, values))}"
                raise refusal("ensemble", message, "average only runs on the same kind of data")
        other_targets = [predictor.plan.targets for predictor in predictors[1:]]
        targets = self.plan.targets.averaged_with(other_targets)
        if threshold is not None:
            targets = targets.calibrated({"thresholds": dict.fromkeys(targets.output_names, threshold)})
        self.plan = self.plan.replace(targets=targets)
        self.writer = self.plan.main.writer

    def takes_whole(self, size: Size) -> bool:
        """Whether some run cannot work on a part of an image of this size."""
        return any(predictor.takes_whole(size) for predictor in self.predictors)

    def _whole(self, rasters: Sequence[Raster], area: Window | None) -> np.ndarray:
        """Probabilities or values that describe the whole image."""
        results = [run.activated(next(run.maps(rasters, area or rasters[0].whole))[None]) for run in self.predictors]
        return np.asarray(np.mean(results, axis=0)[0])

    def averaged(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """Probabilities or values from top to bottom. The windows are relative to `area`."""
        # Runs with different windows give strips of different heights.
        rows = min(_STRIP_ROWS, max(1, _STRIP_VOXELS // math.prod(area.size[1:])))
        strips_by_run = [regrouped((strip for _, strip in run.outputs(rasters, area)), rows) for run in self.predictors]
        top = 0
        for strips in zip(*strips_by_run, strict=True):
            height = len(strips[0])
            window = Window.whole(area.size).strip(top, height)
            yield window, np.mean([self.predictors[0].activated(strip) for strip in strips], axis=0)
            top += height

    def _of_main(self, values: np.ndarray) -> np.ndarray:
        spec = self.plan.example
        return np.asarray(spec.split_outputs(values)[spec.main])

    def whole(self, rasters: Sequence[Raster], area: Window | None = None) -> np.ndarray:
        """The probabilities or values that a `RowWriter` takes."""
        return self._of_main(self._whole(rasters, area))

    def strips(self, rasters: Sequence[Raster]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Those for a `RasterWriter` from top to bottom, each with where the input has no data at all."""
        can_have_gaps = self.plan.bands.nodata is not None or any(map(_can_have_gaps, rasters))
        for window, values in self.averaged(rasters, rasters[0].whole):
            absent = None
            if can_have_gaps:
                absent = np.isnan(read_bands(rasters, window, self.plan.bands)).all(axis=-1)
            yield self._of_main(values), absent

    def outputs(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """As one model would give them before its activation, which is what losses and scores take."""
        if self.plan.dense:
            strips = self.averaged(rasters, area)
        else:
            strips = iter([(Window.whole(area.size), self._whole(rasters, area))])
        for window, values in strips:
            yield window, before_activation(values, self.plan)

    def objects(self, rasters: Sequence[Raster]) -> Objects:
        """Those that are reported, best first."""
        _, writer = targets_and_writer(self.plan)
        return writer.reported(find_objects(self.predictors, rasters, rasters[0].whole))

    def decode(self, values: np.ndarray, absent: np.ndarray | None = None) -> np.ndarray:
        """In the user's own terms, with nodata where the input is absent."""
        assert isinstance(self.writer, ArrayWriter)
        decoded = self.writer.decode(values)
        if absent is not None and isinstance(self.writer, RasterWriter):
            decoded[absent] = self.writer.image_format.nodata or 0
        return decoded


def _can_have_gaps(raster: Raster) -> bool:
    return bool(raster.nodata is not None or raster.dtype.kind == "f" or raster.valid or raster.alpha)
