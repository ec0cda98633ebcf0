"""Compiles a job in two stages: what the config alone decides, then what the data adds."""

import math
from dataclasses import dataclass

from runner import usercode
from runner.config.schema import JobConfig
from runner.data.inventory import Inventory, fingerprint
from runner.data.labels import Labels
from runner.data.splitting import Splits
from runner.findings import Findings
from runner.machine import Machine
from runner.plan import bands as band_plan
from runner.plan import objective, rules, training, transforms
from runner.plan.batching import plan_batching
from runner.plan.device import plan_device
from runner.plan.geometry import plan_geometry
from runner.plan.label_classes import plan_label_classes
from runner.plan.mask_classes import plan_mask_classes
from runner.plan.types import Device, Objective, Plan, Reasons, Target
from runner.tasks import TASKS
from runner.transforms.base import Signal


@dataclass(frozen=True)
class Draft:
    config: JobConfig
    device: Device
    objective: Objective
    reasons: Reasons


def draft_plan(config: JobConfig, machine: Machine, findings: Findings) -> Draft:
    reasons: Reasons = {}
    with findings.collecting():
        training.model_kind(config)
    transforms.check_names(config.transforms, findings)
    device = plan_device(config, machine, reasons, findings)
    return Draft(config, device, objective.plan_objective(config, reasons, findings), reasons)


def compile_plan(draft: Draft, inventory: Inventory, splits: Splits, findings: Findings) -> Plan:
    """Raises JobError with every finding. One stage's refusal does not stop the stages that do not need it."""
    config, data, task, reasons = (draft.config, draft.config.data, TASKS[draft.config.task], dict(draft.reasons))
    samples, train = inventory.samples, splits["train"]
    geometry = plan_geometry(
        [each.size for each in samples], data, task.dense, bool(inventory.block), reasons, findings
    )
    pieces = {name: sum(geometry.pieces(each.size) for each in found) for name, found in splits.items()}
    batching = plan_batching(config, draft.device, pieces["train"], math.prod(geometry.size), reasons, findings)
    augment = training.plan_augment(config, geometry.size, reasons, findings)
    with findings.collecting():
        model = training.plan_model(config, geometry.size, reasons)

    labels: Labels | None = None
    target: Target | None = None
    with findings.collecting():
        if task.has_classes:
            labels = (plan_mask_classes if task.dense else plan_label_classes)(samples, train, data, findings)
        else:
            target = band_plan.plan_target(samples, splits, data, findings)
        goal = objective.with_classes(draft.objective, config, labels)
    reasons["classes"] = "found in the data" if data.classes == "auto" else "declared"

    with findings.collecting():
        bands = band_plan.plan_bands(samples, data, reasons, findings)
        everywhere = band_plan.pooled_stats([each.images for each in samples], bands)
        signal = Signal(everywhere[:, 3], everywhere[:, 4])
        steps, channels = transforms.plan_transforms(config.transforms, signal, geometry, findings)
        normalize = band_plan.choose_normalization(data, bands, bool(config.model.encoder), bool(steps))
        stats = band_plan.pooled_stats([each.images for each in train], bands)
        scaling = None if steps else band_plan.scaling_from(normalize, stats, bands, findings)
    findings.raise_if_refused()
    reasons["normalize"] = "from the training split" if normalize in ("standard", "minmax") else "fixed"

    pass_size = batching.batch_size // config.batch.accumulate
    plan = Plan(
        task=config.task,
        seed=config.seed,
        fingerprint=fingerprint(samples),
        splits={name: len(found) for name, found in splits.items()},
        block=inventory.block,
        bands=bands,
        geometry=geometry,
        transforms=steps,
        normalize=normalize,
        channels=channels,
        scaling=scaling,
        labels=labels,
        target=target,
        augment=augment,
        model=model,
        head=task.head,
        objective=goal,
        callbacks=[each for each in config.train.callbacks if usercode.is_reference(each.name)],
        optimizer=training.plan_optimizer(config, batching.epochs * batching.steps_per_epoch, reasons),
        device=draft.device,
        accumulate=config.batch.accumulate,
        eval_steps={name: math.ceil(pieces[name] / pass_size) for name in ("val", "test")},
        **batching._asdict(),
        reasons=reasons,
    )
    for rule in rules.RULES:
        rule(rules.Context(config, plan, splits), findings)
    findings.raise_if_refused()
    return plan
