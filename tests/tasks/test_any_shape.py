"""The runner with the task in `toy_volumes/`, of which it knows only the registration."""

import math
from pathlib import Path

import numpy as np
import pytest

from runner.data.sources import SOURCES
from runner.engine import load_engine
from runner.grid import Window
from runner.inference.ensemble import Ensemble
from runner.inference.predictor import Predictor
from runner.io.raster import Raster
from runner.models import MODELS, ModelKind
from runner.pipeline.generated_source import GeneratedSource
from runner.pipeline.share import WHOLE
from runner.plan import volume_recipe
from runner.support.machine import Cluster
from runner.support.progress import Progress
from runner.tasks import TASKS
from runner.workflow.check import finish_plan
from runner.workflow.preview import write_preview
from runner.workflow.train.session import batch_source
from tests.support import TINY, quick
from tests.tasks import toy_volumes
from tests.tasks.toy_volumes.source import SIZE, balls
from tests.tasks.toy_volumes.targets import depth_in

TILE = (8, 8, 8)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TASKS, "balls", toy_volumes.TASK)
    monkeypatch.setitem(SOURCES, "balls", f"{toy_volumes.__name__}.source")
    monkeypatch.setitem(MODELS, "two_heads", ModelKind(f"{toy_volumes.__name__}.model", dense=True))
    monkeypatch.setattr(volume_recipe, "_VOXELS", {"cpu": math.prod(TILE)})  # so that small volumes are tiled


def toy_job(*overrides):
    return quick("task=balls", "data=balls", "data.fit=tile", "data.split.leak_search=false", *TINY, *overrides)


def epoch_of(job, split):
    ready = finish_plan(job._checked)
    source = batch_source(ready, ready.splits, split, ready.plan, Progress())
    steps = ready.plan.steps_per_epoch
    batches = list(source.training_arrays(0, steps, WHOLE) if split == "train" else source.evaluation_arrays(WHOLE))
    assert {name: (part.shape, part.dtype) for name, part in batches[0].items()} == ready.plan.batch_layout(
        ready.plan.batch_size, split == "train"
    )
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def test_tiles_of_a_volume_count_each_voxel_of_both_targets_once():
    job = toy_job("data.normalize=none", "cache.memory=0")
    assert job.plan.input_shape == (*TILE, 1)
    epoch = epoch_of(job, "val")
    masks = [balls(int(name))[1] for name in job.samples("val")]
    assert epoch["mask_weight"].sum() == epoch["depth_weight"].sum() == len(masks) * np.prod(SIZE)
    assert (epoch["mask"] * epoch["mask_weight"]).sum() == np.sum(masks)
    depth = (epoch["depth"][..., 0] * epoch["depth_weight"]).sum()
    assert depth == pytest.approx(sum(depth_in(mask).sum() for mask in masks), rel=1e-5)


def test_crops_flips_and_turns_give_parts_of_the_volume_with_their_own_targets():
    job = toy_job("data.normalize=none", "augment.brightness=0", "data.split.val=0", "data.split.test=0")
    epoch = epoch_of(job, "train")
    is_bright = epoch["image"][..., 0] >= 150
    np.testing.assert_array_equal(epoch["mask"], is_bright)
    np.testing.assert_array_equal(epoch["depth"][..., 0] > 0, is_bright)

    parts = np.lib.stride_tricks.sliding_window_view(balls(0)[0], TILE)
    corners = {parts[corner].tobytes(): corner for corner in np.ndindex(parts.shape[:3])}
    seen = set()
    for crop in epoch["image"][..., 0].astype(np.uint8):
        views = [np.rot90(side, turns, (1, 2)) for side in (crop, crop[:, ::-1]) for turns in range(4)]
        seen |= {(*corners[view.tobytes()], number) for number, view in enumerate(views) if view.tobytes() in corners}
    assert len(seen) >= 12  # of the 18 tiles of that volume, which may fall on one another
    assert all(len(set(values)) > 2 for values in zip(*seen, strict=True))


def test_warps_move_every_plane_and_field_alike():
    warps = ["augment.rotate=30", "augment.elastic=0.05", "augment.blur=0.3", "augment.noise=0.1", "augment.color=0.05"]
    epoch = epoch_of(toy_job("data.normalize=none", *warps), "train")
    assert set(np.unique(epoch["mask"])) == {0, 1}
    assert ((epoch["image"][..., 0] > 100) == epoch["mask"]).mean() > 0.97
    assert ((epoch["depth"][..., 0] > 0.5) == epoch["mask"]).mean() > 0.97
    assert len(np.unique(epoch["depth"])) > 100


def test_a_trainer_takes_its_batches_from_any_source():
    job = finish_plan(toy_job()._checked)
    engine = load_engine()
    trainer = engine.trainer(engine.step(job.plan), engine.connect(job.plan.device, job.config.device, Cluster()))
    source = GeneratedSource(job.plan)
    before = trainer.evaluate(source).metrics("val")
    assert trainer.train(trainer.batches(source, 0), 1, frozen=False).weight == job.plan.batch_size * np.prod(TILE)
    assert trainer.evaluate(source).metrics("val")["val/depth_mae"] != before["val/depth_mae"]


@pytest.mark.slow
def test_both_targets_are_learnt_and_predicted_for_a_larger_volume_in_tiles():
    job = toy_job("model.filters=8", "train.epochs=6", "batch.size=8", "optimizer.lr=0.02")
    write_preview(finish_plan(job._checked), Path("preview.png"), None, Progress())
    run = job.train()
    assert run.metrics["test/miou"] > 0.95 and run.metrics["test/depth_mae"] < 0.15

    volume, mask = balls(99, (19, 7, 30))
    predictor = Predictor.load(run._folder)
    raster = Raster.of(volume, rank=3)
    strips = list(predictor.outputs([raster], raster.whole))
    assert len(strips) == 3 and strips[-1][0] == Window((11, 0, 0), (8, 7, 30))
    blended = predictor.activated(np.concatenate([outputs for _, outputs in strips]))
    outputs = run.plan.example.split_outputs(blended)
    assert (outputs["mask"].argmax(-1) == mask).mean() > 0.99
    assert np.abs(outputs["depth"] - depth_in(mask)).mean() < 0.5 * depth_in(mask).mean()
    served = predictor.module.serve(volume[None, ..., None].astype(np.float32))[0]
    np.testing.assert_allclose(served, blended, atol=1e-4)
    ensemble = Ensemble([predictor])
    written = [ensemble.decode(values) for values, _ in ensemble.strips([raster])]
    np.testing.assert_array_equal(np.concatenate(written), outputs["mask"].argmax(-1))
