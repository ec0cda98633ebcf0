"""Batch norm in training as one kernel. Keras takes a dozen passes over the activations, and only XLA joins them."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from runner.support.tensor import Tensor

Layer = Any


@contextlib.contextmanager
def fusing(layers: Sequence[Layer]) -> Iterator[None]:
    """Only while a step is traced, so the model that is exported has stock layers."""
    plain = [layer for layer in layers if _is_plain(layer)]
    for layer in plain:
        vars(layer)["call"] = functools.partial(_call, layer)
    try:
        yield
    finally:
        for layer in plain:
            del vars(layer)["call"]


def _is_plain(layer: Layer) -> bool:
    if type(layer) is not keras.layers.BatchNormalization:
        return False
    has_extras = layer.synchronized or getattr(layer, "renorm", False) or vars(layer).keys() & {"call", "_moments"}
    return layer.scale and layer.center and not has_extras


def _call(layer: Layer, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
    is_channels_last = inputs.shape.rank in (4, 5) and layer.axis in (-1, inputs.shape.rank - 1)
    fits = inputs.dtype == tf.float32 and is_channels_last and inputs.shape.is_fully_defined()
    if not (training and layer.trainable and fits and mask is None):
        return type(layer).call(layer, inputs, training, mask)
    outputs, mean, unbiased, *_ = tf.raw_ops.FusedBatchNormV3(
        x=tf.reshape(inputs, (-1, *inputs.shape[-3:])),  # the planes of a volume are more images
        scale=tf.convert_to_tensor(layer.gamma),
        offset=tf.convert_to_tensor(layer.beta),
        mean=tf.zeros(0),
        variance=tf.zeros(0),
        epsilon=layer.epsilon,
    )
    count = math.prod(inputs.shape[:-1])
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, unbiased * ((count - 1) / count))):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return tf.reshape(outputs, inputs.shape)
