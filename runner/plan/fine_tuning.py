"""Whether the encoder trains, and from when."""

import math

from runner.config.schema import JobConfig
from runner.plan.batching import Batching
from runner.plan.evidence import Evidence
from runner.plan.recipe import Recipe, settling_epochs
from runner.plan.sections import Device
from runner.plan.summary import DataSummary
from runner.tasks import task_named

# With fewer labels, a transformer that trains learns them by heart.
_FEWEST_FOR_A_CLASS = 10
_FEWEST_MASKS = 5
_PIXELS_OF_A_MASK = 512**2  # a larger one counts as several


def fine_tunes(config: JobConfig, evidence: Evidence, device: Device) -> bool:
    if config.model.fine_tune != "auto":
        return config.model.fine_tune
    encoder = evidence.encoder
    if not (encoder and encoder.spec.gives_tokens and config.model.pretrained) or keys_of_fine_tuning(config):
        return True
    return device.kind != "cpu" and not has_few_labels(evidence.data)


def has_few_labels(data: DataSummary) -> bool:
    sizes = data.sizes_by_split["train"]
    if task_named(data.task).dense:
        return sum(count * max(1, math.prod(size) / _PIXELS_OF_A_MASK) for size, count in sizes) < _FEWEST_MASKS
    classes = len(data.targets.classes or ()) if data.targets else 0
    return sum(count for _, count in sizes) < _FEWEST_FOR_A_CLASS * max(1, classes)


def keys_of_fine_tuning(config: JobConfig) -> list[str]:
    """Those that the job sets, and that only matter to an encoder that trains."""
    are_set = {
        "model.freeze_epochs": config.model.freeze_epochs not in ("auto", 0),
        "model.drop_path": bool(config.model.drop_path),
        "optimizer.encoder_lr": config.optimizer.encoder_lr != "auto",
        "optimizer.layer_decay": config.optimizer.layer_decay not in ("auto", 1),
    }
    return [key for key, is_set in are_set.items() if is_set]


def freeze_epochs(config: JobConfig, recipe: Recipe, batching: Batching) -> int:
    """The layers of a run that this one starts from have settled already."""
    if config.model.freeze_epochs != "auto":
        return config.model.freeze_epochs
    if not recipe.tunes_transformer or config.train.init_from:
        return 0
    return settling_epochs(batching.epochs, batching.steps_per_epoch)
