"""The variables that TensorFlow reads at import to find a TPU. Needs no TensorFlow itself."""

import glob
import importlib.util
import os
from pathlib import Path

from runner.findings import refusal
from runner.plan.types import Device


def tpu_name(declared: str | None) -> str:
    return declared or os.environ.get("TPU_NAME") or "local"


def prepare_environment(device: Device, declared_name: str | None) -> None:
    """Refuses if there is no TPU to drive, before anything could ask a cloud service about one."""
    name = tpu_name(declared_name)
    if device.hosts > 1:
        if name == "local":
            raise refusal("device-missing", f"a {device.type} is a pod slice, and has no name", "set device.name=NODE")
        os.environ.setdefault("TPU_LOAD_LIBRARY", "0")  # the coordinator leaves the chips to the workers
        return
    library = importlib.util.find_spec("libtpu")
    if not (glob.glob("/dev/accel*") or glob.glob("/dev/vfio/[0-9]*")):
        fix = "run it on a TPU VM, send it to one with `runner submit`, or set device=cpu"
        raise refusal("device-missing", "device=tpu, and this machine has no TPU", fix)
    if library is None or library.origin is None:
        fix = "install requirements/tpu.txt in an environment of its own, then this package with --no-deps"
        raise refusal("device-missing", "device=tpu, and libtpu is not installed", fix)
    os.environ.setdefault("TPU_NAME", "local")
    os.environ.setdefault("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
    os.environ.setdefault("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", str(Path(library.origin).with_name("libtpu.so")))
