"""What a framework has to provide for a step to be tried without its device."""

import abc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.config.schema import JobConfig
from runner.engine.contract import Engine
from runner.findings import Findings
from runner.plan.schema import Plan
from runner.plan.sections import Placement
from runner.support.progress import Progress
from runner.support.tensor import Arrays

if TYPE_CHECKING:
    from runner.engine.step import TrainStep

BatchReader = Callable[[Placement], Arrays]  # a few real samples, as the host gives them for evaluation


class Compiled(NamedTuple):
    """What a TPU's compiler says of each device."""

    hbm_bytes: int
    hbm_limit_bytes: int
    least_step_seconds: float | None = None  # at the full speed of its memory and arithmetic


class StepCompiler(abc.ABC):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abc.abstractmethod
    def trace(self, step: "TrainStep") -> Callable[[Arrays, Arrays], Any]:
        """`step.whole` for one replica on the host. Refuses a step that the planned device could not take."""

    @abc.abstractmethod
    def compile(self, plan: Plan, read_batch: BatchReader, cache: Path, findings: Findings) -> None:
        """Tries the step in the planned precision, layout and compiler, small, on this machine."""

    @abc.abstractmethod
    def compile_offline(self, plan: Plan, config: JobConfig, progress: Progress) -> Compiled:
        """Compiles it at full size for a TPU that is not there."""
