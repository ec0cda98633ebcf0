"""Writes the best weights as a `.keras` file and as a SavedModel, in float32 and channels last."""

import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.findings import Finding, cause
from runner.inference.export.serving_module import serving_module
from runner.models.weights import named_weights
from runner.plan.schema import Plan
from runner.runs.folder import CHECKSUMS, FORMAT, KERAS_MODEL, SAVED_MODEL, WEIGHTS
from runner.support import local_files
from runner.support.progress import Progress


def export(network: keras.Model, plan: Plan, folder: Path, progress: Progress) -> Any:
    """Writes into an empty folder, and returns the module that was saved."""
    with local_files.replacing(folder / WEIGHTS) as scratch:
        np.savez(scratch, allow_pickle=False, **named_weights(network))

    try:
        with local_files.replacing(folder / KERAS_MODEL) as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network.save(scratch)
    except (TypeError, ValueError, NotImplementedError) as error:
        message = f"there is no {KERAS_MODEL}, as Keras cannot serialise the model: {cause(error)}"
        progress.report(Finding("export", "warning", message, "give each custom layer a get_config"))

    module = serving_module(network, plan)
    with local_files.replacing(folder / SAVED_MODEL) as scratch:
        # On a pod slice, files would otherwise be written by the first remote worker.
        writer = "/job:localhost" if plan.device.has_remote_hosts else None
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False, experimental_io_device=writer)
        tf.saved_model.save(module, str(scratch), signatures=module.serve, options=options)

    files = sorted(path for path in folder.rglob("*") if path.is_file())
    checksums = {path.relative_to(folder).as_posix(): local_files.file_digest(path) for path in files}
    local_files.write_json(folder / CHECKSUMS, {"format": FORMAT, "files": checksums})
    return module
