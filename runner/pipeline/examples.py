"""Reads a sample, or a window of it, as the model's input and target at the source's resolution."""

from collections.abc import Sequence

import numpy as np

from runner.data.bands import read_bands
from runner.data.images.raster import Raster, Window
from runner.data.labels import IGNORED
from runner.data.sample import Sample
from runner.plan.types import Plan


def read_example(
    sample: Sample, rasters: tuple[Sequence[Raster], Raster | None], part: Window | None, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """`part` is relative to the sample. What must not count is IGNORED in class ids, and NaN in values."""
    images, target = rasters
    window = part.within(sample.window) if part and sample.window else part or sample.window
    x = read_bands(images, window, plan.bands)
    if target is None:
        assert plan.labels
        return x, np.array(plan.labels.texts[sample.label or ""], np.int32)
    if plan.labels:
        y = plan.labels.read_ids(target, window)
    else:
        assert plan.target
        y = read_bands([target], window, plan.target.bands).astype(np.float32)
    if x.dtype.kind == "f" and np.isnan(x[..., 0]).any():
        y[np.isnan(x).all(axis=-1)] = IGNORED if plan.labels else np.nan
    return x, y


def is_counted(y: np.ndarray, plan: Plan) -> np.ndarray:
    return y != IGNORED if plan.labels else ~np.isnan(y).any(axis=-1)
