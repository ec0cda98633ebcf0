"""The Python interface: a thin face on `workflow`, whose functions the command line calls too."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.config.compose import JobSource, load_config
from runner.data.raster import BadFile
from runner.data.sample import SPLITS
from runner.engine.tensorflow import tpu_setup
from runner.findings import Finding, choose_from, refusal
from runner.inference.inputs import rasters_of
from runner.plan.types import Draft, Plan
from runner.runs.folder import RESULT, RunFolder
from runner.support.environment import import_frameworks
from runner.support.progress import Progress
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


def load(job: JobSource = None, overrides: Sequence[str] | None = None, *, quick: bool = False) -> "Job":
    """Compiles a job from a file, a dict, or overrides alone. Raises `JobError` if it is refused.

    TensorFlow is imported only if the job has transforms, an encoder or code of your own to check,
    and with `quick=True` never.
    """
    config = load_config(job, [overrides] if isinstance(overrides, str) else overrides or ())
    checked = check_quickly(config, Progress())
    tpu_setup.set_variables(checked.plan.device)  # before anything imports TensorFlow
    return Job(try_on_host(checked) if checked.needs_trial and not quick else checked)


class Job:
    """A job that has passed its check. Get one from `load`."""

    def __init__(self, checked: Checked) -> None:
        self._checked = checked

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
        return job.plan

    def samples(self, split: str) -> list[str]:
        """The ids of a split's samples, in evaluation order."""
        if split not in SPLITS:
            raise refusal("split-name", f"there is no split {split!r}", choose_from(split, SPLITS))
        return [each.sample.id for each in self._checked.splits[split]]

    def dataset(self, split: str, epoch: int = 0) -> Any:
        """One epoch of `tf.data` batches `(x, y, weight)`, channels last, exactly as the whole model takes them."""
        if not self.samples(split):
            raise refusal("split-small", f"the {split} split is empty", f"set data.split.{split} above 0")
        job = self._checked = finish_plan(self._checked)
        from runner.workflow.train.session import loader_for

        plan = job.plan.on_pixels()
        batches, steps = loader_for(job, job.splits, split, plan, Progress()), plan.steps_per_epoch
        return batches.training(epoch * steps, (epoch + 1) * steps) if split == "train" else batches.evaluation()

    def train(self, *, fresh: bool = False) -> "Run":
        """Trains, or resumes. Raises `Interrupted` after a signal, and `TrainingFailed` on a NaN loss."""
        from runner.workflow.train.launch import launch

        return Run(launch(self._checked, fresh, Progress()).folder)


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
        """For `multi_label`, the probability from which each class is predicted. Otherwise empty."""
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
        """Predicts for raw pixels as `read_image` gives them: one image, or a batch with four axes.

        A job that stacks rasters also takes a mapping from its names for them to such arrays.
        The result is what `runner predict` writes: a mask in your own values or colours, a class name,
        the names of several classes, or numbers in the target's units. With `probabilities=True` it has a last axis
        of classes.
        """
        if not isinstance(image, Mapping):
            pixels = np.asarray(image)
            if pixels.ndim == 4:
                return self._stacked([self._predict_one(each, (), probabilities) for each in pixels], probabilities)
            return self._predict_one(pixels, (), probabilities)
        named = {name: np.asarray(each) for name, each in image.items()}
        if named and all(each.ndim == 4 for each in named.values()):
            batch = (dict(zip(named, parts, strict=True)) for parts in zip(*named.values(), strict=True))
            return self._stacked(
                [self._predict_one(each, self._raster_names, probabilities) for each in batch], probabilities
            )
        return self._predict_one(named, self._raster_names, probabilities)

    def _stacked(self, predictions: list[np.ndarray], probabilities: bool) -> np.ndarray:
        return np.stack(predictions) if probabilities else self._model.task.stacked(predictions)

    def _predict_one(self, image: Any, names: Sequence[str], probabilities: bool) -> np.ndarray:
        model = self._model
        try:
            rasters = rasters_of(image, model.plan, names)
            if not model.plan.dense:
                chances = model.whole(rasters)
                return chances if probabilities else np.asarray(model.decode(chances))
            strips = model.strips(rasters)
            return np.concatenate([values if probabilities else model.decode(values, gaps) for values, gaps in strips])
        except BadFile as error:
            if error.code == "bad-file":
                fix = "give height × width × channels, with all bands of the training files"
                raise refusal("band-count", f"the array does not fit: {error}", fix) from error
            raise refusal(error.code, f"the array does not fit: {error}", error.fix) from error
