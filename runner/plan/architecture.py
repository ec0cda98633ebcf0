"""The kind of model, the recipe that suits it, and its dimensions."""

import dataclasses
import functools
import math
from collections.abc import Callable

from runner.config.schema import JobConfig
from runner.findings import choose_from, refusal
from runner.grid import Size
from runner.models import MODELS
from runner.plan import band_sets, volumes
from runner.plan.batching import Batching
from runner.plan.encoder import FROM_SCRATCH, Pretrained, are_small_pictures
from runner.plan.evidence import Evidence
from runner.plan.fine_tuning import fine_tunes, freeze_epochs, keys_of_fine_tuning
from runner.plan.image_recipe import ImageRecipe
from runner.plan.inputs import Inputs
from runner.plan.object_recipe import ObjectRecipe
from runner.plan.pixel_recipe import FINE_STRIDE, PixelRecipe
from runner.plan.recipe import Recipe, median_size
from runner.plan.schema import Reasons
from runner.plan.sections import Device, Model
from runner.plan.volume_recipe import VolumeRecipe, VoxelRecipe, WholeVolumeRecipe, levels
from runner.tasks import task_named
from runner.tasks.objects.targets import ObjectTargets

# By family and width: the encoders whose scores were measured in 8 bits.
_SOUND_IN_8_BITS = {("dinov2", 384)}
_FEWEST_MINUTES_TO_LOOK_CLOSER = 5  # the encoder's pass comes on top of train.minutes


def model_kind(config: JobConfig) -> str:
    """The kind of model, checked as far as is possible without data."""
    model = config.model
    task = task_named(config.task)
    kind = task.model if model.kind == "auto" else model.kind
    if kind == "custom":
        if not model.builder:
            raise refusal("model", "model=custom needs a builder", "set model.builder=FILE.py:FUNCTION")
    elif kind not in MODELS:
        raise refusal("config-value", f"model={kind} is not a model", choose_from(kind, [*MODELS, "custom"]))
    elif MODELS[kind].dense != task.dense:
        raise refusal("model", f"model={kind} cannot do task={config.task}", f"set model={task.model}")
    if kind != "custom" and not model.pretrained and not (model.declared_encoder or config.train.init_from):
        message = "model.pretrained=false needs the name of an encoder"
        raise refusal("model", message, "set model.encoder=resnet50 or vit_small; or remove it with ~model.pretrained")
    return kind


def recipe_for(config: JobConfig, preset: str, device: Device, evidence: Evidence) -> Recipe:
    is_dense = task_named(config.task).dense
    encoder = evidence.encoder
    token_stride = 0
    pyramid_levels = 0
    if encoder and encoder.spec.gives_tokens:
        token_stride = encoder.spec.strides[0]
        if is_dense and config.model.depth == math.log2(FINE_STRIDE):
            token_stride = FINE_STRIDE
    elif encoder:
        pyramid_levels = len(encoder.spec.strides)

    is_built_in_from_scratch = not encoder and config.model.kind != "custom" and config.model.depth == "auto"
    is_pretrained = bool((encoder and config.model.pretrained) or config.train.init_from)
    is_tuned = fine_tunes(config, evidence, device)
    recipe = _kind_of_recipe(config, is_dense, evidence)(
        preset=preset,
        device=device,
        is_pretrained=is_pretrained,
        token_stride=token_stride,
        tunes_transformer=bool(token_stride) and is_pretrained and is_tuned,
        band_sets=band_sets.count(config, evidence),
        enlarges=bool(token_stride) and _enlarges(config, evidence),
        pyramid_levels=pyramid_levels,
        restores=evidence.data.restores and is_built_in_from_scratch,
    )
    if isinstance(recipe, ObjectRecipe):
        data = evidence.data
        recipe = recipe.zoomed_for(data.every_size, config.data, data.orientation.up_matters and not data.block)
    # A run that this one starts from may have changed the encoder, so the published one's tokens are not its own.
    if not token_stride or is_tuned or config.train.init_from or not recipe.tokens_can_follow(config.augment):
        return recipe
    return _on_stored_tokens(recipe, config, evidence)


def _kind_of_recipe(config: JobConfig, is_dense: bool, evidence: Evidence) -> Callable[..., Recipe]:
    if evidence.data.has_volumes:
        spacing = evidence.data.spacing or (1.0, 1.0, 1.0)
        by_slices = volumes.by_slices(config)
        if is_dense:
            return functools.partial(VoxelRecipe, spacing=spacing, by_slices=by_slices)
        return functools.partial(WholeVolumeRecipe, spacing=spacing)
    if isinstance(evidence.data.targets, ObjectTargets):
        return functools.partial(ObjectRecipe, objects=evidence.data.targets.sizes)
    return PixelRecipe if is_dense else ImageRecipe


def _enlarges(config: JobConfig, evidence: Evidence) -> bool:
    source = evidence.source
    if source and not source.dense:
        return bool(source.model.enlarged) and not task_named(config.task).dense
    return config.model.pretrained and are_small_pictures(config, evidence.data)


