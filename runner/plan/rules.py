"""Mistakes that only show once the plan stands. Each rule is one function, listed in RULES."""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from runner.config import defaults, keys, kinds
from runner.config.schema import Component, JobConfig
from runner.data.splits.split import Split
from runner.findings import Findings
from runner.plan.schema import Draft
from runner.plan.summary import DataSummary
from runner.support.text import counted
from runner.tasks import TASKS
from runner.tasks.objects.targets import ObjectTargets

_SMALLEST_OBJECT = 6  # pixels a side


class Context(NamedTuple):
    config: JobConfig
    plan: Draft
    data: DataSummary
    splits: Mapping[str, Split]  # their lengths are at hand. Their samples take as long to get as listing the data


def validation_exists(job: Context, findings: Findings) -> None:
    if job.splits["val"]:
        return
    if job.plan.objective.patience or job.config.train.monitor != "auto":
        message = "early stopping and train.monitor need a validation split, and there is none"
        findings.error("monitor", message, "set data.split.val=0.15")
    else:
        findings.note("monitor", "without a validation split, the last weights are kept")


def monitored_class_is_validated(job: Context, findings: Findings) -> None:
    goal = job.plan.objective
    val = job.splits["val"]
    if val and goal.watched_class and goal.watched_class not in job.data.validated_classes:
        message = f"train.monitor={goal.monitor} cannot pick the best weights: validation has nothing of that class"
        findings.error("monitor", message, "set train.monitor=auto, or try another data.split.seed")


def keys_have_effect(job: Context, findings: Findings) -> None:
    config = job.config
    kind = job.plan.model.kind
    task_keys: set[str] = set()
    for task in TASKS.values():
        task_keys.update(task.own_keys)
    of_other_tasks = task_keys - set(job.plan.definition.own_keys)
    causes = dict.fromkeys(sorted(of_other_tasks), f"task={config.task}")
    for key in keys.LEAVES:
        if key.startswith("model.") and not kinds.applies(key, kind):
            causes[key] = f"model={kind}"

    for key, cause in causes.items():
        if not defaults.is_default(key, operator.attrgetter(key)(config)):
            findings.error("key-unused", f"{key} has no effect with {cause}", f"remove it with ~{key}")


def arguments_arrive(job: Context, findings: Findings) -> None:
    """Beside a `name`, `weight` and `direction` are the runner's and never reach the function."""
    for key in ("transforms", "train.loss", "train.metrics", "train.callbacks"):
        components = operator.attrgetter(key)(job.config)
        if components == "auto":
            continue
        for component in components:
            for name, owner in (("weight", "train.loss"), ("direction", "train.metrics")):
                value = getattr(component, name)
                if key != owner and value != Component.model_fields[name].default:
                    fix = f"to pass it on, write {{name: …, args: {{{name}: {value}}}}}"
                    findings.error("key-unused", f"{key}: {name} has no effect on {component.label}", fix)


def schedule_has_room(job: Context, findings: Findings) -> None:
    plan = job.plan
    if plan.optimizer.warmup >= plan.total_steps:
        message = f"optimizer.warmup={plan.optimizer.warmup} outlasts the run's {counted(plan.total_steps, 'step')}"
        findings.warn("schedule", message, "set optimizer.warmup=auto")


def batch_norm_has_samples(job: Context, findings: Findings) -> None:
    plan = job.plan
    per_pass = plan.pass_size if plan.model.sync_batch_norm else plan.pass_size // plan.replicas
    model = plan.model
    has_batch_norm = model.norm == "batch" and model.kind != "custom" and model.sees_pixels
    may_have_others = model.kind == "custom" or (model.encoder and not model.has_tokens)
    if model.sync_batch_norm and not (has_batch_norm or may_have_others):
        message = "model.sync_batch_norm has no effect, as this model has no batch norm"
        findings.error("key-unused", message, "remove it with ~model.sync_batch_norm")
    if has_batch_norm and per_pass == 1:
        message = "batch norm sees one sample at a time, so training and evaluation may disagree"
        findings.warn("batch-norm", message, "set model.norm=group, or a larger batch.size")


def mixed_samples_have_partners(job: Context, findings: Findings) -> None:
    """The loss finds a partner's label within one pass of one replica."""
    plan = job.plan
    if plan.augment.mixes and plan.pass_size // plan.replicas % 2:
        multiple = 2 * plan.replicas * plan.accumulate
        message = "mixup and CutMix pair the samples of each replica's pass, and there is an odd number of them"
        findings.error("batch-divisible", message, f"set batch.size to a multiple of {multiple}")


def encoder_gets_scaled_input(job: Context, findings: Findings) -> None:
    model = job.plan.model
    if model.encoder and not model.standardizes and job.plan.normalize not in ("standard", "imagenet", "volume"):
        message = f"the encoder was trained on standardised input, and data.normalize={job.plan.normalize} is not"
        findings.warn("normalize", message, "set data.normalize=auto")


def objects_suit_the_scale(job: Context, findings: Findings) -> None:
    targets = job.plan.targets
    if not isinstance(targets, ObjectTargets):
        return
    geometry = job.plan.geometry
    small = targets.sizes.small * targets.zoom
    if small < _SMALLEST_OBJECT:
        message = f"the model sees small objects at {small:.1f} pixels, and may miss them"
        findings.warn("objects-scale", message, f"set data.fit=tile data.zoom={min(8, 2 * targets.zoom):.2g}")
    large = targets.sizes.large * targets.zoom
    if geometry.fit == "tile" and large > max(geometry.size):
        message = f"large objects have {large:.0f} pixels, more than a tile, and may be found in pieces"
        findings.warn("objects-scale", message, "lower data.zoom, or raise data.size")


RULES: list[Callable[[Context, Findings], None]] = [
    validation_exists,
    monitored_class_is_validated,
    keys_have_effect,
    arguments_arrive,
    schedule_has_room,
    batch_norm_has_samples,
    mixed_samples_have_partners,
    encoder_gets_scaled_input,
    objects_suit_the_scale,
]
