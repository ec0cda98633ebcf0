import csv
import json
import math
import signal
import statistics
import threading
from pathlib import Path

import mlflow
import pytest

import runner
from runner.cli.main import run
from runner.support.hardware import Gpu
from runner.support.machine import Machine
from runner.support.progress import Progress
from runner.sweep import space
from runner.sweep.agent import LOCAL, Leader
from runner.sweep.definition import define, share_of
from runner.sweep.location import open_study, place_sweep
from runner.sweep.summary import write_summary
from tests.processes import started
from tests.support import RUNNER, TINY, command, result_of, wait_for, write_classes


def test_commas_ranges_and_lists_make_a_grid_as_in_hydra():
    arguments = ["seed=range(0,2)", "data.size=[8,8],[16,16]", "data.bands=[0,1]", "data.root=é (1)"]
    fixed, axes = space.from_overrides(arguments)
    assert [" ".join(space.as_overrides(point)) for point in space.grid(axes)] == [
        f"seed={s} data.size=[{n},{n}]" for s in (0, 1) for n in (8, 16)
    ]
    assert fixed == ["data.bands=[0,1]", "data.root=é (1)"]


def test_a_search_space_can_stand_in_the_job_file_and_overrides_beat_it():
    Path("job.yaml").write_text(
        "optimizer:\n  lr: tag(log, interval(1e-4, 1e-1))\n"
        "sweep:\n  metric: val/loss\n  params:\n    model.filters: int(interval(2, 6))\n"
        "    model.norm: [batch, none]\n    seed: range(0, 9)\n"
    )
    sweep = define("job.yaml", [*write_classes(), "seed=3", "model.depth=choice(1,2)"], [], False, Progress())
    assert sweep.axes == [
        space.Axis("optimizer.lr", low=1e-4, high=0.1, log=True),
        space.Axis("model.filters", low=2, high=6, step=1),
        space.Axis("model.norm", ("batch", "none")),
        space.Axis("model.depth", ("1", "2")),
    ]
    assert (sweep.metric, sweep.direction) == ("val/loss", "min")