def _on_stored_tokens(recipe: Recipe, config: JobConfig, evidence: Evidence) -> Recipe:
    recipe = dataclasses.replace(recipe, stores_tokens=True)
    encoder = evidence.encoder
    is_left_open = config.data.size == config.data.fit == "auto"
    is_in_a_hurry = config.train.minutes is not None and config.train.minutes < _FEWEST_MINUTES_TO_LOOK_CLOSER
    if not (encoder and is_left_open) or is_in_a_hurry:
        return recipe
    return recipe.looking_closer(evidence.data.every_size, encoder.spec.token_width)


def plan_model(
    config: JobConfig,
    recipe: Recipe,
    evidence: Evidence,
    inputs: Inputs,
    size: Size,
    batching: Batching,
    reasons: Reasons,
) -> Model:
    declared = config.model
    kind = model_kind(config)
    reasons["model"] = "declared"
    if declared.kind == "auto":
        kind = recipe.model_kind(kind)
        reasons["model"] = f"usual for {config.task}, at the preset's size"
    if isinstance(recipe, PixelRecipe) and recipe.token_stride == FINE_STRIDE:
        reasons["model"] += f", with a token for every {FINE_STRIDE} pixels"
    depth = recipe.depth(kind, size)
    _check_suits_encoder(config, kind, recipe, depth)
    filters = recipe.filters(kind, depth) if declared.filters == "auto" else declared.filters
    if declared.depth != "auto":
        depth = declared.depth

    fields = declared.model_dump() | _encoder_fields(evidence.encoder, recipe)
    fields |= {
        "kind": kind,
        "version": _version(kind, evidence),
        "depth": depth,
        "filters": filters,
        "fine_tune": fine_tunes(config, evidence, recipe.device),
        "freeze_epochs": freeze_epochs(config, recipe, batching),
        "stores_tokens": recipe.stores_tokens,
        "encoder_bits": _encoder_bits(config, recipe, evidence.encoder),
        "class_tokens": _class_tokens(recipe, evidence),
        "reads_middle": _reads_middle(recipe, evidence),
        "dilations": _dilations(kind, recipe, evidence),
        "enlarged": recipe.enlarged(size),
        "residual": _is_residual(config, kind, evidence, inputs),
        "sees_pixels": _sees_pixels(config, recipe, evidence, inputs),
    }
    fields |= band_sets.channels(config, recipe, evidence, inputs)
    fields |= _volume_fields(recipe, evidence, kind, size, depth)

    if evidence.source and inputs.is_inherited:
        fields["standardizes"] = recipe.has_tokens and evidence.source.model.standardizes
        fields["may_take_raw_pixels"] = evidence.source.model.may_take_raw_pixels
    else:
        are_bytes = inputs.bands.dtype.name == "uint8" and not inputs.transforms
        fields["standardizes"] = recipe.has_tokens and config.data.normalize in ("unit", "minmax", "none")
        fields["may_take_raw_pixels"] = kind == "custom" and config.data.normalize == "auto" and are_bytes
    return Model.model_validate(fields)


def _volume_fields(recipe: Recipe, evidence: Evidence, kind: str, size: Size, depth: int) -> dict[str, object]:
    if isinstance(recipe, VoxelRecipe) and recipe.by_slices:
        return {"by_slices": True, "residual": False, "rgb": None}
    if not isinstance(recipe, VolumeRecipe) or kind == "custom":
        return {"by_slices": False}
    source = evidence.source
    if source and len(source.model.strides) == depth:  # whose weights fit no others
        return {"by_slices": False, "strides": source.model.strides, "kernels": source.model.kernels}
    spacing = recipe.spacing
    if not recipe.can_tile:  # the volumes are resized
        spacing = tuple(
            step * old / new
            for step, old, new in zip(spacing, median_size(evidence.data.every_size), size, strict=True)
        )
    strides, kernels = levels(size, spacing, depth)
    return {"by_slices": False, "strides": strides, "kernels": kernels, "depth": len(strides)}


def _encoder_bits(config: JobConfig, recipe: Recipe, encoder: Pretrained | None) -> int:
    declared = config.model.encoder_bits
    if not (encoder and recipe.stores_tokens and recipe.device.kind == "cpu"):
        if declared == 8:
            message = "model.encoder_bits=8 needs a frozen transformer that a CPU runs once over the data"
            raise refusal("key-unused", message, "remove it with ~model.encoder_bits")
        return 32
    if declared != "auto":
        return declared
    if recipe.enlarges:  # their class tokens differ too much in 8 bits, so that the exports would score lower
        return 32
    return 8 if (encoder.spec.family, encoder.spec.token_width) in _SOUND_IN_8_BITS else 32


