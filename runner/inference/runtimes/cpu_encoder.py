"""Runs a transformer encoder on the CPU with onnxruntime."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
import xxhash
from PIL import Image

from runner.grid import Size, cell_counts, padded, rounded_up
from runner.inference.runtimes.token_cache import TokenCache
from runner.inference.runtimes.transformer_graph import INPUT, transformer_graph
from runner.plan.schema import Plan
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.support.environment import cores
from runner.version import __version__

_ONLY_ERRORS = 3


class CpuEncoder:
    """It gives what the network's `encoder` gives. With a cache, it sees each input only once."""

    def __init__(self, weights: Mapping[str, Any], plan: Plan, bits: int, cache: Cache | None = None) -> None:
        """`weights` are as `portable_weights` gives them."""
        self._weights = {name: np.asarray(values) for name, values in weights.items()}
        self._bits = bits
        self._is_dense = plan.dense
        self._model = plan.model
        self._size = plan.model.enlarged or plan.geometry.size
        self._patch = math.isqrt(len(self._weights["stem/kernel"]) // plan.channels)
        self._grid = cell_counts(self._size, (self._patch, self._patch))
        # The rounding to 8 bits is far coarser than float16's.
        self._dtype = np.dtype(np.float16 if bits == 8 else np.float32)
        self._tokens_of = self._encoded
        if cache:
            stored = TokenCache(cache, self._digest(), plan.tokens.shape(self._size), self._dtype)
            self._tokens_of = functools.partial(stored.get, make=self._encoded)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """One at a time, or in 8 bits an image's tokens would depend on the others in its batch."""
        return np.stack([self._tokens_of(image) for image in images])

    def _encoded(self, image: np.ndarray) -> np.ndarray:
        (tokens,) = self._session.run(None, {INPUT: self._patches(image)[None]})
        # Sets of bands × blocks × tokens × channels.
        tokens = tokens.reshape(-1, self._model.band_sets, *tokens.shape[1:]).swapaxes(0, 1)
        of_patches = tokens[:, :, -math.prod(self._grid) :]
        if self._is_dense:
            return np.moveaxis(of_patches, 2, 0).reshape(*self._grid, -1).astype(self._dtype)
        means = of_patches[:, -1:].mean(axis=2)
        return np.concatenate([tokens[:, :, 0], means], axis=1).ravel().astype(self._dtype)

    def _patches(self, image: np.ndarray) -> np.ndarray:
        if "mean" in self._weights:
            image = (image - self._weights["mean"]) / self._weights["std"]
        if self._model.enlarged:
            image = _enlarged(image, self._size)
        image = padded(image, rounded_up(self._size, self._patch), 0)
        rows, columns = self._grid
        patches = image.reshape(rows, self._patch, columns, -1).swapaxes(1, 2)
        return patches.reshape(rows * columns, -1)

    @functools.cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        graph = transformer_graph(self._weights, math.prod(self._grid), self._model, self._bits)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_ERRORS
        options.intra_op_num_threads = cores()
        # Its threads would keep the cores busy while TensorFlow needs them.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(weight) for weight in graph.weights.values()]
        options.add_external_initializers(list(graph.weights), values)
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(graph.model, options, providers=["CPUExecutionProvider"])

    def _digest(self) -> str:
        """Of all that an input's tokens depend on."""
        weights = {name: xxhash.xxh3_64_hexdigest(values.tobytes()) for name, values in self._weights.items()}
        runtime = (__version__, onnxruntime.__version__, self._bits)
        read = (self._is_dense, self._model.class_tokens, self._model.reads_middle)
        return digest(weights, self._size, read, runtime)


def _enlarged(image: np.ndarray, size: Size) -> np.ndarray:
    """As Keras's `Resizing` does it."""
    bands = [Image.fromarray(np.ascontiguousarray(band)) for band in np.moveaxis(image, -1, 0)]
    height, width = size
    return np.dstack([np.asarray(band.resize((width, height), Image.Resampling.BILINEAR)) for band in bands])
