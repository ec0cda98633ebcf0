"""From a config to a checked job: first without a framework, then with its engine."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from runner.config.schema import JobConfig
from runner.config.validate import cache_dir, cache_of
from runner.data.listing import Request
from runner.data.splits.split import Split
from runner.data.survey.samples import read_options
from runner.engine import load_engine
from runner.findings import Findings, refusal
from runner.io.raster import ReadOptions
from runner.migrations.identities import SPLIT_LISTS
from runner.models.encoders.published import find_encoder
from runner.pipeline.sizes import all_prepared_bytes
from runner.plan.compiler import Outline, complete_plan, draft_plan, outline_plan
from runner.plan.encoder import choose_encoder
from runner.plan.evidence import Evidence
from runner.plan.schema import Draft, Plan
from runner.plan.sections import Device
from runner.preflight import load_compiler
from runner.preflight.contract import Compiled
from runner.preflight.prerequisites import check_prerequisites
from runner.runs import system_metrics
from runner.runs.folder import RunFolder
from runner.runs.identity import Identity, read_code
from runner.support import disks, storage, usercode
from runner.support.cache import Cache
from runner.support.child import call_in_child
from runner.support.environment import keras_can_use
from runner.support.machine import Machine, inspect_machine
from runner.support.progress import Progress
from runner.support.tensor import Arrays
from runner.support.text import readable_bytes
from runner.tasks import task_named
from runner.tracking.entries import versions
from runner.tracking.store import check_model_name, sqlite_file, tracking_uri
from runner.workflow import export_process, protection, source_run
from runner.workflow.data_check import Account, CheckedData, check_data


@dataclass(frozen=True)
class Checked:
    """A job that has passed all that needs no TensorFlow."""

    config: JobConfig
    plan: Draft
    data: CheckedData
    findings: Findings
    machine: Machine
    source: RunFolder | None  # of train.init_from
    code: tuple[usercode.Code, ...]
    identity: Identity
    cache: Cache
    tried: bool = False  # a real step has been taken in float32

    @property
    def splits(self) -> dict[str, Split]:
        return self.data.splits

    @property
    def options(self) -> ReadOptions:
        return read_options(self.config.data)

    @property
    def request(self) -> Request:
        return Request(self.config.data, self.plan.definition, self.cache, Findings())

    @property
    def needs_trial(self) -> bool:
        """Whether the job has parts that only TensorFlow can judge. The rest are known to work."""
        config = self.config
        custom_parts = self.code or config.transforms or config.model.declared_encoder or config.train.init_from
        return bool(custom_parts) and not self.tried


@dataclass(frozen=True)
class Ready(Checked):
    """A job whose plan is finished."""

    plan: Plan


def check_quickly(
    config: JobConfig,
    progress: Progress,
    machine: Machine | None = None,
    account: Account | None = None,
    always_indexed: bool = False,
) -> Checked:
    """Everything that needs no TensorFlow. Raises JobError with all findings."""
    task_named(config.task)  # a misspelt task is refused before any work
    findings = Findings(config.remarks)
    machine = machine or inspect_machine()
    code = read_code(config)

    source = None
    with findings.collecting():
        source = source_run.find(config)
    with findings.collecting():
        protection.check_run_folder(config)
    check_model_name(config.tracking, findings)
    with findings.collecting():
        system_metrics.sampling_seconds()
    with findings.refusing():
        inheriting = source_run.with_inherited_model(config, source)
    check_prerequisites(inheriting, findings)
    outline = outline_plan(inheriting, machine, findings)

    request = Request(config.data, task_named(config.task), cache_of(config), findings)
    data = check_data(config, request, source, progress, account, always_indexed)
    draft = draft_plan(outline, _gather_evidence(outline, data, source, findings), findings)
    request.cache.promised = all_prepared_bytes(data.summary, draft)
    _check_disk_limit(request.cache, findings)

    facts = {"data": draft.fingerprint} | source_run.origin(source)
    identity = Identity(config, code, facts, data.summary.unsplit_fingerprint)
    if data.summary.split_lists:
        identity = identity.with_facts({SPLIT_LISTS: data.summary.split_lists})
    if inheriting.model.builder != config.model.builder:
        code += (usercode.read(inheriting.model.builder or ""),)

    _note_other_engine(config, draft.device, machine, bool(code), findings)
    return Checked(config, draft, data, findings, machine, source, code, identity, request.cache)


def _gather_evidence(outline: Outline, data: CheckedData, source: RunFolder | None, findings: Findings) -> Evidence:
    encoder = None
    if name := choose_encoder(outline.config, outline.device, data.summary, outline.reasons):
        with findings.collecting():
            encoder = find_encoder(name, outline.config)
    source_plan = source.plan() if source else None
    return Evidence(data.summary, data.splits, encoder, source_plan)


def _check_disk_limit(cache: Cache, findings: Findings) -> None:
    """Data from a bucket that is prepared into a local cache would be on this disk whole."""
    if cache.disk is None or cache.is_remote or not cache.listings:
        return
    if cache.promised > cache.disk:
        message = f"the prepared data takes about {readable_bytes(cache.promised)} of this disk, over cache.disk"
        findings.error("disk-space", message, "set cache.dir=gs://BUCKET/cache, from where it is streamed")
        findings.raise_if_refused()


def _note_other_engine(config: JobConfig, device: Device, machine: Machine, has_code: bool, findings: Findings) -> None:
    """Whether a TPU's host has TensorFlow's TPU build is known only there, unless `submit` installs it."""
    is_left_open = config.device.engine == "auto" and device.engine == "tensorflow" and device.hosts == 1
    is_elsewhere = device.kind == "tpu" and not machine.tpu and config.submit.kind != "cloud_tpu"
    if has_code and is_left_open and is_elsewhere:
        message = "your own code is checked on TensorFlow, and a host without TensorFlow's TPU build will use JAX"
        findings.note("code-engine", message, "set device.engine to the one that the host has, and check again")


def check_writable(job: Checked) -> None:
    """The folders that training would write to. A job that is submitted writes elsewhere."""
    config = job.config
    findings = Findings(job.findings)
    if config.output.dir:
        places = [("run-folder", "output.dir", config.output.dir)]
    else:
        places = [("run-folder", "output.root", config.output.root)]
    places.append(("cache", "cache.dir", cache_dir(config)))
    if not config.tracking.offline and (database := sqlite_file(tracking_uri(config.tracking))):
        places.append(("tracking-unreachable", "tracking.uri", str(database.parent)))

    for code, key, location in places:
        if config.submit.kind != "local" or storage.is_remote(location):
            continue
        if reason := disks.obstacle(Path(location)):
            findings.error(code, f"training could not write to {location}: {reason}", f"set {key} to another place")
    findings.raise_if_refused()


def finish_plan(job: Checked) -> Ready:
    """Loads the engine, and settles what only the transforms and the user's code can tell."""
    load_engine(job.plan.engine).configure(job.plan.device)
    usercode.use(job.code)
    if isinstance(job, Ready):
        return job
    from runner.engine.criterion import with_direction

    findings = Findings(job.findings)
    with findings.refusing():
        measured = None
        if job.plan.scaling is None:
            from runner.pipeline.transform_stats import measured_once

            measured = measured_once(job.plan, job.splits["train"], job.options, job.cache)
        metrics = tuple(with_direction(metric) for metric in job.plan.objective.metrics)
        plan = complete_plan(job.plan, measured, metrics, findings)
    return Ready(job.config, plan, job.data, findings, job.machine, job.source, job.code, job.identity, job.cache)


