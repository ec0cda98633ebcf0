"""The Kubernetes manifest of one allocation: an indexed Job, with the staged files in a ConfigMap."""

import base64
import json
import re

from runner.config.schema.submit import SubmitConfig
from runner.findings import refusal
from runner.plan.sections import Device
from runner.submit import renderer, settings
from runner.submit.record import JOB, SWEEP, Allocation
from runner.submit.staged_files import staged_files
from runner.submit.target import JobRequest
from runner.support import accelerators
from runner.support.interruptions import EXIT_INTERRUPTED
from runner.support.text import readable_bytes

MANIFEST = "kubernetes.yaml"
ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"
_JOB_FOLDER = "/runner-job"
_PORT = 2222
_CONFIG_MAP_BYTES = 2**20
_SPOT = "cloud.google.com/gke-spot"
_NODE_POOL = "cloud.google.com/gke-nodepool"
_KUEUE = "kueue.x-k8s.io/"
_EXIT_KILLED = 137


def write_manifest(request: JobRequest, allocation: Allocation) -> None:
    config = request.config
    files = staged_files(request.submission.folder)
    size = sum(map(len, files.values()))
    if size > _CONFIG_MAP_BYTES:
        message = f"the job and its code take {readable_bytes(size)}, and a ConfigMap holds 1 MiB"
        raise refusal("submit-code", message, "install the code in submit.image, and name it as package.function")

    paths = {}
    texts = {}
    binaries = {}
    for number, (path, content) in enumerate(files.items()):
        key = _config_map_key(number, path)
        paths[key] = path
        try:
            texts[key] = content.decode()
        except UnicodeDecodeError:
            binaries[key] = base64.b64encode(content).decode()

    selector, resources = _placement(request)
    needs_one_pool = request.device.hosts > 1 and _NODE_POOL not in selector
    command = [request.command, request.file]
    resumable = [EXIT_INTERRUPTED]
    if request.submission.agents:
        command.append(str(allocation.number))
        resumable.append(_EXIT_KILLED)  # a trial that runs out of memory takes the whole container with it

    labels = settings.as_text(config.labels)
    # On a pod, Kueue's labels would ask for a second admission.
    pod_labels = {name: value for name, value in labels.items() if not name.startswith(_KUEUE)}
    if needs_one_pool:
        pod_labels["runner-slice"] = allocation.name
    taints = [name for name in (*resources, *selector) if name in ("nvidia.com/gpu", "google.com/tpu", _SPOT)]
    renderer.write(
        allocation.folder / MANIFEST,
        "kubernetes.yaml.j2",
        name=allocation.name,
        config=config,
        labels=labels,
        pod_labels=pod_labels,
        annotations=settings.as_text(config.annotations),
        job_folder=_JOB_FOLDER,
        paths=paths,
        texts=texts,
        binaries=binaries,
        workers=request.device.workers,
        command=command,
        resumable=resumable,
        # To Kubernetes, $(NAME) is a variable and $$ a dollar sign.
        variables={name: value.replace("$", "$$") for name, value in settings.variables_of(config).items()},
        are_linked=request.device.workers > 1 and not request.only_prepares,
        tf_config=_tf_config(request, allocation.name),
        selector=selector,
        resources=resources,
        requests=_resource_requests(request),
        node_pool=_NODE_POOL if needs_one_pool else None,
        has_gpus=request.gpus > 0,
        tolerations=_tolerations(config, taints),
    )


def _tolerations(config: SubmitConfig, taints: list[str]) -> list[dict[str, str]]:
    ours = [{"key": taint, "operator": "Exists", "effect": "NoSchedule"} for taint in taints]
    return ours + [settings.as_text(toleration) for toleration in config.tolerations]


def _config_map_key(number: int, path: str) -> str:
    """A key cannot name folders, so the number tells files of the same name apart."""
    if path in (JOB, SWEEP):
        return path
    name = re.sub(r"[^A-Za-z0-9_.]", "-", path.rpartition("/")[2])
    return f"{number}-{name}"


def _placement(request: JobRequest) -> tuple[dict[str, str | bool], dict[str, object]]:
    """The node labels and the limits of one worker."""
    config = request.config
    device = request.device
    selector: dict[str, str | bool] = {}
    if config.spot:
        selector[_SPOT] = True

    resources: dict[str, object] = {}
    if config.cpus:
        resources["cpu"] = config.cpus
    if config.memory:
        resources["memory"] = f"{settings.mebibytes(config.memory)}Mi"
    if config.disk:
        resources["ephemeral-storage"] = f"{settings.mebibytes(config.disk, 'disk')}Mi"

    if device.kind == "gpu":
        resources["nvidia.com/gpu"] = request.gpus
        if not config.node_selector and (label := gpu_label(device)):
            selector["cloud.google.com/gke-accelerator"] = label
    elif device.kind == "tpu":
        tpu = accelerators.tpu_type(str(device.type), device.hosts)
        resources["google.com/tpu"] = tpu.chips_per_host
        selector |= {ACCELERATOR: str(tpu.traits.gke_label), TOPOLOGY: tpu.topology}
    return selector | config.node_selector, resources


def gpu_label(device: Device) -> str | None:
    gpu = accelerators.GPUS.get(str(device.type).lower())
    return gpu.gke_label if gpu else None


def _resource_requests(request: JobRequest) -> dict[str, object]:
    """A default is no limit, so a pod may use all that its node has to spare, and is not evicted for it."""
    cpus, memory = request.resources
    assert cpus and memory
    disk = f"{request.disk_gib}Gi"
    if request.config.disk:
        disk = f"{settings.mebibytes(request.config.disk, 'disk')}Mi"
    return {"cpu": cpus.value, "memory": f"{memory.value}Mi", "ephemeral-storage": disk}


def _tf_config(request: JobRequest, name: str) -> str | None:
    """The hosts of a TPU need none: GKE names them to the pods of an indexed Job that has a subdomain."""
    if request.config.workers == 1 or request.device.kind == "tpu" or request.only_prepares:
        return None
    workers = [f"{name}-{index}.{name}:{_PORT}" for index in range(request.config.workers)]
    content = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": "INDEX"}})
    return content.replace('"INDEX"', "$(WORKER_INDEX)")
