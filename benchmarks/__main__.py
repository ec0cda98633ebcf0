"""python -m benchmarks [NAME…] [--rounds N] [--dir DIR]"""

import argparse
import contextlib
import importlib
import os
import tempfile
from pathlib import Path

BENCHMARKS = {
    "input": "input_speed:input_speed",
    "feed": "input_speed:for_a_gpu",
    "host": "input_speed:for_a_tpu",
    "unet": "training_speed:against_keras",
    "loop": "training_speed:loop_overhead",
    "cold": "commands:five_epochs_from_cold",
    "check": "commands:first_check",
    "refusal": "commands:refusal",
    "pytorch": "against_pytorch:speed",
    "accelerator": "accelerator:default_step",
    "quality": "quality:defaults",
    "minutes": "quality:in_half_the_time",
    "denoise": "quality:denoising",
    "seeds": "quality:seeds",
    "small": "quality:few_small_images",
    "objects": "quality:objects",
    "volumes": "quality:volumes",
    "thick": "quality:thick_slices",
    "review": "review:spoilt_labels",
    "tuning": "quality:fine_tuning",
    "folds": "quality:folds",
    "standard": "quality:standard_preset",
    "jax": "engines:steps",
    "engines": "engines:scores",
    "compile": "engines:compiling",
    "photos": "streaming:photo_rate",
    "bucket": "streaming:from_a_bucket",
    "prepare": "streaming:preparing",
    "million": "streaming:a_million_samples",
    "busy": "streaming:busy_device",
    "files": "scale:many_files",
    "leaks": "scale:leak_search",
    "scene": "scale:large_scene",
    "stack": "scale:large_stack",
    "crowd": "scale:many_objects",
    "polygons": "scale:many_polygons",
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default all")
parser.add_argument("--rounds", type=int, default=3, help="how often the two sides take turns")
parser.add_argument("--dir", help="keep the generated data here; all of it needs about 20 GB")
arguments = parser.parse_args()

with contextlib.ExitStack() as stack:
    folder = Path(arguments.dir or stack.enter_context(tempfile.TemporaryDirectory())).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["RUNNER_CACHE_DIR"] = str(folder / "cache")
    for name in arguments.names or BENCHMARKS:
        module, _, function = BENCHMARKS[name].partition(":")
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(folder, arguments.rounds)
