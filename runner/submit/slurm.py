"""Slurm: a batch script that saves and requeues before its time limit."""

import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.findings import Findings, JobError, refusal
from runner.plan.sections import Device
from runner.runs import logs
from runner.runs.logs import Log
from runner.submit import renderer, settings
from runner.submit.programs import Command
from runner.submit.record import Allocation, Submission
from runner.submit.resources import cpus_for, memory_for
from runner.submit.target import ACTIVE, JobRequest, Launch, Report, Resources, State, Target
from runner.support import storage
from runner.support.credentials import scrub
from runner.tracking.store import is_on_disk, tracking_uri
from runner.workflow.check import Checked

SCRIPT = "job.sbatch"
_SECONDS_TO_SAVE = 120
# A user's defaults, such as SQUEUE_PARTITION, would make squeue and scancel pass over a live job.
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_")
# Those of an allocation that the user submits from. Beside the new job's own, they would make srun fail.
_ALLOCATION_VARIABLES = ("SLURM_MEM_PER_", "SLURM_CPUS_PER_", "SLURM_TRES_PER_TASK", "SLURM_CPU_BIND")
_OPTIONS_FOR_CPUS = {"exclusive", "cpus-per-gpu"}
_OPTIONS_FOR_MEMORY = {"exclusive", "mem", "mem-per-cpu", "mem-per-gpu"}
_MEMORY_LEFT_TO_JOBS = 0.9
_LEAST_MIB_DECLARED = 1024  # a cluster that does not count memory says that each node has 1 MiB
_RESERVED = {
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node"), "set submit.workers"),
    **dict.fromkeys(("output", "error", "job-name"), "remove it; `runner logs` needs the runner's own"),
    "array": "give several values and -m",
    "time": "set submit.time",
    "cpus-per-task": "set submit.cpus",
}
_STATES: dict[str, State] = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"), "queued"),
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "BOOT_FAIL"), "failed"),
    **dict.fromkeys(("TIMEOUT", "PREEMPTED", "NODE_FAIL", "DEADLINE"), "interrupted"),
    "COMPLETED": "finished",
    "CANCELLED": "cancelled",
}


class NodeType(NamedTuple):
    cpus: int
    memory_mib: int
    nodes: int


