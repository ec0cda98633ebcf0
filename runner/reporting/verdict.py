"""A run judges itself: against doing nothing, class by class, and by its curves."""

from collections.abc import Mapping
from typing import Any

from runner.findings import Findings
from runner.plan.schema import Plan
from runner.support.text import listed
from runner.tasks import task_named

Curves = Mapping[str, Mapping[int, float]]  # by metric, and then by step
_FEWEST_EPOCHS = 4
_LATE_GAIN = 0.03  # of all that the run gained over the baseline, in its last third
_LOSS_RISE = 1.15


def judge(plan: Plan, scores: dict[str, Any], curves: Curves, minutes: float | None) -> Findings:
    """`scores` is the content of scores.json. Only validation is judged, so that no choice rests on the test."""
    findings = Findings()
    if "val" not in scores["details"]:
        return findings
    key = headline(plan)
    direction = plan.definition.metrics[key.removeprefix("val/")]
    sign = 1 if direction == "max" else -1
    longer = _longer(plan, minutes)

    score = scores["metrics"].get(key)
    baseline = scores["baseline"]["metrics"].get(key)
    gain = 0.0
    if score is not None and baseline is not None:
        gain = sign * (score - baseline)
        if gain <= 0:
            message = f"{key} is {score:.4g}, and {scores['baseline']['name']} gives {baseline:.4g}, which is no worse"
            findings.warn("score-baseline", message, f"look at `runner preview`; if the data is right, {longer}")

    if missed := plan.main.evaluator.never_predicted(scores["details"]["val"]):
        fix = "label more of them"
        if "train.class_weights" in task_named(plan.task).own_keys:
            is_weighted = getattr(plan.targets, "class_weights", None)
            fix = f"{fix}, or weight them more" if is_weighted else "set train.class_weights=auto"
        findings.warn("class-unpredicted", f"the model never finds {listed(missed, 10)} in validation", fix)

    values = [sign * value for value in _curve(curves, key)]
    if len(values) >= _FEWEST_EPOCHS:
        _judge_curves(plan, values, curves, gain, longer, findings)
    return findings


def headline(plan: Plan) -> str:
    """The monitor, if it is one of the task's own metrics that have a baseline."""
    name = plan.objective.monitor.removeprefix("val/")
    if name not in plan.definition.metrics or name in plan.definition.raw_metrics:
        name = plan.definition.headline
    return f"val/{name}"


def _curve(curves: Curves, key: str) -> list[float]:
    """A metric's values in the order of their steps."""
    return [value for _, value in sorted(curves.get(key, {}).items())]


def _judge_curves(
    plan: Plan, values: list[float], curves: Curves, gain: float, longer: str, findings: Findings
) -> None:
    early = 2 * len(values) // 3
    late_gain = max(values[early:]) - max(values[:early])
    val_loss = _curve(curves, "val/loss")
    train_loss = _curve(curves, "train/epoch_loss")
    if gain > 0 and late_gain > _LATE_GAIN * gain:
        message = f"{headline(plan)} still improved by {late_gain:.2g} in the last third of the run"
        findings.note("still-improving", message, longer)
    elif late_gain < 0 and len(val_loss) == len(train_loss) == len(values):
        lowest = val_loss.index(min(val_loss))
        has_val_loss_risen = min(val_loss[-2:]) > _LOSS_RISE * val_loss[lowest] > 0
        if has_val_loss_risen and train_loss[-1] < train_loss[lowest]:
            message = f"the validation loss rose after epoch {lowest + 1} while the training loss fell"
            fix = f"the best weights were kept; for better ones add data, or {_steadier(plan)}"
            findings.warn("overfitted", message, fix)


def _longer(plan: Plan, minutes: float | None) -> str:
    if minutes:
        return f"set train.minutes={2 * minutes:g}"
    return f"set train.epochs={2 * plan.epochs}"


def _steadier(plan: Plan) -> str:
    if plan.model.kind == "custom" or plan.model.encoder:
        return "set optimizer=adamw optimizer.weight_decay=0.3"
    return "set model.dropout=0.3"
