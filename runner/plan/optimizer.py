"""The optimizer's settings."""

from runner.config.schema import JobConfig
from runner.models import FAMILIES
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Model, Optimizer

_LAYER_DECAY = 0.8


def plan_optimizer(config: JobConfig, recipe: Recipe, model: Model, total_steps: int, reasons: Reasons) -> Optimizer:
    optimizer = config.optimizer
    usual = "usual for fine-tuning" if recipe.is_pretrained and not recipe.stores_tokens else "usual for new layers"
    reasons["optimizer"] = usual if optimizer.lr == "auto" else "declared"

    declared = {name: value for name, value in optimizer.model_dump().items() if value != "auto"}
    settings = recipe.optimizer(optimizer.kind, total_steps) | declared
    if optimizer.layer_decay == "auto" and optimizer.encoder_lr == "auto" and recipe.tunes_transformer:
        settings["layer_decay"] = _LAYER_DECAY
    share = FAMILIES[model.encoder_spec.family].rate_share if model.encoder_spec else 1
    if model.fine_tune and share != 1 and recipe.is_pretrained and optimizer.layer_decay in ("auto", 1):
        settings.setdefault("encoder_lr", share * settings["lr"])
    if optimizer.lr == "auto" and "encoder_lr" in settings and not config.train.init_from:
        settings["lr"] *= recipe.new_layers_factor()
    return Optimizer.model_validate(settings | {"ema": config.train.ema})
