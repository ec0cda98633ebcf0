"""The arguments that built-in losses take. It needs no Keras."""

import math
from typing import NamedTuple


class Range(NamedTuple):
    low: float
    below: float = math.inf

    def holds(self, value: float) -> bool:
        return self.low <= value < self.below

    def __str__(self) -> str:
        if math.isinf(self.below):
            return f"from {self.low:g} up"
        return f"from {self.low:g} to below {self.below:g}"


# Outside these ranges a loss rewards wrong answers, or has no gradient.
LOSS_ARGUMENTS = {
    "cross_entropy": {"label_smoothing": Range(0, 1)},
    "focal": {"gamma": Range(0, 100)},
    "tversky": {"alpha": Range(0, 100), "beta": Range(1e-6, 100)},
    "huber": {"delta": Range(1e-6)},
    "objects": {"box": Range(1e-6), "mask": Range(1e-6), "classes": Range(1e-6)},
}
