"""Engine, replicas, layout and precision, for the declared device whether or not this machine has it."""

import math
from typing import Any

from runner.config.schema import DeviceConfig, JobConfig
from runner.findings import Findings, JobError, refusal
from runner.plan.schema import Reasons
from runner.plan.sections import Device, Placement
from runner.support import accelerators
from runner.support.machine import Machine

_ASSUMED_TPU = "v3-8"
# JAX holds a call's batches on the device, and so takes fewer.
_TPU_STEPS_PER_CALL = {"tensorflow": 32, "jax": 8}
_TENSOR_CORES_FROM = {"mixed_float16": 7, "mixed_bfloat16": 8}  # compute capabilities
MOST_REPLICAS_PER_WORKER = 256  # each is traced by itself, and no machine has more devices


def plan_device(config: JobConfig, machine: Machine, reasons: Reasons, findings: Findings) -> Device:
    declared = config.device
    workers = machine.cluster.workers
    kind = _kind(declared, machine, reasons, findings)
    name = declared.type
    replicas = workers
    hosts = 1
    capability = 0.0
    engine = _engine(declared, None, machine, reasons)
    reasons["replicas"] = "one for each worker" if workers > 1 else "one device"

    with findings.collecting():
        if kind == "tpu":
            tpu = _tpu(config, machine, findings)
            engine = _engine(declared, tpu, machine, reasons)
            name = tpu.name
            replicas = tpu.replicas
            hosts = tpu.hosts
            if engine == "jax":
                workers = hosts
                _check_for_jax(declared, tpu, machine, findings)
            else:
                _check_for_tensorflow(config, tpu, machine, findings)
            reasons["replicas"] = f"the devices of a {tpu.name}"
        elif kind == "gpu":
            if name:
                capability = accelerators.gpu_type(name).capability
            else:
                capability = _detected_capability(machine, findings)
            if engine == "tensorflow":
                _warn_of_unbuilt_kernels(capability, findings)
            replicas = workers * (len(machine.gpus) or 1)
            reasons["replicas"] = "every GPU found" if machine.gpus else "one GPU, as this machine has none to count"

    if declared.replicas != "auto":
        fixed_replicas = replicas if kind == "tpu" else None
        _check_replicas(declared.replicas, fixed_replicas, workers, findings)
        is_possible = declared.replicas % workers == 0 and declared.replicas <= MOST_REPLICAS_PER_WORKER * workers
        if kind != "tpu" and is_possible:
            replicas = declared.replicas
            reasons["replicas"] = "declared"

    precision = _precision(declared, kind, capability, reasons, findings)
    layout = _layout(config, kind, capability, precision, reasons)
    jit = _jit(declared, kind, engine, layout, config.model.sync_batch_norm and replicas > 1, findings)
    steps = declared.steps_per_call
    if steps == "auto":
        steps = _TPU_STEPS_PER_CALL[engine] if kind == "tpu" else 1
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
        deterministic=declared.deterministic,
        engine=engine,
        preprocess=_placement(config, kind, engine, jit, reasons, findings),
        attention=_attention(declared, kind, engine, capability, precision, reasons),
    )


def check_gpus_suit(device: Device, machine: Machine) -> None:
    """For the machine that trains. A cluster may give older cards than `device.type`, which emulate 16 bits slowly."""
    if device.kind != "gpu" or not device.type or not machine.gpus:
        return
    oldest = min(machine.gpus, key=lambda gpu: gpu.capability)
    needed = _TENSOR_CORES_FROM.get(device.precision, 0)
    if oldest.capability < needed <= accelerators.gpu_type(device.type).capability:
        message = f"the plan is for device.type={device.type}, and this {oldest.name} lacks its {device.precision}"
        fix = (
            "ask the cluster for that type of GPU; or set device=gpu device.type=null to plan for the one that it gives"
        )
        raise refusal("device-precision", message, fix)


def _kind(declared: DeviceConfig, machine: Machine, reasons: Reasons, findings: Findings) -> Any:
    reasons["device"] = "declared"
    if declared.kind != "auto":
        return declared.kind
    if declared.name or accelerators.is_tpu_name(declared.type or ""):
        return "tpu"
    if declared.type:
        return "gpu"

    reasons["device"] = "found on this machine"
    if machine.tpu:
        return "tpu"
    if machine.gpus:
        return "gpu"
    reasons["device"] = "this machine has no GPU"
    if machine.gpu_fault:
        reasons["device"] = "NVIDIA's driver does not answer"
        message = f"this machine seems to have a GPU, but NVIDIA's driver does not answer ({machine.gpu_fault})"
        fix = "mend the driver, or start a container with --gpus all; to train without the GPU, set device=cpu"
        findings.error("device-missing", message, fix)
    return "cpu"


