"""Scoring and predicting on the engine. One CPU stands in for the devices; `test_replicas.py` has several."""

import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.cli.main import run as run_command
from runner.engine.tensorflow.forward import StrategyForward
from runner.inference import scorer
from runner.inference.predictor import Predictor
from runner.inference.shared_batches import SharedBatches
from runner.support.hardware import Gpu
from runner.support.machine import Cluster, Machine
from runner.support.progress import Progress
from runner.workflow.local_devices import devices_for
from tests.photos import write_photos
from tests.support import TINY, quick, result_of, save, scene, write_pairs
from tests.tasks import tables


def test_threads_share_batches_of_one_size_and_get_their_own_rows_back():
    shapes = []

    def doubled(batch):
        shapes.append(batch.shape)
        time.sleep(0.01)
        return 2 * batch

    batches = SharedBatches(doubled, 8)
    requests = [np.full((1 + number % 11, 2), number) for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(batches, requests))
    assert all(np.array_equal(result, 2 * request) for result, request in zip(results, requests, strict=True))
    assert set(shapes) == {(8, 2)}
    assert len(shapes) < sum(-(-len(request) // 8) for request in requests)


def test_a_failing_batch_fails_every_thread_that_has_a_row_in_it():
    def failing(_):
        time.sleep(0.01)
        raise MemoryError

    batches = SharedBatches(failing, 4)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(batches, np.zeros((1, 2))) for _ in range(8)]
    assert all(isinstance(call.exception(), MemoryError) for call in calls)


def test_a_command_takes_all_gpus_of_one_host_unless_it_is_told_to_share():
    checked = quick(*write_pairs(), *TINY)._checked
    plan = checked.plan
    config = checked.config.device
    gpus = tuple(Gpu("A100", 8.0, str(number)) for number in range(4))
    in_cluster = Machine(gpus, cluster=Cluster(("a:1", "b:1")))

    def counts(machine, all_hosts=False, config=config):
        device = devices_for(plan, config, machine, all_hosts)
        return device and (device.kind, device.replicas, device.workers)

    assert counts(Machine()) is None
    assert counts(in_cluster) == ("gpu", 4, 1)
    assert counts(in_cluster, all_hosts=True) == ("gpu", 8, 2)
    assert counts(in_cluster, config=config.model_copy(update={"kind": "cpu"})) is None
    with pytest.raises(runner.JobError, match="no other host"):
        counts(Machine(gpus), all_hosts=True)


@pytest.fixture
def device_batches(monkeypatch, blank_pictures):
    """Lets the CPU count as an accelerator, and notes the shape of each batch that it gets."""
    monkeypatch.setattr("runner.workflow.train.final_scores.scores_on_devices", lambda plan: True)
    shapes = []
    call = StrategyForward.__call__

    def noted(self, inputs):
        shapes.append(inputs.shape)
        return call(self, inputs)

    monkeypatch.setattr(StrategyForward, "__call__", noted)
    return shapes


def write_mixed_pairs(as_target=lambda image, mask: mask):
    for index in range(20):
        image, mask = scene(index, (12 + 9 * (index % 4), 14 + 7 * (index % 3)), classes=3)
        save(f"images/{index}.png", image)
        save(f"targets/{index}.png", as_target(image, mask))
    return ["data.images=images", "data.targets=targets", "data.size=16"]


JOBS = {
    "tiles": lambda: [*write_mixed_pairs(), "data.fit=tile", "transforms=[gaussian]"],
    "resized": lambda: [
        *write_mixed_pairs(lambda image, _: 255 - image),
        "task=image_to_image",
        "data.fit=resize",
    ],
    "photos": lambda: [*write_photos(), "data.size=16"],
    "thresholds": lambda: ["task=multi_label", tables.write_flags()],
    "numbers": lambda: ["task=regression", *tables.write_numbers()],
}


def evaluated(capsys, *words):
    capsys.readouterr()
    assert run_command(["evaluate", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_the_devices_give_the_scores_of_the_export_and_shares_add_up_to_them(name, device_batches, capsys):
    job = quick(*JOBS[name](), *TINY)
    run = job.train()
    assert len(device_batches) > 1 and len(set(device_batches)) == 1
    assert "export-only" not in (run.dir / "findings.json").read_text()
    device_batches.clear()
    by_export = evaluated(capsys, run.dir)["metrics"]
    assert not device_batches
    assert {key: run.metrics[key] for key in by_export} == pytest.approx(by_export, rel=1e-4)

    samples = list(job._checked.splits["train"])
    export = Predictor.load(run._folder)

    def scored(start, stop):
        return scorer.score(export, None, samples[start:stop], job._checked.options, Progress(), start)

    whole = scored(0, None).model
    merged = scored(0, 5).merged(pickle.loads(pickle.dumps(scored(5, None)))).model
    assert merged.metrics("train") == pytest.approx(whole.metrics("train"), rel=1e-5)
    assert merged.scores.by_sample() == pytest.approx(whole.scores.by_sample(), rel=1e-4)


def doubled(call):
    return lambda self, inputs: 2 * call(self, inputs) + 1


def out_of_memory(call):
    def failing(self, inputs):
        raise MemoryError("the card is full")

    return failing


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "reason"), [(doubled, "other outputs"), (out_of_memory, "the card is full")])
def test_the_export_scores_a_run_whose_devices_differ_or_fail(fault, reason, device_batches, monkeypatch, capsys):
    monkeypatch.setattr(StrategyForward, "__call__", fault(StrategyForward.__call__))
    job = quick(*write_pairs(), *TINY)
    run = job.train()
    assert result_of(run.dir)["status"] == "finished"
    assert reason in (run.dir / "findings.json").read_text()
    assert evaluated(capsys, run.dir)["metrics"]["test/loss"] == pytest.approx(run.metrics["test/loss"], rel=1e-5)


@pytest.mark.slow
def test_predict_takes_the_devices_for_many_inputs_and_writes_the_same_files(device_batches, monkeypatch):
    run = quick(*JOBS["tiles"](), *TINY, "train.epochs=5", "optimizer.lr=0.03").train()
    monkeypatch.setattr("runner.workflow.models.devices_for", lambda plan, *_: plan.device)
    device_batches.clear()
    assert run_command(["predict", str(run.dir), "images", "--out", "few", "--probabilities"]) == 0
    assert not device_batches

    monkeypatch.setattr("runner.workflow.loaded_runs.FEWEST_INPUTS", 20)
    assert run_command(["predict", str(run.dir), "images", "--out", "many", "--probabilities"]) == 0
    assert len(device_batches) > 5
    for index in range(20):
        few, many = (runner.read_image(Path(out, f"{index}.probabilities.tif")) for out in ("few", "many"))
        assert many == pytest.approx(few, abs=1e-5)
