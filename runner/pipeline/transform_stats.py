"""For a draft that has transforms: traces the user's own, and measures what the chain produces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.config.schema import Component
from runner.data.opener import Opener
from runner.data.spec import IMAGE
from runner.data.splits.split import Split
from runner.data.survey.image_facts import Stats, band_stats, merge_stats
from runner.data.survey.samples import Surveyed
from runner.findings import JobError, refusal
from runner.io.raster import ReadOptions
from runner.pipeline import crops, graphs
from runner.pipeline.preprocess import own_transform, transform
from runner.pipeline.record_maker import RecordMaker
from runner.pipeline.records import columns_for
from runner.plan.evidence import Measured
from runner.plan.schema import Draft
from runner.plan.transforms import settle
from runner.support import usercode
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.support.progress import Progress
from runner.support.shared_work import SharedWork
from runner.transforms.base import Signal
from runner.version import __version__

_SAMPLES_MEASURED = 200
_TILES_MEASURED = 400


def measured_once(plan: Draft, train: Split, options: ReadOptions, cache: Cache) -> Measured:
    """Measuring reads source files, which a host that streams otherwise never does. So it is kept in the cache."""
    if not plan.stream:
        return measure_transforms(plan, train, options)
    code = [usercode.version_in_use(step.name) for step in plan.transforms if usercode.is_reference(step.name)]
    arguments = [(step.label, step.args) for step in plan.transforms]
    key = digest(__version__, train.digest, plan.bands, plan.geometry, arguments, code)

    def measure(_: list[int]) -> list[list[Any]]:
        measured = measure_transforms(plan, train, options)
        return [[[step.args for step in measured.transforms], np.array(measured.stats).tolist()]]

    ((settled, stats),) = SharedWork(cache, f"indexes/transforms-{key}", [key], measure).results("measure", Progress())
    steps = [step.model_copy(update={"args": args}) for step, args in zip(plan.transforms, settled, strict=True)]
    return Measured(tuple(steps), Stats(*np.array(stats)))


def measure_transforms(plan: Draft, train: Sequence[Surveyed], options: ReadOptions) -> Measured:
    steps = []
    signal = Signal.between(-np.inf, np.inf, len(plan.bands.selected))
    for step in plan.transforms:
        if usercode.is_reference(step.name):
            signal = Signal.between(-np.inf, np.inf, _traced_channels(step, (*plan.geometry.size, signal.channels)))
        else:
            step, signal = settle(step, signal, plan.geometry)
        steps.append(step)
    return Measured(tuple(steps), _measure(plan, steps, train, options))


def _traced_channels(step: Component, shape: tuple[int, ...]) -> int:
    try:
        traced = own_transform(step).get_concrete_function(tf.TensorSpec(shape))
    except JobError:
        raise
    except Exception as error:
        raise usercode.failure("transforms", f"tracing {step.label} on a {shape} float32 tensor", error) from error
    graph = traced.graph.as_graph_def()
    result = traced.structured_outputs.shape
    if python_ops := graphs.python_ops(graph):
        message = f"transforms: {step.label} calls Python ({', '.join(python_ops)}), which no TPU or exported model can"
        raise refusal("transform-python", message, "write it with TensorFlow ops, not py_function or numpy_function")
    if any(name.startswith(("Random", "TruncatedNormal")) for name in graphs.op_types(graph)):
        message = f"transforms: {step.label} is random, and transforms also run in evaluation and prediction"
        raise refusal("transform", message, "use the keys of `augment` for random changes")
    if not result.is_fully_defined() or result.rank != 3 or tuple(result[:2]) != shape[:2]:
        message = f"transforms: {step.label} turns shape {shape} into {result}; height and width must stay, all static"
        raise refusal("transform-shape", message, "return height × width × channels; tf.ensure_shape can state it")
    return int(result[2])


def _measure(plan: Draft, steps: list[Component], train: Sequence[Surveyed], options: ReadOptions) -> Stats:
    rng = np.random.default_rng(0)
    chosen = [train[index] for index in sorted(rng.permutation(len(train))[:_SAMPLES_MEASURED])]
    columns = columns_for([sample.size for sample in chosen], plan.geometry.size, plan.on_pixels())
    maker = RecordMaker(plan, columns)
    parts = []
    apply = tf.function(lambda images: transform(images, steps), autograph=False)
    with Opener(options) as opener, tf.device("CPU:0"):
        for sample in chosen:
            tiles = None
            if plan.geometry.fit == "tile":
                tiles = crops.evaluation_crops(plan.size_of(sample), plan.geometry.size)
                tiles = [tiles[i] for i in sorted(rng.permutation(len(tiles))[: _TILES_MEASURED // len(chosen)])]
            for record in maker.records(sample, tiles, opener):
                before = record[IMAGE].astype(np.float32)
                try:
                    after = apply(before[None]).numpy()[0]
                except tf.errors.OpError as error:
                    raise usercode.failure("transforms", f"running them on {sample.name}", error) from error
                if not np.isfinite(after[np.isfinite(before).all(axis=-1)]).all():
                    message = f"the transforms turn values of {sample.name} into NaN or infinity"
                    raise refusal("transform-range", message, "guard against division by zero, or clip first")
                parts.append(band_stats(after, None))
    return Stats(*merge_stats(np.stack(parts)).T)
