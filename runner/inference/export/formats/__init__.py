"""What `runner export` converts a model to. Each format's libraries are in the extra `export`."""

import abc
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.findings import JobError, refusal
from runner.support.tensor import Arrays

INPUTS = ("images", "spacing")  # the second only for volumes
OUTPUTS = "outputs"


class ExportFormat(abc.ABC):
    name: str  # for people
    needs_fixed_shapes = False  # within the network, which then takes a batch one image at a time

    @abc.abstractmethod
    def write(self, function: Any, about: dict[str, Any], path: Path) -> None:
        """Converts a concrete function without variables. `about` goes into the file as JSON."""

    @abc.abstractmethod
    def quantize(self, function: Any, about: dict[str, Any], path: Path) -> None:
        """Replaces what `write` wrote by a file whose large weights have 8 bits."""

    @abc.abstractmethod
    def load(self, path: Path) -> Callable[..., Arrays]:
        """The file in the format's own runtime. It gives its outputs by name."""

    def library(self, module: str) -> Any:
        try:
            return importlib.import_module(module)
        except ImportError as error:
            message = f"exporting to {self.name} needs the extra `export`, which has {module.partition('.')[0]}"
            raise refusal("extra-missing", message, 'run pip install ".[export]"') from error

    def lacks(self, ops: list[str]) -> JobError:
        message = f"{self.name} has no {', '.join(sorted(set(ops)))}, which this run's model or transforms use"
        return refusal("export-unsupported", message, "try the other format, or deliver the run's saved_model")
