"""Gets the plan's devices, or refuses. It never falls back to others."""

import contextlib
import importlib.metadata
from collections.abc import Iterator
from typing import Any

import jax

from runner.engine.contract import AlreadyStarted
from runner.engine.jax import attention
from runner.engine.jax.process_group import MeshGroup
from runner.engine.jax.programs import mesh_of
from runner.findings import cause, refusal
from runner.models.seeds import seeded
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support import environment, hardware
from runner.support.machine import Cluster
from runner.support.text import counted

_SECONDS_TO_JOIN = 1800  # each host first installs, and fetches and surveys the data
_SECONDS_WITHOUT_HEARTBEAT = 60


def configure(device: Device, takes_tpu: bool = False) -> None:
    """This only holds if it comes before JAX's first array. Calling it late does no harm."""
    environment.set_default("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU at once
    jax.config.update("jax_platforms", ",".join(_platforms(device, takes_tpu)))
    if device.kind == "cpu" and (count := device.replicas // device.workers) > 1:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def _platforms(device: Device, takes_tpu: bool) -> list[str]:
    """Left to itself, JAX starts libtpu wherever that is installed, which then asks a metadata server for chips.

    Only one process can hold a TPU, so a check leaves it alone. A notebook keeps all that its machine has.
    """
    is_notebook = not environment.owns_process
    if takes_tpu or (is_notebook and hardware.has_tpu_chips() and device.hosts == 1 and _is_installed("libtpu")):
        return ["tpu", "cpu"]
    if (device.kind == "gpu" or is_notebook) and has_cuda_plugin() and hardware.ask_nvidia().gpus:
        return ["cuda", "cpu"]
    return ["cpu"]


def _is_installed(name: str) -> bool:
    return environment.installed_version(name) is not None


def has_cuda_plugin() -> bool:
    return any("cuda" in plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins"))


def host() -> Any:
    return jax.local_devices(backend="cpu")[0]


def first_here(kind: str) -> Any:
    """A device of this kind, or else the CPU."""
    first = jax.local_devices()[0]
    return first if first.platform == kind else host()


@contextlib.contextmanager
def run_settings(plan: Plan) -> Iterator[None]:
    """Outside the compiled programs everything runs on the CPU, since each small op is compiled by itself."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded(plan.seed))
        stack.enter_context(jax.default_device(host()))
        if plan.precision == "mixed_float16" and first_here(plan.device.kind).platform == "cpu":
            stack.enter_context(attention.in_float32())
        yield


def connect(device: Device, cluster: Cluster) -> MeshGroup:
    configure(device, takes_tpu=device.kind == "tpu")
    if device.workers > 1:
        join(device, cluster)
    group = MeshGroup(mesh_of(_devices(device)), _as_joined(device, cluster))
    group.any(False)  # the first collective waits only 30 seconds for the others, so it is made while all are here
    return group


def join(device: Device, cluster: Cluster) -> None:
    """On TPU VMs and GKE, JAX finds the other hosts itself. Under Slurm it would give each worker one GPU only."""
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    where: dict[str, Any] = {}
    if cluster.addresses:
        environment.bypass_proxy(cluster.addresses)
        jax.config.update("jax_check_proxy_envs", False)
        where = {"coordinator_address": cluster.addresses[0], "process_id": cluster.rank}
        where |= {"num_processes": cluster.workers, "cluster_detection_method": "deactivate"}
    try:
        jax.distributed.initialize(
            **where, initialization_timeout=_SECONDS_TO_JOIN, heartbeat_timeout_seconds=_SECONDS_WITHOUT_HEARTBEAT
        )
    except (RuntimeError, ValueError, OSError) as error:
        message = f"JAX cannot find the job's {device.workers} hosts: {cause(error)}"
        fix = "start the same command on every host, with TPU_SKIP_MDS_QUERY unset; `runner submit` does this"
        raise refusal("cluster-config", message, fix) from error


def _as_joined(device: Device, cluster: Cluster) -> Cluster:
    """A TPU numbers its hosts itself."""
    if device.workers == 1:
        return cluster
    return Cluster(cluster.addresses or ("",) * device.workers, jax.process_index())


def _devices(device: Device) -> list[Any]:
    try:
        present = jax.devices(device.kind)
    except RuntimeError as error:
        if not environment.owns_process:
            raise AlreadyStarted from error
        raise refusal("device-missing", *_why_none(device, error)) from error
    if device.kind == "tpu" and len(present) != device.replicas:
        message = f"a {device.type} has {counted(device.replicas, 'device')}, and this TPU has {len(present)}"
        raise refusal("device-missing", message, "set device.type to this TPU's type")
    count = device.replicas // device.workers
    taken = []
    for worker in range(device.workers):
        of_worker = [candidate for candidate in present if candidate.process_index == worker]
        if len(of_worker) < count and device.kind == "cpu" and not environment.owns_process:
            raise AlreadyStarted
        if len(of_worker) < count:
            message = (
                f"the plan needs {counted(count, device.kind.upper())} for each worker, and JAX finds {len(of_worker)}"
            )
            raise refusal("device-missing", message, f"set device.replicas={len(of_worker) * device.workers}")
        taken += of_worker[:count]
    return taken


def _why_none(device: Device, error: RuntimeError) -> tuple[str, str]:
    """A message and a fix."""
    if device.kind == "tpu":
        fix = "only one process can hold a TPU: end the other, or in a notebook restart the kernel"
        return f"JAX cannot start the TPU: {cause(error)}", fix
    if not has_cuda_plugin():
        return "the plan needs a GPU, and this JAX has no CUDA", 'run pip install "jax[cuda12]", or set device=cpu'
    return f"the plan needs a GPU, and JAX finds none: {cause(error)}", "run `runner doctor`, or set device=cpu"
