"""An exported model whose encoder runs in onnxruntime, and the rest in TensorFlow."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from runner.grid import Size, Window, as_size
from runner.inference.export.serving_module import at_own_size, fitted
from runner.pipeline.resizer import pad
from runner.plan.schema import Plan
from runner.support.cache import Cache
from runner.support.tensor import Tensor


def fastest_form(module: Any, plan: Plan, bits: int, cache: Cache | None = None) -> Any:
    """Only a transformer on the CPU gains. An export without `encoder_weights` cannot be taken apart."""
    if hasattr(module, "encoder_weights") and not tf.config.get_visible_devices("GPU"):
        return SplitModule(module, plan, bits, cache)
    return module


class SplitModule:
    """It has the `window` and `whole` of `serving_module`."""

    def __init__(self, module: Any, plan: Plan, bits: int, cache: Cache | None) -> None:
        from runner.inference.runtimes.cpu_encoder import CpuEncoder

        self._module = module
        self._plan = plan
        self.bits = bits
        self._encoder = CpuEncoder(module.encoder_weights, plan, bits, cache)
        # With constant kernels, oneDNN is fast on a lone image too, and batch norm is folded into them.
        self._decode = convert_variables_to_constants_v2(module.decode.get_concrete_function())
        any_size = tf.TensorSpec((None, None, None, len(plan.bands.selected)))
        self._fitted = tf.function(lambda images: fitted(images, plan), input_signature=[any_size], autograph=False)

    def window(self, images: Tensor) -> Tensor:
        x = self._module.preprocess(images)
        tokens = self._encoder(x.numpy())
        (outputs,) = tf.nest.flatten(self._decode(tf.constant(tokens.astype(np.float32, copy=False)), x))
        return outputs

    def whole(self, images: Tensor) -> Tensor:
        if self._plan.tiles_large_images:  # these fit in one window
            outputs = self.window(pad(images, self._plan.geometry.size))
            return outputs[:, *Window.whole(tuple(images.shape[1:-1])).slices]
        fit = self._fitted(images)
        return at_own_size(self.window(fit.windows), fit)

    def tokens(self, images: np.ndarray) -> np.ndarray:
        """Of a batch of the model's size."""
        return self._encoder(self._module.preprocess(images).numpy())

    def tokens_of_whole(self, image: np.ndarray) -> tuple[np.ndarray, Size]:
        """Of one image that is fitted to the model, with the size that it has there before it is padded."""
        fit = self._fitted(image[None].astype(np.float32))
        return self.tokens(fit.windows)[0], as_size(np.asarray(fit.scaled))
