"""What a framework has to provide to train. All policy lies outside it, in `step`, `update` and `loop`."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from runner.config.schema import DeviceConfig
from runner.engine.process_group import ProcessGroup
from runner.engine.validation import Evaluated, Validation
from runner.pipeline.source import BatchSource
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support.machine import Cluster
from runner.support.tensor import Arrays, State, Tensor
from runner.tasks.objective import Head

if TYPE_CHECKING:
    import keras

    from runner.engine.forward import Forward
    from runner.engine.step import TrainStep
    from runner.pipeline.tokens import Tokenizer


class Backend(abc.ABC):
    """The few things that a step needs and `keras.ops` does not have."""

    @abc.abstractmethod
    def call(self, network: "keras.Model", images: Tensor, training: bool) -> Tensor:
        """The network's output, by whichever kernels are fastest on the device."""

    @abc.abstractmethod
    def gradients(
        self, function: Callable[[list[Tensor]], tuple[Tensor, State]], weights: list[Tensor], trained: Sequence[bool]
    ) -> tuple[list[Tensor | None], State]:
        """Of the function's first result, with its second. None for a weight that is not trained, or not reached."""

    @abc.abstractmethod
    def repeat(self, count: int, body: Callable[[Tensor, State], State], start: State) -> State:
        """A compiled loop, whose rounds run one after another so that only one holds memory."""

    @abc.abstractmethod
    def inspect(self, model: "keras.Model", shape: tuple[int, ...]) -> tuple[tuple[int, ...], Head]:
        """The shape that the user's model gives for a batch of this shape, and how it ends."""


class Steps(NamedTuple):
    """What some updates gave."""

    loss: np.ndarray  # of each
    weight: np.ndarray
    rate: np.ndarray
    waited: float  # seconds, for input; NaN if that cannot be measured


class Trainer(abc.ABC):
    """Holds a step's state on the devices, and runs it there."""

    def __init__(self, step: "TrainStep") -> None:
        self.step = step
        self.plan = step.plan

    @abc.abstractmethod
    def read(self) -> Arrays:
        """The state, on the host."""

    @abc.abstractmethod
    def write(self, values: Arrays) -> None:
        """Replaces those parts of the state that `values` has."""

    @abc.abstractmethod
    def batches(self, source: BatchSource, first_step: int) -> Any:
        """This process's part of the training batches from that step on, in the form that `train` takes."""

    @abc.abstractmethod
    def train(self, batches: Any, count: int, frozen: bool) -> Steps:
        """Makes `count` updates, summing the gradients of all replicas."""

    @abc.abstractmethod
    def evaluated(self, source: BatchSource) -> Iterator[Evaluated]:
        """Every batch of a split once, from all replicas and on the host, with the weights that are scored."""

    def evaluate(self, source: BatchSource) -> Validation:
        """The copies that pad the last batch have weight 0."""
        metrics = Validation(self.plan)
        for samples, batch in zip(source.evaluated_samples(), self.evaluated(source), strict=True):
            metrics.add(samples, batch)
        return metrics


class AlreadyStarted(Exception):
    """The framework has run in this process, and can no longer be given the devices that the plan needs."""


class Engine(abc.ABC):
    @abc.abstractmethod
    def configure(self, device: Device) -> None:
        """Whatever must come before the framework's first op. Calling it late does no harm."""

    @abc.abstractmethod
    def connect(self, device: Device, config: DeviceConfig, cluster: Cluster) -> ProcessGroup:
        """Gets the plan's devices, or refuses. It never falls back to others."""

    @abc.abstractmethod
    def running(self, plan: Plan) -> AbstractContextManager[None]:
        """The seed, determinism and placement of a run. A caller in the same process gets its own back."""

    def keeping_programs(self, cache: Path) -> AbstractContextManager[None]:
        """What is compiled within is kept in this machine's cache, if the framework can do that."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def explaining(self, plan: Plan) -> AbstractContextManager[None]:
        """Turns what the framework raises in a step into a finding with a fix."""

    @abc.abstractmethod
    def step(self, plan: Plan) -> "TrainStep":
        """The plan's step on this engine's `Backend`."""

    @abc.abstractmethod
    def trainer(self, step: "TrainStep", group: ProcessGroup) -> Trainer: ...

    @abc.abstractmethod
    def forward(self, network: "keras.Model", plan: Plan, group: ProcessGroup) -> "Forward":
        """For a network as it is exported, on the plan's devices. Every process has to ask."""

    @abc.abstractmethod
    def tokenizer(self, step: "TrainStep") -> "Tokenizer":
        """Preprocessing and the frozen encoder, on an accelerator, for a plan that stores tokens."""

    @abc.abstractmethod
    def profiling(self, folder: Path) -> AbstractContextManager[None]:
        """Records a profile of the steps within."""
