"""What a sweep is: a job, the keys that vary, and the metric that ranks its trials."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner import storage
from runner.config.compose import compose, load_config
from runner.config.schema import JobConfig
from runner.findings import Findings, JobError, refusal
from runner.machine import Machine, inspect_machine
from runner.plan.objective import plan_objective
from runner.progress import Progress
from runner.sweep import space
from runner.workflow.checking import Checked, check_quickly

Values = dict[str, str]


@dataclass(frozen=True)
class Template:
    """A job with some keys left open."""

    job: str | None
    fixed: Sequence[str]
    config_dirs: Sequence[str]

    def config(self, values: Values, *more: str) -> JobConfig:
        return load_config(self.job, [*self.fixed, *space.as_overrides(values), *more], self.config_dirs)

    def check(self, values: Values, progress: Progress) -> Checked:
        config = self.config(values)
        return check_quickly(config, progress, share_of(inspect_machine(), config.sweep.parallel, 0))


@dataclass(frozen=True)
class Sweep:
    template: Template
    axes: list[space.Axis]
    points: list[Values] | None  # of a grid
    example: Checked  # a trial that passes the check
    metric: str
    direction: str
    identity: dict[str, Any]

    @property
    def config(self) -> JobConfig:
        return self.example.config

    @property
    def trials(self) -> int:
        return self.config.sweep.trials if self.points is None else len(self.points)


def share_of(machine: Machine, parallel: int, slot: int) -> Machine:
    """The machine as one of `parallel` trials sees it."""
    each = max(1, len(machine.gpus) // parallel)
    return replace(machine, gpus=machine.gpus[slot * each : (slot + 1) * each])


def define(
    job: str | None, arguments: Sequence[str], config_dirs: Sequence[str], is_grid: bool, progress: Progress
) -> Sweep:
    """Checks every point of a grid, or the corners of a search. It is refused only if none of them passes."""
    fixed, given = space.from_overrides(arguments)
    overridden = {text.partition("=")[0].lstrip("+") for text in arguments}
    axes = [axis for axis in space.from_job(compose(job, fixed, config_dirs)) if axis.key not in overridden] + given
    if not axes and not is_grid:
        fix = "add an override such as 'optimizer.lr=tag(log,interval(1e-4,1e-2))', or set sweep.params"
        raise refusal("sweep-space", "no key has several values to try", fix)
    template, points = Template(job, fixed, config_dirs), space.grid(axes) if is_grid else None
    example = _first_that_passes(template, points or _corners(axes), is_grid, progress)
    _check_resources(example)
    metric, direction = _metric(example)
    identity = example.identity | {
        "sweep.axes": [asdict(axis) for axis in axes],
        "sweep.metric": metric,
        "sweep.grid": is_grid,
        "train.epochs": example.config.train.epochs,
    }
    return Sweep(template, axes, points, example, metric, direction, identity)


def _corners(axes: list[space.Axis]) -> list[Values]:
    """Both ends of the space, and each choice once."""
    low, high = ({axis.key: axis.ends[end] for axis in axes} for end in (0, 1))
    return [low, high, *(low | {axis.key: choice} for axis in axes for choice in axis.choices[:20])]


def _first_that_passes(template: Template, candidates: list[Values], check_all: bool, progress: Progress) -> Checked:
    example, refusals = None, []
    for values in candidates:
        try:
            checked = template.check(values, progress)
        except JobError as error:
            refusals.append((values, error))
            continue
        example = example or checked
        if not check_all:
            break
    if example is None:
        raise refusals[0][1]
    for values, reason in refusals if check_all else ():
        progress.say(f"{' '.join(space.as_overrides(values))} will be left out: {reason}")
    return example


def _check_resources(example: Checked) -> None:
    parallel, kind, output = example.config.sweep.parallel, example.plan.device.kind, example.config.output
    available = 1 if kind == "tpu" else len(inspect_machine().gpus) if kind == "gpu" else parallel
    if parallel > max(available, 1):
        message = f"sweep.parallel={parallel}, and there are {kind.upper()}s for {available} at a time"
        raise refusal("sweep-resources", message, f"set sweep.parallel={max(available, 1)}")
    if example.machine.cluster.workers > 1:
        raise refusal("sweep-resources", "a sweep runs on one machine", "unset TF_CONFIG, or start one task")
    if storage.is_remote(output.dir or output.root):
        raise refusal("sweep-resources", "a sweep's study needs a disk, not a bucket", "set output.dir to a folder")


def _metric(example: Checked) -> tuple[str, str]:
    config, findings = example.config, Findings()
    if not example.splits["val"]:
        raise refusal("sweep-metric", "trials are ranked on validation, and there is none", "set data.split.val=0.15")
    goal = example.plan.objective
    if config.sweep.metric != "auto":
        watching = config.train.model_copy(update={"monitor": config.sweep.metric, "callbacks": ()})
        goal = plan_objective(config.model_copy(update={"train": watching}), {}, findings)
    if findings.refused:
        raise refusal("sweep-metric", f"sweep.metric={config.sweep.metric} is not a validation metric", findings[0].fix)
    if goal.direction is None:
        raise refusal("sweep-metric", f"{goal.monitor} has no direction in the job", "add direction: min or max to it")
    return goal.monitor, goal.direction
