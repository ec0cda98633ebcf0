"""The TPU and GPU types that a job may declare."""

import re
from dataclasses import dataclass

from runner.findings import choose_from, refusal

# type → compute capability
GPUS = {
    "p100": 6.0,
    "p4": 6.1,
    "v100": 7.0,
    "t4": 7.5,
    "a100": 8.0,
    "a30": 8.0,
    "a10": 8.6,
    "a10g": 8.6,
    "a40": 8.6,
    "l4": 8.9,
    "l40s": 8.9,
    "h100": 9.0,
    "h200": 9.0,
}


@dataclass(frozen=True)
class _Family:
    sizes: tuple[int, ...]  # the N of `v3-N`
    per_device: int  # how many of N make one device
    per_host: int  # how many of N one VM of a slice has
    memory_gib: int  # per device


_POWERS = tuple(2**exponent for exponent in range(3, 13))
_FAMILIES = {
    "v2": _Family((8, 32, 128, 256, 512), 1, 8, 8),
    "v3": _Family((8, 32, 64, 128, 256, 512, 1024, 2048), 1, 8, 16),
    # On v4 and v5p the two cores of a chip act as one device.
    "v4": _Family(_POWERS, 2, 8, 32),
    "v5e": _Family((1, 4, 8, 16, 32, 64, 128, 256), 1, 4, 16),
    "v5p": _Family(_POWERS, 2, 8, 95),
}


@dataclass(frozen=True)
class Tpu:
    family: str
    size: int
    replicas: int
    hosts: int
    memory_bytes: int  # per replica

    @property
    def name(self) -> str:
        return f"{self.family}-{self.size}"

    @property
    def cloud_name(self) -> str:
        return self.name.replace("v5e", "v5litepod")


def is_tpu_name(name: str) -> bool:
    return re.fullmatch(r"(v\d[a-z]*|tpu\d\w*)(-\d+)?", name.lower()) is not None


def tpu_type(name: str) -> Tpu:
    family, _, size = name.lower().replace("v5litepod", "v5e").partition("-")
    if re.match(r"v[6-9]|tpu\d", family):
        message = f"device.type={name}: TPUs newer than v5p run JAX only, not TensorFlow"
        raise refusal("device-type", message, "set device.type=v5e-8, or another type from v2 to v5p")
    if family not in _FAMILIES or size not in map(str, _FAMILIES[family].sizes):
        sizes = _FAMILIES[family].sizes if family in _FAMILIES else ()
        choices = [f"{family}-{each}" for each in sizes] or [f"{each}-8" for each in _FAMILIES]
        raise refusal("device-type", f"device.type={name} is not a TPU type", choose_from(name, choices))
    traits, count = _FAMILIES[family], int(size)
    hosts = 1 if count <= 8 else count // traits.per_host
    return Tpu(family, count, count // traits.per_device, hosts, traits.memory_gib << 30)


def gpu_capability(name: str) -> float:
    if name.lower() not in GPUS:
        fix = choose_from(name, list(GPUS)) + "; or leave it out on the machine that has the GPU"
        raise refusal("device-type", f"device.type={name} is not a known GPU", fix)
    return GPUS[name.lower()]
