"""Kubernetes: a Job for each allocation, made and followed with kubectl."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from runner.config.schema import JobConfig
from runner.config.schema.submit import SubmitConfig
from runner.findings import Findings, JobError
from runner.plan.sections import Device
from runner.runs import logs
from runner.runs.logs import Log
from runner.submit import reach, settings
from runner.submit.disk import disk_need
from runner.submit.manifest import ACCELERATOR, MANIFEST, TOPOLOGY, gpu_label, write_manifest
from runner.submit.programs import Command
from runner.submit.record import Allocation, Submission
from runner.submit.resources import cpus_for, memory_for
from runner.submit.target import JobRequest, Launch, Report, Resources, Target
from runner.support import accelerators, storage
from runner.workflow.check import Checked

_SHARE_LEFT_TO_PODS = 0.7  # of a small node. A request that no node can meet waits for ever
_PLACEMENT_POLICY = "cloud.google.com/placement-policy-name"
_HOST = "batch.kubernetes.io/job-completion-index"
_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_PREFIXED_NAME = rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}"
_TOLERATION_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")


class Kubernetes(Target):
    program = "kubectl"
    has_cpu_machines = True

    def fitted(self, config: JobConfig) -> JobConfig:
        """Eight chips lie on one host or on two, as the cluster's node pool was made."""
        name = config.device.type or ""
        if "workers" in config.submit.model_fields_set or not accelerators.is_tpu_name(name):
            return config
        whole = accelerators.tpu_type(name)
        halved = accelerators.tpu_type(name, hosts=2)
        if whole == halved or _chips_on_nodes(halved) != {halved.chips_per_host}:
            return config
        submit = config.submit.model_copy(update={"workers": halved.hosts})
        return config.model_copy(update={"submit": submit})

    def resources(self, job: Checked, may_ask: bool) -> Resources:
        return Resources(cpus_for(job, _SHARE_LEFT_TO_PODS), memory_for(job, _SHARE_LEFT_TO_PODS))

    def check(self, config: JobConfig, device: Device, findings: Findings) -> None:
        submit = config.submit
        if not submit.image:
            fix = f"build the Dockerfile's {_image_target(device)} target, push it, and set submit.image=NAME:TAG"
            findings.error("submit-setting", "submit=kubernetes needs an image", fix)
        _check_names(submit, findings)
        _check_metadata(submit, findings)
        for claim, folder in submit.volumes.items():
            if not folder.startswith("/"):
                message = f"submit.volumes.{claim}={folder} is not an absolute path"
                findings.error("config-value", message, "give the folder where this machine has the claim's files")

        if device.kind == "tpu" and (tpu := settings.requested_tpu(config, device, findings)):
            _check_tpu(tpu, config, findings)
        if device.kind != "tpu" and device.engine == "jax":
            message = f"the Dockerfile's {device.kind} target has no JAX, which device.engine=jax needs"
            findings.note("submit-device", message, "install it in submit.image")
        if device.kind == "gpu" and device.type and not (gpu_label(device) or submit.node_selector):
            message = f"the plan is for device.type={device.type}, and the pod may get any of the cluster's GPUs"
            findings.warn("submit-device", message, "name those nodes' label in submit.node_selector")

        uses_bucket = any(storage.is_remote(path) for _, path in reach.needed_paths(config))
        if uses_bucket and not (submit.secret or submit.service_account):
            message = "the pods reach the bucket with the default service account, not with this machine's credentials"
            findings.note("submit-credentials", message, "set submit.service_account or submit.secret if it may not")

    def check_disk(self, job: Checked, findings: Findings) -> None:
        if declared := job.config.submit.disk:
            settings.check_declared_disk(declared, disk_need(job), findings)

    def write(self, request: JobRequest) -> None:
        for allocation in request.submission.allocations:
            write_manifest(request, allocation)

    def launches(self, request: JobRequest, allocations: Sequence[Allocation]) -> list[Launch]:
        words = ["kubectl", *_where(request.submission.handle), "create", "--filename=-"]
        return [Launch([allocation], Command(words, input=allocation.folder / MANIFEST)) for allocation in allocations]

    def locate(self, request: JobRequest) -> dict[str, str]:
        # Remembered, so that the job is still found once kubectl points elsewhere.
        kubeconfig = json.loads(Command(["kubectl", "config", "view", "--output=json"]).run())
        context = kubeconfig.get("current-context", "")
        namespace = request.config.namespace or _namespace_of(context, kubeconfig)
        return {"id": request.submission.name, "context": context, "namespace": namespace}

    def start(self, submission: Submission, launch: Launch) -> dict[str, str]:
        _delete(submission, launch.allocations)  # an earlier attempt's Job cannot be changed or started again
        try:
            launch.command.run("correct the submit keys that the cluster objects to")
        except JobError:
            with contextlib.suppress(JobError):
                _delete(submission, launch.allocations)
            raise
        return {}

    def ask(self, submission: Submission) -> dict[int, Report]:
        numbers = {allocation.name: allocation.number for allocation in submission.allocations}
        listing = _kubectl(submission, "get", "job", *numbers, "--ignore-not-found", "--output=json")
        if not listing.strip():
            return {}
        jobs = json.loads(listing)
        all_pods = _pods(submission, submission.allocations)
        reports = {}
        for job in jobs.get("items", [jobs]):
            name = job["metadata"]["name"]
            pods = [pod["status"] for pod in all_pods if pod["metadata"]["labels"]["job-name"] == name]
            reports[numbers[name]] = _report_on(job, pods)
        return reports

    def logs(self, submission: Submission, allocation: Allocation) -> list[Log]:
        return _logs_of_pods(submission, allocation) or logs.stored_in(allocation.files)

    def cancel(self, submission: Submission) -> None:
        for allocation in submission.allocations:
            with contextlib.suppress(JobError, OSError):  # the logs go with the pods, but must not keep them alive
                _store_logs(_logs_of_pods(submission, allocation), allocation)
        _delete(submission, submission.allocations)


