"""What is set up for GPUs, TPUs and pods, as far as a machine without them can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import runner
from runner.engine.tensorflow import devices
from runner.runs.journal import history
from tests.processes import loopback_only, started
from tests.support import TINY, command, quick, write_pairs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pictures")]


def python(script, *words, prefix=(), **variables):
    command = [*prefix, sys.executable, "-P", "-c", script, *words]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr[-3000:]
    return done.stdout


POD_WORKER = """
import sys, tensorflow as tf
tf.distribute.Server({"worker": ["127.0.0.1:8470", "127.0.0.1:8471"]}, "worker", int(sys.argv[1])).join()
"""
# All is real but the chips: connecting and what comes before it.
POD_JOB = """
import gc, sys, runner
job = runner.load(None, sys.argv[1:], quick=True)
from runner.engine.tensorflow import devices
import tensorflow as tf
gc.disable()
job.check()

class Connected(BaseException): ...

def initialize(resolver):
    gc.collect()
    assert len(tf.config.list_logical_devices("CPU")) >= 2 and tf.function(lambda: tf.constant(1) + 1)() == 2
    raise Connected

tf.tpu.experimental.initialize_tpu_system = initialize
pod = job.plan.device.model_copy(update={"kind": "tpu", "hosts": 2})
try:
    devices._tpu_strategy(pod, "grpc://127.0.0.1:8470,grpc://127.0.0.1:8471")
except Connected:
    print("connected")
"""


def test_a_pod_can_be_joined_after_a_trial_step_and_past_a_proxy():
    with loopback_only() as prefix:
        workers = [[*prefix, sys.executable, "-c", POD_WORKER, index] for index in (0, 1)]
        with started(workers[0], "log"), started(workers[1], "log"):
            words = [*write_pairs(), *TINY, "transforms=[gaussian]"]
            assert python(POD_JOB, *words, prefix=prefix, http_proxy="http://127.0.0.1:9") == "connected\n"


def test_a_pod_whose_hosts_do_not_answer_is_refused_by_their_names():
    script = """import runner
from runner.engine.tensorflow import devices
from runner.plan.sections import Device
devices.SECONDS_TO_REACH_POD = 1
try:
    devices._tpu_strategy(None, "grpc://127.0.0.1:8470")
except runner.JobError as error:
    print(error)"""
    with loopback_only() as prefix:
        assert "did not answer in 1 seconds\n    127.0.0.1:8470" in python(script, prefix=prefix)


def test_gpu_workers_sum_their_gradients_with_nccl():
    device = quick(*write_pairs(), "device=gpu").plan.device
    kinds = [devices.all_reduce_options(device.model_copy(update={"workers": n})).implementation.name for n in (1, 2)]
    assert kinds == ["AUTO", "NCCL"]


ON_A_TPU_VM = """
import glob, importlib.abc, os, sys
real = glob.glob
glob.glob = lambda pattern, **more: ["/dev/accel0"] if pattern == "/dev/accel*" else real(pattern, **more)

class Watcher(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name == "tensorflow":
            print(os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"), flush=True)
            os._exit(0)

sys.path.append(".")
import runner
"""


@pytest.fixture
def tpu_job():
    Path("libtpu").mkdir()
    Path("libtpu/__init__.py").touch()
    return [*write_pairs(), *TINY, "device.type=v5e-8", "batch.size=8", "transforms=[gaussian]"]


def test_the_python_api_sets_the_tpus_variables_before_it_imports_tensorflow(tpu_job):
    script = ON_A_TPU_VM + "sys.meta_path.insert(0, Watcher())\nrunner.load(None, sys.argv[1:])"
    assert python(script, *tpu_job).strip().endswith("libtpu/libtpu.so")


def test_a_tpu_job_gets_a_new_process_if_tensorflow_was_imported_without_them(tpu_job):
    script = f"""{ON_A_TPU_VM}
sys.modules["tensorflow"] = None
from runner.workflow.train import launch
launch.call_in_child = lambda *_: sys.exit(print("new process", os.environ.get("TPU_NAME")))
runner.load(None, sys.argv[1:], quick=True).train()"""
    assert python(script, *tpu_job) == "new process None\n"


@pytest.fixture
def gpu_calls(monkeypatch):
    """What is asked of TensorFlow on a machine that seems to have a GPU."""
    calls, visible = [], ["gpu"]

    def hide(devices, kind):
        calls.append("hidden")
        visible.clear()

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(tf.config, "set_visible_devices", hide)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *_: calls.append("grows"))
    return calls


@pytest.mark.parametrize(("device", "expected"), [("auto", "grows"), ("cpu", "hidden")])
def test_predict_and_evaluate_take_no_more_of_a_gpu_than_they_need(device, expected, request, monkeypatch):
    from runner.cli.main import run
    from runner.support import environment

    folder = str(quick(*write_pairs(), *TINY, f"device={device}").train().dir)
    calls = request.getfixturevalue("gpu_calls")
    monkeypatch.setattr(environment, "owns_process", True, raising=False)
    for words in (["predict", folder, "images", "--out", "out"], ["evaluate", folder]):
        assert run(words) == 0 and set(calls) == {expected}
        calls.clear()


def test_a_notebook_keeps_its_gpus_when_a_job_declares_the_cpu(gpu_calls):
    runner.load(None, [*write_pairs(), *TINY, "device=cpu"]).dataset("val")
    assert gpu_calls == ["grows"]


def test_with_one_thread_between_ops_the_step_is_not_taken_for_waiting():
    words = [*write_pairs(size=(96, 96)), *TINY, "model.filters=16", "train.steps_per_epoch=12", "output.dir=run"]
    for steps in (1, 4):
        variables = os.environ | {"TF_NUM_INTEROP_THREADS": "1"}
        command("train", *words, f"device.steps_per_call={steps}", "--fresh", env=variables)
        assert max(history(Path("run/metrics.jsonl"))["train/input_wait"].values()) < 0.8


NOTING_ITERATORS = """
from runner.cli.main import main
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

def noting(self, dataset):
    print("tuning:", dataset.options().autotune.enabled is not False)
    create(self, dataset)

create, OwnedIterator._create_iterator = OwnedIterator._create_iterator, noting
main()
"""


def test_no_replica_has_a_tuning_thread_that_the_end_of_the_run_would_wait_for():
    said = python(NOTING_ITERATORS, "train", *write_pairs(), *TINY, "device=cpu", "device.replicas=2")
    assert said.count("tuning: False") >= 4 and "tuning: True" not in said
