"""Whether a job gets a pretrained encoder, and which one."""

import statistics
from typing import Any, NamedTuple

from runner.config.schema import JobConfig
from runner.plan import recipe
from runner.plan.encoder_spec import EncoderSpec
from runner.plan.image_recipe import ENLARGED_TOKENS
from runner.plan.schema import Reasons
from runner.plan.sections import Device
from runner.plan.summary import DataSummary
from runner.tasks import task_named

FROM_SCRATCH = "to train from scratch, set model.encoder=null"
_SMALLEST_TO_ENLARGE = 24  # pixels a side


class Pretrained(NamedTuple):
    """The chosen encoder, as the check found it on this machine."""

    address: str  # on a hub, or a folder
    folder: str | None  # this and the digests are None with `model.pretrained=false`
    weights_digest: str | None
    config_digest: str | None
    spec: EncoderSpec
    config: dict[str, Any] | None = None  # which then takes the place of its files


def choose_encoder(config: JobConfig, device: Device, data: DataSummary, reasons: Reasons) -> str | None:
    """Its name, as `model.encoder` takes one."""
    if config.model.kind == "custom":
        return None
    if config.model.encoder != "auto":
        reasons["encoder"] = "declared"
        return config.model.encoder
    if not config.model.pretrained:  # which `architecture.model_kind` refuses
        return None
    preset = recipe.preset_for(config.train.preset, device)
    if against := _reason_against(config, data, preset):
        reasons["encoder"] = against
        return None
    reasons["encoder"] = "pretrained features do much better on images of this size"
    if are_small_pictures(config, data):
        reasons["encoder"] = "few small pictures gain from pretrained features"
    return recipe.PRESETS[preset].encoder


def are_small_pictures(config: JobConfig, data: DataSummary) -> bool:
    """Of classes. They are too small for a transformer as they are, but large enough for it to tell what they show."""
    task = task_named(config.task)
    if task.dense or not task.class_metric or config.data.size != "auto" or config.transforms:
        return False
    are_pictures = data.bands is not None and data.bands.dtype.name == "uint8" and len(data.bands.selected) in (1, 3)
    return are_pictures and _SMALLEST_TO_ENLARGE <= _typical_side(data) < recipe.SMALLEST_FOR_ENCODER


def _typical_side(data: DataSummary) -> float:
    return statistics.median(min(size[-2:]) for size in data.every_size)


def _reason_against(config: JobConfig, data: DataSummary, preset: str) -> str | None:
    model = config.model
    if model.kind == "hybrid":
        return None
    if data.has_volumes and model.by_slices is not True:
        return "a model of volumes is trained from scratch, unless model.by_slices is set"
    if model.kind != "auto":
        return f"model={model.kind} is trained from scratch, unless model.encoder names one"
    if are_small_pictures(config, data):
        is_cheap = recipe.affords(preset, len(data.every_size), ENLARGED_TOKENS, recipe.PRESETS[preset].token_width)
        return None if is_cheap else "there are enough of these small images to learn from scratch"
    side = _typical_side(data) if config.data.size == "auto" else min(config.data.size[-2:])
    if side < recipe.SMALLEST_FOR_ENCODER:
        return "the images are too small for one"
    if data.restores:
        return "a picture is restored from its own detail"
    return None
