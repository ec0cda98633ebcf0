"""`submit/submission.json` in a run folder: where the job went, so that any machine can follow it."""

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, ValidationError

from runner.findings import JobError, cause, refusal
from runner.runs.folder import SUBMIT
from runner.support import lease, local_files, storage
from runner.support.digests import digest
from runner.support.environment import default_cache_dir
from runner.support.frozen import Frozen

FORMAT = 1
RECORD = "submission.json"
JOB = "job.yaml"
SWEEP = "staged-sweep.json"


class Point(Frozen):
    """One point of a grid. Its position is its trial's number."""

    overrides: tuple[str, ...]
    refusal: str | None = None


class Allocation(NamedTuple):
    """What a target queues and runs as one: a Slurm job or array task, a Kubernetes Job, or a TPU."""

    number: int
    name: str
    folder: Path  # where its own files are written
    files: str  # where they are stored


class Submission(Frozen):
    format: int = FORMAT
    target: str
    name: str
    location: str
    handle: dict[str, str] = Field(default_factory=dict)  # empty until the job goes to the target
    identity: str = ""  # a digest of the job or sweep and of what it rents, by which a watcher knows its own
    agents: int = 0  # of a sweep
    points: tuple[Point, ...] = ()  # without agents, each is a task of an array that release 0.2.0 submitted
    tracking: dict[str, Any] = Field(default_factory=dict)  # those keys of a sweep
    earlier_result: str = ""  # marks what an attempt before this submission left, which says nothing of this one
    due: tuple[int, ...] = ()  # allocations that are to start, and that the target is not known to have taken
    restarts: dict[int, int] = Field(default_factory=dict)  # that watchers have made, by allocation
    cancelled: bool = False

    @property
    def folder(self) -> Path:
        return staging_folder(self.location)

    @property
    def files(self) -> str:
        return f"{self.location}/{SUBMIT}"

    @property
    def allocations(self) -> list[Allocation]:
        count = self.agents or len(self.points)
        if not count:
            return [Allocation(0, self.name, self.folder, self.files)]
        allocations = []
        for number in range(count):
            files = f"{self.files}/{number}"
            allocations.append(Allocation(number, f"{self.name}-a{number}", self.folder / str(number), files))
        return allocations

    def save(self) -> None:
        local_files.write_json(self.folder / RECORD, self.model_dump(mode="json", exclude={"location"}))
        if self.handle and storage.is_remote(self.location):
            storage.upload(self.folder / RECORD, f"{self.files}/{RECORD}")

    def withdraw(self) -> None:
        """Makes it a submission that is only staged."""
        self.replace(handle={}).save()
        if storage.is_remote(self.location):
            storage.delete(f"{self.files}/{RECORD}")


def staging_folder(location: str) -> Path:
    """Where the files are written. Those for a bucket are uploaded from there."""
    if storage.is_remote(location):
        return _index() / digest(location)[:12]
    return Path(location, SUBMIT)


def find(location: str) -> Submission | None:
    file = f"{location}/{SUBMIT}/{RECORD}"
    content = storage.fetch_json(file) or storage.fetch_json(str(staging_folder(location) / RECORD))
    if not content:
        return None
    if content.get("format") != FORMAT:
        raise refusal("run-format", f"{file} was written by a newer release", "upgrade this package")
    try:
        return Submission.model_validate(content | {"location": location})
    except ValidationError as error:
        raise refusal("run-damaged", f"{file} is damaged: {cause(error)}", "restore or remove it") from error


def turn_at(location: str) -> contextlib.AbstractContextManager[None]:
    """One process at a time submits, restarts or cancels, so that nothing is rented twice."""
    return lease.turn_at(f"{location}/{SUBMIT}")


def _index() -> Path:
    return Path(default_cache_dir(), "submitted")


def add_to_index(location: str) -> None:
    """Of all that was submitted from this machine, for `runner list`."""
    with contextlib.suppress(OSError, JobError):
        local_files.write_json(_index() / f"{digest(location)[:12]}.json", location)


def indexed_locations() -> list[str]:
    """Oldest first."""
    locations = []
    for file in sorted(_index().glob("*.json"), key=os.path.getmtime):
        with contextlib.suppress(OSError, ValueError):
            locations.append(str(local_files.read_json(file)))
    return locations