def _engine(declared: DeviceConfig, tpu: accelerators.Tpu | None, machine: Machine, reasons: Reasons) -> Any:
    if declared.engine != "auto":
        engine = declared.engine
        reason = "declared"
    elif tpu and not tpu.traits.runs_tensorflow:
        engine = "jax"
        reason = f"a {tpu.family} does not run TensorFlow"
    elif tpu and tpu.hosts > 1 and not (declared.name or machine.slice_name):
        engine = "jax"
        reason = f"one process on each of {tpu.hosts} hosts"
    elif tpu and tpu.hosts == 1 and machine.tpu and not machine.has_tpu_tensorflow:
        engine = "jax"
        reason = "this TensorFlow cannot reach the TPU"
    else:
        engine = "tensorflow"
        reason = "the default"
    reasons["engine"] = reason
    return engine


def _jit(declared: DeviceConfig, kind: str, engine: str, layout: str, syncs_norm: bool, findings: Findings) -> bool:
    needed_by = None
    if kind == "tpu":
        needed_by = "a TPU"
    elif engine == "jax":
        needed_by = "JAX"
    elif kind == "cpu" and layout == "channels_first":
        needed_by = "channels_first on a CPU"
    if syncs_norm and engine == "tensorflow" and kind != "tpu":
        if needed_by or declared.jit is True:
            message = "under XLA, TensorFlow cannot exchange the statistics of model.sync_batch_norm between replicas"
            findings.error("device-jit", message, "set device.engine=jax; or device.jit=auto device.layout=auto")
        return False
    is_barred = kind == "gpu" and engine == "tensorflow" and declared.deterministic

    if declared.jit == "auto":  # on a CPU, XLA is slower than oneDNN's kernels
        return bool(needed_by) or (kind == "gpu" and not is_barred)
    if needed_by and not declared.jit:
        findings.error("device-jit", f"device.jit=false is impossible: {needed_by} needs XLA", "set device.jit=auto")
    if is_barred and declared.jit:
        message = "device.deterministic needs XLA off on a GPU, where it has no deterministic gradient of max pooling"
        findings.error("device-jit", message, "set device.jit=auto")
    return declared.jit


def _placement(config: JobConfig, kind: str, engine: str, jit: bool, reasons: Reasons, findings: Findings) -> Placement:
    """Where batches are augmented and normalised."""
    declared = config.device.preprocess
    on_the_host = "transforms run" if config.transforms else "RandAugment runs"
    needs_host = bool(config.transforms or config.augment.randaugment)
    placement: Placement
    if declared != "auto":
        placement = declared
        reason = "declared"
        if declared == "step" and needs_host:
            message = f"device.preprocess=step is impossible: {on_the_host} on the host, after the crops and warps"
            findings.error("config-value", message, "set device.preprocess=auto")
    elif kind == "cpu":
        placement = "host"
        reason = "the input and the step share the cores"
    elif not jit:
        placement = "host"
        reason = "without XLA, the step would not fuse this work"
    elif kind == "tpu" and engine == "tensorflow":
        placement = "host"
        reason = "usual for TensorFlow on a TPU"
    elif kind == "tpu":
        placement = "split"
        reason = "a TPU gathers slowly, so the host crops and warps"
    elif needs_host:
        placement = "split"
        reason = f"{on_the_host} on the host, after the crops and warps"
    else:
        placement = "step"
        reason = "batches reach the GPU as they are stored"
    reasons["preprocess"] = reason
    return placement


def _attention(
    declared: DeviceConfig, kind: str, engine: str, capability: float, precision: str, reasons: Reasons
) -> Any:
    """cuDNN's kernel never holds the scores of all pairs of tokens, which saves memory and time."""
    kernel = "plain"
    if declared.attention != "auto":
        reason = "declared"
    elif kind != "gpu" or engine != "jax":
        reason = "cuDNN's kernel needs JAX on a GPU"
    elif not capability:
        reason = "the card is not known"
    elif capability < accelerators.FIRST_FUSED_ATTENTION_CAPABILITY:
        reason = f"cuDNN's kernel needs compute capability {accelerators.FIRST_FUSED_ATTENTION_CAPABILITY}"
    elif precision == "float32":
        reason = "cuDNN's kernel needs 16 bits"
    elif declared.deterministic:
        reason = "the gradient of cuDNN's kernel is not deterministic"
    else:
        kernel = "cudnn"
        reason = f"fused, on compute capability {capability}"
    reasons["attention"] = reason
    return kernel


def _tpu(config: JobConfig, machine: Machine, findings: Findings) -> accelerators.Tpu:
    if not (config.device.type or machine.tpu):
        findings.warn("device-type", f"device.type is not set, so the plan is for a {_ASSUMED_TPU}", "set device.type")
    try:
        return accelerators.tpu_type(config.device.type or machine.tpu or _ASSUMED_TPU, machine.tpu_hosts)
    except JobError as error:
        if config.device.type:
            raise
        message = f"this machine has a {machine.tpu}, and {error.findings[0].message}"
        raise refusal("device-type", message, "set device=cpu, or set device.type if it is another type") from error


