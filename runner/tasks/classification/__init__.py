"""`task=classification`: one class for each image."""

from runner.data.labels.formats.one_label import OneLabel
from runner.tasks.classification.evaluator import LabelEvaluator
from runner.tasks.classification.objective import LabelObjective
from runner.tasks.classification.targets import LABEL, LabelTargets
from runner.tasks.classification.writer import LabelWriter
from runner.tasks.task import KEYS_FOR_LABELS, Parts, Task


def parts(targets: LabelTargets) -> dict[str, Parts]:
    objective = LabelObjective(len(targets.classes), targets.class_weights)
    evaluator = LabelEvaluator(targets.classes, targets.labels.counts, with_iou=False)
    return {LABEL: Parts(objective, evaluator, LabelWriter(targets.classes))}


TASK = Task(
    name="classification",
    target_format=OneLabel(),
    targets=LabelTargets,
    parts=parts,
    head="one logit per class",
    model="cnn",
    losses=LabelObjective.losses,
    default_losses=("cross_entropy",),
    metrics=dict.fromkeys(("accuracy", "f1", "precision", "recall", "auc", "top5"), "max"),
    raw_metrics=("top5",),
    class_metric="f1",
    # No flips: they turn a "b" into a "d".
    augment={"area": 0.35, "shift": 0.08, "brightness": 0.1, "contrast": 0.1},
    own_keys=("data.classes", "data.favor_rare", "train.class_weights", *KEYS_FOR_LABELS),
)
