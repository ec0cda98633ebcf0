"""The end of a run: exports the best weights, scores them, and writes the result."""

import math
from typing import Any

from runner.inference.assessment import RESOLUTION
from runner.reporting import verdict
from runner.runs import folder as names
from runner.runs import journal
from runner.runs.checkpoints import Checkpoint
from runner.support import local_files
from runner.support.progress import Progress
from runner.workflow.check import Ready
from runner.workflow.export_process import exported
from runner.workflow.train.final_scores import FinalScoring
from runner.workflow.train.recorder import RunRecorder
from runner.workflow.train.start import Start


def finish(
    job: Ready, start: Start, scoring: FinalScoring, last: Checkpoint, recording: RunRecorder, progress: Progress
) -> None:
    """On the chief. The other workers call `scoring.assist` meanwhile."""
    folder = start.folder
    loop_state = last.loop_state
    calibration = scoring.calibrate()
    plan = scoring.plan

    # The model and scores of an earlier, shorter run stay in place until all of this is done.
    with local_files.staging(folder.path) as stage:
        export = scoring.predictor(exported(scoring.network, plan, stage, progress))
        assessment = scoring.assess(export)
        assert assessment
        metrics = {key: value for key, value in assessment.metrics.items() if math.isfinite(value)}
        recording.log(loop_state.step, _as_logged(metrics))
        title = str(folder).rpartition("/")[2]
        history = journal.history(folder.path / names.METRICS)
        judged = verdict.judge(plan, assessment.as_json(), history, job.config.train.minutes)
        job.findings.extend(judged)
        assessment.write(stage, title, job.findings, history)
    folder.write_findings(job.findings)
    folder.publish(*names.EXPORTS, *names.ASSESSMENT)

    outcome: dict[str, Any] = {
        "steps": loop_state.step,
        "best_step": loop_state.best_step,
        "weights_sha256": last.weights_sha256,
        "resolution": RESOLUTION,
        "evaluated": assessment.evaluated,
        "metrics": {"train/loss": loop_state.train_loss} | metrics,
        "intervals": assessment.intervals,
        "units": assessment.units,
        "baseline": assessment.as_json()["baseline"],
        "verdict": [finding.as_json() for finding in judged],
    }
    recording.finish(outcome | calibration)


def _as_logged(metrics: dict[str, float]) -> dict[str, float]:
    """In MLflow, val/… are the curves. Their last point is the last epoch, which need not be the best."""
    logged = {}
    for key, value in metrics.items():
        name = f"best/{key}" if key.startswith("val/") else key
        logged[name] = value
    return logged
