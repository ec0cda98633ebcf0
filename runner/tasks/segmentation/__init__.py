"""`task=segmentation`: one class for each pixel."""

from runner.data.labels.formats.rasters import Masks
from runner.tasks.segmentation.evaluator import MaskEvaluator
from runner.tasks.segmentation.objective import MaskObjective
from runner.tasks.segmentation.targets import MASK, MaskTargets
from runner.tasks.segmentation.writer import MaskWriter
from runner.tasks.task import Parts, Task


def parts(targets: MaskTargets) -> dict[str, Parts]:
    objective = MaskObjective(len(targets.classes), targets.class_weights, targets.weights_dice_by_class)
    evaluator = MaskEvaluator(
        targets.classes, targets.labels.counts, with_iou=True, first_foreground=int(targets.has_background)
    )
    return {MASK: Parts(objective, evaluator, MaskWriter(targets.labels))}


TASK = Task(
    name="segmentation",
    target_format=Masks(),
    targets=MaskTargets,
    parts=parts,
    head="one logit per class and pixel",
    model="unet",
    losses=MaskObjective.losses,
    default_losses=("cross_entropy", "dice"),
    metrics=dict.fromkeys(
        ("miou", "foreground_dice", "foreground_iou", "dice", "accuracy", "f1", "precision", "recall"), "max"
    ),
    class_metric="iou",
    augment={"flip": "both", "turns": True, "brightness": 0.1, "contrast": 0.1},
    own_keys=(
        "data.classes",
        "data.ignore",
        "data.threshold",
        "data.nearest_class",
        "data.favor_rare",
        "data.mask_band",
        "data.label_field",
        "data.unlabelled",
        "train.class_weights",
    ),
)