def _report_on(job: Any, pods: list[Any]) -> Report:
    """`pods` are the statuses of its pods."""
    outcomes = {}
    for condition in job["status"].get("conditions", ()):
        if condition["status"] == "True":
            outcomes[condition["type"]] = condition.get("message", "")
    if "Complete" in outcomes:
        return Report("finished", outcomes["Complete"])

    waiting = "; ".join(dict.fromkeys(_why_waiting(pod) for pod in pods if pod["phase"] == "Pending"))
    if "Failed" in outcomes:
        report = Report("failed", outcomes["Failed"])
    elif any(pod["phase"] == "Running" for pod in pods):
        report = Report("running", waiting)
    elif job["spec"].get("suspend"):
        report = Report("queued", "suspended, as until Kueue admits it; `kubectl describe workloads` says why")
    else:
        report = Report("queued", waiting or "no pod yet")
    return Report(report.state, "; ".join(filter(None, (report.detail, _last_eviction(pods)))))


def _logs_of_pods(submission: Submission, allocation: Allocation) -> list[Log]:
    pod_logs = []
    for pod in _pods(submission, [allocation]):
        name = pod["metadata"]["name"]
        if pod["status"]["phase"] == "Pending":
            continue
        try:
            text = _kubectl(submission, "logs", name, "--container=train")
        except JobError as error:  # a preempted pod's log went with its node
            text = "\n".join(error.findings[0].files) + "\n"
        pod_logs.append(Log(name, int(pod["metadata"].get("annotations", {}).get(_HOST, 0)), text))
    return pod_logs


def _store_logs(pod_logs: list[Log], allocation: Allocation) -> None:
    hosts = {log.host for log in pod_logs}
    for host in hosts:
        text = logs.as_text([log for log in pod_logs if log.host == host])
        storage.put_text(f"{allocation.files}/{logs.name_for(host, max(hosts) + 1)}", text)


def _image_target(device: Device) -> str:
    return "tpu-jax" if (device.kind, device.engine) == ("tpu", "jax") else device.kind


def _check_names(submit: SubmitConfig, findings: Findings) -> None:
    names = [
        ("namespace", submit.namespace),
        ("secret", submit.secret),
        ("service_account", submit.service_account),
    ]
    names += [("volumes", claim) for claim in submit.volumes]
    for key, name in names:
        if name and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
            message = f"submit.{key} has {name!r}, which is not a Kubernetes name"
            findings.error("config-value", message, "use lower case letters, digits and -")


