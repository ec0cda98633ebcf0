"""`runner review`."""

from argparse import Namespace
from pathlib import Path

from runner.cli.output import Console
from runner.findings import refusal
from runner.review.page import PAGE, TABLE
from runner.runs.folder import RunFolder, runs_at
from runner.support.text import counted
from runner.workflow.review import review_runs


def review(arguments: Namespace, console: Console) -> None:
    if arguments.pictures < 0:
        raise refusal("usage", "--pictures is a number of samples", "give 0 or more")
    folders = [RunFolder.existing(location) for given in arguments.runs for location in runs_at(given)]
    done = review_runs(folders, arguments.unlabelled, arguments.out, arguments.pictures, arguments.force, console)
    out = Path(arguments.out).absolute()
    if not arguments.json:
        if done.suspected:
            console.table([["suspected", "samples"], *([kind, f"{count:,}"] for kind, count in done.suspected.items())])
        console.say(f"ranked {counted(done.samples, 'sample')}\npage:  {out / PAGE}\ntable: {out / TABLE}")
    done.findings.raise_if_refused()
    if arguments.json:
        findings = [finding.as_json() for finding in done.findings]
        console.emit({"ok": True, "dir": str(out), **done._asdict(), "findings": findings})
    else:
        console.findings(done.findings)
