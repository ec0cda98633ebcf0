"""`runner compare`: what differs between runs, beside what they scored. It reads only their folders."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.config import keys, stored
from runner.config.schema.base import trait
from runner.findings import Findings, JobError
from runner.plan.schema import Plan
from runner.runs import journal, sample_scores
from runner.runs.folder import EVALUATIONS, IDENTITY, METRICS, RESULT, SAMPLE_SCORES, RunFolder
from runner.runs.repeats import Spread, is_repeat_key
from runner.runs.sample_scores import Difference, SampleScores

DATA = "data.fingerprint"
CODE = "code"
_CODE_FINGERPRINT = re.compile(r"\w+@[0-9a-f]{12}")
_ALSO_COMPARED = ("train.epochs", "device.kind", "device.type", "device.precision", "device.engine", "device.replicas")
# What `auto` gives for these depends on the machine, so they can differ between runs of the very same job.
_DEPEND_ON_THE_MACHINE = ("model.encoder", "train.preset", "device.kind")


class Compared(NamedTuple):
    dir: str
    status: str
    values: dict[str, Any]  # of the keys that differ
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    seconds: float | None
    differences: dict[str, Difference]  # from the first run


class Repeated(NamedTuple):
    """Runs that differ only in fold or seed."""

    values: dict[str, Any]
    runs: list[str]
    metrics: dict[str, Spread]


@dataclass(frozen=True)
class Comparison:
    keys: list[str]
    metrics: list[str]  # the ones to show: what picked the best weights, on validation and on the test
    runs: list[Compared]
    settings: list[Repeated]  # empty if there are no repeats
    same_samples: dict[str, bool]  # by split
    findings: Findings


def compare_runs(locations: Sequence[str]) -> Comparison:
    findings = Findings()
    folders = _readable_runs(locations, findings)
    plans = [folder.plan() for folder in folders]
    declared = [_declared(folder, plan) for folder, plan in zip(folders, plans, strict=True)]
    _equate_auto(declared, plans)
    differing = _differing_keys(declared)

    runs = [
        _compared(folder, plan, values, differing)
        for folder, plan, values in zip(folders, plans, declared, strict=True)
    ]
    if unscored := [run.dir for run in runs if not run.metrics]:
        findings.warn("run-unfinished", "some runs have no scores yet", "finish them with `runner train`", unscored)
    metrics = _shown_metrics(plans, runs)
    _add_differences(runs, folders, findings)

    setting_keys = [key for key in differing if not is_repeat_key(key)]
    settings = []
    for values in declared:
        settings.append({key: values.get(key) for key in setting_keys})
    same_samples = _judge_samples(folders, plans, settings, findings)
    return Comparison(differing, metrics, runs, _repeated(runs, settings), same_samples, findings)


def _differing_keys(declared: Sequence[dict[str, Any]]) -> list[str]:
    differing = []
    for key in dict.fromkeys(itertools.chain.from_iterable(declared)):
        distinct = {json.dumps(values.get(key)) for values in declared}
        if len(distinct) > 1:
            differing.append(key)
    return differing


def _compared(folder: RunFolder, plan: Plan, declared: dict[str, Any], differing: Sequence[str]) -> Compared:
    result = folder.finished_result()
    decided = _decided(plan)
    values = {}
    for key in differing:
        if declared.get(key) == "auto":
            values[key] = decided.get(key, "auto")
        else:
            values[key] = declared.get(key)
    return Compared(
        dir=str(folder),
        status=folder.status or "unknown",
        values=values,
        metrics=result.get("metrics", {}),
        intervals=result.get("intervals", {}),
        seconds=_seconds(folder),
        differences={},
    )


def _add_differences(runs: Sequence[Compared], folders: Sequence[RunFolder], findings: Findings) -> None:
    finished = [(run, folder) for run, folder in zip(runs, folders, strict=True) if run.metrics]
    if len(finished) < 2 or not runs[0].metrics:
        return
    plan = folders[0].plan()
    first = _sample_scores(folders[0])
    lacking = [] if first else [runs[0].dir]
    for run, folder in finished[1:]:
        if _kind_of(folder.plan()) != _kind_of(plan):
            continue
        own = _sample_scores(folder)
        if not own:
            lacking.append(run.dir)
        for split in first.keys() & own.keys():
            found = sample_scores.differences(first[split], own[split], plan.example.output_channels)
            run.differences.update({f"{split}/{name}": difference for name, difference in found.items()})
    if lacking:
        message = "some runs have no scores by sample, so their differences cannot be told from chance"
        findings.note("samples-unscored", message, "run `runner evaluate RUN_DIR` on each", lacking)


def _sample_scores(folder: RunFolder) -> dict[str, SampleScores]:
    """By split. A run from before they were kept has those of its evaluations."""
    plan = folder.finished_plan()
    by_split = sample_scores.load(folder.path / SAMPLE_SCORES, plan)
    for split in {"val", "test"} - by_split.keys():
        by_split |= sample_scores.load(folder.path / EVALUATIONS / split / SAMPLE_SCORES, plan)
    return by_split


def _kind_of(plan: Plan) -> tuple[str, tuple[str, ...]]:
    return plan.task, plan.targets.output_names


def _shown_metrics(plans: Sequence[Plan], runs: Sequence[Compared]) -> list[str]:
    shown = []
    for plan in plans:
        for split in ("val", "test"):
            key = f"{split}/{_ranking_metric(plan)}"
            if key not in shown and any(key in run.metrics for run in runs):
                shown.append(key)
    return shown


def _readable_runs(locations: Sequence[str], findings: Findings) -> list[RunFolder]:
    """Each once. One that cannot be read is reported, and does not keep the others from being compared."""
    folders = {}
    unreadable = []
    for location in locations:
        try:
            folder = RunFolder.existing(location)
            folder.config()
            folder.read(RESULT)
            folder.split("val")
            folder.split("test")
        except JobError as error:
            if error.findings[0].code not in ("run-damaged", "run-format"):
                raise
            unreadable.append(error.findings[0])
        else:
            folders[folder.path.resolve()] = folder
    if not folders:
        raise JobError(unreadable)
    for finding in unreadable:
        findings.warn(finding.code, f"{finding.message}; so that run is left out", finding.fix)
    return list(folders.values())


def _equate_auto(declared: Sequence[dict[str, Any]], plans: Sequence[Plan]) -> None:
    """An `auto` that gave what another run spells out is that value. The rest stay alike, whatever each fold got."""
    for values, plan in zip(declared, plans, strict=True):
        for key, value in _decided(plan).items():
            if values.get(key) == "auto" and any(other_values.get(key) == value for other_values in declared):
                values[key] = value


def _ranking_metric(plan: Plan) -> str:
    return plan.objective.monitor.partition("/")[2]


def _declared(folder: RunFolder, plan: Plan) -> dict[str, Any]:
    """The keys that decide what is trained, with the data and the user's code named by their content."""
    tree = stored.complete(folder.config())
    decided = _decided(plan)
    declared = {}
    for key, field in keys.LEAVES.items():
        section = key.partition(".")[0]
        is_in_identity = trait(field, "identity") and trait(keys.FIELDS[section], "identity")
        if key in _ALSO_COMPARED or (is_in_identity and trait(field, "read") != "path"):
            declared[key] = keys.get(tree, key)
    declared |= {key: decided[key] for key in _DEPEND_ON_THE_MACHINE}
    declared["train.init_from"] = tree["train"]["init_from"]

    identity = json.dumps(folder.read_if_sound(IDENTITY).get("keys", {}))
    code_fingerprints = sorted(set(_CODE_FINGERPRINT.findall(identity)))
    declared[DATA] = plan.fingerprint[:8]
    declared[CODE] = " ".join(code_fingerprints) or None
    return declared


