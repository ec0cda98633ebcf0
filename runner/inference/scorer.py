"""Scores a model on samples at their own resolution, from the very outputs that `predict` writes."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from runner import grid
from runner.data.opener import Opener
from runner.data.sample import Sample
from runner.data.spec import IMAGE, Batch, Example, weight_of
from runner.data.survey.samples import Surveyed
from runner.engine.criterion import Criterion
from runner.engine.metrics import MetricAccumulator
from runner.grid import Window
from runner.inference import tiles
from runner.inference.ensemble import Ensemble
from runner.inference.object_finder import find_objects, targets_and_writer
from runner.inference.predictor import Predictor
from runner.io.raster import ReadOptions
from runner.pipeline.examples import read_as_it_is, read_example
from runner.plan.schema import Plan
from runner.support.parallel import chunks, in_threads
from runner.support.progress import Progress
from runner.support.tensor import Arrays
from runner.tasks.objects.evaluator import NOTHING
from runner.tasks.objects.scores import ObjectScores

_MOST_WAITING_OUTPUTS = 2**22  # values for each batch that a thread predicts ahead
_SAMPLES_PER_THREAD = 4


class Scored(NamedTuple):
    model: MetricAccumulator
    baseline: MetricAccumulator  # of doing nothing
    baseline_name: str

    def merged(self, other: "Scored") -> "Scored":
        self.model.merge(other.model)
        self.baseline.merge(other.baseline)
        return self._replace(baseline_name=self.baseline_name or other.baseline_name)


class Metric(NamedTuple):
    name: str
    direction: str
    value: float


class _Part(NamedTuple):
    """Several samples of one size, or a strip of a large one."""

    numbers: list[int]
    examples: Example  # as a batch
    outputs: np.ndarray


def score(
    predictor: Predictor | Ensemble,
    criterion: Criterion | None,
    samples: Sequence[Surveyed],
    options: ReadOptions,
    progress: Progress,
    first_number: int = 0,
) -> Scored:
    """The scores number the samples from `first_number` on."""
    plan = predictor.plan
    if plan.finds_objects:
        return _score_objects(predictor, criterion, samples, options, progress, first_number)
    spec = plan.example
    evaluators = {name: parts.evaluator for name, parts in plan.parts.items()}
    scored = Scored(MetricAccumulator(plan), MetricAccumulator(plan), "")
    if isinstance(predictor, Ensemble) or plan.has_volumes:
        parts = _one_by_one(predictor, samples, options)
    else:
        parts = _parts(predictor, samples, options)

    for part in parts:
        targets = spec.weighted(part.examples)
        outputs = spec.split_outputs(part.outputs)
        predicted = {}
        idle = {}
        for name, evaluator in evaluators.items():
            predicted[name] = evaluator.predicted(outputs[name])
            baseline = evaluator.baseline(part.examples[IMAGE], targets[name].shape)
            idle[name] = baseline.predicted
            if name == spec.main:
                scored = scored._replace(baseline_name=baseline.name)
        sums = _sums(criterion, targets, outputs, plan) if criterion else {}
        numbers = first_number + np.array(part.numbers)
        for accumulator in (scored.model, scored.baseline):
            accumulator.scores.expect(samples[part.numbers[0]].size, samples[part.numbers[0]].spacing)
        scored.model.add(numbers, targets, predicted, sums)
        scored.baseline.add(numbers, targets, idle, {})
        progress.update("score", part.numbers[-1] + 1, len(samples))
    return scored


def members_of(predictor: Predictor | Ensemble) -> Sequence[Predictor]:
    return predictor.predictors if isinstance(predictor, Ensemble) else [predictor]


def _score_objects(
    predictor: Predictor | Ensemble,
    criterion: Criterion | None,
    samples: Sequence[Surveyed],
    options: ReadOptions,
    progress: Progress,
    first_number: int,
) -> Scored:
    """Against the objects as they are labelled, also where they overlap."""
    plan = predictor.plan
    targets, _ = targets_and_writer(plan)

    def score_some(numbers: list[int]) -> Scored:
        scored = Scored(MetricAccumulator(plan), MetricAccumulator(plan), NOTHING)
        assert isinstance(scored.model.scores, ObjectScores)
        assert isinstance(scored.baseline.scores, ObjectScores)

        def add_loss(sample: Sample, window: Window, maps: np.ndarray) -> None:
            assert criterion
            batch = plan.example.weighted(_as_batch([read_example(sample, opener.open(sample), window, plan)]))
            scored.model.add_sums(batch, _sums(criterion, batch, {plan.example.main: maps[None]}, plan))

        with Opener(options) as opener:
            for number in numbers:
                sample = samples[number].sample
                images, target = opener.open(sample)
                assert target
                watch = functools.partial(add_loss, sample) if criterion else None
                found = find_objects(members_of(predictor), images, sample.window or images[0].whole, watch)
                labelled = targets.objects(sample, target)
                scored.model.scores.add_objects(first_number + number, labelled, found)
                scored.baseline.scores.add_objects(first_number + number, labelled, found[:0])
        return scored

    groups = list(chunks(range(len(samples)), _SAMPLES_PER_THREAD))
    # Threads that predict at the same time fill the batches of several devices.
    parts = in_threads(score_some, groups, mostly_waits=members_of(predictor)[0].is_on_devices)
    nothing = Scored(MetricAccumulator(plan), MetricAccumulator(plan), NOTHING)
    return functools.reduce(Scored.merged, progress.track("score", parts, len(groups)), nothing)


def first_metric(predictor: Predictor, samples: Sequence[Surveyed], options: ReadOptions, progress: Progress) -> Metric:
    """Of the task, on validation samples. It needs none of the user's code."""
    name, direction = next(iter(predictor.plan.definition.metrics.items()))
    metrics = score(predictor, None, samples, options, progress).model.metrics("val")
    return Metric(f"val/{name}", direction, metrics[f"val/{name}"])


