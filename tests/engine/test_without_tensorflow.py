"""Models, losses and the update rule belong to no framework."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from runner.models import MODELS
from runner.tasks import TASKS
from tests.encoders import write_dinov2
from tests.objects.scenes import write_coco, write_numbered
from tests.support import TINY, quick, write_classes, write_pairs
from tests.tasks import tables

DISCS = {"size": (16, 16), "count": 2, "radius": (2, 4)}
SCRIPT = """
import json, pathlib, sys

class NoTensorFlow:
    def find_spec(self, name, *_):
        if name == "tensorflow":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoTensorFlow())
import numpy as np
from runner.engine.loop import Loop
from runner.engine.update import UpdateRule
from runner.engine.variables import Variables
from runner.models.network import build_network
from runner.plan.schema import Plan

for file in sorted(pathlib.Path().glob("plan-*.json")):
    plan = Plan.model_validate(json.loads(file.read_text()))
    network, field = build_network(plan, None)[0], plan.example.targets[plan.example.main]
    outputs = network(np.ones((2, *plan.input_shape), "float32"))
    targets = np.full((2, *field.shape(plan.geometry.size)), field.filler, field.dtype)
    for name in plan.definition.losses:
        values = plan.main.objective.loss(name, {})(targets, outputs, np.ones(outputs.shape[:-1], "float32"))
        assert values.shape == outputs.shape[:-1] and np.isfinite(values).all()
        print(plan.task, plan.model.kind, name)

update = UpdateRule(plan, Variables(network))
state = update.initial_state()
sums = {"gradient": np.ones_like(state["weights"]), "buffers": state["buffers"], "loss": 1.0, "weight": 1.0}
assert (update(state, sums, False)[0]["weights"] < state["weights"]).all()
"""


@pytest.mark.slow
def test_every_built_in_model_and_loss_is_built_in_a_process_that_cannot_import_frameworks():
    data = {
        "segmentation": write_pairs(size=(8, 8)),
        "classification": write_classes(size=(8, 8)),
        "multi_label": [tables.write_flags()],
        "regression": tables.write_numbers(name="numbers/t.csv"),
        "image_to_image": ["data.images=images", "data.targets=images"],
        "instances": write_numbered("numbered", **DISCS),
        "detection": write_coco("boxes", **DISCS),
    }
    expected = set()
    for name, task in TASKS.items():
        for kind in (kind for kind, traits in MODELS.items() if traits.dense == task.dense):
            model = [write_dinov2(), "model.filters=4", "data.size=16"] if kind == "hybrid" else TINY
            plan = quick(f"task={name}", f"model={kind}", *data[name], *model).plan
            Path(f"plan-{name}-{kind}.json").write_text(plan.model_dump_json())
            expected |= {f"{name} {kind} {loss}" for loss in task.losses}
    on_jax = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=on_jax, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.splitlines()) == expected
