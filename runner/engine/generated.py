"""Random batches from NumPy, with which the JAX engine's step can be tried on a machine without TensorFlow."""

from collections.abc import Iterator

import numpy as np

from runner.engine.contract import HostBatch
from runner.engine.step import TrainStep
from runner.pipeline.share import Share

_DISTINCT_BATCHES = 4


class GeneratedBatches:
    """Stands in for the `Loader` of a training split. The batches repeat, so making them costs a step nothing."""

    def __init__(self, step: TrainStep) -> None:
        rng = np.random.default_rng(step.plan.seed)
        self._batches = [_generated(step, rng) for _ in range(_DISTINCT_BATCHES)]

    def training_arrays(self, first_step: int, last_step: int, share: Share) -> Iterator[HostBatch]:
        for number in range(first_step, last_step):
            yield tuple(share.take(part[None])[0] for part in self._batches[number % _DISTINCT_BATCHES])


def _generated(step: TrainStep, rng: np.random.Generator) -> HostBatch:
    plan = step.plan
    (x, _), (y, dtype), (weight, _), *tokens = step.batch_layout(plan.batch_size, training=True)
    targets = rng.integers(0, plan.outputs, y, np.int32) if dtype == "int32" else rng.random(y, np.float32)
    stored = [rng.standard_normal(shape, np.float32) for shape, _ in tokens]
    return rng.standard_normal(x, np.float32), targets, np.ones(weight, np.float32), *stored
