"""What the step needs of JAX."""

from collections.abc import Callable, Sequence

import jax
import keras
from jax.custom_derivatives import SymbolicZero

from runner.engine.contract import Backend
from runner.engine.jax import attention
from runner.engine.jax.devices import host
from runner.engine.jax.final_activation import head_of
from runner.engine.step import TrainStep
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support.tensor import State, Tensor
from runner.tasks.objective import Head


class JaxBackend(Backend):
    def __init__(self, device: Device) -> None:
        self._device = device

    def call(self, network: keras.Model, images: Tensor, training: bool) -> Tensor:
        with attention.as_planned(self._device):
            return network(images, training=training)

    def gradients(
        self, function: Callable[[list[Tensor]], tuple[Tensor, State]], weights: list[Tensor], trained: Sequence[bool]
    ) -> tuple[list[Tensor | None], State]:
        reached: set[int] = set()

        def of_trained(parts: dict[int, Tensor]) -> tuple[Tensor, State]:
            parts = _noting(reached)(parts)
            return function([parts.get(place, weight) for place, weight in enumerate(weights)])

        watched = {place: weight for place, weight in enumerate(weights) if trained[place]}
        gradients, auxiliary = jax.grad(of_trained, has_aux=True)(watched)
        return [gradients[place] if place in reached else None for place in range(len(weights))], auxiliary

    def repeat(self, count: int, body: Callable[[Tensor, State], State], start: State) -> State:
        return dict(jax.lax.fori_loop(0, count, body, start))

    def inspect(self, model: keras.Model, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Head]:
        def call(x: Tensor) -> Tensor:
            with keras.StatelessScope():
                return model(x, training=False)

        traced = jax.make_jaxpr(call)(jax.ShapeDtypeStruct(shape, "float32"))
        return tuple(traced.out_avals[0].shape), head_of(traced)


def step_for(plan: Plan) -> TrainStep:
    """Keras builds plain attention, and the step gives it the plan's kernel."""
    was_enabled = keras.config.is_flash_attention_enabled() is not False
    keras.config.disable_flash_attention()
    try:
        with jax.default_device(host()):
            return TrainStep(plan, JaxBackend(plan.device))
    finally:
        if was_enabled:
            keras.config.enable_flash_attention()


def _noting(reached: set[int]) -> Callable[[dict[int, Tensor]], dict[int, Tensor]]:
    """An identity that notes the weights which a gradient reaches. JAX itself gives zeros for the others."""

    def forward(parts: dict[int, Tensor]) -> tuple[dict[int, Tensor], None]:
        return {place: weight.value for place, weight in parts.items()}, None

    def backward(_: None, slopes: dict[int, Tensor]) -> tuple[dict[int, Tensor]]:
        reached.update(place for place, slope in slopes.items() if not isinstance(slope, SymbolicZero))
        return ({place: slope if place in reached else None for place, slope in slopes.items()},)

    identity = jax.custom_vjp(lambda parts: parts)
    identity.defvjp(forward, backward, symbolic_zeros=True)
    return identity