def _check_metadata(submit: SubmitConfig, findings: Findings) -> None:
    for key, names in (("labels", submit.labels), ("annotations", submit.annotations)):
        for name in names:
            if not re.fullmatch(_PREFIXED_NAME, name):
                message = f"submit.{key} has {name!r}, which Kubernetes does not take as a name"
                findings.error("config-value", message, "write it like team, or like example.com/team")
    for name, value in settings.as_text(submit.labels).items():
        if value and not re.fullmatch(_NAME, value):
            message = f"submit.labels.{name}={value} is not a label's value"
            findings.error(
                "config-value", message, "use up to 63 letters, digits, - _ and .; or use submit.annotations"
            )
    for toleration in submit.tolerations:
        has_seconds = re.fullmatch(r"-?[0-9]+", str(toleration.get("tolerationSeconds", 0)))
        if not (toleration and has_seconds) or toleration.keys() - _TOLERATION_FIELDS:
            message = f"submit.tolerations has {toleration}, which is not a toleration"
            findings.error("config-value", message, f"give some of {', '.join(_TOLERATION_FIELDS)}")


def _check_tpu(tpu: accelerators.Tpu, config: JobConfig, findings: Findings) -> None:
    if not tpu.traits.gke_label or (tpu.hosts > 1 and not tpu.traits.gke_has_slices):
        findings.error("submit-device", f"GKE has no {tpu.name}", "set device.type=v5e-8, or use submit=cloud_tpu")
    elif tpu.family == "tpu7x" and tpu.hosts > 1 and _PLACEMENT_POLICY not in config.submit.node_selector:
        message = f"GKE places the {tpu.hosts} hosts of a {tpu.name} by a workload policy, and the job names none"
        fix = f"in the job file, give its name as submit.node_selector: {{{_PLACEMENT_POLICY}: NAME}}"
        findings.warn("submit-device", message, fix)


def _chips_on_nodes(tpu: accelerators.Tpu) -> set[int]:
    """How many chips the cluster's nodes of this type have. Empty if it has none yet, or will not list them."""
    selector = f"--selector={ACCELERATOR}={tpu.traits.gke_label},{TOPOLOGY}={tpu.topology}"
    try:
        nodes = json.loads(Command(["kubectl", "get", "nodes", selector, "--output=json"]).run())["items"]
    except JobError:
        return set()
    counts = {int(node["status"].get("capacity", {}).get("google.com/tpu", 0)) for node in nodes}
    return counts - {0}


def _namespace_of(context: str, kubeconfig: dict[str, Any]) -> str:
    for entry in kubeconfig.get("contexts") or ():
        if entry["name"] == context:
            return entry["context"].get("namespace", "")
    return ""


def _where(handle: dict[str, str]) -> list[str]:
    return [f"--{name}={handle[name]}" for name in ("context", "namespace") if handle.get(name)]


def _kubectl(submission: Submission, *words: str) -> str:
    return Command(["kubectl", *_where(submission.handle), *words]).run()


def _delete(submission: Submission, allocations: Sequence[Allocation]) -> None:
    names = [allocation.name for allocation in allocations]
    _kubectl(submission, "delete", "job,service,configmap", *names, "--ignore-not-found")


def _pods(submission: Submission, allocations: Sequence[Allocation]) -> list[Any]:
    """Oldest first."""
    names = ",".join(allocation.name for allocation in allocations)
    listing = _kubectl(submission, "get", "pods", f"--selector=job-name in ({names})", "--output=json")
    return sorted(json.loads(listing)["items"], key=lambda pod: pod["metadata"]["creationTimestamp"])


def _why_waiting(status: Any) -> str:
    """Such as an image that cannot be pulled, or no node with the GPUs."""
    waiting = [container["state"].get("waiting", {}) for container in status.get("containerStatuses", ())]
    for entry in (*waiting, *status.get("conditions", ())):
        if reason := entry.get("message") or entry.get("reason"):
            return str(reason)
    return "pending"


def _last_eviction(statuses: list[Any]) -> str:
    """The pod's own log shows only that it was told to stop."""
    evicted = [status for status in statuses if status.get("reason") == "Evicted"]
    if not evicted:
        return ""
    cause = evicted[-1].get("message", "").strip()
    advice = " (submit.disk asks for more)" if "ephemeral" in cause else ""
    return f"a pod was evicted: {cause}{advice}"
