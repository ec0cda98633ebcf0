"""Gets the plan's devices, or refuses. It never falls back to others."""

import contextlib
import functools
import gc
import time
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import config as runtime_config  # determinism has no public switch to turn it off

from runner.config.schema import DeviceConfig
from runner.engine.contract import AlreadyStarted
from runner.engine.tensorflow.tpu_setup import tpu_name
from runner.findings import JobError, cause, refusal
from runner.models.seeds import seeded
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support import environment
from runner.support.machine import Cluster
from runner.support.text import counted

Strategy = Any
SECONDS_TO_REACH_POD = 300
_RANDOM_STATE = ("_seed", "_rng")  # which TensorFlow has no public way to read


def share_gpus(wanted: bool) -> None:
    """GPU memory is taken as it is needed, and a command that is to use the CPU takes none.

    This only holds if it comes before TensorFlow's first op. Calling it late does no harm.
    """
    with contextlib.suppress(RuntimeError), environment.quiet_native_logs():
        if not wanted and environment.owns_process:
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def configure(device: Device) -> None:
    """Like `share_gpus`, this must come before TensorFlow's first op."""
    share_gpus(device.kind == "gpu")
    if device.kind == "cpu" and (count := device.replicas // device.workers) > 1:
        with contextlib.suppress(RuntimeError), environment.quiet_native_logs():
            logical = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)


@contextlib.contextmanager
def run_settings(plan: Plan) -> Iterator[None]:
    """The seed, determinism and placement of a run. A caller in the same process gets its own back."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded(plan.seed))
        for name in _RANDOM_STATE:
            stack.callback(setattr, context.context(), name, getattr(context.context(), name, None))
        tf.random.set_seed(plan.seed)
        # On a CPU or TPU, XLA is deterministic by itself, yet under this switch it refuses max pooling.
        needs_switch = plan.device.deterministic and not plan.device.jit
        if needs_switch and not runtime_config.is_op_determinism_enabled():
            tf.config.experimental.enable_op_determinism()
            stack.callback(runtime_config.disable_op_determinism)
        if plan.device.kind == "cpu" and tf.config.get_visible_devices("GPU"):
            stack.enter_context(tf.device("CPU:0"))  # a notebook's GPUs cannot be hidden
        yield


def open_strategy(device: Device, config: DeviceConfig, cluster: Cluster) -> Strategy:
    configure(device)
    with environment.quiet_native_logs():
        if device.kind == "tpu":
            return _tpu_strategy(device, tpu_name(config.name) if device.hosts > 1 else "local")
        count = device.replicas // device.workers
        if device.kind == "gpu":
            _check_gpus(count)
        if device.workers > 1:
            return _multi_worker_strategy(device.kind, count, cluster)
        names = [logical.name for logical in tf.config.list_logical_devices(device.kind.upper())][:count]
        if len(names) < count:
            raise AlreadyStarted
        if count == 1:
            return tf.distribute.OneDeviceStrategy(names[0])
        if device.kind == "cpu":
            return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())
        return tf.distribute.MirroredStrategy(names)


def all_reduce_options(device: Device) -> Any:
    """Left to itself, TensorFlow sends the gradients of GPU workers through the host and gRPC."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    uses_nccl = device.kind == "gpu" and device.workers > 1
    return tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if uses_nccl else kinds.AUTO)


def connect_to_pod(resolver: Any) -> None:
    addresses = []
    for tasks in resolver.cluster_spec().as_dict().values():
        addresses += tasks
    environment.bypass_proxy(addresses)
    _wait_for(addresses)
    # Connecting forgets every function traced so far, and collecting one after that would raise an error.
    gc.collect()
    tf.config.experimental_connect_to_cluster(resolver)


def _wait_for(addresses: Sequence[str]) -> None:
    """TensorFlow itself would wait for ever."""
    deadline = time.monotonic() + SECONDS_TO_REACH_POD
    silent = []
    with contextlib.ExitStack() as stack:
        channels = {address: stack.enter_context(grpc.insecure_channel(address)) for address in addresses}
        futures = {address: grpc.channel_ready_future(channel) for address, channel in channels.items()}
        for address, ready in futures.items():
            try:
                ready.result(max(0, deadline - time.monotonic()))
            except grpc.FutureTimeoutError:
                ready.cancel()
                silent.append(address)
    if silent:
        message = f"{counted(len(silent), 'host')} of the pod slice did not answer in {SECONDS_TO_REACH_POD} seconds"
        fix = "check device.name, and that each host runs TensorFlow's worker, as the `-pod` images do"
        raise refusal("device-missing", message, fix, silent)


def _check_gpus(count: int) -> None:
    present = len(tf.config.list_physical_devices("GPU"))
    if present < count:
        fix = "run `runner doctor` for the cause, or set device=cpu"
        if present:
            fix = f"set device.replicas={present}"
        message = f"the plan needs {counted(count, 'GPU')} here, and TensorFlow finds {present}"
        raise refusal("device-missing", message, fix)


def _tpu_strategy(device: Device, name: str) -> Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        connect_to_pod(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except JobError:
        raise
    except Exception as error:  # from the resolver, the cloud client or the runtime
        fix = "check device.name, and that this is the environment of requirements/tpu.txt"
        raise refusal("device-missing", f"the TPU {name} cannot be started: {cause(error)}", fix) from error
    if strategy.num_replicas_in_sync != device.replicas:
        message = f"a {device.type} has {device.replicas} devices, and this TPU has {strategy.num_replicas_in_sync}"
        raise refusal("device-missing", message, "set device.type to this TPU's type")
    return strategy


@functools.cache  # a process can join a cluster only once
def _multi_worker_strategy(kind: str, count: int, cluster: Cluster) -> Strategy:
    gpus = count if kind == "gpu" else 0
    if kind == "cpu" and count > 1:
        message = "a worker can drive one CPU replica only"
        raise refusal("device-replicas", message, f"set device.replicas={cluster.workers}")
    environment.bypass_proxy(cluster.addresses)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.addresses)}),
        task_type="worker",
        task_id=cluster.rank,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    try:
        tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:gpus], "GPU")
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except RuntimeError as error:
        raise AlreadyStarted from error
