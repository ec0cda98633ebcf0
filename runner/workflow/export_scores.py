"""What 8-bit weights cost a run's model on its validation split."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runner.data.survey.samples import Surveyed, read_options
from runner.findings import refusal
from runner.io.raster import ReadOptions
from runner.plan.schema import Plan
from runner.runs.folder import RunFolder
from runner.support.progress import Progress
from runner.support.tensor import Arrays
from runner.workflow.stored_data import stored_split

_MOST_SAMPLES = 2000


class Validation(NamedTuple):
    plan: Plan
    samples: Sequence[Surveyed]
    options: ReadOptions
    may_lose: float  # a share of the score


class Scores(NamedTuple):
    metric: str
    samples: int
    before: float
    after: float


def validation_of(folder: RunFolder, may_lose: float, progress: Progress) -> Validation:
    """Of a large split, an even spread."""
    if not folder.split("val"):
        raise refusal(
            "split-small", f"{folder} has no validation split to score 8-bit weights on", "leave out --quantize"
        )
    plan, samples, data = stored_split(folder, "val", progress)
    return Validation(plan, samples[:: math.ceil(len(samples) / _MOST_SAMPLES)], read_options(data), may_lose)


def checked_scores(saved: Any, quantized: Callable[..., Arrays], validation: Validation, progress: Progress) -> Scores:
    from runner.inference.export.converted import ConvertedPredictor
    from runner.inference.predictor import Predictor
    from runner.inference.scorer import first_metric

    plan, samples, options, may_lose = validation
    metric, direction, before = first_metric(Predictor(plan, saved), samples, options, progress)
    after = first_metric(ConvertedPredictor(plan, quantized), samples, options, progress).value
    worsening = before - after if direction == "max" else after - before
    lost = worsening / (abs(before) or 1)
    if not lost <= may_lose:  # so that NaN is refused too
        change = f"{metric} goes from {before:.4g} to {after:.4g}"
        message = f"with 8-bit weights {change}, which is over {may_lose:.1%} worse, so nothing was written"
        raise refusal("export-differs", message, "leave out --quantize, or accept more with --tolerance")
    return Scores(metric, len(samples), before, after)
