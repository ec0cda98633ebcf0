"""Several agents on one study, without training. tests/submit has them on the real targets."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runner import JobError
from runner.cli.main import run
from runner.runs.claim import default_locations
from runner.runs.identity import GridIdentity
from runner.submit import submitter, sweeps
from runner.submit.slurm import Slurm
from runner.submit.submitter import Manner
from runner.support import local_files, storage
from runner.support.interruptions import Interrupted
from runner.support.progress import Progress
from runner.sweep import journal
from runner.sweep.agent import LOCAL, Follower, Leader
from runner.sweep.definition import define
from runner.sweep.location import open_study, place_sweep
from runner.sweep.session import lead
from runner.sweep.study import Study
from runner.sweep.template import Template
from tests.support import TINY, write_classes

GO_ON = threading.Event()


def sweep_and_folder(*words, is_grid=False):
    sweep = define(None, [*write_classes(), *TINY, *words], [], is_grid, Progress())
    return sweep, open_study(sweep, place_sweep(sweep, False)).location


def die_with_a_trial(sweep, folder, name):
    """Returns its number."""
    agent = Leader(sweep, Study(folder), name)
    with agent.working():
        trial = agent.next_trial((), GO_ON)
    storage.put_text(f"{folder}/agents/{name}/.lease/99", '{"seconds": 0.01}')
    return trial and trial.number


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_agents_share_a_search_so_that_each_trial_runs_once(place, request, monkeypatch):
    monkeypatch.setattr(journal, "_ENTRIES_BETWEEN_COPIES", 7)
    root = request.getfixturevalue("memory_bucket").url if place == "bucket" else "runs"
    words = ["optimizer.lr=interval(0.1,1)", "seed=1,2", "sweep.trials=5", f"output.root={root}"]
    sweep, folder = sweep_and_folder(*words)
    taken = []

    def work(name):
        agent = Leader(sweep, Study(folder), name)
        with agent.working():
            while trial := agent.next_trial((), GO_ON):
                taken.append(trial.number)
                agent.study.record(trial.number, "finished", float(trial.values["optimizer.lr"]))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert sorted(taken) == list(range(10))
    assert [len(setting.scores) for setting in Study(folder).ranked_settings()] == [2] * 5


def test_a_live_agent_keeps_its_trial_and_a_dead_one_does_not():
    sweep, folder = sweep_and_folder("seed=1,2,3", is_grid=True)
    live, other = (Leader(sweep, Study(folder), name) for name in ("live", "other"))
    with live.working(), other.working():
        assert live.next_trial((), GO_ON).number == 0
        assert die_with_a_trial(sweep, folder, "dead") == 1
        for number in (1, 2):
            assert other.next_trial((), GO_ON).number == number
            other.study.record(number, "finished", 1.0)
        assert other.next_trial((), GO_ON) is None


@pytest.mark.parametrize("saves", [False, True])
def test_a_trial_that_kills_every_agent_is_given_up_unless_it_gets_further(saves):
    sweep, folder = sweep_and_folder("seed=1,2", is_grid=True)
    numbers = []
    for attempt in range(6):
        numbers.append(die_with_a_trial(sweep, folder, f"agent-{attempt}"))
        local_files.write_json(Path(folder, "trial-000/result.json"), {"steps": attempt * saves})
    assert numbers == [0] * 5 + [0 if saves else 1]
    assert saves or "lost 5 times" in Study(folder).outcome(0).detail


def test_the_other_hosts_of_an_agent_follow_its_first_until_that_leaves():
    sweep, folder = sweep_and_folder("seed=1,2", is_grid=True)
    another = Leader(sweep, Study(folder), "another")
    leader, follower = Leader(sweep, Study(folder), "0", hosts=2), Follower(Study(folder), "0", 1, 2)
    with another.working(), pytest.raises(RuntimeError), leader.working():
        another.next_trial((), GO_ON)
        assert leader.next_trial((), GO_ON).number == follower.next_trial((), GO_ON).number == 1
        assert not follower.has_moved_past(1)
        raise RuntimeError
    assert follower.has_moved_past(1) and follower.next_trial((), GO_ON) is None


def test_an_agent_that_returns_takes_the_trial_that_its_other_hosts_have_begun():
    sweep, folder = sweep_and_folder("seed=1,2", is_grid=True)
    first, second = (Leader(sweep, Study(folder), name, hosts=2) for name in "01")
    with pytest.raises(Interrupted), first.working(), second.working():
        assert [agent.next_trial((), GO_ON).number for agent in (first, second)] == [0, 1]
        raise Interrupted
    begun = Follower(Study(folder), "1", 1, 2).next_trial((), GO_ON)
    returned = Leader(sweep, Study(folder), "1", hosts=2)
    with returned.working():
        assert returned.next_trial((), GO_ON).number == begun.number == 1


def test_a_second_command_is_refused_before_it_changes_a_live_sweep():
    sweep, folder = sweep_and_folder("optimizer.lr=interval(0.1,1)", "sweep.trials=30")
    with Leader(sweep, Study(folder), LOCAL).working(), pytest.raises(JobError, match="live sweep"):
        sweep_and_folder("optimizer.lr=interval(0.1,1)", "sweep.trials=1")
    assert Study(folder).settings["trials"] == 30


@pytest.mark.slow
def test_a_machine_without_its_devices_uses_up_no_trial():
    Path("job.yaml").write_text("device: {kind: tpu, type: v5e-1}\nbatch: {size: 8}")
    sweep = define("job.yaml", [*write_classes(), *TINY, "seed=1,2"], [], True, Progress())
    study = open_study(sweep, place_sweep(sweep, False))
    with pytest.raises(JobError, match="has no TPU"):
        lead(sweep, study, "0", Progress())
    assert [trial.outcome for trial in study.trials()] == [None]


@pytest.fixture
def submit(monkeypatch):
    """To a Slurm that takes everything and then forgets it. Returns the submission, or None if none was needed."""
    monkeypatch.setattr(Slurm, "ask", lambda *_: {})
    monkeypatch.setattr(Slurm, "start", lambda *_: {"id": "7"})
    monkeypatch.setattr("runner.submit.programs.require", lambda _: None)

    def call(*words, watch=False):
        template = Template(None, [*write_classes(), *TINY, "submit=slurm", *words], [])
        sweep, jobs = sweeps.check_sweep(template, True, Manner(quick=True), Progress())
        submitted = sweeps.submit_sweep(sweep, jobs, Manner(quick=True, watch=watch), Progress())
        return submitted.request.submission if submitted.is_needed else None, sweep, jobs

    return call


def test_submitting_a_grid_again_tries_what_failed_and_nothing_else(submit):
    first, sweep, _ = submit("batch.size=2,0,4,8")
    agent = Leader(sweep, Study(first.location), "0")
    for ending in (("finished", 0.5), ("refused",), ("crashed",), ("finished", 0.7)):
        agent.study.record(agent.next_trial((), GO_ON).number, *ending)
    lead(sweep, agent.study, "0", Progress())
    assert agent.study.is_summed_up

    assert submit("batch.size=2,0,4,8", watch=True)[0] is None
    second, *_ = submit("batch.size=2,0,4,8", "submit.memory=64G")
    assert (first.agents, second.agents, second.location) == (3, 1, first.location)
    assert [trial.number for trial in agent.study.open_trials()] == [2]
    agent.study.record(2, "finished", 0.9)
    assert not Study(first.location).is_summed_up
    lead(sweep, agent.study, "0", Progress())
    assert agent.study.best().number == 2 and submit("batch.size=2,0,4,8")[0] is None


def test_an_array_of_the_last_release_is_followed_and_goes_on_in_its_folders(submit, capsys):
    _, sweep, jobs = submit("seed=1,2", "output.root=elsewhere")
    identity = GridIdentity([job.identity for job in jobs], [("seed=1",), ("seed=2",)])
    folder = Path("runs", Path(next(default_locations(sweep.config, identity))).name).absolute()
    points = [{"overrides": [f"seed={seed}"], "refusal": None} for seed in (1, 2)]
    record = {"format": 1, "target": "slurm", "name": submitter.name_for(str(folder)), "cancelled": False}
    local_files.write_json(folder / "submit/submission.json", record | {"handle": {"id": "5"}, "points": points})
    local_files.write_json(folder / "1/result.json", {"status": "interrupted", "steps": 4})
    local_files.write_text(folder / "submit/1/log.txt", "saved\n")

    assert run(["status", str(folder), "--json"]) == run(["logs", str(folder), "--trial=1"]) == 0
    status, *log = capsys.readouterr().out.splitlines()
    assert [(each["state"], each["steps"]) for each in json.loads(status)["runs"]] == [
        ("failed", 0),
        ("interrupted", 4),
    ]
    assert log == [f"==> {folder}/1 <==", "saved"]
    for _ in range(2):
        assert submit("seed=1,2")[0].location == str(folder)
    assert Study(str(folder)).trial_dir(1) == f"{folder}/1"
