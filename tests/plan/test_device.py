"""Planning for a device, whether or not this machine has it."""

import json

import pytest

import runner
from runner.config.compose import load_config
from runner.findings import Findings
from runner.plan.device import plan_device
from runner.support.hardware import Gpu
from runner.support.machine import Cluster, Machine, expand_hosts, find_cluster
from tests.support import finding, fix_of

BARE = Machine()
TWO_WORKERS = Machine(cluster=Cluster(("a:1", "b:1")))


def planned(overrides, machine=BARE):
    findings = Findings()
    device = plan_device(load_config(None, overrides.split()), machine, {}, findings)
    return device, [each for each in findings if each.severity == "error"]


@pytest.mark.parametrize(
    ("overrides", "kind", "precision", "layout"),
    [
        ("", "cpu", "float32", "channels_last"),
        ("device.type=v5e-8", "tpu", "mixed_bfloat16", "channels_last"),
        ("device.type=A100", "gpu", "mixed_bfloat16", "channels_last"),
        ("device.type=t4", "gpu", "mixed_float16", "channels_last"),
        ("device.type=p100", "gpu", "float32", "channels_first"),
        ("device.type=p100 device.precision=mixed_float16", "gpu", "mixed_float16", "channels_first"),
        ("device.type=a100 device.precision=float32", "gpu", "float32", "channels_first"),
        ("device.type=p100 model.builder=my.net", "gpu", "float32", "channels_last"),
        ("device=gpu", "gpu", "float32", "channels_first"),
    ],
)
def test_precision_and_layout_follow_the_device(overrides, kind, precision, layout):
    device, errors = planned(overrides)
    assert (device.kind, device.precision, device.layout, errors) == (kind, precision, layout, [])


@pytest.mark.parametrize(
    ("name", "replicas", "hosts"),
    [("v2-8", 8, 1), ("v3-32", 32, 4), ("v4-8", 4, 1), ("v5litepod-8", 8, 1), ("v5e-16", 16, 4), ("v5p-32", 16, 4)],
)
def test_a_tpu_type_gives_the_replicas_that_a_job_sees(name, replicas, hosts):
    device, errors = planned(f"device.type={name} cache.dir=gs://bucket/cache")
    assert (device.replicas, device.hosts, errors) == (replicas, hosts, [])


@pytest.mark.parametrize(
    ("overrides", "machine", "engine", "workers"),
    [
        ("", BARE, "tensorflow", 1),
        ("device.type=a100", BARE, "tensorflow", 1),
        ("device.type=v5e-8", BARE, "tensorflow", 1),
        ("", Machine(tpu="v5e-8", has_tpu_tensorflow=True), "tensorflow", 1),
        ("device.type=v3-32 device.name=node cache.dir=gs://b/c", BARE, "tensorflow", 1),
        ("device.type=v3-32 cache.dir=gs://b/c", Machine(tpu="v3-8", slice_name="node"), "tensorflow", 1),
        ("device=cpu", Machine(tpu="v6e-1"), "tensorflow", 1),
        ("", Machine(tpu="v5litepod-8"), "jax", 1),  # as on Kaggle
        ("", Machine(tpu="v6e-1", has_tpu_tensorflow=True), "jax", 1),
        ("device.type=v3-32", BARE, "jax", 4),
        ("device.type=v6e-256", BARE, "jax", 64),
        ("device.type=tpu7x-8", BARE, "jax", 1),
        ("device.type=tpu7x-16", TWO_WORKERS, "jax", 2),
    ],
)
def test_the_engine_is_tensorflow_wherever_that_runs(overrides, machine, engine, workers):
    device, errors = planned(overrides, machine)
    assert (device.engine, device.workers, errors) == (engine, workers, [])


def test_auto_takes_all_gpus_and_plans_for_the_oldest():
    device, _ = planned("", Machine(gpus=(Gpu("A100", 8.0, "0"), Gpu("T4", 7.5, "1"))))
    assert (device.kind, device.replicas, device.precision) == ("gpu", 2, "mixed_float16")


@pytest.mark.parametrize(
    ("overrides", "code", "machine"),
    [
        ("device.type=v6e-8 device.engine=tensorflow", "device-engine", BARE),
        ("device.type=v3-32 device.name=node", "pod-paths", BARE),
        ("device.type=v6e-16 device.name=node", "key-unused", BARE),
        ("device.engine=jax device.jit=false", "device-jit", BARE),
        ("device.type=v4-8 device.replicas=8", "device-replicas", BARE),
        ("device.type=v3-8 device.precision=mixed_float16", "device-precision", BARE),
        ("device.type=t4 device.precision=mixed_bfloat16", "device-precision", BARE),
        ("device.type=v3-8 device.jit=false", "device-jit", BARE),
        ("device.layout=channels_first device.jit=false", "device-jit", BARE),
        ("device.type=a100 device.deterministic=true device.jit=true", "device-jit", BARE),
        ("device.replicas=3", "device-replicas", TWO_WORKERS),
    ],
)
def test_what_a_device_cannot_do_is_refused_with_a_fix_that_works(overrides, code, machine):
    fix = fix_of(finding(planned(overrides, machine)[1], code))
    assert not planned(" ".join([overrides, *fix]), machine)[1]


@pytest.mark.parametrize(("name", "meant"), [("v3-9", "v3-8"), ("a1000", "a100")])
def test_an_unknown_type_gets_the_nearest(name, meant):
    assert f"did you mean {meant}?" in planned(f"device.type={name}")[1][0].fix


def tf_config(cluster, kind="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


def test_tf_config_ranks_the_chief_first():
    found = find_cluster(tf_config({"worker": ["b:1", "c:1"], "chief": ["a:1"]}, index=1))
    assert found == Cluster(("a:1", "b:1", "c:1"), 2)
    assert planned("", Machine(cluster=found))[0].replicas == 3
    assert find_cluster(tf_config({"worker": ["a:1"]})) == find_cluster({"TF_CONFIG": ""}) == Cluster()


@pytest.mark.parametrize(
    "environment",
    [
        {"TF_CONFIG": "{worker"},
        tf_config({"worker": "host:12"}),
        tf_config({"worker": ["a:1", "a:1"]}),
        tf_config({"worker": ["a:1", "b:1"]}, index=2),
        tf_config({"worker": ["a:1", "b:1"], "ps": ["c:1"]}),
        {"SLURM_STEP_NUM_TASKS": "2"},
    ],
)
def test_a_cluster_that_makes_no_sense_is_refused(environment):
    with pytest.raises(runner.JobError, match="cluster-config"):
        find_cluster(environment)


def test_slurm_tasks_become_workers_only_under_srun():
    step = {"NUM_TASKS": "5", "NODELIST": "gpu[09-10],big", "TASKS_PER_NODE": "2(x2),1"}
    batch = {"SLURM_JOB_ID": "751", "SLURM_PROCID": "3", "SLURM_NTASKS": "5"}
    found = find_cluster(batch | {f"SLURM_STEP_{name}": value for name, value in step.items()})
    assert found == Cluster(("gpu09:20016", "gpu09:20017", "gpu10:20016", "gpu10:20017", "big:20016"), 3)
    assert find_cluster(batch) == Cluster()
    assert expand_hosts("r[1-2]n[1,03]") == ["r1n1", "r1n03", "r2n1", "r2n03"]


def test_a_deterministic_job_does_without_xla_on_a_gpu():
    assert [planned(f"device.type=a100 device.deterministic={flag}")[0].jit for flag in ("false", "true")] == [1, 0]
