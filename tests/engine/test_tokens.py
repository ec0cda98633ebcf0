"""Models on a transformer's tokens: stored ones, and those of an encoder in the step."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.cli.main import run as run_command
from runner.engine import load_engine
from runner.engine.tensorflow.backend import step_for
from runner.runs.journal import history
from runner.support.progress import Progress
from runner.workflow.check import finish_plan
from runner.workflow.tokenizer import tokenizer_for
from runner.workflow.train.session import batch_source
from tests.data.reading import PAIRS
from tests.encoders import as_the_default, write_dinov2
from tests.shortcuts import train_only
from tests.support import published_encoder, quick, result_of, save, scene, write_classes, write_pairs
from tests.tasks import tables

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]
SMALL = ["model.filters=4", "tracking.offline=true", "device=cpu"]


def encoder_of(job):
    return step_for(job.plan).network.get_layer("encoder")


def test_the_published_weights_give_what_transformers_gives():
    job = quick(*write_classes(count=4, size=(224, 224)), published_encoder(), "device=cpu")
    x = np.random.default_rng(0).normal(size=(1, 224, 224, 3)).astype(np.float32)
    # From transformers' Dinov2Model: the start of the class token, and of the mean of the patches.
    expected = [1.9713, 0.4298, 1.8258, 2.4449, 1.8533]
    np.testing.assert_allclose(np.asarray(encoder_of(job)(x))[0, -768:][[0, 1, 2, 384, 385]], expected, atol=1e-3)


@pytest.mark.parametrize("bands", [1, 2, 5])
def test_any_band_count_sees_a_grey_image_as_three_do_and_every_band_counts(bands):
    encoder, grey = write_dinov2(), np.random.default_rng(0).normal(size=(2, 32, 32, 1)).astype(np.float32)
    usual = encoder_of(quick(*write_pairs("rgb", size=(32, 32)), encoder))(grey.repeat(3, -1))
    network = step_for(quick(*write_pairs(size=(32, 32), bands=bands), encoder).plan).network
    x = grey.repeat(bands, -1)
    np.testing.assert_allclose(network.get_layer("encoder")(x), usual, atol=1e-4)
    for band in range(bands):
        assert not np.allclose(network(x + np.eye(bands, dtype=np.float32)[band]), network(x))


@pytest.mark.parametrize("memory", [0, 256])
def test_stored_tokens_move_with_their_pixels(memory):
    """The encoder here gives each token the first value of its patch, in images that are flat within patches."""
    for n in range(8):
        patches = np.random.default_rng(n).integers(0, 255, (15, 20), np.uint8)
        save(f"images/{n}.png", patches.repeat(16, 0).repeat(16, 1)[:-5])
        save(f"masks/{n}.png", patches.repeat(16, 0).repeat(16, 1)[:-5] % 2)
    settings = ["data.normalize=none", "augment={kind:none,flip:both,turns:true}", "data.size=208", "data.fit=tile"]
    job = quick("data.images=images", "data.targets=masks", write_dinov2(), *SMALL, *settings, f"cache.memory={memory}")
    ready = finish_plan(job._checked)
    source = batch_source(
        ready, ready.splits, "train", ready.plan, Progress(), lambda x: x[:, ::16, ::16].repeat(16, -1)
    )
    seen, aligned = set(), 0
    for batch in source.training(0, 6).as_numpy_iterator():
        x, y, tokens = batch["image"], batch["mask"], batch["tokens"]
        assert x.shape[1:3] == (160, 160) and np.array_equal(y, x[..., 0] % 2)
        # A tile at the bottom edge starts within a patch, and a flip then puts its first row last.
        for image, own in zip(x[..., 0], tokens[..., 0], strict=True):
            assert any(np.array_equal(image[row::16, column::16], own) for row in (0, 15) for column in (0, 15))
            aligned += np.array_equal(image[::16, ::16], own)
            seen.add(own.tobytes())
    assert aligned and len(seen) > 16


def crops_of(*overrides):
    job = finish_plan(quick(*PAIRS, write_dinov2(), *SMALL, "data.normalize=none", "augment=none", *overrides)._checked)
    source = batch_source(job, job.splits, "train", job.plan, Progress(), lambda x: x[:, ::16, ::16].repeat(16, -1))
    batches = list(source.training(0, 12).as_numpy_iterator())
    x, y, weight = (np.concatenate([batch[name] for batch in batches]) for name in ("image", "mask", "mask_weight"))
    return x[..., 0], y, weight


def test_crops_reach_the_last_rows_and_padding_does_not_count():
    for n in range(8):
        save(f"images/{n}.png", np.arange(190, dtype=np.uint8)[:, None].repeat(170, 1) + np.uint8(n == 0))
        save(f"masks/{n}.png", scene(n, (190, 170))[1])
    x, _, weight = crops_of("data.split.val=0", "data.split.test=0")
    assert set(x[weight > 0].tolist()) >= set(range(190)) and not weight.all()


def test_crops_keep_to_sparse_labels():
    for n in range(8):
        mask = np.full((600, 600), 255, np.uint8)
        mask[70 * n : 70 * n + 2, 550:552] = [0, 1]
        save(f"images/{n}.png", scene(n, (600, 600), 1)[0])
        save(f"masks/{n}.png", mask)
    assert crops_of("data.fit=tile")[2].any(axis=(1, 2)).all()


def test_half_of_the_crops_hold_a_rare_class():
    for n in range(8):
        mask = np.zeros((480, 480), np.uint8)
        mask[60 * n : 60 * n + 3, 477:] = 1
        save(f"images/{n}.png", scene(n, (480, 480), 1)[0])
        save(f"masks/{n}.png", mask)
    assert 0.45 < crops_of()[1].any(axis=(1, 2)).mean() < 0.75


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run on stored tokens, with a size that the stride does not divide."""
    home = tmp_path_factory.mktemp("stored")
    overrides = [*write_pairs(home, size=(40, 52), bands=4), write_dinov2(home / "dino"), *SMALL, "optimizer.lr=0.03"]
    overrides += ["train.epochs=8", "train.ema=0.5", "train.keep_checkpoints=50", "train.checkpoint_every=6"]
    return overrides, quick(*overrides, f"output.dir={home}/run").train()


