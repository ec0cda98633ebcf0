"""Seconds for whole commands."""

import sys

from benchmarks import data
from benchmarks.measuring import BASELINES, RUNNER, report, run, take_turns
from benchmarks.training_speed import SAME, saved_network


def five_epochs_from_cold(folder, rounds):
    root, network = data.tiffs(folder, 300), saved_network(folder)
    found = take_turns(
        rounds,
        ours=lambda: run(*RUNNER, "train", *data.tiff_job(root), *SAME, "train.epochs=5", "cache.dir=cache").seconds,
        usual=lambda: run(sys.executable, BASELINES / "usual_script.py", root, network).seconds,
    )
    report("five epochs from cold, the usual script against ours", found["usual"], found["ours"], "s", "≥ 2×")


def first_check(folder, rounds):
    root = data.tiffs(folder, 1000)
    check = [*RUNNER, "check", "--quick", *data.tiff_job(root)]
    run(*check)
    found = take_turns(
        rounds,
        first=lambda: run(*check, "cache.dir=cache").seconds,
        repeat=lambda: run(*check).seconds,
        decoding=lambda: run(sys.executable, BASELINES / "decode.py", root).seconds,
    )
    report("first check --quick, against bare decoding", found["first"], found["decoding"], "s", "≤ 1.5×")
    report("repeated check --quick, against bare decoding", found["repeat"], found["decoding"], "s", "none")


def refusal(folder, rounds):
    found = take_turns(
        rounds,
        ours=lambda: run(*RUNNER, "train", "batch.sise=8", code=2).seconds,
        importing=lambda: run(sys.executable, "-c", "import tensorflow").seconds,
    )
    report("refusing a mistake, against importing TensorFlow", found["ours"], found["importing"], "s", "≤ 0.2×")
