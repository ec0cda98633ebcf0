"""The part of a check that needs TensorFlow: traces the planned step, and takes a real one on the host."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf

from runner import usercode
from runner.data.images.raster import ReadOptions, Window
from runner.data.survey import Surveyed, stamp_of
from runner.engine.callbacks import Callbacks
from runner.engine.step import Computation, specs_of
from runner.findings import Findings, JobError, refusal
from runner.models.network import all_layers
from runner.pipeline import graphs
from runner.pipeline.dataset import Feed
from runner.pipeline.prepare import prepare
from runner.plan.types import Plan
from runner.progress import Progress
from runner.tasks.objective import declared_direction
from runner.text import readable_bytes


def try_plan(
    plan: Plan,
    train: Sequence[Surveyed],
    options: ReadOptions,
    findings: Findings,
    initialize: Callable[[keras.Model], None] | None,
) -> Plan:
    """The plan, with what only the user's code could tell filled in."""
    plan = _with_directions(plan)
    Callbacks(plan.callbacks)
    # The smallest batch at which a shape that only broadcasts is caught.
    size = min(2, plan.pass_size // plan.replicas)
    small = plan.on_host().model_copy(
        update={"batch_size": size, "accumulate": 1, "samples_per_epoch": size, "steps_per_epoch": 1}
    )
    computation = Computation(small)
    if initialize:
        initialize(computation.network)
    try:
        step = _traced_step(computation, size)
        if plan.device != small.device:
            graph = _traced_step(Computation(plan), plan.batch_size // plan.replicas).graph.as_graph_def()
            if plan.device.jit and graphs.python_ops(graph):
                message = "the model or loss calls Python, which XLA cannot compile"
                raise refusal("model-python", message, "write it with keras.ops, not py_function or numpy_function")
        if (needed := _activation_bytes(computation.network) * size) > psutil.virtual_memory().available / 2:
            findings.note("trial", f"a step would take about {readable_bytes(needed)} here, so it was only traced")
        else:
            _take_step(step, computation, train, options)
    except JobError:
        raise
    except Exception as error:
        if plan.model.kind != "custom" and not plan.objective.metrics and not _has_own_loss(plan):
            raise
        raise usercode.failure("model.builder or train.loss", "a training step", error) from error
    if computation.without_gradient:
        message = "no gradient reaches some weights, so they stay as they start"
        findings.warn(
            "no-gradient", message, "look for stop_gradient or rounding after them", computation.without_gradient
        )
    if computation.activation != "linear":
        plan = plan.model_copy(update={"head": f"the model's own {computation.activation}"})
    return plan


def _has_own_loss(plan: Plan) -> bool:
    return any(usercode.is_reference(loss.name) for loss in plan.objective.losses)


def _with_directions(plan: Plan) -> Plan:
    goal = plan.objective
    metrics = tuple(each.model_copy(update={"direction": declared_direction(each)}) for each in goal.metrics)
    direction = next((each.direction for each in metrics if goal.monitor == f"val/{each.label}"), goal.direction)
    return plan.model_copy(update={"objective": goal.model_copy(update={"metrics": metrics, "direction": direction})})


def _traced_step(computation: Computation, size: int) -> Any:
    def step(state: Any, batch: Any) -> Any:
        new, log = computation.update(state, computation.gradients(state, batch, 0, False), False)
        part = tuple(each[: size // computation.plan.accumulate] for each in batch)
        return new["weights"], log["loss"], computation.evaluate(computation.scored(state), part)

    specs = specs_of(computation.initial_state())
    return tf.function(step, autograph=False).get_concrete_function(specs, computation.batch_spec(size))


def _activation_bytes(network: keras.Model) -> int:
    """For one sample, with as much again for the gradients."""
    shapes = (getattr(getattr(layer, "output", None), "shape", ()) for layer in all_layers(network))
    return 8 * sum(math.prod(side or 1 for side in shape) for shape in shapes)


def _take_step(step: Any, computation: Computation, train: Sequence[Surveyed], options: ReadOptions) -> None:
    plan, samples = computation.plan, train[:2]
    with tempfile.TemporaryDirectory() as cache, tf.device("CPU:0"):
        # Of a large scene, one tile is enough.
        samples = [_corner(each, plan) for each in samples] if plan.geometry.fit == "tile" else samples
        records = prepare(samples, "val", plan, options, cache, Progress())
        batch = next(iter(Feed(records, plan, 0).evaluation()))
        weights, loss, _ = step(computation.initial_state(), batch)
    if not (np.isfinite(loss) and np.isfinite(weights).all()):
        message = f"the first step gives a loss of {float(loss):g}, or a gradient that is not finite"
        raise refusal("loss-nan", message, "look for a log, root or division that can meet zero in the loss or model")


def _corner(each: Surveyed, plan: Plan) -> Surveyed:
    corner = Window(0, 0, *np.minimum(each.size, plan.geometry.size).tolist())
    sample = replace(each.sample, window=corner.within(each.sample.window) if each.sample.window else corner)
    return each._replace(sample=sample, stamp=stamp_of(sample))
