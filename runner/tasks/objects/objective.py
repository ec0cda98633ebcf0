"""Training of the maps that objects are found in."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from runner.findings import refusal
from runner.support.tensor import Tensor
from runner.tasks.objective import Head, Loss, Objective

_FIRST_LOGIT = -4.0  # a new model finds nothing, so that the background does not rule its first steps


@dataclass(frozen=True)
class ObjectObjective(Objective):
    activation = "linear"
    losses = ("objects",)

    classes: int
    typical_side: float  # in the model's pixels

    def raw_outputs(self, x: Tensor, head: Head) -> Tensor:
        from runner.tasks.shared import raw_outputs

        if head.activation != "linear":
            message = f"the model ends in {head.activation}, and the maps of objects are logits and logarithms"
            raise refusal("model-head", message, "remove the last layer's activation")
        offsets = [_FIRST_LOGIT / 2, _FIRST_LOGIT, *[math.log(self.typical_side / 2)] * 4, *[0.0] * self.classes]
        return raw_outputs.shifted(x, offsets)

    def loss(self, name: str, args: dict[str, Any]) -> Loss:
        from runner.tasks.objects import losses

        return functools.partial(losses.objects, typical_side=self.typical_side, **args)
