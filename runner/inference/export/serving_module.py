"""The exported model: raw pixels of any size in, probabilities, values or objects out. It needs only TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.inference import tiles
from runner.inference.export import object_graph, volume_graph
from runner.inference.export.formats import OUTPUTS
from runner.io.raster import LARGEST_VALUE
from runner.models.encoders.transformer import portable_weights
from runner.models.network import after_encoder, call_on_cpu, decoder_inputs, joined_outputs
from runner.pipeline.preprocess import preprocess
from runner.pipeline.resizer import NAN, USUAL, Resizer, cropped, pad, resize, zoomed_size
from runner.plan.schema import Plan
from runner.support.tensor import Tensor
from runner.tasks.objects.writer import ObjectWriter

# Keras's own would run on JAX in a process that has it as its backend, and compile for every size of image.
_ACTIVATIONS = {"softmax": tf.nn.softmax, "sigmoid": tf.sigmoid, "linear": tf.identity}


class Fitted(NamedTuple):
    """Images that are resized and padded to the model's input."""

    windows: Tensor
    size: Tensor  # before resizing
    scaled: Tensor  # before padding


def serving_module(network: keras.Model, plan: Plan) -> Any:
    """Has `serve(raw)`, and for the runner's own use `window(x)` and `whole(x)`, which give logits.

    A model on tokens also has the parts of `window`: `preprocess(x)`, `encoder_weights` and `decode(tokens, x)`.
    """
    selected = len(plan.bands.selected)
    any_size = (None,) * plan.geometry.rank
    decoder = None
    if plan.model.has_tokens and not plan.model.by_slices:
        decoder = after_encoder(network, plan.on_host(), plan.geometry.size)

    def function(body: Any, *shape: int | None) -> Any:
        signature = [tf.TensorSpec((None, *shape), name="images")]
        return tf.function(body, input_signature=signature, autograph=False)

    def decode(tokens: Tensor, x: Tensor) -> Tensor:
        assert decoder
        return joined_outputs(decoder(decoder_inputs(tokens, x, plan), training=False), plan)

    def one_window(images: Tensor) -> Tensor:
        x = preprocess(images, plan)
        if decoder is None:
            return joined_outputs(call_on_cpu(network, x, training=False), plan)
        # The encoder has no convolution, and need not run a lone image twice.
        tokens = network.get_layer("encoder")(x, training=False)
        return joined_outputs(call_on_cpu(decoder, decoder_inputs(tokens, x, plan), training=False), plan)

    def whole(images: Tensor) -> Tensor:
        return at_any_size(images, window, plan, USUAL)

    def serve(*inputs: Tensor) -> Tensor:
        return from_raw_pixels(inputs, whole_image, plan, USUAL)

    window = function(one_window, *plan.geometry.size, selected)
    whole_image = function(whole, *any_size, selected)

    root = tf.Module()
    root.weights = [variable.value for variable in network.variables]
    for name, values in plan.main.writer.constants().items():
        setattr(root, name, tf.Variable(values, trainable=False))
    root.band_names = tf.Variable(plan.bands.names, trainable=False)
    if plan.geometry.spacing:
        root.spacing = tf.Variable(plan.geometry.spacing, trainable=False)
    root.window = window
    root.whole = whole_image
    root.serve = root.__call__ = tf.function(serve, input_signature=input_specs(plan), autograph=False)
    if decoder is not None:
        root.preprocess = function(lambda images: preprocess(images, plan), *plan.geometry.size, selected)
        root.encoder_weights = _as_variables(portable_weights(network.get_layer("encoder")))
        shapes = (plan.tokens.shape(plan.geometry.size), plan.input_shape)
        signature = [tf.TensorSpec((None, *shape)) for shape in shapes]
        root.decode = tf.function(decode, input_signature=signature, autograph=False)
    return root


