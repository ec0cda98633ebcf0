"""Adam, AdamW and SGD as pure functions of flat vectors, with Keras's formulas.

Keras's own optimizers refuse `stateless_apply` on TensorFlow, and a step with variables in it cannot be
compiled for a TPU that is not there.
"""

import math

from keras import ops

from runner.plan.sections import Optimizer
from runner.support.tensor import Tensor

_SECOND_DECAY = 0.999
_EPSILON = 1e-7


def slot_names(optimizer: Optimizer) -> tuple[str, ...]:
    return ("velocity",) if optimizer.kind == "sgd" else ("first_moment", "second_moment")


def learning_rate(optimizer: Optimizer, step: Tensor, total_steps: int) -> Tensor:
    """The rate of the update that follows `step` finished ones."""
    step = ops.cast(step, "float32")
    rate = optimizer.lr * ops.minimum((step + 1) / max(optimizer.warmup, 1), 1.0)
    if optimizer.schedule == "constant":
        return rate
    done = ops.clip((step - optimizer.warmup) / max(total_steps - optimizer.warmup, 1), 0.0, 1.0)
    return rate * (1 + ops.cos(math.pi * done)) / 2


def clipped(gradient: Tensor, norm: float | None) -> Tensor:
    if norm is None:
        return gradient
    return gradient * (norm / ops.maximum(ops.sqrt(ops.sum(ops.square(gradient))), norm))


def update(
    optimizer: Optimizer, slots: dict[str, Tensor], gradient: Tensor, rate: Tensor, count: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """The change to the weights, and the new slots. `count` is how many updates there are with this one."""
    if optimizer.kind == "sgd":
        velocity = optimizer.momentum * slots["velocity"] - rate * gradient
        return velocity, {"velocity": velocity}
    first = slots["first_moment"] + (gradient - slots["first_moment"]) * (1 - optimizer.momentum)
    second = slots["second_moment"] + (ops.square(gradient) - slots["second_moment"]) * (1 - _SECOND_DECAY)
    size = rate * ops.sqrt(1 - ops.power(_SECOND_DECAY, count)) / (1 - ops.power(optimizer.momentum, count))
    return -size * first / (ops.sqrt(second) + _EPSILON), {"first_moment": first, "second_moment": second}
