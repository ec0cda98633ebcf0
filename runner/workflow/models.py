"""What `predict`, `evaluate` and `review` apply: finished runs, or an ONNX file, which needs no TensorFlow."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from runner.config.schema import DeviceConfig
from runner.data.sample import Sample
from runner.engine.process_group import ALONE, ProcessGroup
from runner.findings import Findings
from runner.inference.export.converted import ConvertedPredictor
from runner.inference.predictor import Predictor
from runner.inference.runtimes.onnx_file import OnnxFile
from runner.io.raster import ReadOptions
from runner.runs.folder import RunFolder
from runner.support.cache import Cache
from runner.support.machine import inspect_machine
from runner.workflow.local_devices import devices_for, import_frameworks_for


class Work(NamedTuple):
    samples: Sequence[Sample]
    inputs: int  # about how many windows they make
    options: ReadOptions
    flips: bool = False
    exact: bool = False  # these two as `Predictor.load` takes them
    cache: Cache | None = None


class Loaded(NamedTuple):
    predictors: list[Predictor]
    group: ProcessGroup


class Runs:
    """The plan and the data are those of the first."""

    def __init__(
        self, folders: Sequence[RunFolder], all_hosts: bool = False, device_keys: DeviceConfig | None = None
    ) -> None:
        self.folders = folders
        self.plan = folders[0].finished_plan()
        config = folders[0].config()
        self.data = config.data
        self._device_keys = device_keys or config.device
        self.device = devices_for(self.plan, self._device_keys, inspect_machine(), all_hosts)

    def loaded(self, work: Work, findings: Findings) -> AbstractContextManager[Loaded]:
        import_frameworks_for(self.plan, self.device)
        from runner.workflow.loaded_runs import loaded_runs

        return loaded_runs(self.folders, self.device, self._device_keys, work, findings)


class OnnxModel:
    folders: Sequence[RunFolder] = ()
    device = None

    def __init__(self, path: str) -> None:
        self._file = OnnxFile.given(path)
        self.plan, self.data = self._file.settings()

    @contextlib.contextmanager
    def loaded(self, work: Work, findings: Findings) -> Iterator[Loaded]:
        yield Loaded([ConvertedPredictor(self.plan, self._file)], ALONE)