def _as_variables(weights: dict[str, Any]) -> dict[str, tf.Variable]:
    """Those that are variables already are saved only once."""
    variables = {}
    for name, values in weights.items():
        variables[name] = tf.Variable(values, trainable=False) if isinstance(values, np.ndarray) else values
    return variables


def input_specs(plan: Plan) -> list[tf.TensorSpec]:
    """Images differ in their number of objects, so such a model takes one at a time."""
    any_size = (None,) * plan.geometry.rank
    images = tf.TensorSpec((1 if plan.finds_objects else None, *any_size, plan.bands.channels), name="images")
    return [images, tf.TensorSpec((3,), name="spacing")] if plan.geometry.spacing else [images]


def from_raw_pixels(
    inputs: Sequence[Tensor], whole: Callable[[Tensor], Tensor], plan: Plan, resizer: Resizer
) -> Tensor:
    """For objects it gives a mapping, in which OUTPUTS are the raw maps at the model's scale."""
    pixels = _selected_bands(inputs[0], plan)
    if plan.has_volumes:
        return activated(_of_volumes(pixels, inputs[1] if len(inputs) > 1 else None, whole, plan), plan)
    writer = plan.main.writer
    if not isinstance(writer, ObjectWriter):
        return activated(whole(pixels), plan)
    size = tf.shape(pixels)[1:3]
    geometry = plan.geometry
    if geometry.zoom != 1:
        pixels = _at_size(pixels, zoomed_size(size, geometry), plan, resizer)
    elif not geometry.keeps_scale:
        pixels = _at_size(pixels, resizer.scaled_size(size, geometry), plan, resizer)
    maps = whole(tf.ensure_shape(pixels, (1, None, None, len(plan.bands.selected))))
    return {OUTPUTS: maps} | object_graph.decoded(maps[0], size, writer)


def _of_volumes(volumes: Tensor, spacing: Tensor | None, whole: Callable[[Tensor], Tensor], plan: Plan) -> Tensor:
    size = tf.shape(volumes)[1:4]
    scaled = volume_graph.size_as_read(size, spacing, plan)
    outputs = whole(volume_graph.resampled(volume_graph.standardized(volumes, plan), scaled))
    return volume_graph.resampled(outputs, size) if plan.dense else outputs


def _at_size(images: Tensor, size: Tensor, plan: Plan, resizer: Resizer) -> Tensor:
    whole_numbers = plan.bands.dtype.kind != "f"
    has_it = tf.reduce_all(tf.shape(images)[1:3] == size)
    return tf.cond(has_it, lambda: images, lambda: resize(images, size, whole_numbers, resizer))


def activated(outputs: Tensor, plan: Plan) -> Tensor:
    """Probabilities, or values."""
    parts = plan.parts
    results = []
    for name, output in plan.example.split_outputs(outputs).items():
        activation = parts[name].objective.activation
        function = _ACTIVATIONS.get(activation) or keras.activations.get(activation)
        results.append(function(output))
    if len(results) == 1:
        return results[0]
    return tf.concat(results, axis=-1)


def at_any_size(images: Tensor, window: Any, plan: Plan, resizer: Resizer) -> Tensor:
    if plan.tiles_large_images:
        result = _tiled(images, window, plan)
    elif plan.scales_on_reading:
        result = window(tf.ensure_shape(images, _window_shape(plan)))
    else:
        result = _resized(images, window, plan, resizer)
    any_size = (None,) * plan.geometry.rank
    return tf.ensure_shape(result, (None, *plan.example.output_shape(any_size)))


def _selected_bands(images: Tensor, plan: Plan) -> Tensor:
    nodata = _nodata_of_selected_bands(plan)
    images = tf.gather(_without_clear_pixels(images, plan), plan.bands.selected, axis=-1)
    is_present = (tf.abs(images) <= LARGEST_VALUE) & tf.not_equal(images, nodata)
    return tf.where(is_present, images, NAN)


