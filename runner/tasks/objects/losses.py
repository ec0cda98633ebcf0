"""The loss of the maps that objects are found in. Targets and outputs have the channels that `data/spec.py` names."""

from keras import ops

from runner.data.spec import CLASS, CLASS_LOGITS, CORE, EDGES, INSIDE
from runner.support.tensor import Tensor
from runner.tasks.shared.losses import cross_entropy

_BALANCE = 0.75  # at 1, every object would count the same whatever its size; at 0, every pixel
_MOST_WEIGHT = 5.0
_LEAST_WEIGHT_OF_SCORE = 0.25  # the background has 1, and would otherwise hold a large object's score down
_LARGEST_LOGARITHM = 10.0


def objects(
    targets: Tensor,
    outputs: Tensor,
    weight: Tensor,
    typical_side: float,
    box: float = 2.0,
    mask: float = 0.5,
    classes: float = 1.0,
) -> Tensor:
    """The score learns the core by the quality focal loss (Li et al., 2020), and the box learns its IoU."""
    # Channel by channel, as the gradient of a slice is as large as the whole.
    actual = ops.unstack(targets, axis=-1)
    given = ops.unstack(outputs, axis=-1)
    core = actual[CORE]
    is_on_object = core > 0
    edges = actual[EDGES]
    area = _area(edges)
    by_size = ops.minimum(ops.exp(_BALANCE * ops.log(typical_side**2 / area)), _MOST_WEIGHT)
    of_score = ops.where(is_on_object, ops.maximum(by_size, _LEAST_WEIGHT_OF_SCORE), 1.0)

    core_logit = given[CORE]
    loss = 4 * of_score * ops.square(core - ops.sigmoid(core_logit)) * _binary_cross_entropy(core, core_logit)
    loss += mask * of_score * _binary_cross_entropy(ops.cast(is_on_object, "float32"), given[INSIDE])

    predicted = [ops.exp(ops.minimum(logarithm, _LARGEST_LOGARITHM)) for logarithm in given[EDGES]]
    shared = _area(list(map(ops.minimum, edges, predicted)))
    of_object = box * -ops.log(shared / (area + _area(predicted) - shared) + 1e-6)
    if len(given[CLASS_LOGITS]) > 1:
        logits = ops.stack(given[CLASS_LOGITS], axis=-1)
        of_object += classes * cross_entropy(ops.cast(actual[CLASS], "int32"), logits, weight)
    return loss + core * by_size * of_object


def _area(edges: list[Tensor]) -> Tensor:
    left, top, right, bottom = edges
    return (left + right) * (top + bottom)


def _binary_cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - targets * logits
