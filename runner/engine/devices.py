"""Gets the plan's devices, or refuses. It never falls back to others."""

import contextlib
import functools
from typing import Any

import tensorflow as tf

from runner.config.schema import DeviceConfig
from runner.engine.tpu_setup import tpu_name
from runner.environment import quiet_native_logs
from runner.findings import cause, refusal
from runner.machine import Cluster
from runner.plan.types import Device
from runner.text import counted

Strategy = Any


class AlreadyStarted(Exception):
    """TensorFlow has run in this process, and can no longer be given the devices that the plan needs."""


def configure(device: Device) -> None:
    """Settings that only hold if they come before TensorFlow's first op. Calling it late does no harm."""
    with contextlib.suppress(RuntimeError), quiet_native_logs():
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
        if device.kind == "cpu" and (count := device.replicas // device.workers) > 1:
            logical = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)


def open_strategy(device: Device, config: DeviceConfig, cluster: Cluster) -> Strategy:
    configure(device)
    if config.deterministic:
        tf.config.experimental.enable_op_determinism()
    with quiet_native_logs():
        if device.kind == "tpu":
            return _tpu_strategy(device, tpu_name(config.name) if device.hosts > 1 else "local")
        count = device.replicas // device.workers
        if device.kind == "gpu":
            _check_gpus(count)
        if device.workers > 1:
            return _multi_worker_strategy(device.kind, count, cluster)
        names = [each.name for each in tf.config.list_logical_devices(device.kind.upper())][:count]
        if len(names) < count:
            raise AlreadyStarted
        if count == 1:
            return tf.distribute.OneDeviceStrategy(names[0])
        return tf.distribute.MirroredStrategy(
            names, tf.distribute.ReductionToOneDevice() if device.kind == "cpu" else None
        )


def _check_gpus(count: int) -> None:
    found = len(tf.config.list_physical_devices("GPU"))
    if found < count:
        fix = 'install the CUDA libraries with pip install ".[cuda]", or set device=cpu'
        message = f"the plan needs {counted(count, 'GPU')} here, and TensorFlow finds {found}"
        raise refusal("device-missing", message, f"set device.replicas={found}" if found else fix)


def _tpu_strategy(device: Device, name: str) -> Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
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