@pytest.mark.parametrize(
    "words, code",
    [
        (["sweep"], "sweep-space"),
        (["sweep", "optimizer.lr=interval(1)"], "sweep-space"),
        (["sweep", "optimizer.lr=tag(log,interval(0,1))"], "sweep-space"),
        (["sweep", "optimizer.lrr=interval(0.1,1)"], "unknown-key"),
        (["sweep", "seed=1,2", "sweep.metric=test/accuracy"], "sweep-metric"),
        (["sweep", "seed=1,2", "sweep.metric=val/f1/wolf"], "sweep-metric"),
        (["sweep", "seed=1,2", "data.split.val=0"], "sweep-metric"),
        (["train", "-m", "optimizer.lr=interval(0.1,1)"], "sweep-space"),
        (["train", "seed=1,2"], "override-syntax"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_anything_starts(words, code, capsys):
    assert run([*words, *write_classes()]) == 2
    assert f"error[{code}]" in capsys.readouterr().err
    assert not Path("runs").exists() and not Path("mlflow.db").exists()


def searching(*words, job=None):
    return define(job, words, [], False, Progress())


def study_of(sweep, fresh=False):
    return open_study(sweep, place_sweep(sweep, fresh))


def trials_of(sweep, study):
    agent = Leader(sweep, study, LOCAL)
    while trial := agent.next_trial((), threading.Event()):
        yield trial.number, trial.values


def test_swept_paths_keep_their_spaces_and_whole_numbers_stay_whole():
    assert space.axis_of("data.root", "gs://b/one,set two").choices == ("gs://b/one", "set two")
    assert space.axis_of("model.filters", "interval(7.5,64)") == space.Axis("model.filters", low=8, high=64, step=1)
    assert space.axis_of("optimizer.lr", "interval(1,2)").step is None


def test_edits_during_a_sweep_never_reach_its_trials():
    data = write_classes()
    Path("project").mkdir()
    for name in "ab":
        Path(f"project/{name}.py").write_text(f"def loss(targets, logits): ...  # {name}")
    Path("project/job.yaml").write_text("sweep: {params: {train.loss: ['a.py:loss', 'b.py:loss']}}")
    sweep = searching(*data, job="project/job.yaml")
    second = {"train.loss": sweep.axes[0].choices[1]}
    Path("project/job.yaml").write_text(Path("project/job.yaml").read_text() + "\nseed: 5")
    job = sweep.check(second, Progress())
    assert (job.config.seed, job.config.train.loss[0].name) == (0, f"{Path.cwd()}/project/b.py:loss")
    assert not sweep.changed_since_start(job)

    Path("project/b.py").write_text("def loss(targets, logits): ...  # mended")
    assert searching(*data, "seed=0", job="project/job.yaml").identity.keys() != sweep.identity.keys()
    Path("classes/cat/0.png").unlink()
    assert sweep.changed_since_start(sweep.check(second, Progress())) == [job.config.train.loss[0].name, "the data"]


def test_a_search_tries_no_point_twice_and_ends_when_none_is_left():
    sweep = searching(*write_classes(), "model.filters=8,16,32", "sweep.trials=40")
    for _ in range(2):
        study = study_of(sweep)
        for number, values in trials_of(sweep, study):
            study.record(number, "finished", int(values["model.filters"]))
        assert [each.score for each in study.ranked()] == [32, 16, 8]


def luck(values):
    """A rate of 0.01 is best on average, and 0.001 has the best single fold."""
    rate, fold = float(values["optimizer.lr"]), int(values["data.split.fold"])
    return (0.5, 0.6, 0.99)[fold] if rate == 0.001 else 0.9 - abs(math.log10(rate) + 2) / 5 + fold / 100


FOLDS = ["data.split.folds=3", "data.split.fold=range(3)"]


def test_a_grid_ranks_settings_by_their_mean_over_the_folds():
    sweep = define(None, [*write_classes(), *FOLDS, "optimizer.lr=0.001,0.01,0.011"], [], True, Progress())
    study = study_of(sweep)
    for number, values in trials_of(sweep, study):
        is_lost = values == {"data.split.fold": "0", "optimizer.lr": "0.011"}
        study.record(number, *(("crashed",) if is_lost else ("finished", luck(values))))
    write_summary(sweep, study)
    assert Path(study.location, "settings.csv").read_text().splitlines() == [
        "optimizer.lr,mean val/accuracy,deviation,finished,trials",
        "0.01,0.9100,0.0100,3 of 3,1 4 7",
        "0.001,0.6967,0.2589,3 of 3,0 3 6",
        "0.011,0.9067,0.0071,2 of 3,2 5 8",
    ]
    best = runner.load(Path(study.location, "best.yaml"), quick=True)._checked.config
    assert (best.optimizer.lr, best.data.split.fold) == (0.01, 0) and study.best().number == 1


def test_a_search_runs_every_fold_of_each_setting_across_restarts_and_learns_from_the_means():
    sweep = searching(*write_classes(), *FOLDS, "optimizer.lr=tag(log,interval(1e-6,1))", "sweep.trials=24")
    for stop in (4, 9, None):
        study = study_of(sweep)
        for number, values in trials_of(sweep, study):
            if number == stop:
                break
            study.record(number, "finished", luck(values))
    settings = study.ranked_settings()
    assert len(settings) == 24 and all(
        len({t.values["data.split.fold"] for t in each.trials}) == 3 for each in settings
    )
    late = [abs(math.log10(float(each.values["optimizer.lr"])) + 2) for each in settings if each.trials[0].number >= 36]
    assert statistics.median(late) < 1  # drawing at random gives 1.5


def test_a_search_over_few_settings_ends_and_an_older_one_goes_on_as_it_began():
    sweep = searching(*write_classes(), "seed=1,2", "model.filters=8,16", "sweep.trials=3")
    for has_repeats, most in ((True, 4), (False, 3)):
        study = study_of(sweep, fresh=True)
        study.remember(has_repeats=has_repeats)
        study = study_of(sweep)
        for number, _ in trials_of(sweep, study):
            study.record(number, "finished", 1.0)
        assert most - (not has_repeats) <= len(study.ranked()) <= most
        assert len(study.ranked_settings()) == (2 if has_repeats else len(study.ranked()))


def test_a_search_over_very_many_seeds_draws_them_and_ranks_single_trials():
    sweep = searching(*write_classes(), "seed=int(interval(0,100000))", "model.filters=8,16", "sweep.trials=3")
    study = study_of(sweep)
    for number, _ in trials_of(sweep, study):
        study.record(number, "finished", 0.5 + number / 10)
    assert [each.number for each in study.ranked()] == [2, 1, 0] and study.best().number == 2


def test_a_sweep_on_a_slice_of_several_hosts_is_refused():
    with pytest.raises(runner.JobError, match="several hosts"):
        searching(*write_classes(count=40), "device.type=v6e-16", "batch.size=16", "model.filters=8,16")


def test_parallel_trials_get_gpus_of_their_own():
    machine = Machine(gpus=tuple(Gpu("A100", 8.0, str(index)) for index in range(4)))
    assert [[gpu.id for gpu in share_of(machine, 2, slot).gpus] for slot in (0, 1)] == [["0", "1"], ["2", "3"]]


@pytest.mark.slow
def test_a_grid_records_a_refused_point_and_trains_the_rest():
    Path("runner.py").write_text("raise SystemExit('the script that the user had before')")
    words = ["train", "-m", *write_classes(), *TINY, "batch.size=4,400", "batch.drop_remainder=true", "--json"]
    printed = json.loads(command(*words, "tracking.offline=false", "tracking.register_as=pets").stdout)
    assert [(each["state"], each["values"]) for each in printed["trials"]] == [
        ("finished", {"batch.size": "4"}),
        ("refused", {"batch.size": "400"}),
    ]
    assert printed["trials"][0]["score"] == result_of(printed["trials"][0]["dir"])["metrics"]["val/accuracy"]
    (version,) = mlflow.MlflowClient(*[f"sqlite:///{Path.cwd()}/mlflow.db"] * 2).search_model_versions()
    assert (version.name, version.run_id) == ("pets", result_of(printed["trials"][0]["dir"])["mlflow_run_id"])

    other = f"sqlite:///{Path.cwd()}/other.db"
    for _ in range(2):
        assert run(["sync", printed["dir"], f"tracking.uri={other}"]) == 0
    client = mlflow.MlflowClient(other)
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    parent, trial = sorted(runs, key=lambda each: "mlflow.parentRunId" in each.data.tags)
    assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id and parent.info.status == "FINISHED"
    assert parent.data.metrics["best/val/accuracy"] == pytest.approx(printed["trials"][0]["score"])


CRASH = """
import os, sys
def in_trial_1(epoch, logs):
    if sys.argv[-1] == "1":
        os.abort()
"""


@pytest.mark.slow
@pytest.mark.usefixtures("ready_store")
def test_a_search_with_a_crash_that_is_killed_halfway_ends_with_all_its_trials():
    Path("crash.py").write_text(CRASH)
    settings = [
        *write_classes(),
        *TINY,
        "tracking.offline=false",
        "train.callbacks=crash.py:in_trial_1",
    ]
    search = [
        "optimizer.lr=tag(log,interval(1e-6,3e-2))",
        "sweep.trials=4",
        "sweep.parallel=2",
        "sweep.metric=val/loss",
    ]
    words = ["sweep", *settings, *search, "output.dir=sweep", "cache.dir=cache"]
    with started([*RUNNER, *words], "log") as first:
        wait_for(lambda: Path("sweep/trial-002/metrics.jsonl").exists() or first.poll() is not None, "trial 2", 900)
        first.send_signal(signal.SIGKILL)
    command(*words)

    rows = list(csv.DictReader(Path("sweep/trials.csv").read_text().splitlines()))
    states = {int(row["trial"]): row["state"] for row in rows}
    assert sorted(states) == list(range(4)) and states.pop(1) == "crashed"
    assert set(states.values()) == {"finished"}
    scores = [float(row["val/loss"]) for row in rows if row["state"] == "finished"]
    assert scores == sorted(scores) and Path("sweep/trials.png").exists()
    assert runner.load("sweep/best.yaml", quick=True).plan.optimizer.lr == float(rows[0]["optimizer.lr"])
    assert sum(path.is_dir() for path in Path("cache/prepared").iterdir()) == 2

    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("runner").experiment_id])
    parent = json.loads(Path("sweep/sweep.json").read_text())["mlflow_run_id"]
    assert [each.data.tags.get("mlflow.parentRunId") for each in runs].count(parent) == 4 == len(runs) - 1
    assert "RUNNING" not in {each.info.status for each in runs}
