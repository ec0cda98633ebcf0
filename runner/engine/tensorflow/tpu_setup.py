"""The variables that TensorFlow reads at import to find a TPU. Needs no TensorFlow itself."""

import importlib.util
import os
import sys
from pathlib import Path

from runner.engine import INSTALL_TPU
from runner.findings import refusal
from runner.plan.sections import Device
from runner.support.environment import set_default
from runner.support.hardware import has_tpu_chips


def tpu_name(declared: str | None) -> str:
    return declared or os.environ.get("TPU_NAME") or "local"


def set_variables(device: Device) -> bool:
    """Sets them if this machine can drive the TPU. False if TensorFlow was imported without them."""
    variables = _variables_for(device)
    if "tensorflow" in sys.modules:
        return all(name in os.environ for name in variables)
    for name, value in variables.items():
        set_default(name, value)
    return True


def _variables_for(device: Device) -> dict[str, str]:
    if device.kind != "tpu" or device.engine != "tensorflow":
        return {}
    if device.hosts > 1:
        return {"TPU_LOAD_LIBRARY": "0"}  # the coordinator leaves the chips to the workers
    library = _library()
    if not (library and has_tpu_chips()):
        return {}
    return {"TPU_NAME": "local", "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": library}


def check_present(device: Device, declared_name: str | None) -> None:
    """Refuses if there is no TPU to drive, before anything could ask a cloud service about one."""
    if device.has_remote_hosts:
        if tpu_name(declared_name) == "local":
            raise refusal("device-missing", f"a {device.type} is a pod slice, and has no name", "set device.name=NODE")
    elif not has_tpu_chips():
        fix = "run it on a TPU VM, send it to one with `runner submit`, or set device=cpu"
        raise refusal("device-missing", "device=tpu, and this machine has no TPU", fix)
    elif not _library() and device.engine == "jax":
        raise refusal("device-missing", "this machine has a TPU, and libtpu is not installed", INSTALL_TPU)
    elif not _library():
        fix = "install requirements/tpu.txt and this package in a new environment with --no-deps; or set device=cpu"
        raise refusal("device-missing", "this machine has a TPU, and libtpu is not installed", fix)


def _library() -> str | None:
    package = importlib.util.find_spec("libtpu")
    return str(Path(package.origin).with_name("libtpu.so")) if package and package.origin else None
