"""Samples with their targets and predictions, as a report draws them."""

import math
from collections.abc import Sequence

import numpy as np

from runner import grid
from runner.data.bands import read_bands
from runner.data.opener import Opener
from runner.data.spec import IMAGE
from runner.data.survey.samples import Surveyed
from runner.grid import Window
from runner.inference.ensemble import Ensemble
from runner.inference.object_finder import find_objects, targets_and_writer
from runner.inference.predictor import Predictor
from runner.inference.scorer import members_of, strips_of
from runner.io.raster import ReadOptions
from runner.reporting.pictures import Pictured, is_drawn_like_target

_LARGEST_PICTURED = 1024
_MOST_VOXELS_PICTURED = 1 << 26


def examples(predictor: Predictor | Ensemble, samples: Sequence[Surveyed], options: ReadOptions) -> list[Pictured]:
    pictured = _pictured_objects if predictor.plan.finds_objects else _pictured
    with Opener(options) as opener:
        return [pictured(predictor, surveyed, opener) for surveyed in samples]


def _pictured_objects(predictor: Predictor | Ensemble, surveyed: Surveyed, opener: Opener) -> Pictured:
    plan = predictor.plan
    targets, writer = targets_and_writer(plan)
    images, target = opener.open(surveyed.sample)
    assert target
    shown = Window.whole(surveyed.size)
    if plan.geometry.keeps_scale:
        shown = Window.whole([min(side, round(_LARGEST_PICTURED / plan.geometry.zoom)) for side in surveyed.size])
    area = shown.within(surveyed.sample.window)
    image = read_bands(images, area, plan.bands)
    labelled = targets.objects(surveyed.sample, target).seen_through(shown)
    found = writer.reported(find_objects(members_of(predictor), images, area))
    return Pictured(surveyed.id, image[..., plan.bands.rgb] if plan.bands.rgb else image, labelled, found)


def _pictured(predictor: Predictor | Ensemble, surveyed: Surveyed, opener: Opener) -> Pictured:
    """Of a large scene, the top left corner."""
    plan = predictor.plan
    spec = plan.example
    size = surveyed.size
    if plan.has_volumes and plan.dense:
        size = _shown_part(size)
    elif plan.dense and not predictor.takes_whole(size):
        size = tuple(min(side, _LARGEST_PICTURED) for side in size)

    images = []
    targets = []
    predictions = []
    for example, outputs in strips_of(predictor, surveyed, opener, size):
        images.append(example[IMAGE])
        targets.append(example[spec.main])
        predictions.append(plan.main.evaluator.predicted(spec.split_outputs(outputs)[spec.main]))

    image = _joined(images)
    target = _joined(targets)
    predicted = _joined(predictions)
    if plan.bands.rgb and not is_drawn_like_target(image, target, plan.targets.restores):
        image = image[..., plan.bands.rgb]
    return Pictured(surveyed.id, image, target, predicted).as_plane(surveyed.spacing)


def _shown_part(size: grid.Size) -> grid.Size:
    while math.prod(size) > _MOST_VOXELS_PICTURED:
        size = tuple(side // 2 if side == max(size) else side for side in size)
    return size


def _joined(strips: list[np.ndarray]) -> np.ndarray:
    return strips[0] if len(strips) == 1 else np.concatenate(strips)
