"""One sample's image, label and prediction, whole and in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.data.bands import read_bands
from runner.data.sample import Sample
from runner.data.spec import IMAGE
from runner.grid import Size
from runner.inference.ensemble import Ensemble
from runner.inference.object_finder import find_objects, targets_and_writer
from runner.inference.thinning import Thinned, step_for
from runner.io.raster import Raster
from runner.pipeline.examples import read_as_it_is
from runner.plan.schema import Plan

Rasters = tuple[Sequence[Raster], Raster | None]


class Seen(NamedTuple):
    """Of a large sample, each array has only every n-th place. Objects keep the sample's own pixels."""

    size: Size
    spacing: tuple[float, ...] | None
    image: np.ndarray
    target: Any  # None without a label
    predicted: Any = None  # as a `Critic` takes it


def read(sample: Sample, rasters: Rasters, plan: Plan, is_labelled: bool) -> Seen:
    images, target_file = rasters
    area = sample.window or images[0].whole
    main = plan.example.main
    step = _step(area.size, plan)
    image = Thinned(len(area.size), step)
    on_grid = Thinned(len(area.size), step)
    has_grid_target = is_labelled and plan.dense and not plan.finds_objects
    for strip in images[0].strips(area):
        if has_grid_target:
            example = read_as_it_is(sample, rasters, strip.relative_to(area), plan)
            image.add(example[IMAGE])
            on_grid.add(example[main])
        else:
            image.add(read_bands(images, strip, plan.bands))

    target: Any = None
    if has_grid_target:
        target = on_grid.whole()
    elif is_labelled and target_file and plan.finds_objects:
        target = targets_and_writer(plan)[0].objects(sample, target_file)
    elif is_labelled:
        target = plan.targets.read(sample, target_file, None)[main]
    return Seen(area.size, images[0].spacing, image.whole(), target)


def predict(sample: Sample, images: Sequence[Raster], ensemble: Ensemble) -> Any:
    plan = ensemble.plan
    area = sample.window or images[0].whole
    if plan.finds_objects:
        return find_objects(ensemble.predictors, images, area)
    if not plan.dense:
        return ensemble.whole(images, area)
    predicted = Thinned(len(area.size), _step(area.size, plan))
    for _, strip in ensemble.averaged(images, area):
        predicted.add(plan.example.split_outputs(strip)[plan.example.main])
    return predicted.whole()


def _step(size: Size, plan: Plan) -> int:
    has_maps = plan.dense and not plan.finds_objects
    return step_for(size, max(len(plan.bands.selected), plan.example.output_channels if has_maps else 1))
