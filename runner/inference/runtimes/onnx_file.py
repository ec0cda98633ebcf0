"""An exported ONNX file, which also holds all that `runner predict` needs to read inputs and write results."""

import json
import os
from typing import Any

import numpy as np
from pydantic import ValidationError

from runner.config.schema import DataConfig
from runner.findings import cause, refusal
from runner.inference.export.formats import INPUTS
from runner.migrations.plans import migrate_plan
from runner.plan.schema import PLAN_FORMAT, Plan
from runner.support.tensor import Arrays

SETTINGS = "runner"  # in the metadata
_EXPORT_AGAIN = "write it with `runner export RUN_DIR --out FILE.onnx`"


def settings_of(plan: Plan, data: DataConfig) -> dict[str, Any]:
    """Without the paths of the machine that trained, as the file may be handed on."""
    bare = plan.replace(
        model=plan.model.replace(encoder=None, encoder_folder=None, builder=None, args={}),
        objective=plan.objective.replace(losses=(), metrics=()),
        transforms=tuple(step.model_copy(update={"name": step.label}) for step in plan.transforms),
        callbacks=(),
        reasons={},
    )
    reading = data.model_dump(mode="json", include={"pages", "max_pixels", "rle"})
    if data.raster_names:
        reading["images"] = dict.fromkeys(data.raster_names, ())
    return {"plan": bare.model_dump(mode="json"), "data": reading}


class OnnxFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._path = os.fspath(path)
        self._session = onnxruntime.InferenceSession(self._path, providers=["CPUExecutionProvider"])

    @classmethod
    def given(cls, path: str) -> "OnnxFile":
        """By a user."""
        try:
            return cls(path)
        except Exception as error:  # onnxruntime has its own types
            raise refusal("bad-file", f"{path} cannot be loaded: {cause(error)}", _EXPORT_AGAIN) from error

    def __call__(self, *inputs: np.ndarray) -> Arrays:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, dict(zip(INPUTS, inputs, strict=False))), strict=True))

    def settings(self) -> tuple[Plan, DataConfig]:
        try:
            settings = json.loads(self._session.get_modelmeta().custom_metadata_map[SETTINGS])
            if settings["plan"]["format"] > PLAN_FORMAT:
                raise refusal("run-format", f"{self._path} was written by a newer release", "upgrade this package")
            return Plan.model_validate(migrate_plan(settings["plan"], ())), DataConfig.model_validate(settings["data"])
        except (LookupError, TypeError, ValueError, ValidationError) as error:
            raise refusal("bad-file", f"{self._path} does not say how its inputs are read", _EXPORT_AGAIN) from error
