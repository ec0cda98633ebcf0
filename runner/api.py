"""The Python interface: a thin face on `workflow`, whose functions the command line calls too."""

import functools
import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.config.compose import JobSource, load_config
from runner.data.bands import check_depth
from runner.data.sample import SPLITS
from runner.engine.tensorflow import tpu_setup
from runner.findings import Finding, JobWarning, choose_from, refusal
from runner.inference.inputs import check_rank, options_for, rasters_of
from runner.io.images import open_file
from runner.io.raster import BadFile, Raster
from runner.io.volumes import series
from runner.objects.numbered import numbered_strips
from runner.plan.schema import Draft, Plan
from runner.runs.folder import RESULT, RunFolder
from runner.support.environment import import_frameworks
from runner.support.progress import Progress
from runner.tasks.objects.writer import ObjectWriter
from runner.tasks.writer import RowWriter
from runner.workflow.check import (
    Checked,
    check_fully,
    check_quickly,
    check_writable,
    finish_plan,
    try_on_host,
)

if TYPE_CHECKING:
    from runner.inference.ensemble import Ensemble

_OfRasters = Callable[[Sequence[Raster]], np.ndarray]


class _Warnings(Progress):
    """Shows each of a job's warnings once, by Python's own mechanism."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def report(self, finding: Finding) -> None:
        text = str(finding).removeprefix("warning")
        if finding.severity == "warning" and text not in self._shown:
            self._shown.add(text)
            warnings.warn(text, JobWarning, stacklevel=_level_of_caller())

    def report_all(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.report(finding)


def _level_of_caller() -> int:
    """So that a warning points at the user's line."""
    package = os.path.dirname(__file__) + os.sep
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return 1 + max(level for level, frame in enumerate(frames) if frame.f_code.co_filename.startswith(package))


def load(job: JobSource = None, overrides: Sequence[str] | None = None, *, quick: bool = False) -> "Job":
    """Compiles a job from a file, a dict, or overrides alone. Raises `JobError` if it is refused.

    TensorFlow is imported only if the job has transforms, an encoder or code of your own to check,
    and with `quick=True` never.
    """
    if isinstance(overrides, str):
        overrides = [overrides]
    config = load_config(job, overrides or ())
    progress = _Warnings()
    checked = check_quickly(config, progress)
    tpu_setup.set_variables(checked.plan.device)  # before anything imports TensorFlow
    if checked.needs_trial and not quick:
        checked = try_on_host(checked)
    progress.report_all(checked.findings)
    return Job(checked, progress)


class Job:
    """A job that has passed its check. Get one from `load`."""

    def __init__(self, checked: Checked, progress: _Warnings) -> None:
        self._checked = checked
        self._progress = progress

    @property
    def plan(self) -> Draft:
        return self._checked.plan

    @property
    def findings(self) -> list[Finding]:
        """The warnings and notes."""
        return list(self._checked.findings)

    def check(self) -> Plan:
        """Takes a real batch through the planned training step, as `runner check` does."""
        check_writable(self._checked)
        job = self._checked = check_fully(self._checked)
        self._progress.report_all(job.findings)
        return job.plan

    def samples(self, split: str) -> list[str]:
        """The ids of a split's samples, in evaluation order."""
        if split not in SPLITS:
            raise refusal("split-name", f"there is no split {split!r}", choose_from(split, SPLITS))
        return list(self._checked.splits[split].ids)

    def dataset(self, split: str, epoch: int = 0) -> Any:
        """One epoch of `tf.data` batches `(x, y, weight)`, channels last, exactly as the whole model takes them."""
        if not self.samples(split):
            raise refusal("split-small", f"the {split} split is empty", f"set data.split.{split} above 0")
        job = self._checked = finish_plan(self._checked)
        self._progress.report_all(job.findings)
        from runner.pipeline.batches import as_keras_takes_them
        from runner.workflow.train.session import batch_source

        plan = job.plan.on_pixels().preprocessed_in("host")
        plan = plan.replace(augment=plan.augment.replace(mixup=0.0, cutmix=0.0))  # `y` cannot hold two labels
        if split != "train":
            plan = plan.replace(stream=None)  # which has the samples in another order
        source = batch_source(job, job.splits, split, plan, self._progress)
        if split == "train":
            steps = plan.steps_per_epoch
            batches = source.training(epoch * steps, (epoch + 1) * steps)
        else:
            batches = source.evaluation()
        return as_keras_takes_them(batches, plan)

    def train(self, *, fresh: bool = False) -> "Run":
        """Trains, or resumes. Raises `Interrupted` after a signal, and `TrainingFailed` on a NaN loss."""
        from runner.workflow.train.launch import launch

        folder, is_chief = launch(self._checked, fresh, self._progress)
        if is_chief:
            verdict = folder.finished_result().get("verdict", ())
            self._progress.report_all(Finding(**fields) for fields in verdict)
        return Run(folder)


def open_run(directory: str | os.PathLike[str]) -> "Run":
    return Run(RunFolder.existing(os.fspath(directory)))


