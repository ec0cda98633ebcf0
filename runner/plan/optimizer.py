"""The optimizer's settings."""

from runner.config.schema import JobConfig
from runner.models import FAMILIES
from runner.plan.pixel_recipe import PixelRecipe
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Model, Optimizer

_LAYER_DECAY = 0.8
_NEW_DECODER_FACTOR = 3  # which gives it the rate that it has on stored tokens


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
    trains_new_decoder = isinstance(recipe, PixelRecipe) and recipe.tunes_transformer and not config.train.init_from
    if trains_new_decoder and optimizer.lr == "auto" and "encoder_lr" in settings:
        settings["lr"] *= _NEW_DECODER_FACTOR
    return Optimizer.model_validate(settings | {"ema": config.train.ema})
