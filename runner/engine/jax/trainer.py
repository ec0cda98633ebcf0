"""Holds the state on the devices, and keeps batches waiting there."""

import functools
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from runner.data.spec import Batch
from runner.engine.contract import Steps, Trainer
from runner.engine.jax import programs
from runner.engine.step import TrainStep
from runner.engine.validation import Evaluated
from runner.pipeline.share import Share
from runner.pipeline.source import BatchSource
from runner.plan.sections import Device
from runner.support.tensor import Arrays


def batches_waiting(device: Device) -> int:
    """Enough for the next call, which then starts as soon as this one ends."""
    return max(2, device.steps_per_call)


class JaxTrainer(Trainer):
    def __init__(self, step: TrainStep, mesh: Mesh, share: Share) -> None:
        super().__init__(step)
        self._mesh = mesh
        self._share = share
        initial = step.update.initial_state()
        self._dtypes = {name: values.dtype for name, values in initial.items()}  # JAX narrows the counters to 32 bits
        self._state = self._placed(initial, programs.COPIED)
        self._training = functools.cache(functools.partial(programs.training, step, mesh))
        self._evaluation = programs.evaluation(step, mesh)

    def _placed(self, arrays: Any, partition: PartitionSpec) -> Any:
        """From this process's part of them."""
        place = functools.partial(jax.make_array_from_process_local_data, NamedSharding(self._mesh, partition))
        return jax.tree.map(place, arrays)

    def read(self) -> Arrays:
        return {name: _on_host(values).astype(self._dtypes[name]) for name, values in self._state.items()}

    def write(self, values: Arrays) -> None:
        self._state |= self._placed({name: values[name] for name in self._state if name in values}, programs.COPIED)

    def batches(self, source: BatchSource, first_step: int) -> Iterator[Batch]:
        def endless() -> Iterator[Arrays]:
            while True:  # timing may take more steps than the plan has
                yield from source.training_arrays(first_step, self.plan.total_steps, self._share)

        return self._prefetched(endless())

    def _prefetched(self, batches: Iterator[Arrays]) -> Iterator[Batch]:
        """A thread copies the next batches to the devices while these compute."""

        def fetch() -> Batch | None:
            batch = next(batches, None)
            return self._placed(batch, programs.SPLIT) if batch else None

        thread = ThreadPoolExecutor(1, "prefetch")
        waiting = deque(thread.submit(fetch) for _ in range(batches_waiting(self.plan.device)))
        try:
            while batch := waiting.popleft().result():
                waiting.append(thread.submit(fetch))
                yield batch
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def train(self, batches: Iterator[Batch], count: int, frozen: bool) -> Steps:
        started = time.monotonic()
        taken = [next(batches) for _ in range(count)]
        waited = time.monotonic() - started
        unused = [taken[-1]] * (self.plan.device.steps_per_call - count)
        self._state, log = self._training(frozen)(self._state, taken + unused, np.int32(count))
        loss, weight, rate = _on_host(log)[:count].T
        return Steps(loss, weight, rate, waited)

    def evaluated(self, source: BatchSource) -> Iterator[Evaluated]:
        scored = self.step.update.scored(self._state)
        for batch in self._prefetched(source.evaluation_arrays(self._share)):
            yield jax.tree.map(_on_host, self._evaluation(scored, batch))


def _on_host(copied: Any) -> np.ndarray:
    """Of an array that every device has whole, so the other hosts need not take part."""
    return np.array(copied.addressable_data(0))
