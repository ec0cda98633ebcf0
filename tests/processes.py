"""Processes that a test starts, watches and always ends."""

import contextlib
import os
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

from runner.runs.journal import history
from runner.support.local_files import write_json
from tests.support import require, wait_for


@contextlib.contextmanager
def started(command, log, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_step(process, folder, step):
    journal = Path(folder, "metrics.jsonl")
    wait_for(lambda: step in history(journal).get("train/loss", ()) or process.poll() is not None, f"step {step}")


def wait_for_server(process, url):
    def answers():
        assert process.poll() is None, "the server ended"
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True

    wait_for(answers, url)


@contextlib.contextmanager
def loopback_only():
    """Yields the prefix that runs a command in a network of its own: TensorFlow's workers bind every interface."""
    can_unshare = shutil.which("ip") and subprocess.run(["unshare", "-n", "true"]).returncode == 0
    require(can_unshare, "a network namespace needs root and iproute2")
    script = "ip link set lo up && echo && exec cat"
    with subprocess.Popen(
        ["unshare", "-n", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


KILLER = """
import json, os, threading

def at_epoch(epoch, logs):
    order = json.load(open("kill.json")) if os.path.exists("kill.json") else None
    if order and epoch >= order["epoch"]:
        os.remove("kill.json")
        threading.Timer(order["delay"], os.killpg, (order["pid"], order["signal"])).start()
"""


def kill_during_training(process, epoch, number, delay=0.0):
    """Orders the KILLER callback to signal the process's group. From outside, a tiny run could end first."""
    write_json(Path("kill.json"), {"pid": process.pid, "epoch": epoch, "signal": number, "delay": delay})
