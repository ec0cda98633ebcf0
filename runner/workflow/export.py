"""`runner export`: converts a run's model, and holds the result against the SavedModel before it is written."""

import contextlib
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.findings import JobError, cause, refusal
from runner.inference.export.formats import OUTPUTS, ExportFormat
from runner.inference.runtimes import onnx_file
from runner.plan.schema import Plan
from runner.runs.folder import RunFolder
from runner.support import local_files, storage
from runner.support.environment import import_frameworks, quiet_native_logs
from runner.support.progress import Progress
from runner.support.tensor import Arrays
from runner.workflow import export_scores
from runner.workflow.protection import check_outputs

TOLERANCE = 1e-4  # of a probability; for values, as a share of the largest
_QUANTIZED_TOLERANCE = 1  # noise is unlike any data, so it only shows that sizes and gaps still work
_FORMATS = {"onnx": "Onnx", "litert": "LiteRt"}
_BY_SUFFIX = {".onnx": "onnx", ".tflite": "litert", ".litert": "litert"}
_OTHER_WAY = "try the other format, or deliver the run's saved_model"


class Exported(NamedTuple):
    file: str
    kind: str
    difference: float  # the largest, in the terms of TOLERANCE
    tried: int  # inputs
    quantized: export_scores.Scores | None


def export_run(
    folder: RunFolder, kind: str | None, out: str, force: bool, progress: Progress, may_lose: float | None = None
) -> Exported:
    """With `may_lose`, a share of the validation score, the weights get 8 bits."""
    kind = _format_of(kind, out)
    check_outputs([out], [folder.config()], [folder], code="export-exists")
    exists = storage.exists(out) if storage.is_remote(out) else os.path.lexists(out)
    if os.path.isdir(out):
        raise refusal("export-exists", f"--out {out} exists", "give a file's name")
    if exists and not force:
        raise refusal("export-exists", f"--out {out} exists", "choose another name, or add --force")

    plan = folder.finished_plan()
    if plan.has_volumes and kind == "litert":
        raise refusal("export-unsupported", "LiteRT has too few ops for volumes", _OTHER_WAY)
    validation = None if may_lose is None else export_scores.validation_of(folder, may_lose, progress)
    import_frameworks()
    from runner.engine.tensorflow.devices import share_gpus
    from runner.inference.export.formats.graph import portable
    from runner.inference.predictor import load_export

    format_module = importlib.import_module(f"runner.inference.export.formats.{kind}")
    target: ExportFormat = getattr(format_module, _FORMATS[kind])()
    share_gpus(wanted=False)
    module = load_export(folder)
    progress.say(f"converting {folder} to {target.name}")
    scores = None
    about = _metadata(plan) | {onnx_file.SETTINGS: onnx_file.settings_of(plan, folder.config().data)}
    with _written(out) as path:
        with _converting(target):
            function = portable(module, plan, target.needs_fixed_shapes)
            target.write(function, about, path)
            differences = _differences(target.load(path), module.serve, plan)
        _check_differences(differences, TOLERANCE, target)
        if validation:
            with _converting(target):
                target.quantize(function, about, path)
                quantized = target.load(path)
                differences = _differences(quantized, module.serve, plan)
            _check_differences(differences, _QUANTIZED_TOLERANCE, target)
            scores = export_scores.checked_scores(module, quantized, validation, progress)
    return Exported(out, kind, max(differences.values()), len(differences), scores)


@contextlib.contextmanager
def _converting(target: ExportFormat) -> Iterator[None]:
    try:
        with quiet_native_logs():
            yield
    except (JobError, OSError):
        raise
    except Exception as error:  # the converters and runtimes raise many types
        message = f"{target.name} cannot take this model: {cause(error)}"
        raise refusal("export-unsupported", message, _OTHER_WAY) from error


