"""Reads and checks the `submit` keys that several targets share."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping

from runner.config.schema import JobConfig
from runner.config.schema.submit import SubmitConfig
from runner.findings import Findings, refusal
from runner.plan.sections import Device
from runner.submit.disk import DiskNeed
from runner.support import accelerators
from runner.support.credentials import scrub
from runner.support.text import bytes_in

_MLFLOW_VARIABLES = (
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_WORKSPACE",
    "MLFLOW_TRACKING_INSECURE_TLS",
    "MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING",
    "MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL",
)
_NAME_OF_A_SECRET = re.compile(r"(PASSWORD|PASSWD|SECRET|(^|_)TOKEN|_KEY|APIKEY|CONNECTION_STRING)$", re.IGNORECASE)
_WHERE_SECRETS_GO = {
    "slurm": "export it in this shell, whose variables Slurm hands on",
    "kubernetes": "put it in a Secret, and name that in submit.secret",
    "cloud_tpu": "fetch it in submit.setup, as with `gcloud secrets versions access`",
}


def mebibytes(text: str, key: str = "memory") -> int:
    size = round((bytes_in(text) or 0) / 2**20)
    if not size:
        raise refusal("config-value", f"submit.{key}={text} is not a size with a unit", f"set submit.{key}=32G")
    return size


def long_options(options: dict[str, str | bool]) -> list[str]:
    """`true` gives a flag without a value, and `false` leaves it out."""
    words = []
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif value:
            words.append(f"--{name}={value}")
    return words


def check_shared(config: SubmitConfig, device: Device, findings: Findings) -> None:
    for key, size in (("memory", config.memory), ("disk", config.disk)):
        if size:
            with findings.collecting():
                mebibytes(size, key)
    for name in config.options:
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            fix = "write the long name without the leading dashes, such as submit.options.mail-type=END"
            findings.error("config-value", f"submit.options has {name!r}, which is not an option's name", fix)
    if device.kind == "cpu" and device.engine == "tensorflow" and 1 < device.workers < device.replicas:
        message = "a worker can drive one CPU replica only"
        findings.error("device-replicas", message, f"set device.replicas={device.workers}")
    _check_setup(config.setup, findings)
    _check_variables(config, findings)


def as_text(values: Mapping[str, str | bool]) -> dict[str, str]:
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}


def variables_of(config: SubmitConfig) -> dict[str, str]:
    """`submit.env`, and those of this shell's settings for MLflow that hold no secret and name no file."""
    handed_on = {}
    for name in _MLFLOW_VARIABLES:
        value = os.environ.get(name)
        if value and scrub(value) == value:
            handed_on[name] = value
    return handed_on | as_text(config.env)


def export_lines(config: SubmitConfig) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables_of(config).items()]


def _check_variables(config: SubmitConfig, findings: Findings) -> None:
    for name, value in as_text(config.env).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            message = f"submit.env has {name!r}, which is not a variable's name"
            findings.error("config-value", message, "use letters, digits and _")
        elif _NAME_OF_A_SECRET.search(name) or scrub(value) != value:
            message = f"submit.env.{name} looks like a password or token, which would be stored"
            findings.error("submit-secret", message, _WHERE_SECRETS_GO[config.kind])


def _check_setup(lines: tuple[str, ...], findings: Findings) -> None:
    script = "\n".join(lines)
    if any(scrub(word) != word and "$" not in word for word in script.split()):
        fix = "take it from a variable, such as $TOKEN"
        findings.error("submit-secret", "submit.setup holds a password or token, which would be stored", fix)
    if lines and shutil.which("bash"):
        parsed = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
        if parsed.returncode or "here-document" in parsed.stderr:
            message = f"submit.setup is not valid shell: {parsed.stderr.strip().splitlines()[0]}"
            findings.error("config-value", message, "correct that line")


def check_declared_disk(declared: str, need: DiskNeed, findings: Findings) -> None:
    """Only a warning, since the need is an estimate and `submit.disk` is there to overrule it."""
    if mebibytes(declared, "disk") * 2**20 < need.total:
        message = f"submit.disk={declared}, and the job needs up to {need}"
        findings.warn("disk-space", message, f"set submit.disk={need.gibibytes}G")


def check_options(config: SubmitConfig, reserved: dict[str, str], findings: Findings) -> None:
    """`reserved` maps the options that the runner sets itself to the advice for each."""
    for name in sorted(config.options.keys() & reserved.keys()):
        findings.error("config-value", f"submit.options.{name} is set by the runner", reserved[name])


def requested_tpu(config: JobConfig, device: Device, findings: Findings) -> accelerators.Tpu | None:
    if not config.device.type:
        findings.error("submit-device", "a TPU cannot be requested without its type", "set device.type=v5e-8")
        return None
    tpu = accelerators.tpu_type(config.device.type, device.hosts)
    if device.has_remote_hosts:
        message = f"a {tpu.name} has {tpu.hosts} hosts, and only JAX can be submitted to several"
        findings.error("submit-device", message, "set device.engine=jax device.name=null")
        return None
    return tpu