class Run:
    """A run folder. Get one from `Job.train` or `open_run`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def __repr__(self) -> str:
        return f"Run({str(self._folder)!r})"

    @property
    def dir(self) -> Path:
        """For a run in a bucket, its local copy."""
        return self._folder.path

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self._folder.read(RESULT).get("metrics", {}))

    @property
    def plan(self) -> Plan:
        return self._folder.plan()

    @property
    def thresholds(self) -> dict[str, float]:
        """For `multi_label` and objects, the score from which each class is predicted. Otherwise empty."""
        return dict(self._folder.finished_result().get("thresholds", {}))

    @functools.cached_property
    def _model(self) -> "Ensemble":
        import_frameworks()
        from runner.inference.ensemble import Ensemble
        from runner.inference.predictor import Predictor

        return Ensemble([Predictor.load(self._folder)])

    @functools.cached_property
    def _raster_names(self) -> list[str]:
        return self._folder.config().data.raster_names

    def predict(self, image: Any, *, probabilities: bool = False) -> np.ndarray:
        """Predicts for raw pixels as `read_image` gives them: one image or volume, or a batch with one more axis.

        It also takes a file's path. Unlike an array, a file can name its bands, which are then taken by name.
        A job that stacks rasters also takes a mapping from its names for them to such arrays.
        The result is what `runner predict` writes: a mask in your own values or colours, a class name,
        the names of several classes, or numbers in the target's units. With `probabilities=True` it has a last axis
        of classes. For `instances` it is the numbered label image, and for `detection` what `objects` gives.
        """
        if probabilities and self.plan.finds_objects:
            raise refusal("predict-option", "objects have scores, and no probabilities", "call `objects`")
        return self._applied(functools.partial(self._predict_rasters, probabilities=probabilities), image)

    def objects(self, image: Any) -> np.ndarray:
        """A structured array with a row for each object, best first. It takes what `predict` takes.

        Its fields are `class`, `score`, the box as `left`, `top`, `right` and `bottom`, the centre as `x` and `y`,
        and `area`, in pixels.
        """
        model = self._model
        writer = model.writer
        if not isinstance(writer, ObjectWriter):
            raise refusal("predict-option", f"task={self.plan.task} finds no objects", "call `predict`")
        return self._applied(lambda rasters: writer.table(model.objects(rasters)), image)

    def _applied(self, function: _OfRasters, image: Any) -> np.ndarray:
        if isinstance(image, str | os.PathLike):
            return self._predict_file(os.fspath(image), function)
        batch_rank = self._model.plan.geometry.rank + 2
        if isinstance(image, Mapping):
            arrays = {name: np.asarray(pixels) for name, pixels in image.items()}
            if not (arrays and all(pixels.ndim == batch_rank for pixels in arrays.values())):
                return self._predict_one(arrays, self._raster_names, function)
            batch = [dict(zip(arrays, parts, strict=True)) for parts in zip(*arrays.values(), strict=True)]
            return self._stacked([self._predict_one(named, self._raster_names, function) for named in batch])
        pixels = np.asarray(image)
        if pixels.ndim != batch_rank:
            return self._predict_one(pixels, (), function)
        return self._stacked([self._predict_one(single, (), function) for single in pixels])

    def _stacked(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Lists of names or of objects differ in length, so each is an element."""
        if predictions and predictions[0].ndim == 1 and predictions[0].dtype.kind in "UV":
            return np.fromiter(predictions, object, len(predictions))
        return np.stack(predictions)

    def _predict_rasters(self, rasters: Sequence[Raster], probabilities: bool) -> np.ndarray:
        model = self._model
        if isinstance(model.writer, ObjectWriter):
            objects = model.objects(rasters)
            if model.writer.has_masks:
                return np.concatenate(list(numbered_strips(objects, rasters[0].size)))
            return model.writer.table(objects)
        if isinstance(model.writer, RowWriter):
            chances = model.whole(rasters)
            return chances if probabilities else np.asarray(model.decode(chances))
        strips = model.strips(rasters)
        if probabilities:
            return np.concatenate([values for values, _ in strips])
        return np.concatenate([model.decode(values, gaps) for values, gaps in strips])

    def _predict_file(self, path: str, function: _OfRasters) -> np.ndarray:
        layers = self.plan.bands.layers
        if len(layers) > 1:
            raise refusal("predict-option", "the model stacks several rasters", "give their arrays by the job's names")
        try:
            with open_file(series.name_for(path), options_for(self.plan, self._folder.config().data)) as stored:
                raster = stored.as_intensities()
                check_rank(raster, self.plan)
                check_depth(raster.dtype, layers[0])
                return function([raster])
        except BadFile as error:
            fix = "give a whole image file" if error.code == "bad-file" else error.fix
            raise refusal(error.code, f"{path}: {error}", fix) from error

    def _predict_one(self, image: Any, names: Sequence[str], function: _OfRasters) -> np.ndarray:
        try:
            return function(rasters_of(image, self._model.plan, names))
        except BadFile as error:
            if error.code == "bad-file":
                fix = "give height × width × channels, with all bands of the training files"
                raise refusal("band-count", f"the array does not fit: {error}", fix) from error
            raise refusal(error.code, f"the array does not fit: {error}", error.fix) from error
