"""Batch size, steps and run length."""

import math
from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.findings import Findings
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Device
from runner.support.text import counted

MOST_SAMPLES_PER_EPOCH = 50_000_000  # an epoch's order is held in memory, at some 50 bytes for each
_FEWEST_FOR_BATCH_NORM = 2


class Batching(NamedTuple):
    batch_size: int
    drop_remainder: bool
    samples_per_epoch: int
    steps_per_epoch: int
    epochs: int


def plan_batching(
    config: JobConfig, recipe: Recipe, samples: int, pixels: int, reasons: Reasons, findings: Findings
) -> Batching:
    """`samples` is how many model inputs one pass over the training split gives."""
    device = recipe.device
    multiple = device.replicas * config.batch.accumulate
    drop, cause = _drop_remainder(config, device, findings)
    reasons["drop_remainder"] = cause
    typed_steps = config.train.steps_per_epoch
    if config.batch.size == "auto":
        size = _auto_size(config, recipe, multiple, samples, pixels)
        replicas = counted(device.replicas, "replica")
        reasons["batch_size"] = f"suits {counted(samples, 'sample')} of this size on {replicas}"
    else:
        size = config.batch.size
        reasons["batch_size"] = "declared"

    must_fit = drop and typed_steps in ("auto", 0)
    is_too_large = size > samples and must_fit and config.batch.size != "auto"
    if is_too_large:
        message = f"batch.size={size} is larger than the {counted(samples, 'training sample')}, and {cause}"
        if most := samples // multiple * multiple:
            fix = f"set batch.size={most}, the largest multiple of {_sharers(config, device)} that fits"
        else:
            fix = f"set batch.size={multiple} train.steps_per_epoch=1"
        findings.error("steps-zero", message, fix)
    elif size % multiple:
        message = f"batch.size={size} cannot be shared evenly by {_sharers(config, device)}"
        findings.error("batch-divisible", message, _fix_for_uneven_size(size, multiple, samples, must_fit))

    steps = _steps(samples, size, drop)
    per_epoch = steps * size if drop else samples
    rounding = "down" if drop else "up"
    reasons["steps_per_epoch"] = f"{samples:,} ÷ {size}, rounded {rounding}"
    if typed_steps == 0:
        message = "train.steps_per_epoch=0 would train nothing"
        findings.error("steps-zero", message, f"set train.steps_per_epoch=auto, which gives {steps}")
    elif typed_steps != "auto":
        if typed_steps != steps:
            per_epoch = typed_steps * size
        steps = typed_steps
        reasons["steps_per_epoch"] = "declared"

    if per_epoch > MOST_SAMPLES_PER_EPOCH:
        message = f"an epoch of {per_epoch:,} samples is over the limit of {MOST_SAMPLES_PER_EPOCH:,}"
        fix = f"set train.steps_per_epoch={max(1, MOST_SAMPLES_PER_EPOCH // size)} or fewer, and raise train.epochs"
        if samples > MOST_SAMPLES_PER_EPOCH:
            fix = "use fewer samples, or a larger data.size so that there are fewer tiles"
        findings.error("epoch-too-large", message, fix)
    elif per_epoch > samples and not is_too_large:
        findings.note("data-repeats", f"an epoch takes {per_epoch:,} samples from {samples:,}, so the data repeats")

    epochs = config.train.epochs
    reasons["epochs"] = "declared"
    if epochs == "auto":
        epochs = recipe.epochs(steps)
        if config.batch.size == "auto" and typed_steps == "auto":
            usual_size = recipe.batch_size(multiple, samples, pixels)
            if size > usual_size:
                # The batch was raised for batch norm alone, which must not cost the run its updates.
                usual_steps = _steps(samples, usual_size, drop)
                epochs = round(recipe.epochs(usual_steps) * usual_steps / steps)
        reasons["epochs"] = f"{epochs * steps:,} steps, as the preset has it"

    if config.train.minutes and config.train.epochs != "auto":
        findings.error("key-unused", "train.minutes and train.epochs both set the run's length", "remove one of them")
    elif config.train.minutes:
        reasons["epochs"] = "a guess, until the run starts and is timed for train.minutes"
    if epochs * steps >= 2**31:
        findings.error("steps-zero", f"{epochs * steps:,} steps cannot be counted", "set train.epochs=auto")
    return Batching(size, drop, per_epoch, steps, epochs)


def _sharers(config: JobConfig, device: Device) -> str:
    """What a batch is divided among, in words."""
    replicas = counted(device.replicas, "replica")
    if config.batch.accumulate > 1:
        return f"{replicas} × batch.accumulate={config.batch.accumulate}"
    return replicas


def _fix_for_uneven_size(size: int, multiple: int, samples: int, must_fit: bool) -> str:
    below = size // multiple * multiple
    above = below + multiple
    options = [option for option in (above, below) if option and (option <= samples or not must_fit)]
    if not options:
        return "set batch.size=auto"
    if len(options) == 1:
        return f"set batch.size={options[0]}"
    return f"set batch.size={above} ({below} works too)"


def _auto_size(config: JobConfig, recipe: Recipe, multiple: int, samples: int, pixels: int) -> int:
    """Batch norm sees one pass of one replica, so each gets the batch that suits its share of the data alone."""
    size = recipe.batch_size(multiple, samples, pixels)
    if config.augment.asks_for("mixup", "cutmix"):
        size = max(size, 2 * multiple)  # a sample and its partner
    if multiple == 1 or config.model.norm != "batch":
        return size
    alone = recipe.batch_size(1, samples // multiple, pixels)
    return max(size, multiple * max(alone, _FEWEST_FOR_BATCH_NORM))


def _steps(samples: int, size: int, drop: bool) -> int:
    return max(1, samples // size) if drop else math.ceil(samples / size)


def _drop_remainder(config: JobConfig, device: Device, findings: Findings) -> tuple[bool, str]:
    declared = config.batch.drop_remainder
    if device.kind == "tpu":
        if declared is False:
            message = "batch.drop_remainder=false leaves an incomplete last batch, and a TPU takes whole ones only"
            findings.error("drop-remainder", message, "set batch.drop_remainder=true")
        return True, "a TPU drops incomplete batches"
    if declared != "auto":
        if declared:
            return True, "batch.drop_remainder drops incomplete batches"
        return False, "declared"
    if device.jit:
        return True, "incomplete batches are dropped under XLA"
    if device.replicas > 1:
        return True, "incomplete batches are dropped with several replicas"
    return False, "one replica without XLA keeps the last batch"
