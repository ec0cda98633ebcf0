"""The cores and memory that each worker asks for. Left to itself, a cluster gives a job one core for all its GPUs."""

import math
from typing import NamedTuple

from runner.plan.sections import Device
from runner.submit import settings
from runner.submit.target import DECLARED, Amount
from runner.support import accelerators
from runner.support.text import counted
from runner.workflow.check import Checked

_MIB = 2**20
_MIB_PER_CPU = 4096
_MIB_PER_TPU_CHIP = 40 * 1024  # a v5e has the least, with 48 GB
_MIB_FOR_FRAMEWORKS = 8192
_SAMPLES_DECODED_AT_ONCE = 4
_MOST_MIB_DECODED = 2048  # a larger image is read in parts


class _Allotment(NamedTuple):
    cpus: int
    memory_mib: int
    reason: str


def cpus_for(job: Checked, share: float = 1) -> Amount:
    """`share` is how much of a machine the cluster leaves to its jobs."""
    if declared := job.config.submit.cpus:
        return Amount(declared, DECLARED)
    usual = _usual_machine(job.plan.device)
    return Amount(round(share * usual.cpus), usual.reason)


def memory_for(job: Checked, share: float = 1) -> Amount:
    if declared := job.config.submit.memory:
        return Amount(settings.mebibytes(declared), DECLARED)
    usual = _usual_machine(job.plan.device)
    for_devices = Amount(int(share * usual.memory_mib), usual.reason)
    for_data = Amount(_memory_for_data(job), "for the data that is decoded or held")
    return max(for_devices, for_data)


def _usual_machine(device: Device) -> _Allotment:
    """The cores and memory that come with one worker's devices."""
    if device.kind == "tpu":
        tpu = accelerators.tpu_type(str(device.type), device.hosts)
        chips = tpu.chips_per_host
        return _Allotment(chips * tpu.traits.cpus_per_chip, chips * _MIB_PER_TPU_CHIP, f"for {counted(chips, 'chip')}")
    if device.kind == "cpu":
        return _Allotment(accelerators.USUAL_CPUS, accelerators.USUAL_CPUS * _MIB_PER_CPU, "for training on the CPU")
    gpus = device.replicas // device.workers
    cpus_per_gpu = accelerators.gpu_type(device.type).cpus if device.type else accelerators.USUAL_CPUS
    cpus = gpus * cpus_per_gpu
    return _Allotment(cpus, cpus * _MIB_PER_CPU, f"for {counted(gpus, 'GPU')}")


def _memory_for_data(job: Checked) -> int:
    largest = min(job.data.summary.largest_pixel_bytes / _MIB, _MOST_MIB_DECODED)
    held = 2 * job.config.cache.memory  # the training and the validation split
    return _MIB_FOR_FRAMEWORKS + held + math.ceil(_SAMPLES_DECODED_AT_ONCE * largest)
