"""Remembers what a compiler said of a step, so that the same step is compiled only once."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.findings import JobError
from runner.pipeline.placement import crossing_layout
from runner.plan.schema import Plan
from runner.support import local_files, usercode
from runner.support.cache_parts import cache_folder
from runner.support.digests import digest
from runner.support.environment import PACKAGE

CompileResult = dict[str, Any]
_SHAPING_FIELDS = {"task", "input_shape", "classes", "model", "objective", "targets", "batch_size", "accumulate"}
_SHAPING_PACKAGES = ("engine", "models", "pipeline", "preflight", "tasks")


def remembered(
    plan: Plan, circumstances: object, cache: Path, decide: Callable[[], tuple[CompileResult, bool]]
) -> CompileResult:
    """`decide` gives the verdict, and whether it is about the step rather than about this machine's state."""
    path = cache_folder(cache, "compiled") / f"{digest(_step_of(plan), circumstances)}.json"
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
        return dict(local_files.read_json(path)["verdict"])
    result, is_final = decide()
    if is_final:
        with contextlib.suppress(OSError, JobError):
            local_files.write_json(path, {"verdict": result})
    return result


def _step_of(plan: Plan) -> object:
    """All that shapes the compiled program. The rate and the run's length are only constants in it."""
    sources: list[bytes] = []
    for package in _SHAPING_PACKAGES:
        files = sorted((PACKAGE / package).rglob("*.py"))
        sources += [file.read_bytes() for file in files]
    names = [plan.model.builder or ""]
    names += [component.name for component in (*plan.objective.losses, *plan.objective.metrics)]
    return (
        plan.model_dump(mode="json", include=_SHAPING_FIELDS),
        _preprocessing_of(plan),
        plan.optimizer.model_dump(mode="json", exclude={"lr", "warmup"}),
        plan.device.model_dump(mode="json", exclude={"type", "workers", "hosts", "steps_per_call"}),
        [usercode.version_in_use(name) for name in names if usercode.is_reference(name)],
        sources,
    )


def _preprocessing_of(plan: Plan) -> object:
    if plan.device.preprocess == "host":
        return None
    return plan.augment.model_dump(mode="json"), crossing_layout(plan, 1, training=True)
