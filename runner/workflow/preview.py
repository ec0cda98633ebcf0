"""`runner preview`: the first training batches, as the model gets them."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.spec import IMAGE, weight_of
from runner.findings import choose_from, refusal
from runner.pipeline.share import WHOLE
from runner.pipeline.sources import source_of
from runner.plan.schema import Plan
from runner.reporting import pictures
from runner.support.cache import Cache
from runner.support.progress import Progress
from runner.tasks.objects.decoding import objects_in_field
from runner.tasks.objects.writer import ObjectWriter
from runner.workflow.check import Ready

_MOST_PREPARED_PIXELS = 1 << 26


def write_preview(job: Ready, path: Path, bands: str | None, progress: Progress) -> None:
    """Prepares only as many samples as it shows, so that it is quick on any data set."""
    shown = _channels(bands, job.plan) if bands else job.plan.shown_rgb
    writer = job.plan.main.writer
    count = pictures.examples_previewed(writer)
    train = job.splits["train"]
    shuffled = np.random.default_rng(job.plan.seed).permutation(len(train))
    chosen = [train[index] for index in shuffled[:count]]
    most_pixels = max(math.prod(sample.size) for sample in chosen)
    chosen = chosen[: max(1, _MOST_PREPARED_PIXELS // most_pixels)]

    one_batch = {"batch_size": count, "samples_per_epoch": count, "steps_per_epoch": 1}
    plan = job.plan.on_pixels().on_host().model_copy(update=one_batch)
    with tempfile.TemporaryDirectory() as cache:
        source = source_of(chosen, "train", plan, job.options, Cache(cache), progress)
        batch = next(source.training_arrays(0, 1, WHOLE))

    main = plan.example.main
    field = plan.example.targets[main]
    images = batch[IMAGE]
    targets: Any = field.where(batch[weight_of(main)] > 0, batch[main], field.gap)
    restores = pictures.is_drawn_like_target(images, targets, plan.targets.restores)
    if plan.normalize == "standard" or restores:
        images = images * plan.scaling.scale + plan.scaling.offset  # one stretch for all bands keeps the colours
    restores = restores and not plan.transforms  # which may have changed the input's units
    if shown:
        order = (list(shown) * 3)[:3]  # the pictures show the first three channels
        images = images[..., order]
        if restores:
            targets = targets[..., order]

    if isinstance(writer, ObjectWriter):
        targets = [objects_in_field(target, writer.has_masks) for target in targets]

    names = [chosen[number].id for number in source.trained_samples(0)]
    examples = [example.as_plane(plan.geometry.spacing) for example in map(pictures.Pictured, names, images, targets)]
    balance = pictures.Balance(plan.targets.shares, plan.definition.unit)
    pictures.save(pictures.preview(examples, writer, balance, restores), path)


def _channels(bands: str, plan: Plan) -> list[int]:
    """From bands as `data.bands` names them. Those that a transform adds are numbered on from the files' last."""
    names = plan.bands.names
    places = {str(band): place for place, band in enumerate(plan.bands.selected[: plan.channels])}
    places |= {names[int(band)]: place for band, place in places.items() if names[int(band)]}
    added = range(len(plan.bands.selected), plan.channels)
    places |= {str(plan.bands.channels + number): place for number, place in enumerate(added)}

    words = [word.strip() for word in bands.strip("[]").split(",")]
    if len(words) not in (1, 3):
        fix = "give one, or three for red, green and blue"
        raise refusal("usage", f"--bands {bands} names {len(words)} bands", fix)
    for word in words:
        if word not in places:
            raise refusal("band-index", f"--bands: the model gets no band {word}", choose_from(word, list(places)))
    return [places[word] for word in words]
