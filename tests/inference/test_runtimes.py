"""Transformers in onnxruntime: the same tokens, in 32 or 8 bits, and each computed once."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from runner.cli.main import run as run_command
from runner.config.compose import load_config
from runner.engine import load_engine
from runner.engine.tensorflow.backend import step_for
from runner.inference.runtimes.cpu_encoder import CpuEncoder
from runner.models.encoders.random_dinov2 import write_random_dinov2
from runner.models.encoders.transformer import portable_weights
from runner.pipeline.sizes import all_prepared_bytes, cached_token_bytes
from runner.support import disks
from runner.support.cache import Cache
from runner.support.progress import Progress
from runner.workflow.check import check_quickly
from runner.workflow.tokenizer import tokenizer_for
from runner.workflow.train import final_scores
from tests.encoders import write_dinov2
from tests.engine.encoder_sources.folders import TINY, write_encoder
from tests.support import published_encoder, quick, refused, result_of, scene, write_classes, write_pairs

pytestmark = pytest.mark.usefixtures("blank_pictures")
SMALL = ["model.filters=4", "tracking.offline=true", "device=cpu"]


def encoders_of(*overrides, bits=32, cache=None):
    """The network's own, onnxruntime's, and two inputs for them."""
    plan = quick(*overrides, "device=cpu").plan
    own = step_for(plan).network.get_layer("encoder")
    inputs = np.random.default_rng(0).normal(size=(2, *plan.input_shape)).astype(np.float32)
    return own, CpuEncoder(portable_weights(own), plan, bits, cache), inputs


@pytest.fixture
def encoded(monkeypatch):
    """Grows by the bits of each input that onnxruntime computes."""
    calls = []
    compute = CpuEncoder._encoded
    monkeypatch.setattr(CpuEncoder, "_encoded", lambda self, image: calls.append(self._bits) or compute(self, image))
    return calls


@pytest.mark.parametrize(
    ("data", "settings"),
    [(write_pairs, "data.normalize=standard"), (write_classes, "data.normalize=none")],
)
def test_it_gives_the_networks_tokens_at_a_size_that_patches_do_not_divide(data, settings):
    own, fast, inputs = encoders_of(*data(size=(40, 52)), write_dinov2(), settings)
    np.testing.assert_allclose(fast(inputs), own(inputs), atol=1e-4)


@pytest.mark.parametrize("name", [name for name in TINY if "vit" in name or "dinov2" in name])
def test_every_kind_of_transformer_gives_the_networks_tokens(name):
    own, fast, inputs = encoders_of(*write_classes(count=4, size=(32, 32)), write_encoder(name))
    np.testing.assert_allclose(fast(inputs), own(inputs), atol=1e-4)


def test_the_engines_tokens_are_the_same():
    step = step_for(quick(*write_pairs(size=(32, 32)), write_dinov2(), *SMALL).plan)
    images = scene(0, (32, 32))[0][None]
    engine = load_engine()
    np.testing.assert_allclose(tokenizer_for(engine, step)(images), engine.tokenizer(step)(images), atol=3e-3)


@pytest.mark.slow
def test_the_published_weights_give_nearly_the_same_in_8_bits_whatever_else_is_in_the_batch():
    own, fast, inputs = encoders_of(*write_pairs(size=(96, 96), count=6), published_encoder(), bits=8)
    inputs[0] = (scene(0, (96, 96))[0] - 115.0) / 58
    exact = np.asarray(own(inputs))[0]
    rounded = fast(inputs)[0].astype(np.float32)
    cosine = (exact * rounded).sum(-1) / np.linalg.norm(exact, axis=-1) / np.linalg.norm(rounded, axis=-1)
    assert 0.97 < cosine.mean() < 0.9999
    np.testing.assert_array_equal(fast(inputs[:1])[0], rounded)


def test_tokens_are_kept_by_content_and_made_again_if_damaged(encoded):
    data = write_pairs(size=(32, 32))
    cache = Cache("cache")
    _, fast, inputs = encoders_of(*data, write_dinov2(), cache=cache)
    first = fast(inputs)
    assert np.array_equal(fast(inputs[::-1]), first[::-1]) and len(encoded) == 2

    damaged, emptied = Path("cache/tokens").glob("*/*/*")
    damaged.write_bytes(damaged.read_bytes()[:-4] + bytes(4))
    emptied.write_bytes(b"")
    assert np.array_equal(fast(inputs), first) and len(encoded) == 4

    for other in (
        encoders_of(*data, write_dinov2("other", seed=1), cache=cache),
        encoders_of(*data, write_dinov2(), bits=8, cache=cache),
    ):
        assert not np.array_equal(other[1](inputs), first)
    assert len(encoded) == 8


def test_kept_tokens_are_counted_and_never_take_the_room_of_the_prepared_data(monkeypatch):
    job = check_quickly(load_config(None, [*write_pairs(size=(32, 32)), write_dinov2(), *SMALL]), Progress())
    _, fast, inputs = encoders_of(*write_pairs(size=(32, 32)), write_dinov2(), cache=job.cache)
    kept = job.cache.local / "tokens"
    before = set(kept.glob("*/*/*"))
    with monkeypatch.context() as patch:
        patch.setattr(disks, "free_bytes", lambda path: 2**30 + all_prepared_bytes(job.data.summary, job.plan))
        fast(inputs + 1)
    assert set(kept.glob("*/*/*")) == before

    fast(inputs[:1] + 1)
    (file,) = set(kept.glob("*/*/*")) - before
    samples = sum(map(len, job.splits.values()))
    assert cached_token_bytes(job.data.summary, job.plan) == pytest.approx(samples * file.stat().st_size, rel=0.05)


def test_a_cache_that_cannot_be_written_costs_nothing_else():
    Path("file").touch()
    own, fast, inputs = encoders_of(*write_pairs(size=(32, 32)), write_dinov2(), cache=Cache("file"))
    np.testing.assert_allclose(fast(inputs), own(inputs), atol=1e-4)


def test_auto_takes_8_bits_only_for_the_encoder_that_was_measured_and_only_on_a_cpu():
    write_random_dinov2(Path("small"), blocks=1)
    job = [*write_pairs(size=(32, 32)), f"model.encoder={Path('small').absolute()}"]
    assert quick(*job, "device=cpu").plan.encoder_runtime == "onnxruntime in 8 bits"
    assert quick(*job, "device=cpu", "model.encoder_bits=32").plan.encoder_runtime == "onnxruntime in 32 bits"
    assert quick(*job, "device=cpu", write_dinov2()).plan.encoder_runtime == "onnxruntime in 32 bits"
    assert quick(*write_classes(size=(32, 32)), job[-1], "device=cpu").plan.model.encoder_bits == 32
    assert quick(*job, "device=cpu", "model.fine_tune=true").plan.encoder_runtime is None
    assert "frozen" in refused("key-unused", *job, "model.fine_tune=true", "model.encoder_bits=8").message


@pytest.mark.slow
@pytest.mark.parametrize(("most_change", "bits"), [(1, 8), (-1, 32)])
def test_a_run_predicts_in_8_bits_only_if_its_score_holds(most_change, bits, monkeypatch, encoded):
    monkeypatch.setattr(final_scores, "_MOST_CHANGE_IN_8_BITS", most_change)
    job = [*write_classes(size=(32, 32), count=6), write_dinov2(), "model.encoder_bits=8", "train.epochs=2"]
    run = quick(*job, "tracking.offline=true", "device=cpu").train()
    assert result_of(run.dir)["prediction_bits"] == bits

    encoded.clear()
    image = scene(50, (40, 36))[0]
    exported = tf.saved_model.load(str(run.dir / "saved_model"))(image[None].astype("f4"))[0]
    np.testing.assert_allclose(run.predict(image, probabilities=True), exported, atol=1e-6 if bits == 32 else 0.01)
    assert run_command(["predict", str(run.dir), "classes", "--out", "out", "--exact"]) == 0
    assert encoded[0] == bits and set(encoded[1:]) == {32}


@pytest.mark.slow
def test_folds_share_the_encoders_work(encoded):
    job = [*write_pairs(size=(32, 32), count=12, bands=4), write_dinov2(), *SMALL, "cache.dir=cache"]
    job += ["train.epochs=1", "data.split.folds=3"]
    quick(*job, "data.split.fold=0").train()
    assert len(encoded) == 12
    assert run_command(["prepare", *job, "data.split.fold=1"]) == 0
    assert len(encoded) == 12 and len(list(Path("cache/prepared").glob("*/"))) == 4
