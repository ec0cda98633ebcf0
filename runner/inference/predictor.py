"""Runs an exported model on images of any size, at their own resolution. Only loading one needs TensorFlow."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runner.findings import cause, refusal
from runner.grid import Size, Window, fits_in
from runner.inference import activations, tiles
from runner.io.raster import Raster
from runner.pipeline.examples import read_image
from runner.plan.schema import Plan
from runner.plan.sections import Augment
from runner.resampling import resampled_strips
from runner.runs.folder import SAVED_MODEL, RunFolder
from runner.support.cache import Cache
from runner.support.environment import quiet_native_logs

PREDICTION_BITS = "prediction_bits"  # in a run's result


def _trained_flips(augment: Augment) -> list[tuple[int, ...]]:
    """The axes of a batch along which the model has seen its images flipped."""
    rows = -3
    columns = -2
    if augment.flip == "none":
        return [(rows, columns)] if augment.turns else []  # a half turn flips both
    if augment.flip == "both" or augment.turns:
        return [(rows,), (columns,), (rows, columns)]
    if augment.flip == "vertical":
        return [(rows,)]
    return [(columns,)]


def load_export(folder: RunFolder) -> Any:
    import tensorflow as tf

    folder.verify(SAVED_MODEL)
    try:
        with quiet_native_logs():
            return tf.saved_model.load(str(folder.path / SAVED_MODEL))
    except Exception as error:  # a damaged file can raise anything
        raise folder.damage(SAVED_MODEL, cause(error)) from error


class Predictor:
    """Takes the selected bands, with NaN where they are missing. Gives logits, or the target's values.

    Several threads may call it.
    """

    is_on_devices = False
    replicas = 1

    def __init__(self, plan: Plan, module: Any, flips: bool = False) -> None:
        self.plan = plan
        self.module = module
        self._turn = threading.Lock()  # one call of the export takes all cores
        self._flips: list[tuple[int, ...]] = [()]
        if flips:
            self._flips += _trained_flips(plan.augment)

    @classmethod
    def load(
        cls, folder: RunFolder, flips: bool = False, exact: bool = False, cache: Cache | None = None
    ) -> "Predictor":
        """An `exact` one gives the exports' numbers, also where the run may predict in 8 bits.

        With a `cache`, a frozen encoder's tokens are those of training, and so are their bits.
        """
        from runner.engine.tensorflow import devices
        from runner.inference.runtimes.split_module import fastest_form

        plan = folder.finished_plan()
        if flips and not _trained_flips(plan.augment):
            message = f"{folder} was trained without flips, so a flipped image may mean something else to it"
            raise refusal("predict-option", message, "leave out --flips, or train with augment.flip=horizontal")
        devices.share_gpus(wanted=True)
        if cache and plan.model.stores_tokens:
            return cls(plan, fastest_form(load_export(folder), plan, plan.model.encoder_bits, cache), flips)
        bits = 32 if exact else folder.finished_result().get(PREDICTION_BITS, 32)
        return cls(plan, fastest_form(load_export(folder), plan, bits, None), flips)

    def _window(self, images: np.ndarray) -> np.ndarray:
        """For images of the model's size."""
        with self._turn:
            return np.asarray(self.module.window(images))

    def _whole(self, images: np.ndarray) -> np.ndarray:
        with self._turn:
            return np.asarray(self.module.whole(images))

    def _averaged(self, function: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> np.ndarray:
        total: Any = 0
        for axes in self._flips:
            total += self.plan.example.unflipped(function(np.flip(images, axes)), axes)
        return np.asarray(total / len(self._flips))

    def takes_whole(self, size: Size) -> bool:
        return not self.plan.tiles_large_images or fits_in(size, self.plan.geometry.size)

    def batch(self, images: np.ndarray) -> np.ndarray:
        """For images of one size that `takes_whole`."""
        is_fitted = images.shape[1:-1] == self.plan.geometry.size
        function = self._window if is_fitted else self._whole
        return self._averaged(function, images.astype(np.float32))

    def strips(self, read: Callable[[Window], np.ndarray], size: Size) -> Iterator[tuple[Window, np.ndarray]]:
        """The outputs for one image, top to bottom."""
        if self.takes_whole(size):
            whole = Window.whole(size)
            yield whole, self.batch(read(whole)[None])[0]
        else:
            forward = functools.partial(self._averaged, self._window)
            yield from tiles.blend(read, size, self.plan.geometry.size, forward, self.replicas)

    def maps(self, rasters: Sequence[Raster], area: Window) -> Iterator[np.ndarray]:
        """The strips of an area of the rasters, at the scale at which the plan reads it."""
        read = functools.partial(read_image, rasters, area, plan=self.plan)
        return (strip for _, strip in self.strips(read, self.plan.size_as_read(area.size, rasters[0].spacing)))

    def outputs(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """The same at the area's own resolution, each with its window. A label's outputs are one strip."""
        whole = Window.whole(area.size)
        if not self.plan.dense:
            yield whole, next(self.maps(rasters, area))
            return
        size = self.plan.size_as_read(area.size, rasters[0].spacing)
        top = 0
        for strip in resampled_strips(self.maps(rasters, area), size, area.size):
            yield whole.strip(top, len(strip)), strip
            top += len(strip)

    def activated(self, outputs: np.ndarray) -> np.ndarray:
        """Probabilities, or values."""
        return activations.activated(outputs, self.plan)
