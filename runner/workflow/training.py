"""`runner train`, once the job is checked and TensorFlow has its devices."""

import contextlib
import gc
import math
import threading
from pathlib import Path

import tensorflow as tf

from runner.config.validate import cache_dir
from runner.data.splitting import Splits
from runner.engine.callbacks import Callbacks
from runner.engine.loop import Loop, Recorder
from runner.engine.profiling import Profiler
from runner.engine.step import Computation
from runner.engine.team import Team
from runner.engine.trainer import Trainer
from runner.findings import JobError, refusal
from runner.inference.assessment import RESOLUTION, Assessment
from runner.inference.export import export
from runner.inference.predictor import Predictor
from runner.pipeline.dataset import Feed
from runner.pipeline.prepare import prepare
from runner.plan.types import Plan
from runner.progress import Progress, Relay
from runner.runs import folder as names
from runner.runs import journal
from runner.runs.checkpoints import Checkpoint
from runner.runs.folder import RunFolder
from runner.stopping import Interrupted, stop_requests
from runner.workflow import finetuning
from runner.workflow.checking import Checked
from runner.workflow.recording import NoRecording, Recording
from runner.workflow.starting import Start, agree_on_start


def train(job: Checked, team: Team, fresh: bool, progress: Progress) -> RunFolder:
    with contextlib.ExitStack() as stack, team.together():
        stop = stack.enter_context(stop_requests())
        start, mirror = agree_on_start(job, team, fresh, stack, progress)
        if start.is_finished:
            progress.say(f"{start.folder} has already finished")
            return start.folder
        # Workers stop together, between steps. One alone can also stop while it prepares or scores.
        watching = _Watching(progress, stop) if team.cluster.workers == 1 else progress
        plan, splits = start.plan, start.splits
        feeds = {name: feed(job, splits, name, plan, watching) for name in ("train", "val") if splits[name]}
        computation = Computation(plan)
        if start.checkpoint is None and (initialize := finetuning.initializer(job.source, plan)):
            initialize(computation.network)
        trainer = Trainer(computation, team.strategy)
        recorder: Recorder = NoRecording()
        if team.is_chief:
            recorder = recording = stack.enter_context(Recording(start.folder, job, plan, splits, mirror, progress))
        last = _run_loop(job, start, trainer, team, feeds, recorder, progress, stop)
        if team.is_chief:
            del feeds, trainer  # scoring reads the source files, so records in memory can go
            gc.collect()
            _finish(job, start, computation, last, recording, watching)
        stack.close()
        team.any(False)  # the others wait for the chief, to whom their leaving would look like a failure
    return start.folder


def feed(job: Checked, splits: Splits, name: str, plan: Plan, progress: Progress) -> Feed:
    records = prepare(splits[name], name, plan, job.options, cache_dir(job.config), progress)
    # The other splits are read in order, and seldom.
    return Feed(records, plan, job.config.cache.memory if name == "train" else 0)


class _Watching(Relay):
    """Lets a signal end long work that has nothing to save."""

    def __init__(self, inner: Progress, stop: threading.Event) -> None:
        super().__init__(inner)
        self._stop = stop

    def update(self, activity: str, done: int, total: int, detail: str = "") -> None:
        if self._stop.is_set():
            raise Interrupted(f"stopped during {activity}")
        super().update(activity, done, total, detail)


def _run_loop(
    job: Checked,
    start: Start,
    trainer: Trainer,
    team: Team,
    feeds: dict[str, Feed],
    recorder: Recorder,
    progress: Progress,
    stop: threading.Event,
) -> Checkpoint:
    config, plan = job.config.train, start.plan
    callbacks = Callbacks(plan.callbacks if team.is_chief else ())
    with Profiler(config.profile if team.is_chief else None, Path(start.folder.path, names.PROFILE)) as profiler:
        loop = Loop(trainer, team, config, callbacks, recorder, profiler, progress, stop.is_set)
        if start.checkpoint:
            loop.restore(start.checkpoint)
        try:
            return loop.run(feeds["train"], feeds.get("val"))
        except tf.errors.ResourceExhaustedError as error:
            raise out_of_memory(plan) from error


def out_of_memory(plan: Plan) -> JobError:
    per_pass = plan.pass_size // plan.replicas
    message = f"the {plan.device.kind.upper()} ran out of memory with {per_pass} samples at a time"
    if per_pass == 1:
        return refusal("out-of-memory", message, "choose a smaller data.size with data.fit=tile, or a smaller model")
    factor = next(each for each in range(2, per_pass + 1) if per_pass % each == 0)
    fix = f"set batch.size={plan.batch_size} batch.accumulate={plan.accumulate * factor}, which keeps the batch"
    return refusal("out-of-memory", message, fix)


def _finish(
    job: Checked, start: Start, computation: Computation, last: Checkpoint, recording: Recording, progress: Progress
) -> None:
    """Exports the best weights, and scores exactly what was exported."""
    plan, folder, standing = start.plan, start.folder, last.standing
    if (plan.layout, plan.precision) != ("channels_last", "float32"):
        computation = Computation(plan.on_host())
    computation.variables.write(last.best)
    assessment = Assessment(Predictor(plan, export(computation.network, plan, folder, progress)), job.options)
    for name in ("val", "test"):
        if start.splits[name]:
            assessment.add(name, start.splits[name], computation.objective, progress)
    metrics = {key: value for key, value in assessment.metrics.items() if math.isfinite(value)}
    # In MLflow, val/… are the curves. Their last point is the last epoch, which need not be the best.
    recording.log(standing.step, {f"best/{key}" if key.startswith("val/") else key: v for key, v in metrics.items()})
    assessment.write(
        folder.path, str(folder).rpartition("/")[2], job.findings, journal.history(folder.path / names.METRICS)
    )
    folder.publish(names.SCORES, names.PICTURES, names.REPORT)
    recording.result |= {
        "steps": standing.step,
        "best_step": standing.best_step,
        "weights_sha256": last.weights_sha256,
        "resolution": RESOLUTION,
        "evaluated": assessment.evaluated,
        "metrics": {"train/loss": standing.train_loss} | metrics,
    }
