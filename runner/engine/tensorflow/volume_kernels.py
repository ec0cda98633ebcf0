"""The gradient of a 3-D kernel from 2-D kernels. On a CPU, oneDNN's own takes a hundred times as long."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from runner.support.tensor import Tensor

Layer = Any


@contextlib.contextmanager
def by_planes(layers: Sequence[Layer]) -> Iterator[None]:
    """Only while a step is traced, so the model that is exported has stock layers."""
    plain = [layer for layer in layers if _is_plain(layer)]
    for layer in plain:
        vars(layer)["convolution_op"] = functools.partial(_convolve, strides=layer.strides)
    try:
        yield
    finally:
        for layer in plain:
            del vars(layer)["convolution_op"]


def _is_plain(layer: Layer) -> bool:
    if type(layer) is not keras.layers.Conv3D or "convolution_op" in vars(layer):
        return False
    is_dense = layer.groups == 1 and set(layer.dilation_rate) == {1}
    return is_dense and layer.padding == "same" and layer.data_format == "channels_last"


def _convolve(inputs: Tensor, kernel: Tensor, strides: Sequence[int]) -> Tensor:
    steps = [1, *strides, 1]

    @tf.custom_gradient
    def convolve(x: Tensor, weights: Tensor) -> Any:
        def gradients(slope: Tensor) -> tuple[Tensor, Tensor]:
            of_input = tf.raw_ops.Conv3DBackpropInputV2(
                input_sizes=x.shape, filter=weights, out_backprop=slope, strides=steps, padding="SAME"
            )
            return of_input, _kernel_gradient(x, slope, weights.shape, strides)

        return tf.nn.conv3d(x, weights, steps, "SAME"), gradients

    return convolve(inputs, tf.convert_to_tensor(kernel))


def _kernel_gradient(x: Tensor, slope: Tensor, shape: Any, strides: Sequence[int]) -> Tensor:
    """Each plane of the kernel is a 2-D kernel between the planes of the input and of the output."""
    reach = (slope.shape[1] - 1) * strides[0] + 1
    margin = max(reach + shape[0] - 1 - x.shape[1], 0)
    padded = tf.pad(x, [[0, 0], [margin // 2, margin - margin // 2], [0, 0], [0, 0], [0, 0]])
    planes = []
    for depth in range(shape[0]):
        inputs = padded[:, depth : depth + reach : strides[0]]
        planes.append(
            tf.raw_ops.Conv2DBackpropFilter(
                input=tf.reshape(inputs, (-1, *x.shape[2:])),
                filter_sizes=shape[1:],
                out_backprop=tf.reshape(slope, (-1, *slope.shape[2:])),
                strides=[1, *strides[1:], 1],
                padding="SAME",
            )
        )
    return tf.stack(planes)
