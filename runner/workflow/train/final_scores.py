"""Scores a run's best weights on the source files of validation and test."""

import functools
import math
from typing import Any

from runner.data.survey.samples import Surveyed, changed_since_survey
from runner.engine.contract import Engine
from runner.engine.criterion import Criterion
from runner.engine.process_group import ALONE, ProcessGroup
from runner.engine.step import TrainStep
from runner.findings import Finding, JobError
from runner.inference.assessment import Assessment
from runner.inference.device_predictor import DevicePredictor
from runner.inference.predictor import PREDICTION_BITS, Predictor
from runner.inference.runtimes.split_module import fastest_form
from runner.inference.scorer import first_metric
from runner.io import mirror
from runner.io.raster import BadFile
from runner.plan.schema import Plan
from runner.support.progress import Progress
from runner.support.tensor import Arrays
from runner.support.text import counted
from runner.workflow import on_devices
from runner.workflow.check import Ready
from runner.workflow.export_process import served
from runner.workflow.train.start import Start

_SPLITS = ("val", "test")
_MOST_COMPARED = 200  # samples, in 8 and 32 bits
_MOST_CHANGE_IN_8_BITS = 0.005


def scores_on_devices(plan: Plan) -> bool:
    """A single CPU runs the export just as fast."""
    return plan.device.kind != "cpu" or plan.replicas > 1


class FinalScoring:
    """All workers share it, on their devices. Otherwise the chief runs the export."""

    def __init__(
        self,
        job: Ready,
        start: Start,
        engine: Engine,
        group: ProcessGroup,
        step: TrainStep,
        best: Arrays,
        progress: Progress,
    ) -> None:
        plan = start.plan
        if plan.layout != "channels_last" or plan.precision != "float32":
            step = engine.step(plan.on_host())
        step.variables.write(best)
        self.plan: Plan = plan
        self.network = step.network
        self._criterion = step.criterion
        self._job = job
        self._splits = start.splits
        self._progress = progress
        self._listed = functools.cache(self._list)
        self._bits = 32
        self._on_devices = None
        if scores_on_devices(plan):
            forward = engine.forward(self.network, plan, group)
            self._on_devices = on_devices.compiled(DevicePredictor(plan, forward), group, self._report)
        self._group = group if self._on_devices else ALONE
        if self._on_devices or group.is_chief:
            mirror.refresh(job.cache)

    def assist(self) -> None:
        """All that a worker other than the chief does."""
        if self._on_devices:
            self.calibrate()
            self.assess(None)

    def calibrate(self) -> dict[str, Any]:
        """What is chosen on validation, as fields of the result. Thresholds and the like become part of `plan`."""
        evaluator = self.plan.main.evaluator
        module = functools.cache(lambda: served(self.network, self.plan))
        # A count has to be that of the exports, and rounding would move a few objects across their threshold.
        may_round = self.plan.model.encoder_bits == 8 and not self.plan.finds_objects
        if may_round and not scores_on_devices(self.plan) and self._holds_in_8_bits(module()):
            self._bits = 8

        calibration = {}
        if evaluator.needs_calibration:
            predictor = self._on_devices or self.predictor(module())
            assessment = Assessment(predictor, self._job.options, self._group)
            self._score_unchanged(assessment, "val", None)
            calibration = evaluator.calibration(assessment.scores.get("val"))
        self.plan = self.plan.replace(targets=self.plan.targets.calibrated(calibration))
        return calibration | {PREDICTION_BITS: self._bits}

    def predictor(self, module: Any, bits: int | None = None) -> Predictor:
        """By default, as `runner predict` will run the export."""
        if scores_on_devices(self.plan):  # which are held to the export itself
            return Predictor(self.plan, module)
        cache = self._job.cache if self.plan.model.stores_tokens else None
        return Predictor(self.plan, fastest_form(module, self.plan, bits or self._bits, cache))

    def _holds_in_8_bits(self, module: Any) -> bool:
        """The exports compute in 32, so the scores have to be true of both."""
        samples = self._listed("val")
        if not samples:
            return False
        spread = samples[:: math.ceil(len(samples) / _MOST_COMPARED)]
        try:
            exact = first_metric(self.predictor(module, 32), spread, self._job.options, self._progress)
            rounded = first_metric(self.predictor(module, 8), spread, self._job.options, self._progress)
        except BadFile:  # which is reported with the scores
            return False
        unit = 1 if exact.direction == "max" else exact.value  # an error is in the targets' units
        return abs(rounded.value - exact.value) <= _MOST_CHANGE_IN_8_BITS * unit

    def assess(self, export: Predictor | None) -> Assessment | None:
        """Only the chief has the export. The others get None if it has to score alone."""
        if self._on_devices and all(self._group.gather(lambda: self._is_held_to(export))):
            self._on_devices.plan = self.plan
            assessment = Assessment(self._on_devices, self._job.options, self._group)
        elif export:
            assessment = Assessment(export, self._job.options)
        else:
            return None
        for split in _SPLITS:
            self._score_unchanged(assessment, split, self._criterion)
        return assessment

    def _is_held_to(self, export: Predictor | None) -> bool:
        """Every worker lists the samples here, so the others do that while the chief exports."""
        assert self._on_devices
        samples = [surveyed.sample for split in _SPLITS for surveyed in self._listed(split)]
        if export is None:
            return True
        return on_devices.is_held_to(export, self._on_devices, samples, self._job.options, self._report)

    def _list(self, split: str) -> list[Surveyed]:
        try:
            return self._splits[split].as_checked()[0]
        except JobError as error:  # the data can no longer be listed, and the model is sound all the same
            self._progress.say(str(error))
            return []

    def _score_unchanged(self, assessment: Assessment, split: str, criterion: Criterion | None) -> None:
        """Scoring reads the source files, which are no longer the job's data if they have changed since the check."""
        group = assessment.group
        grouping = self._job.config.data.split
        ids = self._splits[split].ids
        samples = self._listed(split)
        missing = _union(group.gather(lambda: set(ids).difference(sample.id for sample in samples)))
        left_out = [sample_id for sample_id in ids if sample_id in missing]
        samples = [sample for sample in samples if sample.id not in missing]
        is_scored = False
        while samples:
            if changed := self._changed(samples, group):
                left_out += [sample.name for sample in samples if sample.id in changed]
                samples = [sample for sample in samples if sample.id not in changed]
                is_scored = False
                assessment.drop(split)
            elif is_scored:
                break
            else:
                try:
                    assessment.add(split, samples, criterion, self._progress, grouping, with_intervals=split == "test")
                except BadFile:
                    if not self._changed(samples, group):
                        raise
                is_scored = True
        if left_out:
            self._report_left_out(left_out, split, len(samples))

    def _changed(self, samples: list[Surveyed], group: ProcessGroup) -> set[str]:
        own = samples[group.share_of(samples)]
        return _union(group.gather(lambda: {sample.id for sample in changed_since_survey(own, self._job.request)}))

    def _report_left_out(self, left_out: list[str], split: str, others: int) -> None:
        scored = f"its scores are of the other {others:,}" if others else "it has no scores"
        message = f"{counted(len(left_out), 'sample')} of the {split} split changed during the run, so {scored}"
        fix = f"the model is sound: restore the files, and run `runner evaluate RUN_DIR --split {split}`"
        self._report(Finding("data-changed", "warning", message, fix, tuple(left_out)))

    def _report(self, finding: Finding) -> None:
        if finding not in self._job.findings:
            self._job.findings.append(finding)
        self._progress.report(finding)


def _union(sets: list[set[str]]) -> set[str]:
    return set().union(*sets)
