"""Replicas, layout and precision, for the declared device whether or not this machine has it."""

from typing import Any

from runner.config.schema import DeviceConfig, JobConfig
from runner.findings import Findings
from runner.machine import Machine
from runner.plan import accelerators
from runner.plan.types import Device, Reasons

_ASSUMED_TPU = "v3-8"
_TPU_STEPS_PER_CALL = 32


def plan_device(config: JobConfig, machine: Machine, reasons: Reasons, findings: Findings) -> Device:
    declared, workers = config.device, machine.cluster.workers
    kind = _kind(declared, machine, reasons)
    name, replicas, hosts, capability = declared.type, workers, 1, 0.0
    reasons["replicas"] = "one for each worker" if workers > 1 else "one device"
    with findings.collecting():
        if kind == "tpu":
            tpu = _tpu(config, machine, findings)
            name, replicas, hosts = tpu.name, tpu.replicas, tpu.hosts
            reasons["replicas"] = f"the devices of a {tpu.name}"
        elif kind == "gpu":
            capability = accelerators.gpu_capability(name) if name else _detected_capability(machine, findings)
            replicas = workers * (len(machine.gpus) or 1)
            reasons["replicas"] = "every GPU found" if machine.gpus else "one GPU, as this machine has none to count"
    if declared.replicas != "auto":
        _check_replicas(declared.replicas, replicas if kind == "tpu" else None, workers, findings)
        if kind != "tpu" and declared.replicas % workers == 0:
            replicas, reasons["replicas"] = declared.replicas, "declared"

    precision = _precision(declared, kind, capability, reasons, findings)
    layout = _layout(config, kind, capability, precision, reasons)
    jit = kind != "cpu" or layout == "channels_first" if declared.jit == "auto" else declared.jit
    if not jit and (kind == "tpu" or (kind == "cpu" and layout == "channels_first")):
        what = "a TPU" if kind == "tpu" else "channels_first on a CPU"
        findings.error("device-jit", f"device.jit=false is impossible: {what} needs XLA", "set device.jit=auto")
    steps = {"tpu": _TPU_STEPS_PER_CALL}.get(kind, 1) if declared.steps_per_call == "auto" else declared.steps_per_call
    return Device(
        kind=kind,
        type=name,
        replicas=replicas,
        workers=workers,
        hosts=hosts,
        layout=layout,
        precision=precision,
        jit=jit,
        steps_per_call=steps,
    )


def _kind(declared: DeviceConfig, machine: Machine, reasons: Reasons) -> Any:
    if declared.kind != "auto" or declared.type or declared.name:
        reasons["device"] = "declared"
        is_tpu = declared.name or accelerators.is_tpu_name(declared.type or "")
        return declared.kind if declared.kind != "auto" else "tpu" if is_tpu else "gpu"
    reasons["device"] = "found on this machine" if machine.tpu or machine.gpus else "this machine has no GPU"
    return "tpu" if machine.tpu else "gpu" if machine.gpus else "cpu"


def _tpu(config: JobConfig, machine: Machine, findings: Findings) -> accelerators.Tpu:
    if not (config.device.type or machine.tpu):
        findings.warn("device-type", f"device.type is not set, so the plan is for a {_ASSUMED_TPU}", "set device.type")
    tpu = accelerators.tpu_type(config.device.type or machine.tpu or _ASSUMED_TPU)
    if tpu.hosts > 1 and not str(config.cache.dir).startswith("gs://"):
        message = f"the {tpu.hosts} hosts of a {tpu.name} read the prepared data themselves, and cannot see local paths"
        findings.error("pod-paths", message, "set cache.dir=gs://BUCKET/cache")
    if machine.cluster.workers > 1:
        message = "a TPU is driven by one process, and this is one of several workers"
        findings.error("cluster-config", message, "unset TF_CONFIG, or start one task")
    return tpu


def _detected_capability(machine: Machine, findings: Findings) -> float:
    if not machine.gpus:
        message = "this machine has no GPU and device.type is not set, so the plan is for one without tensor cores"
        findings.note("device-type", message, "set device.type, such as device.type=a100")
    return min((gpu.capability for gpu in machine.gpus), default=0.0)


def _check_replicas(declared: int, fixed: int | None, workers: int, findings: Findings) -> None:
    if fixed is not None and declared != fixed:
        message = f"device.replicas={declared}, and this TPU type has {fixed} devices"
        findings.error("device-replicas", message, "set device.replicas=auto")
    elif declared % workers:
        message = f"device.replicas={declared} cannot be shared evenly by {workers} workers"
        findings.error("device-replicas", message, f"set device.replicas={-(-declared // workers) * workers}")


def _precision(declared: DeviceConfig, kind: str, capability: float, reasons: Reasons, findings: Findings) -> str:
    if declared.precision == "auto":
        reasons["precision"] = (
            f"what compute capability {capability} runs" if capability else f"native to a {kind.upper()}"
        )
        if kind == "tpu" or capability >= 8:
            return "mixed_bfloat16"
        return "mixed_float16" if capability >= 7 else "float32"
    reasons["precision"] = "declared"
    if kind == "tpu" and declared.precision == "mixed_float16":
        findings.error("device-precision", "a TPU has no float16", "set device.precision=mixed_bfloat16")
    if declared.precision == "mixed_bfloat16" and 0 < capability < 8:
        message = f"bfloat16 needs compute capability 8.0, and this GPU has {capability}"
        findings.error("device-precision", message, "set device.precision=auto")
    return declared.precision


def _layout(config: JobConfig, kind: str, capability: float, precision: str, reasons: Reasons) -> Any:
    """The rule of TensorFlow's own layout optimiser, applied when the model is built."""
    has_tensor_cores = capability >= {"mixed_float16": 7, "mixed_bfloat16": 8}.get(precision, float("inf"))
    if config.device.layout != "auto":
        layout, reasons["layout"] = config.device.layout, "declared"
    elif kind != "gpu" or has_tensor_cores:
        layout, reasons["layout"] = (
            "channels_last",
            f"fastest on {'tensor cores' if kind == 'gpu' else 'a ' + kind.upper()}",
        )
    elif config.model.kind == "custom":
        layout, reasons["layout"] = ("channels_last", "what a custom builder expects unless device.layout is set")
    else:
        layout, reasons["layout"] = "channels_first", "fastest in cuDNN without tensor cores"
    return layout
