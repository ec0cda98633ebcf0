"""Compiles a plan's steps for its TPU, in the environment of TensorFlow's TPU build."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from runner.config.schema import JobConfig
from runner.config.validate import cache_dir
from runner.findings import Finding, JobError, refusal
from runner.plan.schema import Plan
from runner.preflight import compile_cache, tpu_fit
from runner.preflight.contract import Compiled
from runner.preflight.tensorflow.offline import environment
from runner.support import local_files, storage
from runner.support.accelerators import tpu_type
from runner.support.environment import module_command
from runner.support.progress import Progress


def compile_for_tpu(plan: Plan, config: JobConfig, progress: Progress) -> Compiled:
    # The compiler makes the same program for one device of any slice, so the smallest with four chips stands for all.
    tpu = tpu_type(plan.device.type or "")
    topology = f"{tpu.family}:{tpu.traits.topologies[4 * tpu.traits.per_chip]}"
    return tpu_fit.judged(plan, lambda trial: _result(trial, topology, config, progress))


def _result(plan: Plan, topology: str, config: JobConfig, progress: Progress) -> compile_cache.CompileResult:
    def decide() -> tuple[compile_cache.CompileResult, bool]:
        python = environment.tpu_python(progress)
        progress.say(f"compiling batch.size={plan.batch_size} for a {plan.device.type}")
        result = _compile(plan, topology, python)
        return result, tpu_fit.is_about_the_step(result)

    cache = storage.local_cache(cache_dir(config))
    return compile_cache.remembered(plan, (topology, environment.pins()), cache, decide)


def _compile(plan: Plan, topology: str, python: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, environment.variables() as variables:
        folder = Path(scratch)
        (folder / "plan.json").write_text(plan.model_dump_json())
        for stage, arguments in (("lower_stage", [scratch]), ("compile_stage", [scratch, topology])):
            command = [*module_command(f"runner.preflight.tensorflow.offline.{stage}", python), *arguments]
            process = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
            if process.returncode:
                message = f"the TPU compiler ended with code {process.returncode}"
                fix = "if it ran out of memory, try a smaller batch.size"
                raise refusal("compile-environment", message, fix, process.stderr.splitlines()[-5:])
            if (folder / "error.json").exists():
                result = dict(local_files.read_json(folder / "error.json"))
                if "findings" in result:
                    raise JobError(_in_tpu_environment(Finding(**fields), python) for fields in result["findings"])
                return result
        return dict(local_files.read_json(folder / "memory.json"))


def _in_tpu_environment(finding: Finding, python: str) -> Finding:
    if "ModuleNotFoundError" not in finding.message:
        return finding
    fix = f"install it for the TPU compiler too: {python} -m pip install …"
    return Finding(finding.code, "error", finding.message, fix)
