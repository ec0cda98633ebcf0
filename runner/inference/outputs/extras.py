"""What `predict` can add to any task's files: an overlay and a confidence for each image."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.data.sample import Sample
from runner.inference.outputs.names import output_paths, overlay_path
from runner.inference.outputs.overlay import Overlay
from runner.inference.outputs.predictions import OutputOptions, write_rows
from runner.inference.thinning import Thinned, step_for
from runner.io.raster import Raster
from runner.objects import Objects
from runner.plan.schema import Plan

CONFIDENCE = "confidence.csv"


class Extras:
    def __init__(self, plan: Plan, samples: Sequence[Sample], out: Path, options: OutputOptions) -> None:
        self._plan = plan
        self._table = out / CONFIDENCE if options.confidence else None
        self._overlays = {}
        if options.overlay:
            paths = output_paths(samples, out, fits_png=True, by_stem=False)
            self._overlays = {sample_id: overlay_path(path) for sample_id, path in paths.items()}
        self.files = [*self._overlays.values(), *filter(None, [self._table])]

    def of(self, sample: Sample, rasters: Sequence[Raster]) -> "SampleExtras":
        overlay = Overlay(self._overlays[sample.id], rasters, self._plan) if self._overlays else None
        return SampleExtras(self._plan, rasters[0], overlay, with_confidence=bool(self._table))

    def finish(self, confidences: Sequence[tuple[Sample, float]]) -> None:
        if self._table:
            write_rows(self._table, ("confidence",), [(sample, [[round(value, 6)]]) for sample, value in confidences])


class SampleExtras:
    def __init__(self, plan: Plan, source: Raster, overlay: Overlay | None, with_confidence: bool) -> None:
        self._overlay = overlay
        self._critic = plan.main.evaluator.critic() if with_confidence else None
        self._predicted: np.ndarray | Objects | None = None
        self._strips = None
        if self._critic and plan.dense and not plan.finds_objects:
            self._strips = Thinned(len(source.size), step_for(source.size, plan.example.output_channels))

    def see(self, predicted: np.ndarray | Objects) -> None:
        if self._overlay:
            self._overlay.add(predicted)
        if self._strips and isinstance(predicted, np.ndarray):
            self._strips.add(predicted)
        self._predicted = predicted

    def finish(self) -> float:
        """The confidence, if it is wanted."""
        if self._overlay:
            self._overlay.finish()
        if not self._critic:
            return math.nan
        return self._critic.confidence(self._strips.whole() if self._strips else self._predicted)
