"""`runner ui`."""

import os
import signal
import socket
import subprocess
import sys
from argparse import Namespace

from runner.cli.jobs import read_config
from runner.cli.output import Console
from runner.findings import refusal
from runner.stopping import SIGNALS
from runner.tracking.store import sqlite_file, tracking_uri


def ui(arguments: Namespace, console: Console) -> int:
    uri = tracking_uri(read_config(arguments, console).tracking)
    if uri.startswith("http"):
        console.say(f"the store is a server: open {uri}")
        return 0
    if (file := sqlite_file(uri)) and not file.exists():
        fix = "run this where you trained, or give the job file or tracking.uri"
        raise refusal("tracking-unreachable", f"there is no store at {file}", fix)
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise refusal(
            "usage", f"port {arguments.port} cannot be used: {error}", "choose another with --port"
        ) from error
    console.say(f"MLflow will be at http://127.0.0.1:{arguments.port}; Ctrl-C stops it")
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(arguments.port),
        "--workers",
        "1",
    ]
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # In a group of its own, so that its workers can be stopped with it.
    server = subprocess.Popen(command, env=os.environ | settings, start_new_session=True)
    for number in (*SIGNALS, signal.SIGHUP):
        signal.signal(number, lambda *_: os.killpg(server.pid, signal.SIGTERM))
    return 1 if server.wait() > 0 else 0
