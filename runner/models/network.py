"""Wraps a model so that every network looks the same from outside.

It takes the batch's image, channels last, and gives float32 logits, or values in the target's units. For several
targets it gives a mapping from their names to those.
"""

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterator

import keras
import numpy as np
from keras import layers, ops

from runner.data.spec import IMAGE, TOKENS, Batch
from runner.findings import JobError, refusal
from runner.grid import Size, as_size
from runner.models import MODELS, custom, volumes
from runner.models.encoders.contract import load_encoder
from runner.models.seeds import seeded
from runner.models.weights import counting_afresh
from runner.plan.schema import Plan
from runner.support.tensor import Tensor
from runner.tasks.objective import Head

Margins = tuple[tuple[int, int], ...]  # before and after each axis of the grid
LONE_IMAGE = "is_lone_image"  # names that test in a graph, so that a converter can turn it off
_PADDING = {2: layers.ZeroPadding2D, 3: layers.ZeroPadding3D}
_CROPPING = {2: layers.Cropping2D, 3: layers.Cropping3D}
_CUSTOM_STRIDES = (1, 8, 16, 32, 64)


def build_network(plan: Plan, inspect: custom.Inspect) -> tuple[keras.Model, Head]:
    """The network with its initial weights, and how the model itself ends."""
    if plan.model.kind == "custom":
        return _custom_network(plan, inspect)
    kind = MODELS[plan.model.kind]
    if plan.model.version > kind.version:
        message = f"version {plan.model.version} of model={plan.model.kind} is of a newer release"
        raise refusal("run-format", message, "upgrade this package")
    if plan.model.by_slices:
        of_slice, head = build_network(plan.of_one_slice(), inspect)
        return volumes.by_slices(of_slice, plan.input_shape), head
    build = volumes.build if plan.has_volumes and kind.has_volume_form else importlib.import_module(kind.module).build
    if plan.model.has_tokens:
        return _on_tokens(build, plan), Head()

    def body(x: Tensor) -> tuple[Tensor, Head]:
        return build(x, plan.example.output_channels, plan.model), Head()

    strides = plan.model.strides
    return _wrap(body, as_size(np.prod(strides, axis=0)) if strides else 2**plan.model.depth, plan)


def _custom_network(plan: Plan, inspect: custom.Inspect) -> tuple[keras.Model, Head]:
    """A custom model does not tell its stride. If the size as it is fails, try it padded."""
    stride_by_margins = {_margins(plan.geometry.size, stride, plan): stride for stride in _CUSTOM_STRIDES}
    errors = []
    for stride in stride_by_margins.values():
        try:
            return _wrap(lambda x: custom.call_builder(x, plan, inspect), stride, plan)
        except JobError as error:
            errors.append(error)
    raise errors[0]


@counting_afresh()
def _wrap(body: Callable[[Tensor], tuple[Tensor, Head]], stride: int | Size, plan: Plan) -> tuple[keras.Model, Head]:
    inputs = keras.Input(plan.input_shape, name="image")
    margins = _margins(plan.geometry.size, stride, plan)
    with _keras_settings(plan):
        x, head = body(_entering(inputs, margins, plan))
    return keras.Model(inputs, _leaving(x, inputs, head, margins, plan), name="network"), head


def _margins(size: Size, stride: int | Size, plan: Plan) -> Margins:
    """An output on the grid has the input's size only if the model's stride divides that."""
    if not plan.dense:
        stride = 1
    return tuple((0, margin) for margin in np.mod(np.negative(size), stride).tolist())


def _entering(x: Tensor, margins: Margins, plan: Plan) -> Tensor:
    rank = len(margins)
    if np.any(margins):
        x = _PADDING[rank](margins, data_format="channels_last", name="to_stride")(x)
    if plan.layout == "channels_first":
        x = layers.Permute((rank + 1, *range(1, rank + 1)), name="channels_first")(x)
    return x


def _leaving(x: Tensor, image: Tensor, head: Head, margins: Margins, plan: Plan) -> Tensor:
    """A model gives the channels of all targets in their order, or a mapping from their names to those."""
    spec = plan.example
    if isinstance(x, dict):
        axis = 1 if plan.layout == "channels_first" else -1
        x = layers.Concatenate(axis, dtype="float32", name="all_outputs")([x[name] for name in spec.targets])
    x = layers.Activation("linear", dtype="float32", name="as_float32")(x)
    rank = len(x.shape) - 2
    if plan.layout == "channels_first" and rank:
        x = layers.Permute((*range(2, rank + 2), 1), dtype="float32", name="channels_last")(x)
    if np.any(margins):
        x = _CROPPING[rank](margins, data_format="channels_last", dtype="float32", name="from_stride")(x)
    if plan.model.residual:
        x = layers.Add(dtype="float32", name="residual")([x, image])

    parts = plan.parts
    outputs = {name: parts[name].objective.raw_outputs(part, head) for name, part in spec.split_outputs(x).items()}
    return outputs if len(outputs) > 1 else outputs[spec.main]


