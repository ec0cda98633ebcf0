"""Scores of one or more splits, with pictures and a report: the end of `train`, and all of `evaluate`."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.config.schema import SplitConfig
from runner.data.splits.assignment import unit_numbers
from runner.data.survey.samples import Surveyed
from runner.engine.criterion import Criterion
from runner.engine.process_group import ALONE, ProcessGroup
from runner.findings import Finding
from runner.inference import pictured, scorer
from runner.inference.ensemble import Ensemble
from runner.inference.outputs.tables import as_table, write_table
from runner.inference.predictor import Predictor
from runner.io.raster import BadFile, ReadOptions
from runner.reporting import charts, pictures
from runner.reporting.report import write_report
from runner.runs import sample_scores
from runner.runs.folder import FORMAT, PICTURES, REPORT, SAMPLE_SCORES, SAMPLES, SCORES
from runner.runs.sample_scores import SampleScores
from runner.support import local_files
from runner.support.progress import Progress
from runner.tasks.scores import Scores, bootstrap

RESOLUTION = "source"  # predictions are brought to each target's own size before they are scored
_WORST_LISTED = 20


@dataclass
class Assessment:
    predictor: Predictor | Ensemble
    options: ReadOptions
    group: ProcessGroup = ALONE  # each process scores its share, and all get the whole
    metrics: dict[str, float] = field(default_factory=dict)
    evaluated: dict[str, int] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    baseline_name: str = ""
    baseline: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    units: dict[str, int] = field(default_factory=dict)  # how many independent samples or groups they rest on
    _ids: dict[str, list[str]] = field(default_factory=dict)
    _by_sample: dict[str, SampleScores] = field(default_factory=dict)
    _ranked: list[Surveyed] = field(default_factory=list)  # of the last split added, worst first

    def add(
        self,
        split: str,
        samples: Sequence[Surveyed],
        criterion: Criterion | None,
        progress: Progress,
        grouping: SplitConfig | None = None,
        with_intervals: bool = True,
    ) -> None:
        """Scores that are to be written need `grouping`."""
        share = self.group.share_of(samples)
        own = samples[share]
        shares = self.group.gather(
            lambda: scorer.score(self.predictor, criterion, own, self.options, progress, share.start)
        )
        accumulated, idle, self.baseline_name = functools.reduce(scorer.Scored.merged, shares)
        errors = sorted(accumulated.scores.by_sample().items(), key=lambda item: -item[1])
        worst = [{"sample": samples[number].id, "error": error} for number, error in errors[:_WORST_LISTED]]
        self.metrics |= accumulated.metrics(split)
        for key, value in idle.metrics(split).items():
            is_overall = key.count("/") == 1  # and not of one class or output
            if is_overall and math.isfinite(value):
                self.baseline[key] = value
        self.evaluated[split] = len(samples)
        self.scores[split] = accumulated.scores
        self.details[split] = accumulated.scores.details() | {"worst": worst}
        self._ranked = [samples[number] for number, _ in errors]
        if grouping and self.group.is_chief:
            units = unit_numbers(samples, grouping)
            self._ids[split] = [sample.id for sample in samples]
            self._by_sample[split] = SampleScores(sample_scores.keys_of(samples), units, accumulated.scores)
            if with_intervals:
                intervals = bootstrap.intervals(accumulated.scores, units, self.predictor.plan.example.output_channels)
                self.intervals |= {f"{split}/{name}": ends for name, ends in intervals.items()}
                self.units[split] = max(units) + 1

    def drop(self, split: str) -> None:
        if self.evaluated.pop(split, None):
            del self.details[split], self.scores[split]
            self.metrics = _without(split, self.metrics)
            self.baseline = _without(split, self.baseline)
            self.intervals = _without(split, self.intervals)
            self.units.pop(split, None)
            self._by_sample.pop(split, None)
            self._ranked = []

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "resolution": RESOLUTION,
            "evaluated": self.evaluated,
            "metrics": self.metrics,
            "intervals": self.intervals,
            "units": self.units,
            "baseline": {"name": self.baseline_name, "metrics": self.baseline},
            "details": self.details,
        }

    def write(
        self, folder: Path, title: str, findings: Sequence[Finding], history: dict[str, dict[int, float]]
    ) -> None:
        plan = self.predictor.plan
        local_files.write_json(folder / SCORES, self.as_json())
        sample_scores.save(folder / SAMPLE_SCORES, self._by_sample)
        write_table(folder / SAMPLES, self._sample_table())

        figures = {"curves": charts.curves(history, plan)} if history else {}
        split = next(reversed(self.details), None)
        if split:
            figures |= charts.of_details(self.details[split], plan.targets.output_names, split)
        for name, samples in self._pictured_samples().items():
            if not samples:
                continue
            with contextlib.suppress(BadFile):  # a file that has gone since it was scored costs only a picture
                examples = pictured.examples(self.predictor, samples, self.options)
                figures[name] = pictures.predictions(examples, plan.main.writer, plan.targets.restores)

        images = {name: folder / PICTURES / f"{name}.png" for name in figures}
        for name, figure in figures.items():
            pictures.save(figure, images[name])
        write_report(folder / REPORT, title, plan, findings, self.as_json(), images)

    def _sample_table(self) -> list[list[object]]:
        rows = []
        for split, stored in self._by_sample.items():
            own = stored.scores.rows()
            for number, sample_id in enumerate(self._ids[split]):
                rows.append({"sample": sample_id, "split": split, **own.get(number, {})})
        return as_table(rows, first_columns=("sample", "split"))

    def _pictured_samples(self) -> dict[str, list[Surveyed]]:
        """By the picture's name: the worst samples, and some from all over the rest of the ranking."""
        count = pictures.predictions_shown(self.predictor.plan.main.writer)
        worst = self._ranked[:count]
        stride = max(1, len(self._ranked) // count)
        typical = self._ranked[count::stride][:count]
        return {"worst": worst, "predictions": typical or worst}


def _without(split: str, values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not key.startswith(f"{split}/")}
