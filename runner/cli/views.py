"""What several commands print: the job, its plan and its metrics."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from runner.cli.arguments import job_and_overrides
from runner.cli.output import Console
from runner.config import jobfile, keys, stored
from runner.config.compose import load_config
from runner.config.schema import JobConfig
from runner.config.validate import suggest_key
from runner.findings import Finding, refusal
from runner.support.text import counted

if TYPE_CHECKING:
    from runner.plan.schema import Plan
    from runner.runs.folder import RunFolder
    from runner.submit.record import Submission
    from runner.workflow.check import Checked


def read_config(arguments: Namespace, console: Console) -> JobConfig:
    """The composed job. With --cfg it is printed instead, and the command ends."""
    job, overrides = job_and_overrides(arguments)
    config = load_config(job, overrides, arguments.config_dir)
    if arguments.cfg:
        show_config(config, arguments, console)
    return config


def show_config(config: JobConfig, arguments: Namespace, console: Console) -> NoReturn:
    if arguments.package and arguments.package not in keys.FIELDS:
        raise refusal("unknown-key", f"{arguments.package} is not a key", suggest_key(arguments.package))
    tree = stored.complete(config)
    if arguments.package:
        tree = keys.get(tree, arguments.package)
    console.say(jobfile.dump(tree).rstrip())
    raise SystemExit(0)


def show_plan(job: "Checked", console: Console) -> None:
    from runner.reporting.summary import plan_rows

    console.table(plan_rows(job.plan))
    console.findings(job.findings)


def show_metrics(metrics: dict[str, float], console: Console) -> None:
    """A line for each split, without the metrics of single classes."""
    splits = dict.fromkeys(key.partition("/")[0] for key in metrics)
    overall = [key for key in metrics if key.count("/") == 1]
    for split in splits:
        console.say("  ".join(f"{key} {metrics[key]:.4f}" for key in overall if key.startswith(split)))


def with_interval(value: float | None, ends: Sequence[float] | None) -> str:
    if value is None:
        return "–"
    if not ends:
        return f"{value:.4f}"
    return f"{value:.4f} ({ends[0]:.3f} to {ends[1]:.3f})"


def show_interval(plan: "Plan", split: str, scores: dict[str, Any], console: Console) -> None:
    """Of the run's headline metric."""
    from runner.reporting import verdict

    key = verdict.headline(plan).replace("val", split, 1)
    units = scores.get("units", {}).get(split)
    if not units or key not in scores["metrics"]:
        return
    unit = "sample" if units == scores["evaluated"][split] else "group"
    drawn = counted(units, unit)
    if ends := scores["intervals"].get(key):
        score = scores["metrics"][key]
        console.say(f"{key} is {score:.4f}, with a 95% interval of {ends[0]:.4f} to {ends[1]:.4f} over {drawn}")
    else:
        console.say(f"{key} rests on {drawn}, and has no interval")


def show_verdict(folder: "RunFolder", result: dict[str, Any], console: Console) -> None:
    from runner.reporting import verdict

    key = verdict.headline(folder.plan())
    baseline = result.get("baseline", {})
    if key in baseline.get("metrics", {}) and key in result["metrics"]:
        console.say(
            f"{key} is {result['metrics'][key]:.4f}, against {baseline['metrics'][key]:.4f} for {baseline['name']}"
        )
    show_interval(folder.plan(), "test", result, console)
    console.findings([Finding(**fields) for fields in result.get("verdict", ())])


def whereabouts(submission: "Submission") -> dict[str, str | None]:
    return {"dir": submission.location, "target": submission.target, "id": submission.handle.get("id")}


def show_submitted(submission: "Submission", command: str, arguments: Namespace, console: Console) -> None:
    if arguments.json:
        console.emit({"ok": True, **whereabouts(submission), "files": str(submission.folder), "command": command})
    elif arguments.dry_run:
        console.say(f"wrote {submission.folder}\nwould run: {command}")
    else:
        console.say(f"submitted {submission.target} job {submission.handle['id']}: {submission.location}")
        console.say(f"follow it with: runner status {shlex.quote(submission.location)}")
