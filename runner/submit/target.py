"""What a place to run jobs has to provide."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from runner.config.schema import JobConfig
from runner.config.schema.submit import SubmitConfig
from runner.findings import Findings
from runner.plan.sections import Device
from runner.runs.logs import Log
from runner.submit.programs import Command
from runner.submit.record import JOB, SWEEP, Allocation, Submission
from runner.workflow.check import Checked

State = Literal["staged", "queued", "running", "finished", "failed", "interrupted", "cancelled"]
ACTIVE = ("queued", "running")
DECLARED = "declared"


class Report(NamedTuple):
    """A target's word on one allocation."""

    state: State
    detail: str = ""
    # Of one that has ended: whether it is still giving its machines back, or holds their quota until it is cancelled.
    remains: Literal["", "leaving", "held"] = ""


class Launch(NamedTuple):
    allocations: Sequence[Allocation]
    command: Command


class Amount(NamedTuple):
    value: int
    reason: str

    def at_most(self, limit: int, reason: str) -> "Amount":
        """What the job declares stays as it is."""
        return self if self.value <= limit or self.reason == DECLARED else Amount(limit, reason)


class Resources(NamedTuple):
    """Of one worker. None leaves it to the job's own `submit.options`."""

    cpus: Amount | None
    memory_mib: Amount | None


@dataclass(frozen=True)
class JobRequest:
    """A job that is staged, and what each of its allocations needs."""

    submission: Submission
    config: SubmitConfig
    device: Device
    resources: Resources
    disk_gib: int  # for each worker
    only_prepares: bool = False  # its workers run `runner prepare`, and need nothing of each other

    @property
    def command(self) -> str:
        """The runner's, which each worker gives the staged file, and an agent also its number."""
        if self.submission.agents:
            return "sweep-agent"
        return "prepare-worker" if self.only_prepares else "train"

    @property
    def file(self) -> str:
        return SWEEP if self.submission.agents else JOB

    @property
    def gpus(self) -> int:
        """For each worker."""
        return self.device.replicas // self.device.workers if self.device.kind == "gpu" else 0


class Target(abc.ABC):
    program: str  # the user's own, which starts a job
    shares_disk = False  # it sees this machine's files and Python environment
    most_agents_unasked = 1  # for a grid without sweep.parallel
    has_cpu_machines = False  # on which data can be prepared

    def configured(self, config: JobConfig) -> JobConfig:
        """The job with whatever choosing this target implies."""
        return config

    def fitted(self, config: JobConfig) -> JobConfig:
        """The job with what only the target can tell about its devices. A dry run leaves this out."""
        return config

    def resources(self, job: Checked, may_ask: bool) -> Resources:
        """Of one worker. With `may_ask`, the defaults are held to what the target has."""
        return Resources(None, None)

    @abc.abstractmethod
    def check(self, config: JobConfig, device: Device, findings: Findings) -> None:
        """Adds what would keep the job from running there. Asks the target nothing."""

    def check_disk(self, job: Checked, findings: Findings) -> None:  # noqa: B027 (a shared disk needs no check)
        """Adds whether a worker's disk is too small, once the data has been surveyed."""

    @abc.abstractmethod
    def write(self, request: JobRequest) -> None:
        """Writes the target's own files beside the staged job."""

    @abc.abstractmethod
    def launches(self, request: JobRequest, allocations: Sequence[Allocation]) -> list[Launch]:
        """What starts them."""

    @abc.abstractmethod
    def locate(self, request: JobRequest) -> dict[str, str]:
        """What is needed to find the job, with its `id`. It is stored before the start, which a kill may cut short."""

    @abc.abstractmethod
    def start(self, submission: Submission, launch: Launch) -> dict[str, str]:
        """In place of any earlier attempt, which has ended. Returns what to add to the submission's handle."""

    @abc.abstractmethod
    def ask(self, submission: Submission) -> dict[int, Report]:
        """By allocation. Leaves out what the target no longer knows."""

    @abc.abstractmethod
    def logs(self, submission: Submission, allocation: Allocation) -> list[Log]: ...

    def free(self, submission: Submission, allocation: Allocation) -> None:  # noqa: B027 (most leave no remains)
        """Deletes what `remains` of one that has ended."""

    @abc.abstractmethod
    def cancel(self, submission: Submission) -> str | None:
        """Stops the job and frees whatever it holds. Does no harm once it has ended.

        Where that can only happen later, returns a sentence that says so.
        """
