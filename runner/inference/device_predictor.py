"""Runs a model on an engine's devices, in place of its export."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.opener import Opener
from runner.data.sample import Sample
from runner.engine.forward import Forward
from runner.grid import Window, smaller_sides
from runner.inference import tiles
from runner.inference.export.serving_module import at_own_size, fitted
from runner.inference.predictor import Predictor
from runner.inference.shared_batches import SharedBatches
from runner.io.raster import BadFile, ReadOptions
from runner.pipeline.examples import read_image
from runner.pipeline.preprocess import preprocess
from runner.pipeline.resizer import pad
from runner.plan.schema import Plan
from runner.support.tensor import Tensor

_SAMPLES_COMPARED = 4
_LARGEST_DIFFERENCE = 0.01  # as a share of the largest output. A GPU multiplies float32 with ten bits of mantissa


class DevicePredictor(Predictor):
    """The host resizes and normalises with the export's own code. The devices see batches of one shape."""

    is_on_devices = True

    def __init__(self, plan: Plan, forward: Forward, flips: bool = False) -> None:
        super().__init__(plan, None, flips)
        self.replicas = forward.replicas
        rows_on_each = min(tiles.batch_size(plan.geometry.size), plan.pass_size // plan.replicas)
        self._batches = SharedBatches(forward, forward.replicas * rows_on_each)
        self._inputs = self._traced(self._inputs_of, plan.geometry.size)
        self._fitted_inputs = self._traced(self._fitted_inputs_of, (None,) * plan.geometry.rank)

    def _traced(self, function: Any, size: Sequence[int | None]) -> Any:
        signature = [tf.TensorSpec((None, *size, len(self.plan.bands.selected)))]
        return tf.function(function, input_signature=signature, autograph=False)

    def _inputs_of(self, images: Tensor) -> Tensor:
        return preprocess(images, self.plan)

    def _fitted_inputs_of(self, images: Tensor) -> Tensor:
        fit = fitted(images, self.plan)
        return fit._replace(windows=preprocess(fit.windows, self.plan))

    def _window(self, images: np.ndarray) -> np.ndarray:
        return self._batches(self._inputs(images).numpy())

    def _whole(self, images: np.ndarray) -> np.ndarray:
        if self.plan.tiles_large_images:  # these fit in one window
            outputs = self._window(pad(images, self.plan.geometry.size))
            return outputs[:, *Window.whole(images.shape[1:-1]).slices]
        fit = self._fitted_inputs(images)
        return np.asarray(at_own_size(self._batches(fit.windows.numpy()), fit))

    def compile(self) -> None:
        """Raises whatever keeps the devices from running the model."""
        self._batches(np.zeros((1, *self.plan.input_shape), np.float32))

    def agrees_with(self, export: Predictor, samples: Sequence[Sample], options: ReadOptions) -> bool:
        """On a few of the samples, from all over them."""
        stride = max(1, len(samples) // _SAMPLES_COMPARED)
        with Opener(options) as opener:
            for sample in samples[::stride][:_SAMPLES_COMPARED]:
                with contextlib.suppress(BadFile):  # which is reported when its turn comes
                    images = self._compared_pixels(sample, opener)[None]
                    expected = export.batch(images)
                    tolerance = _LARGEST_DIFFERENCE * np.abs(np.nan_to_num(expected)).max()
                    if not np.allclose(self.batch(images), expected, rtol=0, atol=tolerance, equal_nan=True):
                        return False
        return True

    def _compared_pixels(self, sample: Sample, opener: Opener) -> np.ndarray:
        """Of a scene, its first window."""
        rasters, _ = opener.open(sample)
        area = sample.window or rasters[0].whole
        size = self.plan.size_as_read(area.size, rasters[0].spacing)
        if not self.takes_whole(size):
            size = smaller_sides(size, self.plan.geometry.size)
        return read_image(rasters, area, Window.whole(size), self.plan)
