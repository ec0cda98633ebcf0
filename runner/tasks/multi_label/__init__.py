"""`task=multi_label`: any number of classes for each image."""

from runner.data.labels.formats.several_labels import SeveralLabels
from runner.tasks.multi_label.evaluator import LabelSetEvaluator
from runner.tasks.multi_label.objective import LabelSetObjective
from runner.tasks.multi_label.targets import LABELS, LabelSetTargets
from runner.tasks.multi_label.writer import LabelSetWriter
from runner.tasks.task import KEYS_FOR_LABELS, Parts, Task


def parts(targets: LabelSetTargets) -> dict[str, Parts]:
    objective = LabelSetObjective(targets.class_weights)
    evaluator = LabelSetEvaluator(targets.classes, targets.thresholds, targets.shares)
    return {LABELS: Parts(objective, evaluator, LabelSetWriter(targets.classes, targets.thresholds))}


TASK = Task(
    name="multi_label",
    target_format=SeveralLabels(),
    targets=LabelSetTargets,
    parts=parts,
    head="one independent logit per class",
    model="cnn",
    losses=LabelSetObjective.losses,
    default_losses=("cross_entropy",),
    # `map` needs no thresholds, which are chosen only once the weights stand.
    metrics=dict.fromkeys(("map", "f1", "precision", "recall", "auc"), "max"),
    class_metric="f1",
    augment={"shift": 0.08, "brightness": 0.1, "contrast": 0.1},
    own_keys=("data.classes", "data.columns.separator", "train.class_weights", *KEYS_FOR_LABELS),
)