def _class_tokens(recipe: Recipe, evidence: Evidence) -> int:
    """As in DINOv2's linear evaluation. An encoder that trains can put all that is needed into its last."""
    if isinstance(recipe, PixelRecipe) or not evidence.encoder or evidence.encoder.spec.family != "dinov2":
        return 1
    if evidence.source:
        return evidence.source.model.class_tokens
    return 4 if recipe.stores_tokens else 1


def _reads_middle(recipe: Recipe, evidence: Evidence) -> bool:
    """The middle block knows textures and edges that the last has given up for meaning."""
    if not (isinstance(recipe, PixelRecipe) and recipe.has_tokens):
        return False
    source = evidence.source
    return source.model.reads_middle if source and source.dense else True


def _dilations(kind: str, recipe: Recipe, evidence: Evidence) -> tuple[int, ...]:
    if kind != "hybrid":
        return ()
    source = evidence.source
    return source.model.dilations if source and source.model.kind == kind else recipe.dilations()


def _version(kind: str, evidence: Evidence) -> int:
    if evidence.source and evidence.source.model.kind == kind:
        return evidence.source.model.version
    return MODELS[kind].version if kind in MODELS else 1


def _sees_pixels(config: JobConfig, recipe: Recipe, evidence: Evidence, inputs: Inputs) -> bool:
    source = evidence.source
    if source and source.model.has_tokens and source.model.sees_pixels and not source.dense:
        return True  # or its head would be lost
    shapes_layers = config.model.model_dump(include={"filters", "norm"}, exclude_defaults=True)
    if shapes_layers and not config.train.init_from:
        return True
    # The encoder knows classes in a photo. It is blind to other bands, and nearly so to amounts.
    return recipe.needs_pixels(inputs.is_photo and bool(task_named(config.task).class_metric))


def _encoder_fields(encoder: Pretrained | None, recipe: Recipe) -> dict[str, object]:
    if encoder is None:
        return {"encoder": None}
    spec = encoder.spec
    if recipe.has_tokens:
        spec = spec.replace(strides=(recipe.token_stride,))
    return {
        "encoder": encoder.address,
        "encoder_spec": spec,
        "encoder_folder": encoder.folder,
        "encoder_digest": encoder.weights_digest,
        "encoder_config_digest": encoder.config_digest,
        "encoder_config": encoder.config,
    }


def _is_residual(config: JobConfig, kind: str, evidence: Evidence, inputs: Inputs) -> bool:
    """The sum makes sense only if each band of the target has its own band of the input, in the same scale."""
    if evidence.data.targets is None:
        return False
    fields = [(field.kind, field.channels) for field in evidence.data.targets.fields.values()]
    is_standardised = inputs.normalize in ("standard", "imagenet") and not inputs.transforms
    is_possible = fields == [("image", inputs.channels)] and kind != "custom" and is_standardised

    if config.model.residual == "auto":
        return is_possible and evidence.data.restores and list(inputs.bands.selected) == sorted(inputs.bands.selected)
    if config.model.residual and not is_possible:
        message = "model.residual needs target images with the bands of the input, standardised and without transforms"
        raise refusal("model", message, "set model.residual=false")
    return config.model.residual


def _check_suits_encoder(config: JobConfig, kind: str, recipe: Recipe, depth: int) -> None:
    model = config.model
    tuning_keys = keys_of_fine_tuning(config)
    freezes = "model.freeze_epochs" in tuning_keys
    if not recipe.is_pretrained and (freezes or model.fine_tune is False):
        fix = "set model.encoder" if model.pretrained else "set model.pretrained=true"
        key = "freeze_epochs" if freezes else "fine_tune=false"
        raise refusal("model", f"model.{key} would freeze an encoder that knows nothing", fix)
    if not recipe.is_pretrained and config.optimizer.encoder_lr != "auto":
        raise refusal(
            "key-unused", "optimizer.encoder_lr has no effect without a pretrained encoder", "set model.encoder"
        )
    of_blocks = [key for key in tuning_keys if key in ("model.drop_path", "optimizer.layer_decay")]
    if of_blocks and not (recipe.has_tokens or recipe.has_pyramid):
        message = f"{' and '.join(of_blocks)} would act on the blocks of an encoder, and the model has none"
        raise refusal("key-unused", message, "set model.encoder")
    if model.fine_tune is False and tuning_keys:
        message = f"{' and '.join(tuning_keys)} would have no effect with model.fine_tune=false"
        raise refusal("key-unused", message, "set model.fine_tune=true")

    if kind == "hybrid" and not recipe.has_tokens:
        fix = "set model.encoder=dinov2_small, or model=unet"
        raise refusal("model", "model=hybrid needs a transformer's tokens", fix)
    depths = (depth,) if recipe.has_tokens else range(2, recipe.pyramid_levels + 1)
    sets_the_depth = recipe.has_pyramid or (recipe.has_tokens and not recipe.enlarges)
    if sets_the_depth and model.depth not in ("auto", *depths):
        fix = f"set model.depth=auto; {FROM_SCRATCH}"
        raise refusal("model", f"this pretrained encoder has no model.depth={model.depth}", fix)
