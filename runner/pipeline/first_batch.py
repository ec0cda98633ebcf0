"""A batch for the check, without preparing the whole split."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from runner.data.splits.split import Split
from runner.data.survey.samples import Surveyed, stamp_of
from runner.grid import Window, smaller_sides
from runner.io.raster import ReadOptions
from runner.pipeline.prepare import prepare
from runner.pipeline.record_source import RecordSource
from runner.pipeline.share import WHOLE
from runner.pipeline.stream.shards import ShardIndex, index_name
from runner.pipeline.stream.source import StreamSource
from runner.plan.schema import Plan
from runner.plan.sections import Placement
from runner.support.cache import Cache
from runner.support.progress import Progress
from runner.support.tensor import Arrays


def first_batch(
    plan: Plan, splits: Mapping[str, Split], options: ReadOptions, cache: Cache, placement: Placement
) -> Arrays:
    """Real samples, through the host's part of the real pipeline. Where shards are prepared, no source is read."""
    plan = plan.preprocessed_in(placement)
    if plan.stream and (index := ShardIndex.load(index_name(splits["val"], "val", plan), cache)):
        return next(StreamSource(index, plan, cache).evaluation_arrays(WHOLE))
    samples = first_samples(plan, splits["train"], plan.batch_size)
    with tempfile.TemporaryDirectory() as scratch, tf.device("CPU:0"):
        records = prepare(samples, "val", plan, options, scratch, Progress())
        return next(RecordSource(records, plan, 0).evaluation_arrays(WHOLE))


def first_samples(plan: Plan, train: Sequence[Surveyed], count: int) -> Sequence[Surveyed]:
    """Of a large scene, one tile is enough."""
    if plan.geometry.fit == "tile":
        return [_corner(surveyed, plan) for surveyed in train[:count]]
    return train[:count]


def _corner(surveyed: Surveyed, plan: Plan) -> Surveyed:
    sides = zip(plan.geometry.size, surveyed.size, plan.size_of(surveyed), strict=True)
    tile = tuple(math.ceil(side * own / scaled) for side, own, scaled in sides)
    corner = Window.whole(smaller_sides(surveyed.size, tile))
    sample = replace(surveyed.sample, window=corner.within(surveyed.sample.window))
    return surveyed._replace(sample=sample, stamp=stamp_of(sample))
