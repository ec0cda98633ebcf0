"""`runner train`, once the job is checked and TensorFlow has its devices."""

import contextlib
import gc
import math
import threading
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from runner.config.validate import cache_dir
from runner.data.splitting import Splits
from runner.engine.callbacks import Callbacks
from runner.engine.loop import Loop, Recorder
from runner.engine.profiling import Profiler
from runner.engine.step import Computation
from runner.engine.team import Team
from runner.engine.trainer import Trainer
from runner.findings import Finding, JobError, refusal
from runner.inference.assessment import RESOLUTION, Assessment
from runner.inference.export import export
from runner.inference.predictor import Predictor
from runner.pipeline.dataset import Feed
from runner.pipeline.prepare import prepare
from runner.plan.types import Plan
from runner.progress import Progress, Relay
from runner.runs import checkpoints, claiming, journal
from runner.runs import folder as names
from runner.runs.checkpoints import Checkpoint
from runner.runs.folder import RunFolder
from runner.stopping import Interrupted, stop_requests
from runner.tracking.mirror import Mirror
from runner.workflow import finetuning, resuming
from runner.workflow.checking import Checked
from runner.workflow.recording import NoRecording, Recording


class Start(NamedTuple):
    """Where a run starts from, as the chief finds it in the run folder."""

    folder: RunFolder
    plan: Plan
    splits: Splits
    checkpoint: Checkpoint | None
    is_finished: bool


def train(job: Checked, team: Team, fresh: bool, progress: Progress) -> RunFolder:
    with contextlib.ExitStack() as stack, team.together():
        stop = stack.enter_context(stop_requests())
        start, mirror = _agree_on_start(job, team, fresh, stack, progress)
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


def _agree_on_start(
    job: Checked, team: Team, fresh: bool, stack: contextlib.ExitStack, progress: Progress
) -> tuple[Start, Mirror | None]:
    if not team.is_chief:
        return _follow(job, *team.share()), None
    try:
        # A store that is down must refuse a new run before its folder is made, and a finished run not at all.
        is_online, explicit = not job.config.tracking.offline, job.config.output.dir
        is_new = not explicit or not Path(explicit, names.PLAN).exists()
        mirror = Mirror(job.config.tracking) if is_online and (is_new or fresh) else None
        start = _lead(job, stack.enter_context(claiming.claim(job.config, job.identity, fresh, progress)), progress)
        if is_online and not mirror and not start.is_finished:
            mirror = Mirror(job.config.tracking)
    except JobError as error:
        team.share({"findings": [finding.as_json() for finding in error.findings]})
        raise
    if team.cluster.workers > 1:
        message = {
            "folder": str(start.folder),
            "identity": job.identity,
            "plan": start.plan.model_dump(mode="json"),
            "ids": {name: [each.sample.id for each in samples] for name, samples in start.splits.items()},
            "is_finished": start.is_finished,
        }
        team.share(message, start.checkpoint.as_arrays() if start.checkpoint else {})
    return start, mirror


def _lead(job: Checked, folder: RunFolder, progress: Progress) -> Start:
    if not folder.read(names.PLAN):
        progress.say(f"training in {folder}")
        return Start(folder, job.plan, job.splits, None, False)
    before = folder.plan()
    plan = resuming.resumed_plan(before, job)
    if folder.status == "finished" and plan.epochs <= before.epochs:
        return Start(folder, before, job.splits, None, True)
    checkpoint = checkpoints.load_newest(folder, progress)
    step = checkpoint.standing.step if checkpoint else 0
    if step > plan.total_steps:
        message = f"{folder} is at step {step:,}, past the {plan.total_steps:,} of train.epochs={plan.epochs}"
        raise refusal("run-differs", message, f"set train.epochs={before.epochs}, or add --fresh")
    progress.say(f"resuming {folder} from step {step:,}")
    if plan.epochs != before.epochs:
        schedule = f"the {plan.optimizer.schedule} schedule now spans {plan.total_steps:,} steps"
        message = (
            f"{before.epochs} epochs become {plan.epochs}: {schedule}, and the test split is scored at the new end"
        )
        job.findings.note("run-extended", message)
        progress.report(job.findings[-1])
    return Start(folder, plan, resuming.splits_by_id(resuming.stored_ids(folder), job), checkpoint, False)


def _follow(job: Checked, message: dict[str, Any], arrays: checkpoints.Arrays) -> Start:
    if "findings" in message:
        raise JobError(Finding(**each) for each in message["findings"])
    if message["identity"] != job.identity:
        raise refusal("cluster-config", "this worker has another job or other data than the chief", "start all alike")
    chiefs = Plan.model_validate(message["plan"])
    plan = resuming.resumed_plan(chiefs, job).model_copy(update={"epochs": chiefs.epochs})
    checkpoint = Checkpoint.from_arrays(arrays) if arrays else None
    splits = resuming.splits_by_id(message["ids"], job)
    return Start(RunFolder(message["folder"]), plan, splits, checkpoint, message["is_finished"])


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
