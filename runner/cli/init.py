"""`runner init`."""

import functools
import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from runner.cli.output import Console
from runner.findings import Finding, Reading, refusal
from runner.support import local_files
from runner.workflow.init.job_text import job_text
from runner.workflow.init.proposal import draft_job
from runner.workflow.protection import check_outputs


def init(arguments: Namespace, console: Console) -> None:
    path = Path(os.path.abspath(arguments.out))
    if path.is_dir():
        raise refusal("usage", f"--out {arguments.out} is a folder", "give a file, such as --out job.yaml")
    if os.path.lexists(path) and not arguments.force:
        raise refusal("init-exists", f"{arguments.out} exists", "replace it with --force, or choose another --out")
    check_outputs([str(path)], jobs=(), code="init-exists")

    is_interactive = sys.stdin.isatty() and sys.stderr.isatty()
    ask = functools.partial(_ask, console) if is_interactive else None
    draft = draft_job(arguments.data, arguments.overrides, console, ask)
    text = job_text(draft, path)
    local_files.write_text(path, text)
    console.findings(draft.findings)
    console.say(f"{text}\nwrote {arguments.out}; next: runner train {shlex.quote(arguments.out)}")


def _ask(console: Console, finding: Finding) -> Reading | None:
    """None if the user gives no answer."""
    by_number = {str(number): reading for number, reading in enumerate(finding.readings, 1)}
    choices = [
        f"  {number}. {reading.meaning} ({shlex.join(reading.overrides)})" for number, reading in by_number.items()
    ]
    console.complain("\n".join([f"\n{finding.message}", *choices]))
    while True:
        console.complain(f"Which is it? Type 1 to {len(by_number)}, or nothing to stop.")
        answer = sys.stdin.readline().strip()
        if not answer or answer in by_number:
            return by_number.get(answer)
