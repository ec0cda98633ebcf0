"""Runs in the TPU environment: writes one replica's training and evaluation steps as TPU HLO.

Its argument is a folder. It reads plan.json there, and writes train.hlo and evaluate.hlo, or error.json
"""

import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

from runner.engine.tensorflow.backend import batch_spec, state_spec, step_for
from runner.findings import JobError
from runner.plan.schema import Plan
from runner.support.local_files import write_json


def lower(function: Any, specs: Any) -> bytes:
    """Lowering without a device takes flat arguments only."""

    def flat(*tensors: Any) -> Any:
        return tf.nest.flatten(function(*tf.nest.pack_sequence_as(specs, tensors)))

    compiled = tf.function(flat, jit_compile=True, autograph=False)
    compiler_ir = compiled.experimental_get_compiler_ir(*tf.nest.flatten(specs))
    return bytes(compiler_ir(stage="hlo_serialized", platform_name="TPU"))


def write_programs(folder: Path) -> None:
    plan = Plan.model_validate_json((folder / "plan.json").read_bytes())
    step = step_for(plan)
    state = state_spec(step)
    frozen = plan.model.is_frozen_in(plan.model.freeze_epochs)

    def train(state: Any, batch: Any, replica: Any) -> Any:
        # The all-reduce between these two is the only part of the real step that is left out.
        return step.update(state, step.gradients(state, batch, replica, frozen), frozen)

    batch = batch_spec(step, plan.batch_size // plan.replicas)
    (folder / "train.hlo").write_bytes(lower(train, (state, batch, tf.TensorSpec((), tf.int32))))
    batch = batch_spec(step, plan.pass_size // plan.replicas, training=False)
    (folder / "evaluate.hlo").write_bytes(lower(step.evaluate, (step.update.scored(state), batch)))


if __name__ == "__main__":
    try:
        write_programs(Path(sys.argv[1]))
    except JobError as refused:
        write_json(Path(sys.argv[1], "error.json"), {"findings": [finding.as_json() for finding in refused.findings]})
    except Exception as error:  # whatever the user's model makes TensorFlow raise
        write_json(Path(sys.argv[1], "error.json"), {"error": str(error)})
