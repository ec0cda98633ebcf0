"""Reads a sample, or a window of it, as an example. Only volumes, and images with objects, are scaled here."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from runner.data.bands import read_bands
from runner.data.intensities import standardized
from runner.data.sample import Sample
from runner.data.spec import IMAGE, Example
from runner.data.survey.samples import Surveyed, stamp_of
from runner.findings import refusal
from runner.grid import Window
from runner.io.raster import BadFile, Raster
from runner.plan.schema import Draft
from runner.resampling import resampled


def read_image(rasters: Sequence[Raster], area: Window, part: Window, plan: Draft) -> np.ndarray:
    """The selected bands in a part of an area of the rasters, once that area has been scaled as the plan says."""

    def read(window: Window) -> np.ndarray:
        return standardized(read_bands(rasters, window.within(area), plan.bands), rasters, plan.bands)

    return resampled(read, area.size, plan.size_as_read(area.size, rasters[0].spacing), part)


def read_example(
    sample: Sample, rasters: tuple[Sequence[Raster], Raster | None], part: Window | None, plan: Draft
) -> Example:
    """`part` is a window of the sample as the plan reads it. Where the image has no data, the targets have a gap."""
    images, target = rasters
    area = sample.window or images[0].whole
    size = plan.size_as_read(area.size, images[0].spacing)
    image = read_image(images, area, part or Window.whole(size), plan)
    if size == area.size or target is None:
        targets = plan.targets.read(sample, target, part.within(sample.window) if part else sample.window)
    else:
        targets = plan.targets.read_scaled(sample, target, size, part or Window.whole(size))
    return _with_gaps(image, targets, plan)


def read_as_it_is(
    sample: Sample, rasters: tuple[Sequence[Raster], Raster | None], part: Window, plan: Draft
) -> Example:
    """With the raw values at their own resolution, which is how it is scored."""
    images, target = rasters
    window = part.within(sample.window)
    return _with_gaps(read_bands(images, window, plan.bands), plan.targets.read(sample, target, window), plan)


def _with_gaps(image: np.ndarray, targets: Example, plan: Draft) -> Example:
    if image.dtype.kind == "f" and np.isnan(image[..., 0]).any():
        is_empty = np.isnan(image).all(axis=-1)
        for name, field in plan.targets.fields.items():
            if field.on_grid:
                targets[name][is_empty] = field.gap
    return {IMAGE: image, **targets}


@contextlib.contextmanager
def as_surveyed(surveyed: Surveyed) -> Iterator[None]:
    """Around reading a sample into the cache. Its key there is what the survey saw, so nothing newer may be stored."""
    try:
        yield
        if stamp_of(surveyed.sample) == surveyed.stamp:
            return
        reason = "it changed after it was checked"
    except BadFile as error:
        reason = str(error)
    raise refusal("data-changed", f"{surveyed.name}: {reason}", "start the job again", [surveyed.name])