class Slurm(Target):
    program = "sbatch"
    shares_disk = has_cpu_machines = True
    most_agents_unasked = 1000  # the largest array by default. Slurm's own limits decide how many of them run

    def configured(self, config: JobConfig) -> JobConfig:
        uri = tracking_uri(config.tracking)
        if not is_on_disk(uri) and scrub(uri) == uri:
            return config
        # SQLite's locks do not hold on a network disk, and a password cannot be staged.
        tracking = config.tracking.model_copy(update={"offline": True})
        return config.model_copy(update={"tracking": tracking})

    def check(self, config: JobConfig, device: Device, findings: Findings) -> None:
        submit = config.submit
        settings.check_options(submit, _RESERVED, findings)
        values = {"partition": submit.partition, "account": submit.account}
        options = {f"options.{name}": value for name, value in submit.options.items()}
        for key, value in (values | options).items():
            if not str(value).isprintable():
                findings.error("config-value", f"submit.{key} must fit on one #SBATCH line", "remove the line break")
        if submit.time:
            with findings.collecting():
                _seconds(submit.time)

        asked = _gpus_per_worker(submit.options, device.workers)
        used = device.replicas // device.workers
        chooses_nodes = _asks_for_gpus(submit.options) or submit.partition or "constraint" in submit.options
        if device.kind == "tpu":
            findings.error("submit-device", "Slurm has no TPUs to give", "choose submit=cloud_tpu, or device=gpu")
        elif device.kind == "cpu" and _asks_for_gpus(submit.options):
            findings.error("submit-device", "submit.options asks for GPUs, and the job is for a CPU", "set device=gpu")
        elif asked is not None and asked != used:
            message = f"submit.options asks for {asked:g} GPUs for each worker, and the plan uses {used}"
            findings.error("submit-device", message, f"set device.replicas={round(asked * device.workers)}")
        elif device.type and not chooses_nodes:
            message = f"the plan is for device.type={device.type}, and Slurm may give any of its GPUs"
            gres = f"gpu:{device.type}:{used}"
            findings.warn("submit-device", message, f"set submit.options.gres={gres}, in your cluster's spelling")

    def resources(self, job: Checked, may_ask: bool) -> Resources:
        submit = job.config.submit
        cpus = cpus_for(job)
        memory = memory_for(job)
        leaves_cpus = submit.options.keys() & _OPTIONS_FOR_CPUS
        leaves_memory = bool(submit.options.keys() & _OPTIONS_FOR_MEMORY)
        if may_ask and (node := _largest_node(submit.partition, job.plan.device)):
            workers_on_a_node = math.ceil(submit.workers / node.nodes)
            cpus = cpus.at_most(max(1, node.cpus // workers_on_a_node), "what the largest node has")
            memory = memory.at_most(int(_MEMORY_LEFT_TO_JOBS * node.memory_mib), "what the largest node has")
            leaves_memory |= node.memory_mib < _LEAST_MIB_DECLARED

        resources = Resources(cpus, memory)
        if leaves_cpus and not submit.cpus:
            resources = resources._replace(cpus=None)
        if leaves_memory and not submit.memory:
            resources = resources._replace(memory_mib=None)
        return resources

    def write(self, request: JobRequest) -> None:
        submission = request.submission
        if "\\" in str(submission.folder):
            message = f"Slurm cannot write a log to {submission.folder}, as the path has a backslash"
            raise refusal("run-folder", message, "choose another output.dir")
        for allocation in submission.allocations:
            allocation.folder.mkdir(parents=True, exist_ok=True)
        has_hosts = request.device.workers > 1 and not request.only_prepares
        renderer.write(
            submission.folder / SCRIPT,
            "slurm.sh.j2",
            options=settings.long_options(_options(request)),
            setup=[*settings.export_lines(request.config), *request.config.setup],
            cpus=request.resources.cpus,
            file=submission.folder / request.file,
            command=request.command,
            is_agent=bool(submission.agents),
            host_logs=f"{_log_folder(submission)}/log-%t.txt" if has_hosts else None,
            python=sys.executable,
            most_restarts=request.config.restarts,
        )

    def launches(self, request: JobRequest, allocations: Sequence[Allocation]) -> list[Launch]:
        submission = request.submission
        # Not in the script, where a path could not hold a line break.
        words = ["sbatch", "--parsable", f"--output={_log_folder(submission)}/{logs.LOG}"]
        if len(allocations) < submission.agents:
            words.append("--array=" + ",".join(str(allocation.number) for allocation in allocations))
        words.append(str(submission.folder / SCRIPT))
        return [Launch(allocations, Command(words, without_variables=_ALLOCATION_VARIABLES))]

    def locate(self, request: JobRequest) -> dict[str, str]:
        return {"id": request.submission.name, "folder": str(request.submission.folder)}

    def start(self, submission: Submission, launch: Launch) -> dict[str, str]:
        fix = (
            "correct the submit keys that sbatch objects to, such as submit.cpus; `sinfo` lists the partitions' limits"
        )
        output = launch.command.run(fix)
        match = re.search(r"(?m)^(?P<id>\d+)(?:;(?P<cluster>\S+))?$", output)
        if not match:
            raise refusal("submit-failed", "sbatch named no job", "look for it with `squeue --me`", output.splitlines())
        return {name: value for name, value in match.groupdict().items() if value}

    def ask(self, submission: Submission) -> dict[int, Report]:
        # By name, which all attempts share, and since an id that Slurm has forgotten is an error. Not sacct, which
        # many clusters turn off. Without --all, squeue leaves out the jobs of hidden partitions.
        selection = ["--all", "--array", "--states=all", f"--name={submission.name}"]
        listed = _call(submission, "squeue", *selection, "--noheader", "--format=%F|%K|%T|%r")
        attempts = []
        for job, task, state, reason in re.findall(r"(?m)^(\d+)\|(.*?)\|(.*?)\|(.*)$", listed):
            report = Report(_STATES.get(state, "running"), state if reason == "None" else f"{state}: {reason}")
            attempts.append((report.state in ACTIVE, int(job), int(task) if task.isdecimal() else 0, report))
        # Of each task, the attempt that is active counts, or else the last.
        return {number: report for _, _, number, report in sorted(attempts)}

    def logs(self, submission: Submission, allocation: Allocation) -> list[Log]:
        folder = allocation.folder
        if storage.is_remote(submission.location):
            folder = Path(submission.handle["folder"], folder.relative_to(submission.folder))
        return logs.stored_in(str(folder))

    def cancel(self, submission: Submission) -> None:
        if any(report.state in ACTIVE for report in self.ask(submission).values()):
            _call(submission, "scancel", f"--name={submission.name}")


def _log_folder(submission: Submission) -> str:
    """To Slurm, % starts a pattern."""
    folder = str(submission.folder).replace("%", "%%")
    return f"{folder}/%a" if submission.agents else folder


def _call(submission: Submission, program: str, *words: str) -> str:
    """Runs squeue or scancel for the cluster that took the job."""
    cluster = [f"--clusters={submission.handle['cluster']}"] if "cluster" in submission.handle else []
    return Command([program, *cluster, *words], without_variables=_FILTER_VARIABLES).run()


def _largest_node(partition: str | None, device: Device) -> NodeType | None:
    """Among those that the job may get. None if Slurm does not say, which leaves the verdict to sbatch."""
    words = ["sinfo", "--all", "--exact", "--noheader", "--format=%P|%G|%c|%m|%D"]
    try:
        listed = Command(words, without_variables=_FILTER_VARIABLES).run()
    except JobError:
        return None
    node_types = []
    for name, gres, *sizes in re.findall(r"(?m)^(.+)\|(.*)\|(\d+)\|(\d+)\|(\d+)$", listed):
        if partition:
            is_chosen = name.rstrip("*") in partition.split(",")
        else:
            is_chosen = name.endswith("*")  # the default partition
        if is_chosen and (device.kind == "cpu" or "gpu" in gres):
            node_types.append(NodeType(*map(int, sizes)))
    return max(node_types, default=None)


def _asks_for_gpus(options: dict[str, str | bool]) -> bool:
    return "gpu" in str(options.get("gres")) or any(name.startswith("gpus") for name in options)


def _gpus_per_worker(options: dict[str, str | bool], workers: int) -> float | None:
    """From `gpu:a100:4` and the like; None if the options do not say."""
    entries = str(options.get("gres")).split(",")
    if gpu_entries := [entry for entry in entries if re.match(r"(gres/)?gpu(:|$)", entry)]:
        return _count_gpus(gpu_entries, shared_by=1)
    for name, shared_by in (("gpus-per-node", 1), ("gpus-per-task", 1), ("gpus", workers)):
        if options.get(name):
            return _count_gpus(str(options[name]).split(","), shared_by)
    return None


def _count_gpus(entries: list[str], shared_by: int) -> float:
    """For each of the workers that share them. An entry that does not end in a number stands for one GPU."""
    shares = []
    for entry in entries:
        last = entry.rpartition(":")[2]
        count = int(last) if last.isdecimal() else 1
        shares.append(count / shared_by)
    return sum(shares)


def _options(request: JobRequest) -> dict[str, str | bool]:
    config = request.config
    agents = request.submission.agents
    cpus, memory = request.resources
    warning = _SECONDS_TO_SAVE
    if config.time:
        warning = min(warning, _seconds(config.time) // 4)
    options: dict[str, str | bool] = {
        "job-name": request.submission.name,
        "partition": config.partition or False,
        "account": config.account or False,
        "time": config.time or False,
        "array": f"0-{agents - 1}" if agents else False,
        # A worker drives all the GPUs that the job has on its node.
        "nodes": str(config.workers) if request.gpus else False,
        "ntasks": str(config.workers),
        "cpus-per-task": str(cpus.value) if cpus else False,
        "mem": f"{memory.value}M" if memory else False,
        "signal": f"USR1@{warning}",
        "requeue": True,
        "open-mode": "append",
    } | config.options
    if request.only_prepares:  # each task starts whenever there is room, and joins in
        options = _without_gpus(options) | {"array": f"0-{config.workers - 1}", "ntasks": "1", "signal": False}
    if request.gpus and not _asks_for_gpus(config.options):
        gres = f"gpu:{request.gpus}"
        if users_gres := options.get("gres"):
            gres += f",{users_gres}"
        options["gres"] = gres
    return options


def _without_gpus(options: dict[str, str | bool]) -> dict[str, str | bool]:
    kept = {}
    for name, value in options.items():
        if "gpu" not in name and not (name == "gres" and "gpu" in str(value)):
            kept[name] = value
    return kept


def _seconds(time: str) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", time)
    if not match:
        raise refusal("config-value", f"submit.time={time} is not a time that Slurm reads", "set submit.time=4:00:00")
    days, clock = match.groups()
    parts = [int(part) for part in clock.split(":")]
    starts_with_hours = days or len(parts) == 3
    units = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if seconds < 120:
        message = f"submit.time={time} is {seconds} seconds, and Slurm's warning alone may come a minute early"
        raise refusal("config-value", message, "give hours, minutes and seconds: submit.time=1:00:00")
    return seconds
