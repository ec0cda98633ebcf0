"""Loads the runs that `evaluate` and `predict` apply, onto the devices if that pays."""

import contextlib
from collections.abc import Iterator, Sequence

import keras

from runner.config.schema import DeviceConfig
from runner.engine import load_engine
from runner.engine.contract import AlreadyStarted, Engine
from runner.engine.process_group import ALONE, ProcessGroup
from runner.engine.tensorflow.devices import share_gpus
from runner.findings import Findings, JobError, cause, refusal
from runner.inference.device_predictor import DevicePredictor
from runner.inference.predictor import Predictor
from runner.plan.sections import Device
from runner.runs.folder import KERAS_MODEL, RunFolder
from runner.support.digests import digest
from runner.support.machine import Cluster, inspect_machine
from runner.workflow import on_devices
from runner.workflow.models import Loaded, Work

FEWEST_INPUTS = 200  # of the model. The export is through with fewer before the devices have compiled


@contextlib.contextmanager
def loaded_runs(
    folders: Sequence[RunFolder], device: Device | None, config: DeviceConfig, work: Work, findings: Findings
) -> Iterator[Loaded]:
    connection = None
    if device and (device.workers > 1 or work.inputs >= FEWEST_INPUTS):
        connection = _connected(device, config, findings)
    if device is None or connection is None:
        share_gpus(wanted=config.kind != "cpu")
        yield Loaded([Predictor.load(folder, work.flips, work.exact, work.cache) for folder in folders], ALONE)
        return

    engine, group = connection
    plan = folders[0].finished_plan().replace(device=device)
    with contextlib.closing(group), group.together(), engine.running(plan):
        _check_all_have(work, group)
        yield Loaded([_predictor(folder, device, engine, group, work, findings) for folder in folders], group)
        group.leave()


def _connected(device: Device, config: DeviceConfig, findings: Findings) -> tuple[Engine, ProcessGroup] | None:
    engine = load_engine(device.engine)
    cluster = inspect_machine().cluster if device.workers > 1 else Cluster()
    try:
        return engine, engine.connect(device, config, cluster)
    except (JobError, AlreadyStarted) as error:
        if device.workers > 1:
            raise
        reason = error.findings[0].message if isinstance(error, JobError) else "the devices are taken"
        findings.append(on_devices.left_to_export(reason))
        return None


def _check_all_have(work: Work, group: ProcessGroup) -> None:
    if len(set(group.gather(lambda: digest([sample.id for sample in work.samples])))) > 1:
        raise refusal("cluster-config", "the hosts have different samples", "start all alike, on the same data")


def _predictor(
    folder: RunFolder, device: Device, engine: Engine, group: ProcessGroup, work: Work, findings: Findings
) -> Predictor:
    export = Predictor.load(folder, work.flips, exact=True)
    network = _network(folder, findings)
    if any(group.gather(lambda: network is None)):
        return export
    forward = engine.forward(network, export.plan.replace(device=device), group)
    predictor = on_devices.compiled(DevicePredictor(export.plan, forward, work.flips), group, findings.append)
    if predictor and on_devices.is_held_to(export, predictor, work.samples, work.options, findings.append):
        return predictor
    return export


def _network(folder: RunFolder, findings: Findings) -> keras.Model | None:
    """From this file, it needs neither the user's code nor an encoder's published weights."""
    keras.config.disable_flash_attention()  # as when it was built
    try:
        folder.verify(KERAS_MODEL)
        return keras.saving.load_model(folder.path / KERAS_MODEL, compile=False)
    except Exception as error:  # it may be missing, or have layers of the user's
        findings.append(on_devices.left_to_export(f"{KERAS_MODEL} cannot be loaded: {cause(error)}"))
        return None