def _decided(plan: Plan) -> dict[str, Any]:
    """What `auto` gave, for the keys that the plan holds under their own names."""
    parts = plan.model_dump(mode="json", include={"model", "optimizer", "device", "augment"})
    return keys.flatten(parts) | {
        "train.epochs": plan.epochs,
        "train.preset": plan.preset,
        "train.steps_per_epoch": plan.steps_per_epoch,
        "batch.size": plan.batch_size,
        "data.size": list(plan.geometry.size),
        "data.zoom": plan.geometry.zoom,
        "data.normalize": plan.normalize,
    }


def _seconds(folder: RunFolder) -> float | None:
    """A run of release 0.1.0 has only the times of its first and last step."""
    if seconds := folder.read_if_sound(RESULT).get("seconds"):
        return float(seconds)
    entries, _ = journal.read_entries(folder.path / METRICS)
    if not entries:
        return None
    return (entries[-1]["time"] - entries[0]["time"]) / 1000


def _judge_samples(
    folders: Sequence[RunFolder], plans: Sequence[Plan], settings: Sequence[dict[str, Any]], findings: Findings
) -> dict[str, bool]:
    """Folds differ in their samples by design, which is sound if every setting had the same folds."""
    same = {}
    for split in ("val", "test"):
        knows_targets = all(folder.target_digests(split) for folder in folders)  # release 0.1.0 kept none
        scored = [_scored(folder, split, knows_targets) for folder in folders]
        same[split] = len(set(scored)) == 1

        by_setting: dict[str, set[frozenset[tuple[str, str]]]] = {}
        for setting, samples in zip(settings, scored, strict=True):
            by_setting.setdefault(json.dumps(setting), set()).add(samples)
        distinct_folds = {frozenset(folds) for folds in by_setting.values()}
        if len(distinct_folds) > 1:
            message = f"the runs were scored on different {split} samples or targets, so those scores do not compare"
            shared = [
                f"{folder} shares {len(samples & scored[0]):,} of its {len(samples):,} samples with {folders[0]}"
                for folder, samples in zip(folders[1:], scored[1:], strict=True)
                if samples != scored[0]
            ]
            findings.warn("samples-differ", message, "score them all on one set with `runner evaluate`", shared)
        elif not same[split]:
            message = f"the repeats were scored on different {split} samples, so compare their means"
            findings.note("samples-differ", message)

    if len(set(map(_kind_of, plans))) > 1:
        findings.warn("samples-differ", "the runs differ in their task or classes, so their scores do not compare")
    return same


def _scored(folder: RunFolder, split: str, with_targets: bool) -> frozenset[tuple[str, str]]:
    targets = folder.target_digests(split) if with_targets else {}
    return frozenset((digest, targets.get(sample, "")) for sample, digest in folder.split(split).items())


def _repeated(runs: Sequence[Compared], settings: Sequence[dict[str, Any]]) -> list[Repeated]:
    groups: dict[str, list[Compared]] = {}
    for run, setting in zip(runs, settings, strict=True):
        if run.metrics:
            groups.setdefault(json.dumps(setting), []).append(run)
    if all(len(group) == 1 for group in groups.values()):
        return []

    repeats = []
    for group in groups.values():
        shared = [key for key in group[0].metrics if all(key in run.metrics for run in group)]
        spreads = {}
        for key in shared:
            spreads[key] = Spread.of([run.metrics[key] for run in group])
        values = {key: value for key, value in group[0].values.items() if not is_repeat_key(key)}
        repeats.append(Repeated(values, [run.dir for run in group], spreads))
    return repeats