def _sums(criterion: Criterion, targets: Batch, outputs: Arrays, plan: Plan) -> dict[str, float]:
    """Window by window, so that a loss sees the shape that it was checked on, and memory stays small."""
    spec = plan.example
    weights = set(map(weight_of, spec.targets))
    window = spec.targets[spec.main].grid(plan.geometry.size)  # of no axes for a label, which then is one window

    def within(cell: Window, arrays: Arrays) -> Batch:
        pieces = {}
        for name, values in arrays.items():
            fill = 0 if name in weights else None
            piece = grid.padded(values[:, *cell.slices], window, fill, first_axis=1)
            pieces[name] = ops.convert_to_tensor(piece)
        return pieces

    sums: dict[str, float] = defaultdict(float)
    for cell in grid.cells(targets[weight_of(spec.main)].shape[1:], window):
        for name, value in criterion.sums(within(cell, targets), within(cell, outputs)).items():
            sums[name] += float(value)
    return sums


def _as_batch(examples: Sequence[Example]) -> Example:
    batch = {}
    for name in examples[0]:
        batch[name] = np.stack([example[name] for example in examples])
    return batch


def _parts(predictor: Predictor, samples: Sequence[Surveyed], options: ReadOptions) -> Iterator[_Part]:
    """Neighbours of one size go through the model together; large images go in strips."""

    def batches() -> Iterator[list[int]]:
        for size, numbers in itertools.groupby(range(len(samples)), lambda number: samples[number].size):
            batch_size = 1
            if predictor.takes_whole(size):
                batch_size = min(tiles.batch_size(size), tiles.batch_size(predictor.plan.geometry.size))
            yield from chunks(numbers, batch_size)

    def ahead(numbers: list[int]) -> tuple[list[int], Example | None, np.ndarray | None]:
        """Threads that predict at the same time fill the batches of several devices."""
        size = samples[numbers[0]].size
        if not predictor.takes_whole(size):
            return numbers, None, None
        with Opener(options) as opener:
            chosen = [samples[number].sample for number in numbers]
            batch = _as_batch([read_example(sample, opener.open(sample), None, predictor.plan) for sample in chosen])
        if len(numbers) * np.prod(np.array(predictor.plan.example.output_shape(size))) > _MOST_WAITING_OUTPUTS:
            return numbers, batch, None
        return numbers, batch, predictor.batch(batch[IMAGE])

    with Opener(options) as opener:
        for numbers, batch, outputs in in_threads(ahead, batches(), mostly_waits=predictor.is_on_devices):
            if batch:
                yield _Part(numbers, batch, predictor.batch(batch[IMAGE]) if outputs is None else outputs)
                continue
            surveyed = samples[numbers[0]]
            for example, of_strip in strips_of(predictor, surveyed, opener, surveyed.size):
                yield _Part(numbers, _as_batch([example]), of_strip[None])


def _one_by_one(predictor: Predictor | Ensemble, samples: Sequence[Surveyed], options: ReadOptions) -> Iterator[_Part]:
    """Each run reads its own bands at its own size, and each volume has its own spacing."""
    with Opener(options) as opener:
        for number, surveyed in enumerate(samples):
            for example, outputs in strips_of(predictor, surveyed, opener, surveyed.size):
                yield _Part([number], _as_batch([example]), outputs[None])


def strips_of(
    predictor: Predictor | Ensemble, surveyed: Surveyed, opener: Opener, size: grid.Size
) -> Iterator[tuple[Example, np.ndarray]]:
    """Of the sample's corner of this size."""
    sample = surveyed.sample
    rasters = opener.open(sample)
    for window, outputs in predictor.outputs(rasters[0], Window.whole(size).within(sample.window)):
        yield read_as_it_is(sample, rasters, window, predictor.plan), outputs
