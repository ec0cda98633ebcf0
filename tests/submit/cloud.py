"""Google Cloud as the recording gcloud keeps it, with TPUs whose startup script really runs."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from runner.support import local_files
from tests.submit.gcloud import resources
from tests.submit.servers import write_program

TPU = ["submit=cloud_tpu", "submit.project=p", "submit.zone=z", "device.type=v5e-8"]


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self._machines = []

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls.jsonl").read_text().splitlines()]

    def tpus(self):
        return [file.stem for file in self.folder.glob("*.state")]

    def set_state(self, state, tpu=None):
        """Of the only TPU, unless one is named."""
        (name,) = [tpu] if tpu else self.tpus()
        local_files.write_text(self.folder / f"{name}.state", state)
        return name

    def add_program(self, name, lines):
        """A program that only the TPU's machine has."""
        (self.folder / "programs").mkdir(exist_ok=True)
        write_program(self.folder / "programs" / name, lines)

    def hurry(self, pause=""):
        """Shortens each of the script's pauses, which then also runs the shell lines `pause`."""
        self.add_program("sleep", f"{pause}\nexec {shutil.which('sleep')} 0.02")

    def boot(self, arguments="", state="ACTIVE", tpu=None, **variables):
        """Runs the startup script as on a new machine, with this Python in place of the TPU environment."""
        tpu = self.set_state(state, tpu)
        machine = Path(tempfile.mkdtemp(dir=self.folder))
        write_program(machine / "python", f'exec {shlex.quote(sys.executable)} "$@" {arguments}')
        own = {"RUNNER_TPU_PYTHON": machine / "python", "RUNNER_CACHE_DIR": machine / "cache", "TMPDIR": machine}
        own["PATH"] = f"{self.folder / 'programs'}{os.pathsep}{os.environ['PATH']}"
        script = shutil.copy(self.folder / f"{tpu}.sh", machine)
        booted = subprocess.Popen(
            ["bash", script], cwd=machine, env=os.environ | own | variables, start_new_session=True
        )
        self._machines.append(booted)
        return booted

    def preempt(self, machine, tpu=None):
        os.killpg(machine.pid, signal.SIGKILL)
        machine.wait()
        self.set_state("SUSPENDED by SERVICE", tpu)

    def switch_off(self):
        for machine in self._machines:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(machine.pid, signal.SIGKILL)
            machine.wait()

    def waiting(self):
        states = {resource["name"].rpartition("/")[2]: resource["state"] for resource in resources(self.folder)}
        return sorted(name for name, state in states.items() if state["state"] == "WAITING_FOR_RESOURCES")

    def names(self, verb):
        """Of the TPUs, once for each such call."""
        return [call[4] for call in self.calls() if call[3:4] == [verb]]

    def boot_two_hosts(self):
        """They train on their CPUs, and find each other by TF_CONFIG in place of the TPU's metadata."""
        self.add_program("sleep", f'exec {shutil.which("sleep")} "$(($1 / 10))"')
        cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
        return [
            self.boot(
                "device=cpu device.engine=jax device.replicas=8",
                HOSTNAME=f"t1v-n-1234-w-{index}",
                TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            )
            for index in (0, 1)
        ]

    def deletions(self):
        return sum("--async" in call for call in self.calls())