def _nodata_of_selected_bands(plan: Plan) -> np.ndarray:
    """In float32, with NaN for a band that has none."""
    bands = plan.bands
    by_band = []
    for layer in bands.layers:
        nodata = layer.nodata if bands.nodata is None else bands.nodata
        if nodata is None:
            nodata = np.nan
        by_band += [nodata] * layer.channels
    selected = np.array([by_band[band] for band in bands.selected])
    return selected.clip(-3.4e38, 3.4e38).astype(np.float32)


def _without_clear_pixels(images: Tensor, plan: Plan) -> Tensor:
    layers = plan.bands.layers
    if not any(layer.outlined for layer in layers):
        return images
    by_layer = tf.split(images, [layer.channels for layer in layers], axis=-1)
    parts = []
    for pixels, layer in zip(by_layer, layers, strict=True):
        if layer.outlined:
            is_clear = pixels[..., -1:] == 0
            pixels = tf.where(is_clear, NAN, pixels)
        parts.append(pixels)
    return tf.concat(parts, -1)


def _resized(images: Tensor, window: Any, plan: Plan, resizer: Resizer) -> Tensor:
    fit = fitted(images, plan, resizer)
    return at_own_size(window(fit.windows), fit)


def fitted(images: Tensor, plan: Plan, resizer: Resizer = USUAL) -> Fitted:
    geometry = plan.geometry
    images = cropped(images, geometry)
    size = tf.shape(images)[1:3]
    if geometry.fit == "pad":  # a classifier cannot tile what is larger than it has seen
        geometry = geometry.model_copy(update={"fit": "letterbox"})
    scaled = resizer.scaled_size(size, geometry)
    resized = _at_size(images, scaled, plan, resizer)
    return Fitted(tf.ensure_shape(pad(resized, geometry.size), _window_shape(plan)), size, scaled)


def at_own_size(outputs: Tensor, fit: Fitted) -> Tensor:
    if len(outputs.shape) > 2:
        return tf.image.resize(outputs[:, : fit.scaled[0], : fit.scaled[1]], fit.size)
    return outputs


def _tiled(images: Tensor, window: Any, plan: Plan) -> Tensor:
    """`tiles.blend` as a graph, for images that fit in memory."""
    side = plan.geometry.size
    axes = range(len(side))
    size = tf.shape(images)[1 : 1 + len(side)]
    padded = pad(images, side)
    last = tf.shape(padded)[1 : 1 + len(side)] - side
    strides = tf.constant([tiles.stride(length) for length in side])
    counts = (last + strides - 1) // strides + 1  # ONNX would round a negative quotient the other way
    weight = tiles.taper(side)[None]

    def corner_of(index: Tensor) -> Tensor:
        places = []
        for axis in reversed(axes[1:]):
            places.append(index % counts[axis])
            index //= counts[axis]
        return tf.minimum(tf.stack([index, *reversed(places)]) * strides, last)

    def add_window(index: Tensor, total: Tensor, cover: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        corner = corner_of(index)
        start = [corner[axis] for axis in axes]
        piece = tf.slice(padded, [0, *start, 0], [-1, *side, -1])
        output = window(tf.ensure_shape(piece, _window_shape(plan)))
        margins = [[corner[axis], last[axis] - corner[axis]] for axis in axes]
        around = [[0, 0], *margins, [0, 0]]
        return index + 1, total + tf.pad(output * weight, around), cover + tf.pad(weight, around)

    def has_more(index: Tensor, *_: Tensor) -> Tensor:
        return index < tf.reduce_prod(counts)

    zero = tf.zeros((1,) * weight.ndim)
    any_shape = tf.TensorShape([None] * weight.ndim)
    shapes = (tf.TensorShape(()), any_shape, any_shape)
    _, total, cover = tf.while_loop(has_more, add_window, (0, zero, zero), shapes, parallel_iterations=1)
    blended = total / cover
    unpadded = [slice(None, size[axis]) for axis in axes]
    return blended[:, *unpadded]


def _window_shape(plan: Plan) -> tuple[int | None, ...]:
    return (None, *plan.geometry.size, len(plan.bands.selected))
