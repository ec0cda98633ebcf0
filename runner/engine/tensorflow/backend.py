"""What the step needs of TensorFlow."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from runner.data.spec import Batch
from runner.engine.contract import Backend
from runner.engine.step import TrainStep
from runner.engine.tensorflow.final_activation import head_of
from runner.engine.tensorflow.fused_norm import fusing
from runner.engine.tensorflow.volume_kernels import by_planes
from runner.models.network import all_layers, call_on_cpu
from runner.pipeline.placement import crossing_layout
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support.tensor import State, Tensor
from runner.tasks.objective import Head


class TensorFlowBackend(Backend):
    def __init__(self, device: Device, unrolls: bool = False) -> None:
        self._device = device
        self._unrolls = unrolls

    def call(self, network: keras.Model, images: Tensor, training: bool) -> Tensor:
        if self._device.kind != "cpu":
            return network(images, training=training)
        layers = () if self._device.jit else all_layers(network)
        with fusing(layers), by_planes(layers):
            return call_on_cpu(network, images, training)

    def gradients(
        self, function: Callable[[list[Tensor]], tuple[Tensor, State]], weights: list[Tensor], trained: Sequence[bool]
    ) -> tuple[list[Tensor | None], State]:
        with tf.GradientTape() as tape:
            tape.watch([part for part, is_trained in zip(weights, trained, strict=True) if is_trained])
            loss, auxiliary = function(weights)
        # The gradient of a gather is sparse.
        gradients = []
        for gradient in tape.gradient(loss, weights):
            gradients.append(None if gradient is None else tf.convert_to_tensor(gradient))
        return gradients, auxiliary

    def repeat(self, count: int, body: Callable[[Tensor, State], State], start: State) -> State:
        if self._unrolls:
            state = start
            for index in range(count):
                with tf.control_dependencies(list(state.values())):  # or the passes would be in memory together
                    state = body(tf.constant(index), state)
            return state

        def one_round(index: Tensor, state: State) -> tuple[Tensor, State]:
            return index + 1, body(index, state)

        _, state = tf.while_loop(lambda index, _: index < count, one_round, (0, start), parallel_iterations=1)
        return dict(state)

    def inspect(self, model: keras.Model, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Head]:
        call = tf.function(lambda x: model(x, training=False), autograph=False)
        output = call.get_concrete_function(tf.TensorSpec(shape)).outputs[0]
        return tuple(output.shape), head_of(output.op)


def step_for(plan: Plan) -> TrainStep:
    # Each replica's loop has a name of its own, and an exchange within one never meets those in the others.
    unrolls = plan.syncs_norms and plan.device.kind != "tpu"
    return TrainStep(plan, TensorFlowBackend(plan.device, unrolls))


def state_spec(step: TrainStep) -> State:
    return {name: tf.TensorSpec(values.shape, values.dtype) for name, values in step.update.initial_state().items()}


def batch_spec(step: TrainStep, size: int, training: bool = True) -> Batch:
    return {name: tf.TensorSpec(*array) for name, array in crossing_layout(step.plan, size, training).items()}
