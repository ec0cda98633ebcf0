"""`task=regression`: one or more numbers for each image."""

from runner.data.labels.formats.measurements import Measurements
from runner.tasks.regression.evaluator import MeasurementEvaluator
from runner.tasks.regression.targets import VALUES, MeasurementTargets
from runner.tasks.regression.writer import MeasurementWriter
from runner.tasks.shared.values import ValueObjective
from runner.tasks.task import Parts, Task


def parts(targets: MeasurementTargets) -> dict[str, Parts]:
    objective = ValueObjective(targets.mean, targets.std, (targets.low, targets.high))
    evaluator = MeasurementEvaluator(targets.names, targets.mean, targets.std)
    return {VALUES: Parts(objective, evaluator, MeasurementWriter(targets.names))}


TASK = Task(
    name="regression",
    target_format=Measurements(),
    targets=MeasurementTargets,
    parts=parts,
    head="one linear value per measurement",
    model="cnn",
    losses=ValueObjective.losses,
    default_losses=("huber",),
    metrics={"mae": "min", "mse": "min", "rmse": "min", "r2": "max"},
    # The number may be a place, an angle, an area or a brightness.
    augment={},
)
