"""One run, or the average of several, applied to the rasters of one sample."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runner.data.bands import read_bands
from runner.data.raster import Raster, Window
from runner.findings import refusal
from runner.inference.predictor import Predictor
from runner.tasks.per_pixel import PerPixel

_STRIP_ROWS = 256


def _log(chances: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(chances, np.finfo(np.float32).tiny)))


def _logit(chances: np.ndarray) -> np.ndarray:
    return np.asarray(_log(chances) - _log(1 - chances))


_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"softmax": _log, "sigmoid": _logit, "linear": np.asarray}


class Ensemble:
    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors, self.plan = predictors, predictors[0].plan
        traits = {
            "task": lambda plan: plan.task,
            "classes or outputs": lambda plan: plan.targets.output_names,
            "bands": lambda plan: tuple(layer.channels for layer in plan.bands.layers),
            "bit depth": lambda plan: tuple(layer.value_depth for layer in plan.bands.layers),
        }
        for name, trait in traits.items():
            if len(found := {trait(each.plan) for each in predictors}) > 1:
                message = f"the runs differ in their {name}: {' and '.join(map(str, found))}"
                raise refusal("ensemble", message, "average only runs on the same kind of data")
        self.task = self.plan.targets.averaged_with([each.plan.targets for each in predictors[1:]])
        self.plan = self.plan.replace(targets=self.task)

    def takes_whole(self, size: tuple[int, int]) -> bool:
        """Whether some run cannot work on a part of an image of this size."""
        return any(each.takes_whole(size) for each in self.predictors)

    def whole(self, rasters: Sequence[Raster], area: Window | None = None) -> np.ndarray:
        """The probabilities or values of a task that describes the whole image."""
        each_run = [
            each.activated(each.batch(read_bands(rasters, area, each.plan.bands)[None])) for each in self.predictors
        ]
        return np.asarray(np.mean(each_run, axis=0)[0])

    def _averaged(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """Probabilities or values from top to bottom. The windows are relative to `area`."""

        def strips_of(run: Predictor) -> Iterator[np.ndarray]:
            return _regrouped(run.strips(lambda part: read_bands(rasters, part.within(area), run.plan.bands), area[2:]))

        top = 0
        for parts in zip(*map(strips_of, self.predictors), strict=True):
            yield Window(top, 0, *parts[0].shape[:2]), np.mean(list(map(self.predictors[0].activated, parts)), axis=0)
            top += len(parts[0])

    def strips(self, rasters: Sequence[Raster]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Probabilities or values from top to bottom, each with where the input has no data at all."""
        can_lack = self.plan.bands.nodata is not None or any(
            r.nodata is not None or r.dtype.kind == "f" or r.valid or r.alpha for r in rasters
        )
        for window, values in self._averaged(rasters, rasters[0].whole):
            yield (values, np.isnan(read_bands(rasters, window, self.plan.bands)).all(axis=-1) if can_lack else None)

    def outputs(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """As one model would give them before its activation, which is what losses and scores take."""
        if self.task.activation not in _INVERSES:
            message = f"runs that end in {self.task.activation} cannot be scored together"
            raise refusal("ensemble", message, "evaluate each run by itself")
        if self.plan.dense:
            found = self._averaged(rasters, area)
        else:
            found = iter([(Window(0, 0, *area[2:]), self.whole(rasters, area))])
        for window, values in found:
            yield window, _INVERSES[self.task.activation](values)

    def decode(self, values: np.ndarray, absent: np.ndarray | None = None) -> np.ndarray:
        """In the user's own terms, with nodata where the input is absent."""
        decoded = self.task.decode(values)
        if absent is not None and isinstance(self.task, PerPixel):
            decoded[absent] = self.task.image_format.nodata or 0
        return decoded


def _regrouped(strips: Iterator[tuple[Any, np.ndarray]]) -> Iterator[np.ndarray]:
    """Strips of one height, as runs with different windows give strips of different heights."""
    held = None
    for _, strip in strips:
        held = strip if held is None else np.concatenate([held, strip])
        while len(held) >= _STRIP_ROWS:
            yield held[:_STRIP_ROWS]
            held = held[_STRIP_ROWS:]
    if held is not None and len(held):
        yield held
