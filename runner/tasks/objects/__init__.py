"""`task=instances` and `task=detection`: a class and a box for each object, and for the first also its pixels.

Both are one dense problem. `maps.py` gives each pixel its object, and `decoding.py` finds the objects again.
"""

from dataclasses import replace

from runner.data.labels.formats.objects import Boxes, Outlines
from runner.tasks.objects.evaluator import ObjectEvaluator
from runner.tasks.objects.objective import ObjectObjective
from runner.tasks.objects.targets import OBJECTS, BoxTargets, ObjectTargets
from runner.tasks.objects.writer import ObjectWriter
from runner.tasks.task import Parts, Task


def parts(targets: ObjectTargets) -> dict[str, Parts]:
    objective = ObjectObjective(len(targets.classes), targets.sizes.typical * targets.zoom)
    evaluator = ObjectEvaluator(targets.classes, targets.thresholds, targets.has_masks)
    writer = ObjectWriter(targets.classes, targets.category_ids, targets.thresholds, targets.has_masks)
    return {OBJECTS: Parts(objective, evaluator, writer)}


INSTANCES = Task(
    name="instances",
    target_format=Outlines(),
    targets=ObjectTargets,
    parts=parts,
    head="a score, box and class per pixel",
    model="unet",
    losses=ObjectObjective.losses,
    default_losses=ObjectObjective.losses,
    metrics=dict.fromkeys(("ap", "ap50", "f1", "jaccard", "precision", "recall"), "max") | {"count_error": "min"},
    class_metric="ap",
    augment={"flip": "both", "turns": True, "brightness": 0.1, "contrast": 0.1},
    own_keys=(
        "data.classes",
        "data.ignore",
        "data.threshold",
        "data.favor_rare",
        "data.mask_band",
        "data.label_field",
        "data.zoom",
    ),
)
DETECTION = replace(INSTANCES, name="detection", target_format=Boxes(), targets=BoxTargets)
