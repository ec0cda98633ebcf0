"""The pinned TPU environment. Its TensorFlow cannot share an environment with the ordinary one.

Its wheel supplies the module `tensorflow` itself, and its compiler rejects HLO from newer versions. The runner's code
runs in both, and `requirements/pin.sh` rewrites the lists.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from runner.findings import refusal
from runner.preflight import tpu_fit
from runner.support.cache_parts import cache_folder
from runner.support.digests import digest
from runner.support.environment import PACKAGE, default_cache_dir, installed_version, shipped, users_variables
from runner.support.progress import Progress


def pins() -> list[str]:
    lines = (shipped("requirements") / "tpu.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def tpu_python(progress: Progress) -> str:
    """The environment's interpreter. The first call installs it into the cache."""
    if given := os.environ.get("RUNNER_TPU_PYTHON"):
        return given
    if installed_version("tensorflow-tpu") and installed_version("jax"):
        return sys.executable
    folder = cache_folder(Path(default_cache_dir()), "tpu-environments", hold=True) / digest(pins())[:8]
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            progress.say(f"installing the TPU compiler into {folder}, once (about 3 GB)")
            _install(folder, progress)
            (folder / "complete").touch()
    return str(folder / "bin" / "python")


def _install(folder: Path, progress: Progress) -> None:
    base: str | None = sys.executable
    if sys.version_info >= (3, 13):
        base = shutil.which("python3.12") or shutil.which("python3.11")
    if base is None or sys.platform != "linux" or os.uname().machine != "x86_64":
        message = "the TPU compiler needs Linux on x86-64, and Python 3.11 or 3.12"
        raise refusal("compile-environment", message, "run the check on such a machine")

    install = [str(folder / "bin" / "python"), "-m", "pip", "install", "--no-deps", "--no-input", *pins()]
    for command in ([base, "-m", "venv", "--clear", str(folder)], install):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            lines = []
            fetched = 0
            for line in process.stdout or ():
                lines.append(line.strip())
                if line.startswith("Collecting"):
                    fetched += 1
                stage = "fetching" if fetched < len(pins()) else "unpacking"
                progress.update("install", fetched, len(pins()) + 1, stage)
        if process.returncode:
            fix = "check the network and pip's settings, or set RUNNER_TPU_PYTHON to such an environment's python"
            raise refusal("compile-environment", "the TPU environment could not be installed", fix, lines[-5:])
    progress.update("install", 1, 1)


@contextlib.contextmanager
def variables() -> Iterator[dict[str, str]]:
    """The process environment in which that interpreter finds this package, and none of its neighbours."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "runner").symlink_to(PACKAGE)
        path = scratch
        if users_path := os.environ.get("PYTHONPATH"):
            path += os.pathsep + users_path
        inherited = users_variables()
        inherited.pop("XLA_FLAGS", None)  # they are for another XLA
        yield inherited | tpu_fit.VARIABLES | {"PYTHONPATH": path, "KERAS_BACKEND": "tensorflow"}