@counting_afresh()
def _on_tokens(build: Callable[..., Tensor], plan: Plan) -> keras.Model:
    """An `encoder` and a `decoder`, which can also run apart."""
    image = keras.Input(plan.input_shape, name="image")
    size = plan.geometry.size
    # A decoder that trains on crops takes any size.
    sides: list[int | None]
    if plan.geometry.crop:
        sides = [None] * len(size)
    else:
        margins = _margins(size, plan.model.token_stride, plan)
        sides = [side + after for side, (_, after) in zip(size, margins, strict=True)]

    with _keras_settings(plan):
        encoder = load_encoder(plan.model).build(plan.input_shape, plan.model, plan.dense)
        if plan.model.standardizes:
            encoder = _standardizing(encoder, plan)

        if plan.layout == "channels_first":
            pixels = keras.Input((plan.channels, *sides))
        else:
            pixels = keras.Input((*sides, plan.channels))
        *grid, width = plan.tokens.shape(size)
        if plan.geometry.crop:
            tokens = keras.Input((None, None, width))
        else:
            tokens = keras.Input((*grid, width))

        x = tokens
        if grid and plan.layout == "channels_first":
            x = layers.Permute((3, 1, 2))(tokens)
        inputs = [tokens, pixels] if plan.model.sees_pixels else [tokens]
        outputs = build(pixels, plan.example.output_channels, plan.model, x)
        decoder = keras.Model(inputs, outputs, name="decoder")
    return keras.Model(image, _decoded(decoder, encoder(image), image, plan), name="network")


def _standardizing(encoder: keras.Model, plan: Plan) -> keras.Model:
    """The same layers under the same names, behind one that brings each band to the scale that they know."""
    std = np.array(plan.scaling.std)
    variance = np.where(std > 0, std, 1) ** 2
    image = keras.Input(plan.input_shape)
    norm = layers.Normalization(axis=-1, mean=list(plan.scaling.mean), variance=variance.tolist(), dtype="float32")
    return keras.Model(image, encoder.call(norm(image)), name="encoder")


def _decoded(decoder: keras.Model, tokens: Tensor, image: Tensor, plan: Plan) -> Tensor:
    margins = _margins(image.shape[1:-1], plan.model.token_stride, plan)
    with _keras_settings(plan):
        inputs = [tokens]
        if plan.model.sees_pixels:
            inputs.append(_entering(image, margins, plan))
        x = decoder(inputs)
    return _leaving(x, image, Head(), margins, plan)


def after_encoder(network: keras.Model, plan: Plan, size: Size) -> keras.Model:
    """The rest of a network on tokens, with the same weights, for images of this size. It takes `decoder_inputs`."""
    tokens = keras.Input(plan.tokens.shape(size))
    image = keras.Input((*size, plan.channels))
    outputs = _decoded(network.get_layer("decoder"), tokens, image, plan)
    return keras.Model(decoder_inputs(tokens, image, plan), outputs, name="network")


def inputs_in(batch: Batch, plan: Plan) -> Tensor:
    """What the network takes, or on stored tokens the rest of it."""
    if TOKENS in batch:
        return decoder_inputs(batch[TOKENS], batch[IMAGE], plan)
    return batch[IMAGE]


def named_outputs(outputs: Tensor, plan: Plan) -> dict[str, Tensor]:
    return outputs if isinstance(outputs, dict) else {plan.example.main: outputs}


def joined_outputs(outputs: Tensor, plan: Plan) -> Tensor:
    """As `ExampleSpec.split_outputs` takes them."""
    if not isinstance(outputs, dict):
        return outputs
    return ops.concatenate([outputs[name] for name in plan.example.targets], axis=-1)


def decoder_inputs(tokens: Tensor, images: Tensor, plan: Plan) -> Tensor:
    return [tokens, images] if plan.model.sees_pixels else tokens


@contextlib.contextmanager
def _keras_settings(plan: Plan) -> Iterator[None]:
    """Keras reads layout and precision from global settings, which a notebook must get back unchanged."""
    layout = keras.config.image_data_format()
    policy = keras.config.dtype_policy()
    keras.config.set_image_data_format(plan.layout)
    keras.config.set_dtype_policy(plan.precision)
    try:
        with seeded(plan.seed), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what Keras warns of here, the checks refuse
            yield
    finally:
        keras.config.set_image_data_format(layout)
        keras.config.set_dtype_policy(policy)


def call_on_cpu(network: keras.Model, inputs: Tensor, training: bool) -> Tensor:
    """Runs a lone image twice, with the same result.

    For a batch of one and kernels that are variables, oneDNN can fall back to its reference convolution,
    which is 300 times slower.
    """
    first = keras.tree.flatten(inputs)[0]
    if first.shape[0] not in (1, None):
        return network(inputs, training=training)
    count = first.shape[0] or ops.shape(first)[0]
    # In an exported model the count is a tensor, so this cannot be an `if`.
    with keras.name_scope(LONE_IMAGE):
        if first.shape[0] is None:
            copies = ops.cast(ops.equal(count, 1), "int32")
        else:
            copies = 1
    padded = keras.tree.map_structure(lambda batch: ops.concatenate([batch, batch[:copies]]), inputs)
    return keras.tree.map_structure(lambda output: output[:count], network(padded, training=training))


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Also those inside sub-models and custom layers, which no public Keras call lists."""
    return list(model._flatten_layers())


def encoder_of(network: keras.Model) -> keras.Layer | None:
    for layer in all_layers(network):
        if layer.name == "encoder":
            return layer
    return None
