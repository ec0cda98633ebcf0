"""Whether a host's cores keep up with its accelerators. It takes rates that were measured once, not here."""

import math
from typing import NamedTuple

from runner.plan.schema import Draft
from runner.plan.sections import Device
from runner.plan.summary import DataSummary
from runner.support.accelerators import THREADS_PER_CORE, gpu_type, tpu_type
from runner.support.text import counted

# Of one core.
_SECONDS_PER_IMAGE = 0.05e-3
_SECONDS_PER_PHOTO_PIXEL = 7.5e-9  # to decode and crop
_SECONDS_PER_STORED_BYTE = 0.8e-9
_SECONDS_PER_CROPPED_PIXEL = 11e-9
_SECONDS_PER_WARPED_PIXEL = 54e-9

_USUAL_SHARE_OF_PEAK = 0.25
_WIDEST_OF_12_LAYERS = 768  # wider ViTs have at least 24


class Feeding(NamedTuple):
    """Images a second, for one host."""

    cpus: int
    given: float
    taken: float | None  # None if the model or the type of device is not known
    kind: str

    def __str__(self) -> str:
        given = f"a host's {counted(self.cpus, 'CPU')} should feed about {_rounded(self.given)} images/s"
        if self.taken is None:
            return given
        verdict = "so the CPUs keep up"
        if self.given < self.taken:
            verdict = f"so they would wait for {1 - self.given / self.taken:.0%} of the time"
        return f"{given}, and its {self.kind.upper()}s take about {_rounded(self.taken)}, {verdict}"


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,.0f}"


def feeding_of(plan: Draft, data: DataSummary, cpus: int) -> Feeding:
    given = cpus / THREADS_PER_CORE / _seconds_to_feed(plan, data)
    peak = _peak_of_host(plan.device)
    operations = _operations_per_image(plan)
    taken = _USUAL_SHARE_OF_PEAK * peak / operations if peak and operations else None
    return Feeding(cpus, given, taken, plan.device.kind)


def _seconds_to_feed(plan: Draft, data: DataSummary) -> float:
    pixels = math.prod(plan.geometry.size)
    if plan.stream and plan.stream.keeps_encoded:
        sizes = data.sizes_by_split["train"]
        mean_pixels = sum(math.prod(size) * count for size, count in sizes) / sum(count for _, count in sizes)
        reading = _SECONDS_PER_PHOTO_PIXEL * min(mean_pixels, 9 * pixels)  # larger photos are stored shrunk
    else:
        stored_bytes = math.prod(plan.geometry.record) * len(plan.bands.selected) * plan.bands.dtype.itemsize
        reading = _SECONDS_PER_STORED_BYTE * stored_bytes

    moving = 0.0
    if plan.device.preprocess != "step":
        is_warped = plan.augment.warps or plan.augment.elastic
        moving = pixels * (_SECONDS_PER_WARPED_PIXEL if is_warped else _SECONDS_PER_CROPPED_PIXEL)
    return _SECONDS_PER_IMAGE + reading + moving


def _peak_of_host(device: Device) -> float | None:
    if not device.type or device.kind == "cpu":
        return None
    if device.kind == "gpu":
        return gpu_type(device.type).teraflops * 1e12 * device.replicas / device.workers
    tpu = tpu_type(device.type, device.hosts)
    return tpu.traits.teraflops * 1e12 * tpu.chips_per_host


def _operations_per_image(plan: Draft) -> float | None:
    """Of a transformer encoder, which is most of a step."""
    spec = plan.model.encoder_spec
    if not (spec and spec.gives_tokens):
        return None
    width = spec.token_width
    layers = 12 if width <= _WIDEST_OF_12_LAYERS else 24
    *slices, height, width_in_pixels = plan.model.enlarged or plan.geometry.size
    tokens = height * width_in_pixels / spec.strides[-1] ** 2
    forward = math.prod(slices) * plan.model.band_sets * layers * (24 * tokens * width**2 + 4 * tokens**2 * width)
    return 3 * forward if plan.model.fine_tune else forward
