"""Which devices `evaluate` and `predict` use. This is settled before any framework is imported."""

from runner.config.schema import DeviceConfig
from runner.engine.tensorflow import tpu_setup
from runner.findings import refusal
from runner.plan.schema import Plan
from runner.plan.sections import Device
from runner.support import hardware
from runner.support.environment import import_frameworks, installed_version
from runner.support.machine import Machine


def devices_for(plan: Plan, config: DeviceConfig, machine: Machine, all_hosts: bool) -> Device | None:
    """On the run's engine: all GPUs here, or a TPU like the run's. None leaves the work to the export."""
    trained_on = plan.device
    workers = machine.cluster.workers if all_hosts else 1
    if trained_on.engine == "jax" and not installed_version("jax"):
        device = None
    elif trained_on.kind == "tpu" and config.kind != "cpu" and hardware.has_tpu_chips():
        is_whole = trained_on.hosts == 1 or (all_hosts and not trained_on.has_remote_hosts)
        device = trained_on if is_whole else None
    elif machine.gpus and config.kind != "cpu":
        device = trained_on.replace(kind="gpu", type=None, replicas=len(machine.gpus) * workers, workers=workers)
        device = device.replace(hosts=1, jit=True)
    elif workers > 1:
        device = plan.on_host().device.replace(replicas=workers, workers=workers)
    else:
        device = None

    if all_hosts and (device is None or device.workers == 1):
        fix = "start the same command on every host, by srun or with TF_CONFIG; or leave out --all-hosts"
        raise refusal("cluster-config", "--all-hosts finds no other host to share the work with", fix)
    return device


def import_frameworks_for(plan: Plan, device: Device | None) -> None:
    """The run's engine wherever it is installed, as a loss of the user's may be written for that one."""
    if device:
        tpu_setup.set_variables(device)
    if plan.engine != "jax" or not installed_version("jax"):
        import_frameworks("tensorflow")
        return
    import_frameworks("jax")
    from runner.engine.jax.devices import configure

    configure(device or plan.on_host().device)  # or JAX would take the machine's TPU, or most of its GPU
