"""The contract, from the parts in this package."""

import contextlib
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from runner.config.schema import DeviceConfig
from runner.engine.contract import Engine
from runner.engine.process_group import ProcessGroup
from runner.engine.step import TrainStep
from runner.engine.tensorflow import backend, devices, failures
from runner.engine.tensorflow.forward import StrategyForward
from runner.engine.tensorflow.process_group import StrategyGroup
from runner.engine.tensorflow.trainer import StrategyTrainer
from runner.pipeline.preprocess import preprocess
from runner.pipeline.tokens import Tokenizer
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support.machine import Cluster


class TensorFlowEngine(Engine):
    def configure(self, device: Device) -> None:
        devices.configure(device)

    def connect(self, device: Device, config: DeviceConfig, cluster: Cluster) -> StrategyGroup:
        return StrategyGroup(devices.open_strategy(device, config, cluster), cluster)

    def running(self, plan: Plan) -> contextlib.AbstractContextManager[None]:
        return devices.run_settings(plan)

    def explaining(self, plan: Plan) -> contextlib.AbstractContextManager[None]:
        return failures.explaining(plan)

    def step(self, plan: Plan) -> TrainStep:
        return backend.step_for(plan)

    def trainer(self, step: TrainStep, group: ProcessGroup) -> StrategyTrainer:
        assert isinstance(group, StrategyGroup)
        return StrategyTrainer(step, group.strategy)

    def forward(self, network: keras.Model, plan: Plan, group: ProcessGroup) -> StrategyForward:
        assert isinstance(group, StrategyGroup)
        return StrategyForward(network, plan, group.strategy)

    def tokenizer(self, step: TrainStep) -> Tokenizer:
        encoder = step.network.get_layer("encoder")

        @tf.function(autograph=False, reduce_retracing=True)
        def traced(x: tf.Tensor) -> tf.Tensor:
            return tf.cast(encoder(preprocess(x, step.plan), training=False), tf.float16)

        return lambda x: np.asarray(traced(x))

    def profiling(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        return tf.profiler.experimental.Profile(str(folder))