def _check_differences(differences: dict[str, float], tolerance: float, target: ExportFormat) -> None:
    # Written with `not`, so that NaN is wrong too.
    wrong = [f"{name}: {difference:.2g}" for name, difference in differences.items() if not difference <= tolerance]
    if wrong:
        message = f"in {target.name} the model is over {tolerance:g} from the SavedModel, so nothing was written"
        raise refusal("export-differs", message, _OTHER_WAY, wrong)


def _format_of(declared: str | None, out: str) -> str:
    implied = _BY_SUFFIX.get(Path(out).suffix.lower())
    if declared and implied not in (None, declared):
        raise refusal("usage", f"--format {declared} does not suit the name {out}", "end it in .onnx or .tflite")
    kind = declared or implied
    if not kind:
        raise refusal("usage", f"{out} does not tell the format", "add --format onnx or --format litert")
    return kind


@contextlib.contextmanager
def _written(out: str) -> Iterator[Path]:
    """A scratch file that becomes `out` if the block succeeds."""
    if not storage.is_remote(out):
        with local_files.replacing(Path(out).absolute()) as scratch:
            yield scratch
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "model")
        storage.upload(Path(folder, "model"), out)


def _metadata(plan: Plan) -> dict[str, Any]:
    constants = {name: values.tolist() for name, values in plan.main.writer.constants().items()}
    if plan.geometry.spacing:
        constants["spacing"] = plan.geometry.spacing
    return {"task": plan.task, "bands": plan.bands.channels, "band_names": plan.bands.names, **constants}


def _differences(converted: Callable[..., Arrays], saved: Any, plan: Plan) -> dict[str, float]:
    """NaN or infinity where the shapes or the gaps disagree."""
    from runner.inference.export.formats.graph import by_name

    differences = {}
    for name, images in _inputs(plan).items():
        # One of them is resampled too.
        stretch = (1.3, 0.8, 1) if name == "larger" else 1
        spacing = [np.multiply(plan.geometry.spacing, stretch, dtype=np.float32)] if plan.geometry.spacing else []
        actual = converted(images, *spacing)[OUTPUTS]
        expected = by_name(saved(images, *spacing))[OUTPUTS].numpy()
        if plan.classes and not plan.finds_objects:
            scale = 1.0
        else:
            scale = float(np.abs(expected).max()) or 1.0
        if actual.shape == expected.shape:
            differences[name] = float(np.abs(actual - expected).max()) / scale
        else:
            differences[name] = np.inf
    return differences


def _inputs(plan: Plan) -> dict[str, np.ndarray]:
    """A clean image of the model's size passes through converters that get all the others wrong."""
    *depth, height, width = plan.geometry.size
    rng = np.random.default_rng(0)
    larger = (1, *depth, height + height // 3 + 1, width + 3)
    shapes = {
        "its own size": (1 if plan.finds_objects else 2, *depth, height, width),
        "smaller": (1, *depth, height * 2 // 3 or 1, width // 2 or 1),
        "larger": larger,
        "with gaps": larger,
    }
    inputs = {name: _pixels(shape, plan, rng) for name, shape in shapes.items()}
    inputs["with gaps"][..., : height // 3, : width // 2, :] = np.nan
    inputs["with gaps"][..., -1, -1, plan.bands.selected[0]] = np.nan
    return inputs


def _pixels(shape: tuple[int, ...], plan: Plan, rng: np.random.Generator) -> np.ndarray:
    """Noise on the scale of the training data, as far as the plan tells it."""
    bands = plan.bands
    scaling = plan.scaling
    is_whole = bands.dtype.kind != "f"
    low, high = (1, 255) if is_whole else (0, 1)
    pixels = rng.uniform(low, high, (*shape, bands.channels))
    if not plan.transforms:
        scaled = rng.normal(scaling.mean, scaling.std, (*shape, len(bands.selected)))
        pixels[..., bands.selected] = scaled * scaling.scale + scaling.offset
    if is_whole:
        pixels = np.clip(np.rint(pixels), np.iinfo(bands.dtype).min, np.iinfo(bands.dtype).max)
    return pixels.astype(np.float32)
