"""The two ways in which a run's plan can differ from its job's: by a time budget, and by having started earlier."""

from runner.config.schema import JobConfig
from runner.findings import refusal
from runner.plan import recipe
from runner.plan.schema import Plan

_FEWEST_EPOCHS = 5  # so that there are weights to choose among
_MOST_VALIDATING = 0.1  # of the budget
_SAVED_BY_FREEZING = 0.5  # of a step, as the encoder has no backward pass
_MOST_STEPS = 2**31 - 1
_ABOUT_THE_DEVICE = ("device", "engine", "replicas", "layout", "precision", "preprocess", "attention")


def within_budget(plan: Plan, config: JobConfig, step_seconds: float, validation_seconds: float) -> Plan:
    """Turns `train.minutes` into steps, once. The plan keeps them, so the run resumes exactly on any machine."""
    budget = 60 * (config.train.minutes or 0)
    epochs, steps = _length(plan, config, budget, step_seconds, validation_seconds)
    if plan.model.freeze_epochs < epochs or config.model.freeze_epochs == "auto":
        saved = _frozen_epochs(plan, config, epochs, steps) * steps * step_seconds * _SAVED_BY_FREEZING
        epochs, steps = _length(plan, config, budget + saved, step_seconds, validation_seconds)

    samples = plan.samples_per_epoch
    reasons = plan.reasons | {"epochs": f"train.minutes={config.train.minutes:g} at {step_seconds:.3g} s a step"}
    if steps != plan.steps_per_epoch:
        samples = steps * plan.batch_size
        reasons["steps_per_epoch"] = "fits train.minutes"
    warmup = recipe.warmup(epochs * steps) if config.optimizer.warmup == "auto" else plan.optimizer.warmup
    model = plan.model.replace(freeze_epochs=_frozen_epochs(plan, config, epochs, steps))
    return plan.replace(
        model=model,
        epochs=epochs,
        steps_per_epoch=steps,
        samples_per_epoch=samples,
        minutes_per_epoch=budget / 60 / epochs,
        optimizer=plan.optimizer.replace(warmup=warmup),
        reasons=reasons,
    )


def _length(
    plan: Plan, config: JobConfig, budget: float, step_seconds: float, validation_seconds: float
) -> tuple[int, int]:
    """The epochs, and the steps of each."""
    steps = plan.steps_per_epoch
    epochs = max(1, round(budget / (steps * step_seconds + validation_seconds)))
    if epochs < _FEWEST_EPOCHS and config.train.steps_per_epoch == "auto":
        affordable_validations = int(_MOST_VALIDATING * budget / max(validation_seconds, 1e-9))
        epochs = max(1, min(_FEWEST_EPOCHS, affordable_validations))
        steps = max(1, int((budget / epochs - validation_seconds) / step_seconds))
    return min(epochs, _MOST_STEPS // steps), steps


def _frozen_epochs(plan: Plan, config: JobConfig, epochs: int, steps: int) -> int:
    if config.model.freeze_epochs == "auto" and plan.model.freeze_epochs:
        return recipe.settling_epochs(epochs, steps)
    return plan.model.freeze_epochs


def resumed(stored: Plan, now: Plan, config: JobConfig) -> Plan:
    """The stored plan, so that later changes to `auto` never alter a run.

    `now` gives what may differ between starts: the device, the length, and where the user's code and encoder lie.
    """
    together = 2 if stored.augment.mixes else 1  # a sample and its partner
    if stored.batch_size % (together * now.replicas * stored.accumulate):
        message = f"this run has batches of {stored.batch_size}, which {now.replicas} replicas cannot share"
        raise refusal("batch-divisible", message, f"resume it on {stored.replicas} replicas, or add --fresh")
    stream = stored.stream
    if now.device.has_remote_hosts:
        if stored.augment.area < 1:
            message = "this run crops photos while it decodes them, which the hosts of a TensorFlow pod slice cannot"
            raise refusal("augment", message, "set device.engine=jax, or add --fresh")
        stream = None

    goal = stored.objective.replace(metrics=now.objective.metrics)
    if config.train.loss != "auto":
        goal = goal.replace(losses=now.objective.losses)

    model = stored.model.replace(builder=now.model.builder)
    if config.model.encoder != "auto" or now.model.encoder == model.encoder or config.train.init_from:
        model = model.replace(
            encoder=now.model.encoder,
            encoder_folder=now.model.encoder_folder,
            # Release 0.2.0 stored none, and the cache of tokens needs one.
            encoder_config_digest=model.encoder_config_digest or now.model.encoder_config_digest,
        )

    steps = zip(stored.transforms, now.transforms, strict=True)
    transforms = tuple(old.model_copy(update={"name": new.name}) for old, new in steps)
    return stored.replace(
        device=now.device,
        stream=stream,
        epochs=_epochs(stored, now, config),
        model=model,
        objective=goal,
        transforms=transforms,
        callbacks=now.callbacks,
        reasons=stored.reasons | {key: now.reasons[key] for key in _ABOUT_THE_DEVICE},
    )


def _epochs(stored: Plan, now: Plan, config: JobConfig) -> int:
    if config.train.minutes and stored.minutes_per_epoch:
        return max(1, round(config.train.minutes / stored.minutes_per_epoch))
    return stored.epochs if config.train.epochs == "auto" else now.epochs
