"""From however a model ends to the raw outputs that a loss takes. `x` is float32, channels last."""

from collections.abc import Sequence

import numpy as np
from keras import layers, ops

from runner.findings import refusal
from runner.support.tensor import Tensor
from runner.tasks.objective import Head

_TINY = 1e-30
_REMOVE_IT = "remove the last layer's activation"


def class_logits(x: Tensor, head: Head) -> Tensor:
    """Probabilities go back to logits, so that no softmax is applied twice."""
    if head.activation == "linear":
        return x
    _check_gives_probabilities(head, ("softmax", "sigmoid"))
    if head.activation == "softmax":
        return ops.log(x + _TINY)
    if x.shape[-1] == 1:
        return ops.log(layers.Concatenate(dtype="float32")([1 - x, x]) + _TINY)
    return _inverse_sigmoid(x)


def independent_logits(x: Tensor, head: Head) -> Tensor:
    """For classes that do not exclude one another."""
    if head.activation == "linear":
        return x
    if head.activation == "softmax":
        message = "the model ends in a softmax, which lets an image have only one class"
        raise refusal("model-head", message, f"{_REMOVE_IT}, or make it a sigmoid")
    _check_gives_probabilities(head, ("sigmoid",))
    return _inverse_sigmoid(x)


def _inverse_sigmoid(x: Tensor) -> Tensor:
    return ops.log(x + _TINY) - ops.log(1 - x + 1e-7)


def _check_gives_probabilities(head: Head, activations: tuple[str, ...]) -> None:
    if head.activation not in activations:
        message = f"the model ends in {head.activation}, which gives neither logits nor probabilities"
        raise refusal("model-head", message, _REMOVE_IT)
    if head.dtype != "float32":
        message = f"the model's {head.activation} runs in {head.dtype}, where wrong answers lose their gradient"
        raise refusal("model-head", message, f"set device.precision=float32, or {_REMOVE_IT}")


def shifted(x: Tensor, offsets: list[float]) -> Tensor:
    return layers.Rescaling(1.0, offsets, dtype="float32")(x)


def in_target_units(
    x: Tensor, head: Head, mean: Sequence[float], std: Sequence[float], span: tuple[float, float]
) -> Tensor:
    """An unbounded head works at unit scale, whether targets are in microns or kilometres."""
    low, high = span
    if head.activation == "softmax" or low < head.low or high > head.high:
        message = f"the model's {head.activation} cannot reach the targets, which run from {low:g} to {high:g}"
        raise refusal("model-head", message, _REMOVE_IT)
    if head.activation == "linear":
        return layers.Rescaling(list(std), list(mean), dtype="float32")(x)
    if head.activation in ("relu", "softplus"):
        return layers.Rescaling(np.hypot(std, mean).tolist(), dtype="float32")(x)
    return x
