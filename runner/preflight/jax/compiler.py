"""Traces and compiles a step with JAX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import keras

from runner.config.schema import JobConfig
from runner.engine.jax import devices, programs
from runner.engine.step import TrainStep
from runner.findings import Finding, Findings, JobError, refusal
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.preflight import planned_trial
from runner.preflight.contract import BatchReader, Compiled, StepCompiler
from runner.preflight.jax.offline import compile_for_tpu
from runner.support.progress import Progress
from runner.support.tensor import Arrays


class JaxCompiler(StepCompiler):
    def trace(self, step: TrainStep) -> Callable[[Arrays, Arrays], Any]:
        with devices.run_settings(step.plan):
            traced = _traced(step, _device_for(step.plan))
        lowered = traced.lower(lowering_platforms=(_platform(step.plan.device),))
        if "callback" in lowered.as_text():
            message = "the model or loss calls Python, which no exported model can"
            raise refusal("model-python", message, "write it with keras.ops, not with a callback")

        def run(state: Arrays, batch: Arrays) -> Any:
            try:
                return jax.block_until_ready(traced.lower().compile()(state, batch))
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError from error
                raise

        return run

    def compile(self, plan: Plan, read_batch: BatchReader, cache: Path, findings: Findings) -> None:
        device = _device_for(plan)
        is_plain = plan.precision == "float32" and plan.layout == "channels_last" and plan.accumulate == 1
        if is_plain and plan.device.preprocess == "host" and device.platform == "cpu":
            return  # `try_plan` has taken this very step
        small = planned_trial.small_plan(plan)

        def attempt() -> list[Finding]:
            try:
                with self.engine.running(small), self.engine.explaining(small):
                    step = self.engine.step(small)
                    compiled = _traced(step, device).lower().compile()
                    if not planned_trial.is_only_compiled(small):
                        state = step.update.initial_state()
                        planned_trial.check_loss(small, read_batch, lambda batch: compiled(state, batch))
            except JobError as error:
                return error.findings
            return []

        where = (device.device_kind, jax.__version__, keras.__version__)
        planned_trial.try_once(small, where, cache, findings, attempt)

    def compile_offline(self, plan: Plan, config: JobConfig, progress: Progress) -> Compiled:
        return compile_for_tpu(plan, config, progress)


def _device_for(plan: Plan) -> Any:
    """This machine's GPU, if the plan is for one. Otherwise the CPU stands in."""
    return devices.first_here("gpu" if plan.device.kind == "gpu" else "cpu")


def _traced(step: TrainStep, device: Any) -> Any:
    """`step.whole`, for one replica."""
    mesh = programs.mesh_of([device])
    batch = programs.batch_spec(step, mesh, step.plan.batch_size // step.plan.replicas)
    whole = jax.jit(step.whole, compiler_options=programs.compiler_options(step))
    return whole.trace(programs.state_spec(step, mesh), batch)


def _platform(device: Device) -> str:
    return "cuda" if device.kind == "gpu" else device.kind
