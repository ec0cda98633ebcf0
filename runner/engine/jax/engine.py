"""The contract, from the parts in this package. TensorFlow only reads the input, and the step runs without it."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import keras
import numpy as np

from runner.config.schema import DeviceConfig
from runner.engine.contract import Engine
from runner.engine.jax import devices, failures, program_cache
from runner.engine.jax.backend import step_for
from runner.engine.jax.forward import JaxForward
from runner.engine.jax.process_group import MeshGroup
from runner.engine.jax.trainer import JaxTrainer
from runner.engine.process_group import ProcessGroup
from runner.engine.step import TrainStep
from runner.pipeline.share import Share
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support.machine import Cluster
from runner.support.tensor import Tensor

if TYPE_CHECKING:
    from runner.pipeline.tokens import Tokenizer


class JaxEngine(Engine):
    def configure(self, device: Device) -> None:
        devices.configure(device)
        if sys.modules.get("tensorflow"):
            from runner.engine.tensorflow.devices import share_gpus

            share_gpus(wanted=False)

    def connect(self, device: Device, config: DeviceConfig, cluster: Cluster) -> MeshGroup:
        self.configure(device)
        return devices.connect(device, cluster)

    @contextlib.contextmanager
    def running(self, plan: Plan) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(devices.run_settings(plan))
            if tensorflow := sys.modules.get("tensorflow"):
                stack.enter_context(tensorflow.device("CPU:0"))  # a notebook's GPUs cannot be hidden from it
            yield

    def keeping_programs(self, cache: Path) -> contextlib.AbstractContextManager[None]:
        return program_cache.keeping_programs(cache)

    @contextlib.contextmanager
    def explaining(self, plan: Plan) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if sys.modules.get("tensorflow"):  # for a batch that cannot be read
                from runner.engine.tensorflow.failures import explaining

                stack.enter_context(explaining(plan))
            try:
                yield
            except jax.errors.JaxRuntimeError as error:
                raise failures.step_failure(error, plan) from error

    def step(self, plan: Plan) -> TrainStep:
        return step_for(plan)

    def trainer(self, step: TrainStep, group: ProcessGroup) -> JaxTrainer:
        assert isinstance(group, MeshGroup)
        return JaxTrainer(step, group.mesh, Share(group.cluster.rank, group.cluster.workers))

    def forward(self, network: keras.Model, plan: Plan, group: ProcessGroup) -> JaxForward:
        assert isinstance(group, MeshGroup)
        return JaxForward(network, plan, group.mesh)

    def tokenizer(self, step: TrainStep) -> "Tokenizer":
        import tensorflow as tf

        from runner.pipeline.preprocess import preprocess

        encoder = step.network.get_layer("encoder")
        device = devices.first_here(step.plan.device.kind)
        groups = (encoder.trainable_variables, encoder.non_trainable_variables)
        weights = jax.device_put([[variable.value for variable in group] for group in groups], device)
        prepared = tf.function(lambda x: preprocess(x, step.plan), autograph=False, reduce_retracing=True)

        @jax.jit
        def encoded(weights: list[list[Tensor]], x: Tensor) -> Tensor:
            return encoder.stateless_call(*weights, x, training=False)[0].astype("float16")

        return lambda x: np.asarray(encoded(weights, prepared(x).numpy()))

    def profiling(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        return jax.profiler.trace(folder)
