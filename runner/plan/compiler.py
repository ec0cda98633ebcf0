"""Makes the plan: an outline from the config alone, a draft with what the data adds, and the plan itself.

Nothing in this package reads a file. `workflow/check.py` gathers the evidence between these steps.
"""

import math
from dataclasses import dataclass, replace

from runner.config.schema import Component, JobConfig
from runner.findings import Findings
from runner.plan import architecture, objective, rules, transforms, volumes
from runner.plan.augment import plan_augment
from runner.plan.bands import scaling_from
from runner.plan.batching import plan_batching
from runner.plan.device import plan_device
from runner.plan.encoder import FROM_SCRATCH
from runner.plan.evidence import Evidence, Measured
from runner.plan.geometry import plan_geometry
from runner.plan.inputs import plan_inputs
from runner.plan.optimizer import plan_optimizer
from runner.plan.recipe import median_size, preset_for
from runner.plan.schema import Draft, Plan, Reasons
from runner.plan.sections import Device, Geometry, Goal
from runner.plan.stream import plan_stream
from runner.plan.summary import DataSummary
from runner.support import usercode
from runner.support.machine import Machine
from runner.tasks import task_named

_CENTRED_SHARE = 0.5
_SIZE_CODES = ("steps-zero", "augment", "transform")  # findings that the input's size may cause


@dataclass(frozen=True)
class Outline:
    config: JobConfig
    device: Device
    objective: Goal
    reasons: Reasons


def outline_plan(config: JobConfig, machine: Machine, findings: Findings) -> Outline:
    reasons: Reasons = {}
    with findings.collecting():
        architecture.model_kind(config)
    transforms.check_names(config.transforms, findings)
    device = plan_device(config, machine, reasons, findings)
    goal = objective.plan_objective(config, reasons, findings)
    return Outline(config, device, goal, reasons)


def draft_plan(outline: Outline, evidence: Evidence, findings: Findings) -> Draft:
    """Raises JobError with every finding. One stage's refusal does not stop the stages that do not need it."""
    config = outline.config
    data = evidence.data
    reasons = outline.reasons | data.reasons
    preset = preset_for(config.train.preset, outline.device)
    reasons["preset"] = f"usual on a {outline.device.kind.upper()}" if config.train.preset == "auto" else "declared"
    reasons["classes"] = "found in the data" if config.data.classes == "auto" else "declared"
    with findings.refusing():
        volumes.check_keys(config, len(data.sizes[0][0]))
        recipe = architecture.recipe_for(config, preset, outline.device, evidence)

    may_crop = data.are_plain_photos and "area" in task_named(config.task).augment
    geometry = plan_geometry(
        data.every_size, config.data, recipe, bool(data.block), data.orientation.up_matters, may_crop, reasons, findings
    )
    if geometry.keeps_scale and recipe.can_tile:
        geometry = geometry.replace(spacing=data.spacing)
    if geometry.favor_rare and config.data.favor_rare == "auto" and not (data.targets and data.targets.rare_classes):
        geometry = geometry.replace(favor_rare=0.0)
    if geometry.crop and data.targets and data.targets.classes:
        geometry = geometry.replace(centred_share=_CENTRED_SHARE)
    pieces = {name: geometry.pieces_of(sizes) for name, sizes in data.sizes_by_split.items()}
    pixels = math.prod(geometry.trained_size)
    crops_per_piece = recipe.crops_per_piece(geometry, pieces["train"])
    batching = plan_batching(config, recipe, pieces["train"] * crops_per_piece, pixels, reasons, findings)
    augment = plan_augment(config, recipe, data, geometry, reasons, findings)
    stream = plan_stream(config, data, geometry, augment, recipe, reasons, findings)

    if data.targets:
        with findings.collecting():
            goal = objective.for_targets(outline.objective, config, data.targets)
    with findings.collecting():
        inputs = plan_inputs(config, recipe, evidence, geometry, reasons, findings)
        if evidence.encoder or not findings.refused:
            model = architecture.plan_model(config, recipe, evidence, inputs, geometry.size, batching, reasons)
    is_sized_for_encoder = recipe.sizes_for_tokens and config.data.size == "auto"
    if is_sized_for_encoder and config.model.encoder == "auto" and geometry.fit in ("tile", "resize"):
        _name_the_encoder_as_a_cause(findings)
    findings.raise_if_refused()

    pass_size = batching.batch_size // config.batch.accumulate
    draft = Draft(
        task=config.task,
        seed=config.seed,
        fingerprint=data.fingerprint,
        splits={name: len(samples) for name, samples in evidence.splits.items()},
        block=data.block,
        bands=inputs.bands,
        geometry=geometry,
        transforms=inputs.transforms,
        normalize=inputs.normalize,
        channels=inputs.channels,
        scaling=inputs.scaling,
        targets=data.targets and data.targets.at_scale(_typical_scale(data, geometry)),
        augment=augment,
        model=model,
        objective=goal,
        callbacks=[callback for callback in config.train.callbacks if usercode.is_reference(callback.name)],
        optimizer=plan_optimizer(config, recipe, model, batching.epochs * batching.steps_per_epoch, reasons),
        device=outline.device,
        accumulate=config.batch.accumulate,
        eval_steps={name: math.ceil(pieces[name] / pass_size) for name in ("val", "test")},
        **batching._asdict(),
        preset=preset,
        stream=stream,
        reasons=reasons,
    )
    for rule in rules.RULES:
        rule(rules.Context(config, draft, data, evidence.splits), findings)
    findings.raise_if_refused()
    return draft


def _typical_scale(data: DataSummary, geometry: Geometry) -> float:
    size = median_size(data.every_size)
    return math.sqrt(math.prod(geometry.scaled(size)) / math.prod(size))


def complete_plan(draft: Draft, measured: Measured | None, metrics: tuple[Component, ...], findings: Findings) -> Plan:
    """Fills in what only running the transforms, and importing the user's `metrics`, could tell."""
    fields = dict(draft)
    if measured:
        fields["transforms"] = measured.transforms
        fields["channels"] = len(measured.stats.mean)
        fields["scaling"] = scaling_from(draft.normalize, measured.stats, draft.bands, findings)
    goal = draft.objective
    directions = {f"val/{metric.label}": metric.direction for metric in metrics}
    fields["objective"] = goal.replace(metrics=metrics, direction=directions.get(goal.monitor, goal.direction))
    return Plan(**fields)


def _name_the_encoder_as_a_cause(findings: Findings) -> None:
    """The default encoder has tiles and sizes of its own, which a job's other keys may not suit."""
    for index, finding in enumerate(findings):
        if finding.severity == "error" and finding.code in _SIZE_CODES:
            fix = f"{finding.fix}; or, as the input's size was chosen for the pretrained encoder, {FROM_SCRATCH}"
            findings[index] = replace(finding, fix=fix)
