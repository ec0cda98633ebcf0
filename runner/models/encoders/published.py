"""Finds a published encoder's files, and reads what the plan needs of them. It needs no Keras."""

import json
import os
from pathlib import Path
from typing import Any

from runner.config.schema import JobConfig
from runner.config.validate import cache_dir
from runner.findings import cause, refusal
from runner.models.encoders.known_configs import known_config
from runner.models.encoders.resnet_config import ResNetConfig, read_resnet_config
from runner.models.encoders.transformer_config import TransformerConfig, read_transformer_config
from runner.plan.encoder import FROM_SCRATCH, Pretrained
from runner.plan.encoder_spec import EncoderSpec
from runner.plan.sections import Model
from runner.support import hub, storage
from runner.support.environment import default_cache_dir

Architecture = ResNetConfig | TransformerConfig
# Each takes the content of config.json. It gives None for another architecture, and raises ValueError for a variant
# that cannot be built.
_READERS = (read_resnet_config, read_transformer_config)
_OTHER_ENCODER = "set model.encoder=dinov2_small, or use it in your own model.builder"


def find_encoder(name: str, config: JobConfig) -> Pretrained:
    """Downloads it if need be."""
    address = hub.address_of(name)
    if not config.model.pretrained:
        return _without_weights(address)
    try:
        folder = hub.fetch(address, config.cache.encoders, storage.local_cache(cache_dir(config)))
    except hub.Unavailable as error:
        if config.model.encoder == "auto":
            message = f"the pretrained encoder {name} cannot be downloaded: {error}"
            fix = (
                "check once with a network and a writable HF_HOME, or name a folder with a copy in cache.encoders; "
                f"{FROM_SCRATCH}, which with a few hundred images can cost a third to half of the score"
            )
        else:
            message = f"model.encoder={name} cannot be loaded: {error}"
            fix = (
                f"check the name and the network, or copy its files to FOLDER/{hub.folder_name(address)} "
                f"and set cache.encoders=FOLDER; {FROM_SCRATCH}"
            )
        raise refusal("encoder", message, fix) from error
    spec = _read_spec(folder, address)
    return Pretrained(address, folder, hub.weights_digest(folder), hub.config_digest(folder), spec)


def _without_weights(address: str) -> Pretrained:
    published = _read_json(Path(address, "config.json")) if os.path.isdir(address) else known_config(address)
    if published is None:
        message = f"the layers of model.encoder={address} are not known without its files"
        raise refusal("encoder", message, "name one such as resnet50 or vit_small, or a folder with its config.json")
    published.pop("id2label", None)  # a thousand names, which the plan has no use for
    published.pop("label2id", None)
    return Pretrained(address, None, None, None, architecture_of(published, address).spec(), published)


def read_architecture(folder: str, address: str) -> Architecture:
    return architecture_of(_read_json(Path(folder, "config.json")), address)


def architecture_of(published: dict[str, Any], address: str) -> Architecture:
    """From the content of a config.json."""
    kind = published.get("architecture") or published.get("model_type") or published.get("class_name")
    for read in _READERS:
        try:
            architecture = read(published)
        except KeyError as error:
            message = f"the config.json of model.encoder={address} has no {error}"
            raise refusal("encoder", message, "download it again") from error
        except (ValueError, TypeError) as error:
            message = f"model.encoder={address} is a {kind} that cannot be built: {error}"
            raise refusal("encoder", message, _OTHER_ENCODER) from error
        if architecture:
            return architecture
    if kind:
        what = f"is a {kind}"
    else:
        what = "has no config.json that names its architecture"
    message = f"model.encoder={address} {what}, and only ResNets, plain ViTs and DINOv2 can be adapted"
    raise refusal("encoder", message, _OTHER_ENCODER)


def _read_spec(folder: str, address: str) -> EncoderSpec:
    fields = read_architecture(folder, address).spec().model_dump()
    of_timm = _read_json(Path(folder, "config.json")).get("pretrained_cfg", {})
    of_transformers = _read_json(Path(folder, "preprocessor_config.json"))
    for name in ("mean", "std"):
        fields[name] = of_timm.get(name) or of_transformers.get(f"image_{name}") or fields[name]
    try:
        return EncoderSpec.model_validate(fields)
    except ValueError as error:
        message = f"model.encoder={address} gives no mean and deviation of red, green and blue: {cause(error)}"
        raise refusal("encoder", message, _OTHER_ENCODER) from error


def _read_json(file: Path) -> dict[str, Any]:
    """Empty if it is missing, or holds no mapping."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def folder_of(model: Model) -> str:
    """Where this machine has a plan's encoder.

    A run on a transformer must get the files that it began with. Checkpoints hold neither its number of heads nor
    its layer scales, and on stored tokens none of its weights.
    """
    folder = model.encoder_folder
    if not (folder and os.path.isdir(folder)):
        try:
            folder = hub.fetch(model.encoder or "", None, Path(default_cache_dir()))
        except hub.Unavailable as error:
            message = f"this run's encoder, {model.encoder}, cannot be loaded: {error}"
            raise refusal("encoder", message, "connect to a network, or set cache.encoders to a copy") from error
    if model.has_tokens and not _is_as_planned(folder, model):
        message = f"{folder} has other weights, or another config.json, than this run began with"
        raise refusal("encoder", message, "set cache.encoders to a copy of those, or add --fresh")
    return folder


def _is_as_planned(folder: str, model: Model) -> bool:
    """A plan of release 0.2.0 has a digest of the weights only."""
    has_same_config = model.encoder_config_digest in (None, hub.config_digest(folder))
    return has_same_config and model.encoder_digest == hub.weights_digest(folder)
