"""The commands and their flags."""

import argparse
import os
from typing import Any, NoReturn

from runner.findings import choose_from, refusal
from runner.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise refusal("usage", message, f"see `{self.prog} --help`")


def _command(commands: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    """`handler` is `module:function` within this package, and is imported only when chosen."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler, json=False)
    return parser


def _job_command(commands: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    parser = _command(commands, name, handler, summary)
    parser.add_argument("words", nargs="*", metavar="[JOB] key=value", help="a job file, and overrides that beat it")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the composed job and stop")
    parser.add_argument("--package", "-p", help="with --cfg, print only this section")
    parser.add_argument("--config-dir", "-cd", action="append", default=[], help="a folder with more config groups")
    parser.add_argument("--config-name", "-cn", help="the job file's name within --config-dir")
    parser.epilog = (
        "groups: data=pairs|folders|manifest|parquet|webdataset|tfrecord|arrays model=unet|fpn|cnn|custom "
        "device=auto|cpu|gpu|tpu "
        "augment=auto|none optimizer=adam|adamw|sgd submit=slurm|kubernetes|cloud_tpu. --cfg job lists every key."
    )
    return parser


def _run_command(commands: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    parser = _command(commands, name, handler, summary)
    parser.add_argument("run", metavar="RUN_DIR")
    return parser


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    parser = _Parser(prog="runner", description="Checks and trains image models from a short job file.")
    parser.epilog = "exit codes: 0 done, 2 refused, 75 stopped and resumable, 1 anything else"
    parser.add_argument("--version", action="version", version=f"runner {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    _add_training_commands(commands)
    _add_run_commands(commands)
    _add_submit_commands(commands)
    _add_tool_commands(commands)
    return parser, commands.choices


def _add_training_commands(commands: Any) -> None:
    init = _command(commands, "init", "init:init", "look at a data folder or zip file, and write a job file for it")
    init.add_argument("data", metavar="DATA_DIR")
    init.add_argument("overrides", nargs="*", metavar="key=value", help="settle what the folder leaves open")
    init.add_argument("--out", default="job.yaml")
    init.add_argument("--force", action="store_true", help="replace the file if it exists")

    check = _job_command(commands, "check", "jobs:check", "print the plan, or why the job is refused")
    check.add_argument("--json", action="store_true", help="print one JSON object")
    depth = check.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="stop before TensorFlow is imported")
    depth.add_argument("--compile", action="store_true", help="also run the TPU compiler")

    preview = _job_command(commands, "preview", "jobs:preview", "picture what the model will be fed")
    preview.add_argument("--out", default="preview.png")
    preview.add_argument("--bands", metavar="R,G,B", help="the one or three bands to show, by number or name")

    prepare = _job_command(commands, "prepare", "prepare:prepare", "survey, split and prepare the data into cache.dir")
    prepare.add_argument("--dry-run", action="store_true", help="for a cluster, stop after writing the files")
    prepare.add_argument("--json", action="store_true", help="print one JSON object")

    worker = commands.add_parser("prepare-worker")  # private: what a cluster's machines run for it
    worker.add_argument("job")
    worker.set_defaults(handler="prepare:worker", json=False)

    train = _job_command(commands, "train", "jobs:train", "check, train, evaluate, export and log")
    train.add_argument("--fresh", action="store_true", help="start anew rather than resume")
    train.add_argument("--json", action="store_true", help="print the result as one JSON object")
    train.add_argument("--multirun", "-m", action="store_true", help="train each point of a grid, such as seed=1,2,3")

    sweep = _job_command(commands, "sweep", "sweep:search", "search for the best values of some keys")
    sweep.add_argument("--fresh", action="store_true", help="start anew rather than finish an earlier sweep")
    sweep.add_argument("--json", action="store_true", help="print the ranked trials as one JSON object")

    trial = commands.add_parser("sweep-trial")  # private, so it has no help: how a sweep starts a trial
    trial.add_argument("folder")
    trial.add_argument("job")
    trial.add_argument("number", type=int)
    trial.set_defaults(handler="sweep:trial")

    agent = commands.add_parser("sweep-agent")  # private: what a cluster's machines run for a sweep
    agent.add_argument("file")
    agent.add_argument("number", type=int)
    agent.add_argument("overrides", nargs="*")
    agent.add_argument("--host", type=int)
    agent.set_defaults(handler="sweep:agent", json=False)


def _add_run_commands(commands: Any) -> None:
    evaluate = _run_command(
        commands, "evaluate", "runs:evaluate", "score a run, or the average of several, on a stored split or other data"
    )
    evaluate.add_argument(
        "overrides", nargs="*", metavar="RUN_DIR… key=value", help="more runs, and keys such as data.images=…"
    )
    evaluate.add_argument("--split", choices=["train", "val", "test"], help="a stored split; by default test")
    evaluate.add_argument("--out", help="by default RUN_DIR/evaluations/<split>")
    evaluate.add_argument("--flips", action="store_true", help="average over flipped copies")
    evaluate.add_argument(
        "--all-hosts", action="store_true", help="share the work with the same command on other hosts"
    )
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    predict = _command(commands, "predict", "runs:predict", "predict for files, with runs or an ONNX file")
    predict.add_argument(
        "words",
        nargs="+",
        metavar="RUN_DIR… INPUT",
        help="several runs are averaged; INPUT is a file, folder or glob, or NAME=PATH",
    )
    predict.add_argument("--out", required=True, metavar="DIR")
    predict.add_argument("--probabilities", action="store_true", help="also write each class's probability")
    predict.add_argument("--overlay", action="store_true", help="also draw each prediction over its image")
    predict.add_argument("--confidence", action="store_true", help="also write how sure the model is of each image")
    predict.add_argument("--flips", action="store_true", help="average over flipped copies")
    predict.add_argument("--exact", action="store_true", help="give the exports' numbers, and never use 8 bits")
    predict.add_argument("--all-hosts", action="store_true", help="share the work with the same command on other hosts")
    predict.add_argument("--threshold", type=float, metavar="SCORE", help="report objects or labels from this score on")
    predict.add_argument("--rle", action="store_true", help="also write a table of run lengths")
    predict.add_argument("--polygons", action="store_true", help="also write masks or objects as GeoJSON")
    predict.add_argument(
        "--min-area", type=int, default=0, metavar="PIXELS", help="merge smaller polygons into a neighbour"
    )
    predict.add_argument("--simplify", type=float, default=0, metavar="PIXELS", help="how far an outline may move")
    predict.add_argument(
        "--only", action="append", default=[], metavar="CLASS", help="a class to outline; may be repeated"
    )
    predict.add_argument(
        "--any-pixel-size", action="store_true", help="also take inputs on another scale than in training"
    )
    predict.add_argument("--force", action="store_true", help="also replace files that no prediction wrote")

    review = _command(commands, "review", "review:review", "rank the labels that may be wrong, or what to label next")
    review.add_argument("runs", nargs="+", metavar="RUN_DIR", help="a run, or the folds of one job")
    review.add_argument("--out", required=True, metavar="DIR")
    review.add_argument(
        "--unlabelled", action="append", default=[], metavar="INPUT", help="rank these images instead; may be repeated"
    )
    review.add_argument("--pictures", type=int, default=10_000, metavar="N", help="draw the first N samples (10000)")
    review.add_argument("--force", action="store_true", help="replace a review that was edited")
    review.add_argument("--json", action="store_true", help="print one JSON object")

    compare = _command(
        commands, "compare", "compare:compare", "show the keys that differ between runs, and their scores"
    )
    compare.add_argument("runs", nargs="+", metavar="RUN_DIR", help="runs, or folders of runs such as a sweep's")
    compare.add_argument("--metric", action="append", default=[], help="such as f1 or test/iou/road; may be repeated")
    compare.add_argument("--json", action="store_true", help="print one JSON object")

    export = _run_command(commands, "export", "runs:export", "convert a run's model to ONNX or LiteRT, and test it")
    export.add_argument("--format", choices=["onnx", "litert"], help="by default as the name of FILE ends")
    export.add_argument("--out", required=True, metavar="FILE")
    export.add_argument("--quantize", action="store_true", help="store 8-bit weights, and score them on validation")
    export.add_argument("--tolerance", type=float, metavar="SHARE", help="of that score which may be lost (0.01)")
    export.add_argument("--force", action="store_true", help="replace the file if it exists")
    export.add_argument("--json", action="store_true", help="print one JSON object")

    sync = _run_command(commands, "sync", "runs:sync", "send MLflow what it lacks of a run or a sweep")
    sync.add_argument("overrides", nargs="*", metavar="key=value", help="such as tracking.uri=…")


def _add_submit_commands(commands: Any) -> None:
    submit = _job_command(commands, "submit", "submit:submit", "check, then run on Slurm, Kubernetes or a Cloud TPU")
    submit.add_argument("--dry-run", action="store_true", help="stop after writing the files")
    submit.add_argument(
        "--multirun", "-m", action="store_true", help="a grid of listed values, or a search of intervals"
    )
    submit.add_argument("--search", action="store_true", help="a search, also if all values are listed")
    submit.add_argument("--watch", action="store_true", help="follow it to its end, and restart what is preempted")
    submit.add_argument("--quick", action="store_true", help="check without TensorFlow or the TPU compiler")
    submit.add_argument("--fresh", action="store_true", help="start anew rather than resume")
    submit.add_argument("--json", action="store_true", help="print one JSON object")

    status = _run_command(commands, "status", "submit:status", "show a submitted job's state, and update MLflow")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    logs = _run_command(commands, "logs", "submit:logs", "print a submitted job's log")
    logs.add_argument("--follow", "-f", action="store_true", help="go on printing until the job has ended")
    logs.add_argument("--host", type=int, metavar="N", help="only that of this host or worker, from 0")
    logs.add_argument("--trial", type=int, metavar="N", help="only that of this trial of a sweep")
    _run_command(commands, "cancel", "submit:cancel", "stop a submitted job or sweep, and free what it holds")

    listing = _command(commands, "list", "listing:show", "list runs, sweeps and submissions, with state and score")
    listing.add_argument("folders", nargs="*", metavar="FOLDER", help="by default ./runs, and all submitted from here")
    listing.add_argument("--json", action="store_true", help="print one JSON object")


def _add_tool_commands(commands: Any) -> None:
    doctor = _command(commands, "doctor", "doctor:doctor", "show versions and devices, and try a few steps on them")
    doctor.add_argument("overrides", nargs="*", metavar="key=value", help="such as device=gpu or device.jit=false")
    doctor.add_argument("--json", action="store_true", help="print one JSON object")

    ui = _job_command(commands, "ui", "ui:ui", "open MLflow on the runner's store, on loopback")
    ui.add_argument("--port", type=int, default=5000)

    cache = _job_command(commands, "cache", "cache:cache", "list the cache, or clear it")
    cache.add_argument("--clear", action="store_true", help="remove all that no running job uses")
    cache.add_argument("--older-than", type=float, default=0, metavar="DAYS", help="only what was last used before")

    completion = _command(
        commands, "completion", "completion:script", "print the script that completes commands and keys"
    )
    completion.add_argument("shell", choices=["bash", "zsh", "fish"])
    complete = commands.add_parser("complete")  # private: what that script calls
    complete.add_argument("line")
    complete.set_defaults(handler="completion:complete")


def parse(words: list[str]) -> argparse.Namespace:
    parser, commands = build_parser()
    if not words or words[0].startswith("-"):
        parser.parse_args(words or ["--help"])
    if words[0] not in commands:
        public = [name for name, command in commands.items() if command.description]
        raise refusal("usage", f"{words[0]} is not a command", choose_from(words[0], public))
    return commands[words[0]].parse_intermixed_args(words[1:])


def is_override(word: str) -> bool:
    return "=" in word or word.startswith("~")


def job_and_overrides(arguments: argparse.Namespace) -> tuple[str | None, list[str]]:
    """The first word is the job file unless it is an override."""
    words: list[str] = arguments.words
    if arguments.config_name:
        return _find_job_file(arguments.config_name, arguments.config_dir), words
    if words and (os.path.isfile(words[0]) or not is_override(words[0])):
        return words[0], words[1:]
    return None, words


def _find_job_file(name: str, config_dirs: list[str]) -> str:
    """If it is nowhere, the first place that was tried, for the refusal to name."""
    if not name.endswith((".yaml", ".yml")):
        name += ".yaml"
    paths = [os.path.join(folder, name) for folder in (*config_dirs, ".")]
    for path in paths:
        if os.path.isfile(path):
            return path
    return paths[0]