def _batch_reader(job: Ready) -> Callable[..., Arrays]:
    from runner.pipeline.first_batch import first_batch
    from runner.preflight.host_trial import for_trial

    return functools.partial(first_batch, for_trial(job.plan.on_pixels()), job.splits, job.options, job.cache)


def _has_other_backend(job: Checked) -> bool:
    """Keras is already here on another backend, so the job's steps can be tried only in a new process."""
    return not keras_can_use(job.plan.engine)


def try_on_host(checked: Checked, progress: Progress | None = None) -> Ready:
    """Traces the user's code, and takes a real batch through a step in float32."""
    if _has_other_backend(checked):
        return call_in_child(functools.partial(try_on_host, checked), progress or Progress())
    job = finish_plan(checked)
    if job.tried:
        return job
    from runner.preflight.host_trial import try_plan
    from runner.preflight.planned_trial import try_once

    plan = job.plan
    findings = Findings(job.findings)
    initialize = source_run.initializer(job.source, job.plan)
    with findings.refusing():
        try_plan(load_compiler(plan.engine), plan.on_pixels(), job.machine, _batch_reader(job), findings, initialize)
        if plan.engine == "jax" and plan.model.kind == "custom":
            try_export = functools.partial(export_process.export_findings, plan)
            try_once(plan, ("export", versions()), job.cache.local, findings, try_export)
    return replace(job, findings=findings, tried=True)


def check_fully(checked: Checked, progress: Progress | None = None) -> Ready:
    """Also compiles the step as it is planned. `train` leaves that out, since it compiles the real one."""
    if _has_other_backend(checked):
        return call_in_child(functools.partial(check_fully, checked), progress or Progress())
    job = try_on_host(checked)
    findings = Findings(job.findings)
    load_compiler(job.plan.engine).compile(job.plan.on_pixels(), _batch_reader(job), job.cache.local, findings)
    return replace(job, findings=findings)


def check_with_compiler(checked: Checked, progress: Progress) -> tuple[Ready, Compiled]:
    """The compiler works from shapes and runs first, as the host may be too small for the model."""
    if checked.plan.device.kind != "tpu":
        message = f"--compile runs the TPU compiler, and the job is for a {checked.plan.device.kind.upper()}"
        raise refusal("compile-device", message, "set device=tpu device.type=v5e-8")
    if _has_other_backend(checked):
        return call_in_child(functools.partial(check_with_compiler, checked), progress)
    job = finish_plan(checked)
    compiler = load_compiler(job.plan.engine)
    from runner.preflight.input_rate import starvation
    from runner.preflight.memory import check_fits, memory_need_of

    with Findings(job.findings).refusing():
        # The compiler takes longest over what is far too large.
        network = compiler.engine.step(job.plan).network
        check_fits(memory_need_of(network, job.plan), job.plan, job.machine, "compile-memory")
        compiled = compiler.compile_offline(job.plan, job.config, progress)
    job = try_on_host(job)
    warnings = starvation(job.plan, job.splits["train"], job.options, compiled)
    return replace(job, findings=Findings([*job.findings, *warnings])), compiled
