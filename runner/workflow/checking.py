"""From a config to a checked job: first without TensorFlow, then with it."""

from dataclasses import dataclass, replace
from typing import Any

from runner import storage
from runner.config import stored
from runner.config.schema import JobConfig
from runner.config.validate import cache_dir
from runner.data.images.raster import ReadOptions
from runner.data.inventory import take_inventory
from runner.data.listing import Request
from runner.data.splitting import Splits, split_samples
from runner.data.survey import read_options
from runner.environment import import_tensorflow
from runner.findings import Findings, refusal
from runner.machine import Machine, inspect_machine
from runner.plan.compiler import compile_plan, draft_plan
from runner.plan.types import Plan
from runner.progress import Progress
from runner.runs.folder import RunFolder
from runner.tpu.check import Memory, compile_for_tpu
from runner.workflow import finetuning


@dataclass(frozen=True)
class Checked:
    config: JobConfig
    plan: Plan
    splits: Splits
    findings: Findings
    machine: Machine
    source: RunFolder | None  # of train.init_from
    tried: bool = False  # a real step has been taken

    @property
    def options(self) -> ReadOptions:
        return read_options(self.config.data)

    @property
    def identity(self) -> dict[str, Any]:
        """What makes two jobs the same job: config, data and the user's code."""
        return stored.identity_keys(self.config) | {"data": self.plan.fingerprint} | finetuning.origin(self.source)

    @property
    def needs_trial(self) -> bool:
        """Whether the job has parts that only TensorFlow can judge. The rest are known to work."""
        config = self.config
        own_parts = (
            stored.code_references(config) or config.transforms or config.model.encoder or config.train.init_from
        )
        return bool(own_parts) and not self.tried


def check_quickly(config: JobConfig, progress: Progress, machine: Machine | None = None) -> Checked:
    """Everything that needs no TensorFlow. Raises JobError with all findings."""
    findings, machine = Findings(), machine or inspect_machine()
    source = None
    with findings.collecting():
        source = finetuning.source_run(config)
    draft = draft_plan(finetuning.with_inherited_model(config, source), machine, findings)
    request = Request(config.data, config.task, storage.local_cache(cache_dir(config)), findings)
    inventory = take_inventory(request, progress)
    splits = split_samples(inventory.samples, config.data.split, findings)
    plan = finetuning.adjusted(compile_plan(draft, inventory, splits, findings), config, source, splits, findings)
    return Checked(config, plan, splits, findings, machine, source)


def with_transforms_measured(job: Checked) -> Checked:
    """Imports TensorFlow, and fills in the part of the plan that running the transforms decides."""
    import_tensorflow()
    from runner.engine import devices
    from runner.pipeline.measuring import complete_plan

    devices.configure(job.plan.device)
    if job.plan.scaling is not None:
        return job
    findings = Findings(job.findings)
    with findings.refusing():
        return replace(job, plan=complete_plan(job.plan, job.splits["train"], job.options, findings), findings=findings)


def check_fully(job: Checked) -> Checked:
    """Traces the user's code, and takes a real batch through a step."""
    if job.tried:
        return job
    job = with_transforms_measured(job)
    from runner.engine.trial import try_plan

    findings = Findings(job.findings)
    with findings.refusing():
        plan = try_plan(
            job.plan, job.splits["train"], job.options, findings, finetuning.initializer(job.source, job.plan)
        )
    return replace(job, plan=plan, findings=findings, tried=True)


def check_with_compiler(job: Checked, progress: Progress) -> tuple[Checked, Memory]:
    """The compiler works from shapes and runs first, as the host may be too small for the model."""
    if job.plan.device.kind != "tpu":
        message = f"--compile runs the TPU compiler, and the job is for a {job.plan.device.kind.upper()}"
        raise refusal("compile-device", message, "set device=tpu device.type=v5e-8")
    if job.plan.scaling is None:
        job = with_transforms_measured(job)
    with Findings(job.findings).refusing():
        memory = compile_for_tpu(job.plan, job.config, progress)
    return check_fully(job), memory
