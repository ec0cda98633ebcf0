"""Losses, metrics, and what picks the best weights."""

from collections.abc import Sequence
from typing import Any

from runner.config.schema import Component, JobConfig
from runner.findings import Findings, choose_from, refusal
from runner.migrations.jobs import current_name
from runner.plan.schema import Reasons
from runner.plan.sections import Goal
from runner.support import usercode
from runner.tasks import TASKS, task_named
from runner.tasks.shared.loss_arguments import LOSS_ARGUMENTS, Range
from runner.tasks.targets import Targets
from runner.tasks.task import Task


def plan_objective(config: JobConfig, reasons: Reasons, findings: Findings) -> Goal:
    """All that needs no data; `for_targets` adds the rest."""
    task = task_named(config.task)
    train = config.train
    if train.loss == "auto":
        reasons["loss"] = f"usual for {config.task}"
        declared: Sequence[Component] = [Component(name=name) for name in task.default_losses]
    else:
        reasons["loss"] = "declared"
        declared = train.loss
    if not declared:
        findings.error("loss", "train.loss is empty", "set train.loss=auto")
    losses = [_checked(loss, "loss", task.losses, config.task, findings) for loss in declared]

    metrics = [_checked(metric, "metrics", tuple(task.metrics), config.task, findings) for metric in train.metrics]
    user_metrics = [metric for metric in metrics if usercode.is_reference(metric.name)]
    directions: dict[str, Any] = {"loss": "min", **task.metrics}
    taken = directions.keys() - set(task.raw_metrics)  # the user's own takes the place of one of those
    for metric in user_metrics:
        if metric.label in taken:
            findings.error("metric", f"train.metrics: there is a metric {metric.label} already", "rename the function")
        taken.add(metric.label)
        directions[metric.label] = metric.direction

    patience = train.early_stopping
    monitor = train.monitor
    for callback in train.callbacks:
        if callback.name == "early_stopping" and callback.args.keys() <= {"patience", "monitor"}:
            patience = callback.args.get("patience", 5)
            monitor = str(callback.args.get("monitor", monitor))
            if not isinstance(patience, int) or patience < 1:
                findings.error("callback", f"patience is {patience!r}", "give a number of epochs above 0")
                patience = None
        else:
            _checked(callback, "callbacks", (), config.task, findings)

    name = task.headline if monitor == "auto" else monitor.removeprefix("val/").removeprefix("val_")
    is_per_class = task.class_metric and name.startswith(f"{task.class_metric}/")
    if name not in directions and not is_per_class:
        choices = [f"val/{label}" for label in directions]
        message = f"train.monitor={monitor} is not a validation metric of this job"
        closest = current_name(name.rpartition("/")[2])
        findings.error("monitor", message, choose_from(f"val/{closest}", choices))
    reasons["monitor"] = "picks the best weights"
    return Goal(
        losses=losses,
        metrics=user_metrics,
        monitor=f"val/{name}",
        direction=directions.get(name, "max"),
        patience=patience,
    )


def _checked(component: Component, key: str, allowed: tuple[str, ...], task: str, findings: Findings) -> Component:
    if usercode.is_reference(component.name):
        return component
    name = component.name
    code = key if key == "loss" else key.removesuffix("s")
    if name not in allowed:
        fits_another_task = any(name in (*definition.losses, *definition.metrics) for definition in TASKS.values())
        problem = f"does not fit task={task}" if fits_another_task else "is not built in"
        message = f"train.{key}: {name} {problem}"
        choices = choose_from(current_name(name), allowed or ("early_stopping (with patience and monitor)",))
        findings.error(code, message, f"{choices}; or name your own as file.py:object")
    else:
        arguments = LOSS_ARGUMENTS.get(name, {}) if key == "loss" else {}
        for argument, value in component.args.items():
            if fix := _argument_fix(arguments, argument, value):
                findings.error(code, f"train.{key}: {name} cannot take {argument}={value}", fix)
    return component


def _argument_fix(arguments: dict[str, Range], name: str, value: object) -> str | None:
    """None if the argument is sound."""
    if not arguments:
        return "it takes no arguments"
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if name in arguments and is_number and arguments[name].holds(value):  # type: ignore[arg-type]
        return None
    return "it takes " + ", and ".join(f"{argument}, a number {limits}" for argument, limits in arguments.items())


def built_in_metrics(task: Task, targets: Targets) -> list[str]:
    return [name for name in task.metrics if name not in targets.lacking_metrics]


def for_targets(objective: Goal, config: JobConfig, targets: Targets) -> Goal:
    classes = targets.classes or ()
    watched = objective.watched_class
    if watched and watched not in classes:
        raise refusal("monitor", f"train.monitor={objective.monitor} names no class", choose_from(watched, classes))
    monitored = objective.monitor.removeprefix("val/")
    is_own = any(metric.label == monitored for metric in objective.metrics)
    if monitored in targets.lacking_metrics and not is_own:
        message = f"{objective.monitor} is not computed: {targets.lacking_metrics[monitored]}"
        raise refusal("monitor", message, "choose another metric, or auto")
    if config.train.weights_classes and not classes:
        raise refusal("class-weights", f"task={config.task} has no classes to weight", "set train.class_weights=none")

    callback_has_monitor = any("monitor" in callback.args for callback in config.train.callbacks)
    is_declared = config.train.monitor != "auto" or callback_has_monitor
    name = targets.monitor or ""
    # A task that borrows another's targets may lack their metric.
    direction = {**task_named(config.task).metrics, "loss": "min"}.get(name)
    if is_declared or direction is None:
        return objective
    return objective.replace(monitor=f"val/{name}", direction=direction)
