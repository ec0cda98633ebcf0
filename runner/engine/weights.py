"""A network's variables as flat vectors.

With one vector for all weights, the optimizer is a dozen ops, replicas exchange one tensor, and the Keras
model never has to know the strategy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Tensor = Any


class Packing:
    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self.variables = list(variables)
        self._sizes = [math.prod(variable.shape) for variable in self.variables]

    def read(self) -> np.ndarray:
        """The variables' values, and a spare zero, as devices dislike empty tensors."""
        return np.concatenate([*(np.ravel(each.numpy()) for each in self.variables), [0]], dtype=np.float32)

    def write(self, flat: np.ndarray) -> None:
        for variable, part in zip(self.variables, np.split(flat, np.cumsum(self._sizes, dtype=int)), strict=False):
            variable.assign(part.reshape(variable.shape))

    def unpack(self, flat: Tensor) -> list[Tensor]:
        parts = tf.split(flat, [*self._sizes, 1])
        return [tf.reshape(part, variable.shape) for part, variable in zip(parts, self.variables, strict=False)]

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        return tf.concat([*(tf.reshape(tf.cast(part, tf.float32), [-1]) for part in parts), tf.zeros(1)], 0)

    def spread(self, value_of: Callable[[keras.Variable], Tensor]) -> Tensor:
        """A vector that holds each variable's value at all of its places."""
        return self.pack(
            [tf.fill([size], value_of(each)) for each, size in zip(self.variables, self._sizes, strict=True)]
        )


class Variables:
    """`weights` are trained; `buffers`, such as batch norm's statistics, are only carried along."""

    def __init__(self, network: keras.Model) -> None:
        others = network.non_trainable_variables
        self.weights = Packing(network.trainable_variables)
        self.buffers = Packing([each for each in others if "float" in each.dtype])
        self.seeds = [each for each in others if each.name == "seed_generator_state"]
        self.fixed = [each for each in others if "float" not in each.dtype]

    def read(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights.read(), "buffers": self.buffers.read()}

    def write(self, values: dict[str, np.ndarray]) -> None:
        self.weights.write(values["weights"])
        self.buffers.write(values["buffers"])
