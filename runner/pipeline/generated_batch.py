"""A random batch from NumPy, in the form in which it crosses to the step."""

import numpy as np

from runner.data.spec import IMAGE, weight_of
from runner.pipeline.augment.geometric import CORNERS
from runner.pipeline.finish import IS_REAL
from runner.pipeline.placement import crossing_layout
from runner.plan.schema import Plan
from runner.support.tensor import Arrays


def generated_batch(plan: Plan, rng: np.random.Generator, training: bool) -> Arrays:
    spec = plan.example
    is_finished = plan.device.preprocess == "host"
    ones = {IS_REAL, *map(weight_of, spec.targets)}
    batch = {}
    values: np.ndarray
    count = plan.batch_size if training else plan.pass_size
    for name, (shape, dtype) in crossing_layout(plan, count, training).items():
        if name in spec.inputs:
            values = rng.standard_normal(shape, np.float32)
            if name == IMAGE and not is_finished:
                values = _as_stored(values, plan, np.dtype(dtype))
        elif name in spec.targets and spec.targets[name].holds_ids:
            values = rng.integers(0, spec.targets[name].channels, shape, np.int32)
            if not is_finished:
                values += 1  # a stored 0 is a gap
        elif name in spec.targets and spec.targets[name].kind == "objects":
            values = rng.uniform(0.1, 1, shape)  # all of the first class
        elif name in ones:
            values = np.ones(shape)
        elif name == CORNERS:
            values = np.zeros(shape)
        else:
            values = rng.random(shape, np.float32)
        batch[name] = values.astype(dtype)
    return batch


def _as_stored(standardised: np.ndarray, plan: Plan, dtype: np.dtype) -> np.ndarray:
    scaling = plan.scaling
    values = np.asarray((standardised * scaling.std + scaling.mean) * scaling.scale + scaling.offset)
    if dtype.kind == "f":
        return values
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