def test_the_export_gives_what_the_loop_validated_on_stored_tokens(stored):
    _, run = stored
    assert run.plan.model.stores_tokens and run.metrics["test/miou"] > 0.7
    assert max(history(run.dir / "metrics.jsonl")["val/miou"].values()) == pytest.approx(
        run.metrics["val/miou"], abs=0.01
    )
    with np.load(max((run.dir / "checkpoints").iterdir())) as last:
        assert not any("encoder" in name for name in last)


def test_the_exports_stand_alone(stored):
    _, run = stored
    np.save("image.npy", image := scene(50, (40, 52), 4)[0])
    script = f"""import sys
sys.modules["runner"] = sys.modules["safetensors"] = None
import keras, numpy, tensorflow
assert keras.saving.load_model("{run.dir}/model.keras").get_layer("encoder").count_params() > 8 * 8 * 4 * 8
model = tensorflow.saved_model.load("{run.dir}/saved_model")
numpy.save("out.npy", model.serve(numpy.load("image.npy")[None].astype("f4")))"""
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_allclose(np.load("out.npy")[0], run.predict(image, probabilities=True), atol=1e-5)


def test_a_run_resumes_exactly_with_a_new_cache(stored):
    overrides, run = stored
    shutil.copytree(run.dir, "run")
    for later in sorted(Path("run/checkpoints").iterdir())[2:]:
        later.unlink()
    Path("run/result.json").write_text(json.dumps(result_of("run") | {"status": "interrupted"}))
    train_only(quick(*overrides, "output.dir=run", "cache.dir=new"))
    assert result_of("run")["weights_sha256"] == result_of(run.dir)["weights_sha256"]


def test_other_weights_under_the_same_name_do_not_resume_a_run():
    job = [*write_pairs(size=(96, 96), count=6), "tracking.offline=true", "device=cpu", "output.dir=run"]
    train_only(quick(*job, as_the_default(), "train.epochs=1"))
    with pytest.raises(runner.JobError, match="other weights"):
        quick(*job, as_the_default(seed=1), "train.epochs=2").train()


def test_an_encoder_with_another_config_gets_tokens_of_its_own_and_resumes_no_run():
    job = [*write_classes(size=(96, 96), count=6), as_the_default(), "tracking.offline=true", "device=cpu"]
    job += ["cache.dir=cache", "train.epochs=1"]
    quick(*job, "output.dir=run").train()
    prepared = set(Path("cache/prepared").glob("*/"))
    config = Path("mirror/facebook--dinov2-small/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_attention_heads": 4}))
    with pytest.raises(runner.JobError, match=r"another config\.json"):
        quick(*job, "output.dir=run", "train.epochs=2").train()
    train_only(quick(*job, "output.dir=other"))
    assert len(set(Path("cache/prepared").glob("*/"))) == 2 * len(prepared)


