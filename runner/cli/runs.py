"""`evaluate`, `predict`, `export` and `sync`: commands on a run folder."""

import math
from argparse import Namespace
from pathlib import Path

from runner.cli.arguments import is_override
from runner.cli.output import Console
from runner.cli.views import show_interval, show_metrics
from runner.findings import Finding, refusal
from runner.inference.outputs.polygons import Outlining
from runner.runs.folder import PLAN, REPORT, RunFolder
from runner.support import storage
from runner.support.text import counted
from runner.tracking import mirror
from runner.workflow.evaluate import evaluate_runs
from runner.workflow.stored_data import stored_config

_MAY_LOSE = 0.01  # of the validation score, to 8-bit weights


def evaluate(arguments: Namespace, console: Console) -> None:
    overrides = [word for word in arguments.overrides if is_override(word) and not _is_run(word)]
    runs = [word for word in (arguments.run, *arguments.overrides) if word not in overrides]
    folders = [RunFolder.existing(location) for location in runs]
    folder = folders[0]
    scores = evaluate_runs(
        folders, overrides, arguments.split, arguments.out, arguments.flips, console, arguments.all_hosts
    )
    if arguments.json:
        console.emit({"ok": True, **scores})
        return

    console.findings(Finding(**fields) for fields in scores["findings"])
    (split,) = scores["details"]
    if rows := folder.plan().main.evaluator.rows(scores["details"][split]):
        table = [list(rows[0])]
        for row in rows:
            table.append([_cell(value) for value in row.values()])
        console.table(table)
    show_metrics(scores["metrics"], console)
    show_interval(folder.plan(), split, scores, console)
    samples = counted(scores["evaluated"][split], "sample")
    console.say(f"scored {samples} at their own resolution: {scores['dir']}/{REPORT}")


def _cell(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _is_run(location: str) -> bool:
    if storage.is_remote(location):
        return storage.exists(f"{location.rstrip('/')}/{PLAN}")
    return Path(location, PLAN).is_file()


def predict(arguments: Namespace, console: Console) -> None:
    first, *rest = arguments.words
    runs = [first, *filter(_is_run, rest)]
    inputs = [word for word in rest if not _is_run(word)]
    from runner.inference.outputs.predictions import OutputOptions
    from runner.workflow.models import OnnxModel, Runs
    from runner.workflow.predict import predict_files

    model: Runs | OnnxModel
    if first.lower().endswith(".onnx") and not _is_run(first):
        if len(runs) > 1 or arguments.flips or arguments.all_hosts:
            message = "an ONNX file predicts by itself, without other runs, --flips or --all-hosts"
            raise refusal("predict-option", message, "give its run folder")
        model = OnnxModel(first)
    else:
        model = Runs([RunFolder.existing(location) for location in runs], arguments.all_hosts)
    if not inputs:
        raise refusal("usage", "there is nothing to predict for", "give a file, folder or glob after the run folder")

    options = OutputOptions(
        probabilities=arguments.probabilities,
        run_lengths=arguments.rle,
        force=arguments.force,
        polygons=_outlining(arguments),
        any_pixel_size=arguments.any_pixel_size,
        exact=arguments.exact,
        threshold=arguments.threshold,
        overlay=arguments.overlay,
        confidence=arguments.confidence,
    )
    count, findings = predict_files(model, inputs, arguments.out, options, arguments.flips, console)
    console.say(f"predicted {counted(count, 'image')} into {arguments.out}")
    findings.raise_if_refused()
    console.findings(findings)


def _outlining(arguments: Namespace) -> Outlining | None:
    if not (0 <= arguments.min_area < 2**31 and 0 <= arguments.simplify < math.inf):
        raise refusal("predict-option", "--min-area and --simplify are numbers of pixels", "give 0 or more")
    if arguments.polygons:
        return Outlining(arguments.min_area, arguments.simplify, tuple(arguments.only))
    if arguments.min_area or arguments.simplify or arguments.only:
        raise refusal("predict-option", "--min-area, --simplify and --only are about polygons", "add --polygons")
    return None


def export(arguments: Namespace, console: Console) -> None:
    from runner.workflow.export import export_run

    folder = RunFolder.existing(arguments.run)
    may_lose = arguments.tolerance
    if may_lose is not None and not (arguments.quantize and 0 <= may_lose <= 1):
        message = "--tolerance is the share of the score, from 0 to 1, that --quantize may lose"
        raise refusal("usage", message, "write it as in --quantize --tolerance 0.02")
    if arguments.quantize and may_lose is None:
        may_lose = _MAY_LOSE
    done = export_run(folder, arguments.format, arguments.out, arguments.force, console, may_lose)
    scores = done.quantized
    if arguments.json:
        console.emit({"ok": True, **done._asdict(), "quantized": scores._asdict() if scores else None})
    elif scores:
        change = f"{scores.metric} is {scores.after:.4g}, against {scores.before:.4g} in float32"
        console.say(f"wrote {done.file} with 8-bit weights. On {counted(scores.samples, 'sample')}, {change}")
    else:
        console.say(
            f"wrote {done.file}, which is within {done.difference:.1e} of the SavedModel on {done.tried} inputs"
        )


def sync(arguments: Namespace, console: Console) -> None:
    from runner.sweep.location import holds_a_sweep  # Optuna is slow to import
    from runner.sweep.sync import sync_sweep

    if holds_a_sweep(arguments.run):
        trials = sync_sweep(arguments.run, arguments.overrides)
        console.say(f"{counted(len(trials), 'trial', 'are')} up to date in {trials[0].uri}")
        return
    folder = RunFolder.existing(arguments.run)
    synced = mirror.sync(folder, stored_config(folder, arguments.overrides).tracking)
    console.say(f"MLflow run {synced.run_id} in {synced.uri} is up to date")
