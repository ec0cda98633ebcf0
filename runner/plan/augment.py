"""The augmentation: what the task allows, less what the data shows to matter."""

from runner.config.schema import JobConfig
from runner.findings import Findings
from runner.grid import size_text
from runner.plan import stream
from runner.plan.image_recipe import are_large
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Augment, Geometry
from runner.plan.summary import DataSummary
from runner.tasks import task_named


def plan_augment(
    config: JobConfig,
    recipe: Recipe,
    data: DataSummary,
    geometry: Geometry,
    reasons: Reasons,
    findings: Findings,
) -> Augment:
    task = task_named(config.task)
    orientation = data.orientation
    size = geometry.trained_size
    declared = {name: value for name, value in config.augment.model_dump().items() if value != "auto"}
    if isinstance(declared.get("flip"), bool):
        declared["flip"] = "horizontal" if declared["flip"] else "none"
    usual: dict[str, object] = {}
    reason = "declared"
    if config.augment.kind == "auto":
        usual, reason = recipe.augment(config.task, task.augment, orientation)

    obstacle = stream.why_not_encoded(data, geometry, recipe)
    if declared.get("area", 1) < 1 and obstacle:
        message = f"augment.area crops photos while they are decoded, which cannot be, as {obstacle}"
        findings.error("augment", message, "remove it with ~augment.area; augment.crop crops any image")
    is_long_run = recipe.preset != "quick" or stream.record_bytes(data, geometry) > stream.LARGE
    if obstacle or not (is_long_run and are_large(data.every_size)) or geometry.fit == "none":
        usual.pop("area", None)
    if (usual | declared).get("area", 1) != 1:  # those crops shift and zoom already
        usual.pop("shift", None)
        usual.pop("scale", None)

    if config.augment.randaugment and "augment.randaugment" in task.own_keys:
        _check_randaugment(data, geometry, findings)
    if config.augment.asks_for("randaugment", "mixup", "cutmix"):
        # A job with these follows a published recipe, to which nothing is added but the crops.
        usual = {name: value for name, value in usual.items() if name in ("area", "shift")}

    if task.finds_objects and (bending := [f"augment.{name}" for name in ("rotate", "elastic") if declared.get(name)]):
        message = f"after {' or '.join(bending)}, a box no longer fits its object"
        findings.error("augment", message, f"remove it with ~{bending[0]}; flips, quarter turns and zoom keep it exact")

    if size[-2] != size[-1]:
        usual["turns"] = False
        if declared.get("turns"):
            message = f"a quarter turn of a {size_text(size)} input has another shape"
            findings.error("augment", message, "set augment.turns=false")
    turns_upside_down = declared.get("turns") or declared.get("flip") in ("vertical", "both")
    if orientation.up_matters and turns_upside_down:
        message = "the job trains on images upside down, and in this data the top differs from the bottom"
        findings.warn("augment", message, "set augment.flip=auto augment.turns=auto")

    reasons["augment"] = "declared" if config.augment.model_fields_set - {"kind"} else reason
    return Augment.model_validate(usual | declared)


def _check_randaugment(data: DataSummary, geometry: Geometry, findings: Findings) -> None:
    fix = "remove it with ~augment.randaugment; brightness, contrast, color, rotate and shift suit any image"
    if not data.are_plain_photos:
        message = "augment.randaugment needs 8-bit grey or colour pictures, with all their colours and no gaps"
        findings.error("augment", message, fix)
    elif geometry.fit in ("pad", "letterbox"):
        findings.error("augment", "augment.randaugment cannot change padded images", f"set data.fit=resize; or {fix}")
