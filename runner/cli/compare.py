"""`runner compare`."""

import datetime
import json
import os
from argparse import Namespace
from typing import Any

from runner.cli.output import Console
from runner.cli.views import with_interval
from runner.findings import choose_from, refusal
from runner.runs.folder import runs_at
from runner.workflow.compare import Comparison, compare_runs


def compare(arguments: Namespace, console: Console) -> None:
    locations = []
    for given in arguments.runs:
        locations += runs_at(given)
    comparison = compare_runs(locations)
    metrics = _metrics(comparison, arguments.metric)
    if arguments.json:
        console.emit(_as_json(comparison, metrics))
        return

    console.table(_run_rows(comparison, metrics))
    if differences := _difference_rows(comparison, metrics):
        console.say("against the first run, on the samples that both scored:")
        console.table([["run", "metric", "difference", "95% interval", "samples", ""], *differences])
    if comparison.settings:
        console.say("mean ± deviation over folds and seeds:")
        console.table(_setting_rows(comparison, metrics))
    console.findings(comparison.findings)


def _run_rows(comparison: Comparison, metrics: list[str]) -> list[list[str]]:
    rows = [["run", *comparison.keys, *metrics, "time"]]
    names = _short_names([run.dir for run in comparison.runs])
    for run, name in zip(comparison.runs, names, strict=True):
        scores = [with_interval(run.metrics.get(key), run.intervals.get(key)) for key in metrics]
        time = "–" if run.seconds is None else str(datetime.timedelta(seconds=round(run.seconds)))
        rows.append([name, *map(_cell, run.values.values()), *scores, time])
    return rows


def _difference_rows(comparison: Comparison, metrics: list[str]) -> list[list[str]]:
    rows = []
    for run, name in zip(comparison.runs, _short_names([run.dir for run in comparison.runs]), strict=True):
        for key in metrics:
            if found := run.differences.get(key):
                interval = "{:+.4f} to {:+.4f}".format(*found.interval)
                verdict = "beyond chance" if found.is_beyond_chance else "within chance"
                rows.append([name, key, f"{found.difference:+.4f}", interval, f"{found.samples:,}", verdict])
    return rows


def _setting_rows(comparison: Comparison, metrics: list[str]) -> list[list[str]]:
    rows = [["runs", *comparison.settings[0].values, *metrics]]
    for setting in comparison.settings:
        spreads = [str(setting.metrics.get(key, "–")) for key in metrics]
        rows.append([str(len(setting.runs)), *map(_cell, setting.values.values()), *spreads])
    return rows


def _metrics(comparison: Comparison, requested: list[str]) -> list[str]:
    available: list[str] = []
    for run in comparison.runs:
        available += [key for key in run.metrics if key not in available]

    chosen = []
    for name in requested:
        matches = [key for key in (name, f"val/{name}", f"test/{name}") if key in available]
        if not matches:
            raise refusal("usage", f"no run has the metric {name}", choose_from(name, available))
        chosen += matches
    return chosen or comparison.metrics


def _short_names(locations: list[str]) -> list[str]:
    """Without the folders that all of them share."""
    paths = [location.split("/") for location in locations]
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071 (of lists)
    shortest = min(map(len, paths))
    start = min(shared, shortest - 1)  # each keeps at least its last part
    return ["/".join(parts[start:]) for parts in paths]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):  # losses or transforms
        return " + ".join(map(_component, value))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _component(value: dict[str, Any]) -> str:
    weight = "" if value["weight"] == 1 else f"{value['weight']:g} × "
    name = value["name"].rpartition("/")[2]
    args = _cell(value["args"]) if value["args"] else ""
    return weight + name + args


def _as_json(comparison: Comparison, metrics: list[str]) -> dict[str, Any]:
    settings = []
    for setting in comparison.settings:
        spreads = {key: spread._asdict() for key, spread in setting.metrics.items()}
        settings.append(setting._asdict() | {"metrics": spreads})
    runs = []
    for run in comparison.runs:
        differences = {
            key: found._asdict() | {"beyond_chance": found.is_beyond_chance} for key, found in run.differences.items()
        }
        runs.append(run._asdict() | {"differences": differences})
    return {
        "ok": True,
        "keys": comparison.keys,
        "metrics": metrics,
        "runs": runs,
        "settings": settings,
        "same_samples": comparison.same_samples,
        "findings": [finding.as_json() for finding in comparison.findings],
    }
