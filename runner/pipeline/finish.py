"""The last stage of a batch, on the host or in the step: light, normalising, and weights in place of gaps."""

import numpy as np

from runner.data.spec import IMAGE, TOKENS, Batch, Field, weight_of
from runner.pipeline.augment import boxes, photometric
from runner.pipeline.augment.draw_table import ERASING_DRAWS, MIXING_DRAWS, Draws
from runner.pipeline.normalize import normalized
from runner.pipeline.ops import Ops
from runner.plan.schema import Plan
from runner.support.tensor import Tensor

IS_REAL = "is_real"  # in a batch that is not finished: false for the copies that fill it


def finished(batch: Batch, plan: Plan, training: bool, ops: Ops) -> Batch:
    """As `Plan.batch_layout` describes it. Any moves and transforms have been made."""
    if training:
        lighting = photometric.lighting(Draws.of(batch, ops), plan.augment)
        image = photometric.degraded(normalized(batch[IMAGE], plan, ops, lighting), batch, plan, ops)
        if plan.augment.erase:
            image = boxes.erased(image, batch[ERASING_DRAWS], plan, ops)
    else:
        image = normalized(batch[IMAGE], plan, ops)

    result = {IMAGE: image}
    if TOKENS in batch:
        result[TOKENS] = ops.cast(batch[TOKENS], "float32")
    for name, field in plan.example.targets.items():
        result[name], is_valid = _filled(batch[name], field, ops)
        grid = (1,) * (len(is_valid.shape) - 1)
        result[weight_of(name)] = ops.cast(is_valid & ops.reshape(batch[IS_REAL], (-1, *grid)), "float32")
    if training and plan.augment.mixes:
        return boxes.mixed(result, batch[MIXING_DRAWS], plan, ops)
    return result


def _filled(stored: Tensor, field: Field, ops: Ops) -> tuple[Tensor, Tensor]:
    """The target without gaps, and where it had none."""
    if field.holds_ids:
        return ops.cast(ops.maximum(stored, 1) - 1, "int32"), stored > 0
    stored = ops.cast(stored, "float32")
    is_valid = ops.all(ops.isfinite(stored), axis=-1)
    return ops.where(is_valid[..., None], stored, np.array(field.filler, np.float32)), is_valid