def test_fine_tuning_goes_on_from_such_a_run_at_the_encoders_own_rate(stored):
    _, source = stored
    settings = ["model.fine_tune=true", "train.epochs=1", "train.steps_per_epoch=1", "optimizer={lr:0.01,warmup:0}"]
    settings += ["optimizer.weight_decay=0", "optimizer.clip_norm=null"]
    run = quick(*write_pairs(size=(40, 52), bands=4), f"train.init_from={source.dir}", *SMALL, *settings).train()
    with np.load(source.dir / "weights.npz") as before, np.load(run.dir / "weights.npz") as after:
        moved = {
            name: np.abs(after[name] - before[name]).max() for name in ("encoder/stem/kernel", "decoder/head/kernel")
        }
    # Adam's first update moves a weight by the rate.
    assert list(moved.values()) == pytest.approx([0.01 / 20 * 0.8**2, 0.01], rel=0.02)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (write_pairs, "model=unet device.jit=true batch.accumulate=2"),
        (write_classes, "augment.flip=horizontal data.normalize=minmax"),
        (tables.write_numbers, "task=regression data.size=16 batch.accumulate=2"),
    ],
)
def test_settings_together(data, settings):
    """test_space.py has the fine-tuned default with each device's settings."""
    job = quick(*data(), write_dinov2(), *SMALL, "train.epochs=1", "batch.size=4", *settings.split())
    job.check()
    run = job.train()
    assert np.isfinite(run.predict(scene(0)[0], probabilities=True)).all() and np.isfinite(run.metrics["test/loss"])


def test_check_says_how_long_and_minutes_are_stored_as_steps(capsys):
    job = [*write_pairs(size=(32, 32)), write_dinov2(), *SMALL, "output.dir=run"]
    assert run_command(["check", *job, "train.minutes=30", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimated_seconds"] >= 1800
    run = quick(*job, "train.minutes=0.005").train()
    assert "s a step" in run.plan.reasons["epochs"] and result_of("run")["steps"] == run.plan.total_steps
    assert quick(*job, "train.minutes=0.005").train().plan == run.plan


def test_tokens_are_those_of_the_networks_own_encoder():
    job = finish_plan(quick(*write_pairs(size=(32, 32)), write_dinov2(), *SMALL)._checked)
    step = step_for(job.plan)
    source = batch_source(job, job.splits, "val", job.plan, Progress(), tokenizer_for(load_engine(), step))
    batch = next(iter(source.evaluation()))
    np.testing.assert_allclose(batch["tokens"], step.network.get_layer("encoder")(batch["image"]), atol=3e-3)


@pytest.mark.parametrize("more", [[], ["device.layout=channels_first", "device.jit=true"]])
def test_the_encoder_sees_the_same_whatever_the_normalisation(more):
    data, tokens = [*write_pairs(size=(96, 96), count=6), *SMALL, *more], []
    for method in ("standard", "none"):
        job = quick(*data, f"data.normalize={method}")
        scaling = job.plan.scaling
        tokens.append(encoder_of(job)(((scene(0, (96, 96))[0] - scaling.offset) / scaling.scale)[None]))
    np.testing.assert_allclose(*tokens, atol=1e-3)


def test_the_check_gives_a_loss_of_the_users_the_crops_that_it_will_train_on(capsys):
    Path("mine.py").write_text(
        "from keras import ops\n\ndef loss(targets, logits):\n"
        "    return ops.reshape(logits, (-1, 176, 176, 2))[..., 0] ** 2"
    )
    job = [*write_pairs(size=(176, 176), count=6), as_the_default(), *SMALL, "train.loss=mine.py:loss"]
    assert run_command(["check", *job]) == 2 and "160, 160" in capsys.readouterr().err


def test_more_minutes_extend_a_run_as_its_verdict_advises():
    job = [*write_pairs(count=8), *SMALL, "model.encoder=null", "model.depth=1", "output.dir=run"]
    first = quick(*job, "train.minutes=0.0001").train().plan
    plan = json.loads(Path("run/plan.json").read_text())
    del plan["minutes_per_epoch"]  # as release 0.2.0 stored it
    Path("run/plan.json").write_text(json.dumps(plan))
    for _ in range(2):
        assert quick(*job, "train.minutes=0.0003").train().plan.epochs == 3 * first.epochs
    assert result_of("run")["steps"] == 3 * first.total_steps
