"""A vision transformer's dimensions, from the `config.json` of transformers or timm."""

import math
import re
from typing import Any, Literal, NamedTuple

from runner.plan.encoder_spec import EncoderSpec
from runner.plan.sections import Model

STEM = "stem"
SECOND_STEM = "second_stem"  # for a second set of bands
_FINEST_STRIDE = 8
_COARSEST_STRIDE = 32
_TIMM_NAME = re.compile(r"vit_(tiny|small|base|large)_patch(\d+)_(224|384)")
# Width, blocks and heads.
_TIMM_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}


class TransformerConfig(NamedTuple):
    family: Literal["vit", "dinov2"]
    source: Literal["timm", "transformers"]
    width: int
    blocks: int
    heads: int
    patch: int
    mlp_width: int
    epsilon: float
    registers: int = 0  # tokens without a place, after the class token (Darcet et al., 2023)
    is_gated: bool = False  # the MLP is a SwiGLU
    antialiases: bool = False  # where its source resizes the position embedding

    def spec(self) -> EncoderSpec:
        # Decoders double the resolution at each level, so patches are resampled to a power of two.
        stride = 2 ** round(math.log2(self.patch))
        stride = min(max(stride, _FINEST_STRIDE), _COARSEST_STRIDE)
        spec = EncoderSpec(family=self.family, strides=(stride,), token_width=self.width, stem=STEM)
        if self.family == "vit":  # unless its files say otherwise
            return spec.replace(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
        return spec


def blocks_read(blocks: int, model: Model) -> list[int]:
    """Those whose tokens the rest of the network gets, counted from 1. A short encoder repeats its first."""
    if model.reads_middle:
        return [max(blocks // 2, 1), blocks]
    return [max(block, 1) for block in range(blocks - model.class_tokens + 1, blocks + 1)]


def read_transformer_config(published: dict[str, Any]) -> TransformerConfig | None:
    if published.get("model_type") in ("vit", "dinov2", "dinov2_with_registers"):
        config = _from_transformers(published)
    elif name := _TIMM_NAME.fullmatch(str(published.get("architecture"))):
        config = _from_timm(published, name[1], int(name[2]))
    else:
        return None
    if min(config.width, config.heads, config.patch) < 1 or config.width % config.heads:
        raise ValueError(f"it has a width of {config.width}, {config.heads} heads and patches of {config.patch}")
    return config


def _from_transformers(published: dict[str, Any]) -> TransformerConfig:
    if published.get("hidden_act", "gelu") != "gelu":
        raise ValueError(f"its activation is {published['hidden_act']}, not gelu")
    width = published["hidden_size"]
    is_dinov2 = published["model_type"] != "vit"
    has_registers = published["model_type"] == "dinov2_with_registers"
    is_gated = published.get("use_swiglu_ffn", False)
    if is_dinov2:
        mlp_width = int(width * published.get("mlp_ratio", 4))
    else:
        mlp_width = published["intermediate_size"]
    if is_gated:  # three matrices then hold about as many weights as two did
        mlp_width = 8 * math.ceil(int(mlp_width * 2 / 3) / 8)
    return TransformerConfig(
        family="dinov2" if is_dinov2 else "vit",
        source="transformers",
        width=width,
        blocks=published["num_hidden_layers"],
        heads=published["num_attention_heads"],
        patch=published["patch_size"],
        mlp_width=mlp_width,
        epsilon=published["layer_norm_eps"],
        registers=published["num_register_tokens"] if has_registers else 0,
        is_gated=is_gated,
        antialiases=has_registers,
    )


def _from_timm(published: dict[str, Any], size: str, patch: int) -> TransformerConfig:
    if published.get("global_pool", "token") != "token":
        raise ValueError("it normalises its tokens only after pooling them")
    changes = published.get("model_args", {})
    supported = {"embed_dim", "depth", "num_heads", "img_size", "num_classes", "drop_rate", "drop_path_rate"}
    if unknown := changes.keys() - supported:
        raise ValueError(f"its model_args set {', '.join(sorted(unknown))}")
    width, blocks, heads = _TIMM_SIZES[size]
    width = changes.get("embed_dim", width)
    return TransformerConfig(
        family="vit",
        source="timm",
        width=width,
        blocks=changes.get("depth", blocks),
        heads=changes.get("num_heads", heads),
        patch=patch,
        mlp_width=4 * width,
        epsilon=1e-6,
        antialiases=True,
    )
