"""A run's params and tags, in the form that MLflow accepts."""

import contextlib
import getpass
import json
import platform
import re

from runner.config import keys, stored
from runner.config.schema import TrackingConfig
from runner.runs.folder import RunFolder
from runner.support.credentials import scrub
from runner.support.digests import digest
from runner.support.environment import installed_version
from runner.version import __version__

_PACKAGES = (
    "tensorflow",
    "tensorflow-cpu",
    "tensorflow-tpu",
    "keras",
    "numpy",
    "mlflow",
    "tifffile",
    "nvidia-cudnn-cu12",
    "nvidia-cuda-runtime-cu12",
    "nvidia-nccl-cu12",
    "libtpu",
    "jax",
)
_LONGEST_KEY = 250
_LONGEST_VALUE = 6000
_PLANNED = ("batch_size", "steps_per_epoch", "epochs", "input_shape", "classes", "splits", "drop_remainder")
# A param can never change, and these may when a run resumes elsewhere.
_CHANGING = ("device.", "output.", "cache.", "tracking.", "submit.", "sweep.")


def clean_key(key: str) -> str:
    """A key that is changed gets a hash, so that two never become one."""
    plain = "/".join(re.sub(r"[^A-Za-z0-9_. -]|^\.+$|^$", "_", part) for part in key.split("/"))
    if plain == key and len(key) <= _LONGEST_KEY:
        return key
    return f"{plain[: _LONGEST_KEY - 7]}-{digest(key)[:6]}"


def as_entries(values: keys.Tree) -> dict[str, str]:
    entries = {}
    for key, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value)
        text = scrub(text)[:_LONGEST_VALUE]
        entries[clean_key(key)] = text.encode(errors="replace").decode()
    return entries


def params_of(folder: RunFolder) -> dict[str, str]:
    config = keys.flatten(stored.complete(folder.config()))
    plan = folder.plan().model_dump(mode="json")
    planned = {name: plan[name] for name in (*_PLANNED, "optimizer", "model", "fingerprint")}
    declared = {}
    for key, value in config.items():
        if not key.startswith(_CHANGING) and value not in (None, [], {}):
            declared[key] = value
    return as_entries(declared | keys.flatten({"plan": planned}))


def tags_of(folder: RunFolder) -> dict[str, str]:
    plan = folder.plan()
    facts = {"dir": str(folder), "host": platform.node(), "epochs": plan.epochs, "data_fingerprint": plan.fingerprint}
    return as_entries(keys.flatten({"runner": facts, "device": plan.device.model_dump()}))


def first_tags(config: TrackingConfig) -> dict[str, str]:
    """The tags that a run is created with."""
    tags = {"mlflow.parentRunId": config.parent} if config.parent else {}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    return as_entries(tags | config.tags)


def versions() -> dict[str, str]:
    installed = {}
    for name in _PACKAGES:
        if version := installed_version(name):
            installed[name] = version
    if version := installed_version("mlflow-skinny"):  # all that a node has of it
        installed["mlflow"] = version
    return {"python": platform.python_version(), "runner": __version__} | installed