def _check_for_jax(declared: DeviceConfig, tpu: accelerators.Tpu, machine: Machine, findings: Findings) -> None:
    if declared.name and tpu.hosts > 1:
        message = "device.name is for TensorFlow. With JAX, the same command runs on every host of the slice"
        findings.error("key-unused", message, "set device.name=null")
    if machine.cluster.workers not in (1, tpu.hosts):
        message = f"a {tpu.name} takes one process on each host, which is {tpu.hosts} and not {machine.cluster.workers}"
        findings.error("cluster-config", message, "unset TF_CONFIG, or start one task on each host")


def _check_for_tensorflow(config: JobConfig, tpu: accelerators.Tpu, machine: Machine, findings: Findings) -> None:
    if not tpu.traits.runs_tensorflow:
        findings.error("device-engine", f"a {tpu.name} does not run TensorFlow", "set device.engine=jax")
        return
    if tpu.hosts > 1 and not str(config.cache.dir).startswith("gs://"):
        message = f"the {tpu.hosts} hosts of a {tpu.name} read the prepared data themselves, and cannot see local paths"
        findings.error("pod-paths", message, "set cache.dir=gs://BUCKET/cache")
    if machine.cluster.workers > 1:
        message = "a TPU is driven by one process, and this is one of several workers"
        findings.error("cluster-config", message, "unset TF_CONFIG, or start one task")


def _detected_capability(machine: Machine, findings: Findings) -> float:
    if not machine.gpus:
        message = "this machine has no GPU and device.type is not set, so the plan is for one without tensor cores"
        findings.note("device-type", message, "set device.type, such as device.type=a100")
    return min((gpu.capability for gpu in machine.gpus), default=0.0)


def _warn_of_unbuilt_kernels(capability: float, findings: Findings) -> None:
    if capability >= accelerators.FIRST_UNBUILT_CAPABILITY or 0 < capability < accelerators.OLDEST_CAPABILITY:
        message = f"TensorFlow's wheel has no kernels built for compute capability {capability}, and may fail on it"
        findings.warn("device-type", message, "run `runner doctor` on that machine before a long job")


def _check_replicas(declared: int, fixed: int | None, workers: int, findings: Findings) -> None:
    if fixed is not None and declared != fixed:
        message = f"device.replicas={declared}, and this TPU type has {fixed} devices"
        findings.error("device-replicas", message, "set device.replicas=auto")
    elif fixed is None and declared > MOST_REPLICAS_PER_WORKER * workers:
        message = f"device.replicas={declared} is over the limit of {MOST_REPLICAS_PER_WORKER} for each worker"
        findings.error("device-replicas", message, "set device.replicas=auto")
    elif declared % workers:
        message = f"device.replicas={declared} cannot be shared evenly by {workers} workers"
        next_multiple = math.ceil(declared / workers) * workers
        findings.error("device-replicas", message, f"set device.replicas={next_multiple}")


def _precision(declared: DeviceConfig, kind: str, capability: float, reasons: Reasons, findings: Findings) -> str:
    if declared.precision == "auto":
        if capability:
            reasons["precision"] = f"what compute capability {capability} runs"
        else:
            reasons["precision"] = f"native to a {kind.upper()}"
        if kind == "tpu" or capability >= 8:
            return "mixed_bfloat16"
        if capability >= 7:
            return "mixed_float16"
        return "float32"

    reasons["precision"] = "declared"
    if kind == "tpu" and declared.precision == "mixed_float16":
        findings.error("device-precision", "a TPU has no float16", "set device.precision=mixed_bfloat16")
    if declared.precision == "mixed_bfloat16" and 0 < capability < 8:
        message = f"bfloat16 needs compute capability 8.0, and this GPU has {capability}"
        findings.error("device-precision", message, "set device.precision=auto")
    return declared.precision


def _layout(config: JobConfig, kind: str, capability: float, precision: str, reasons: Reasons) -> Any:
    """The rule of TensorFlow's own layout optimiser, applied when the model is built."""
    has_tensor_cores = capability >= _TENSOR_CORES_FROM.get(precision, float("inf"))
    if config.device.layout != "auto":
        layout = config.device.layout
        reasons["layout"] = "declared"
    elif kind != "gpu":
        layout = "channels_last"
        reasons["layout"] = f"fastest on a {kind.upper()}"
    elif has_tensor_cores:
        layout = "channels_last"
        reasons["layout"] = "fastest on tensor cores"
    elif config.model.kind == "custom":
        layout = "channels_last"
        reasons["layout"] = "what a custom builder expects unless device.layout is set"
    else:
        layout = "channels_first"
        reasons["layout"] = "fastest in cuDNN without tensor cores"
    return layout
