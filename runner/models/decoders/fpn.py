"""Semantic FPN (Kirillov et al., 2019), which here goes up to half the input's resolution."""

from keras import layers

from runner.models import blocks
from runner.models.decoders.pyramid import encode
from runner.plan.sections import Model


def build(inputs: blocks.Tensor, outputs: int, model: Model, tokens: blocks.Tensor | None = None) -> blocks.Tensor:
    *finer, coarsest = encode(inputs, model, tokens)[1:]
    pyramid_width = 4 * model.filters
    head_width = 2 * model.filters
    level = layers.Conv2D(pyramid_width, 1, name="top_lateral")(coarsest)
    merged = blocks.convolve(level, head_width, model, "top")
    for number, feature in reversed(list(enumerate(finer, 1))):
        name = f"pyramid{number}"
        above = blocks.upsample(level, pyramid_width, model, name)
        level = layers.Add()([above, layers.Conv2D(pyramid_width, 1, name=f"{name}_lateral")(feature)])
        above = blocks.upsample(merged, head_width, model, f"{name}_merged")
        merged = layers.Add()([above, blocks.convolve(level, head_width, model, name)])
    x = blocks.convolve(merged, head_width, model, "merged")
    x = blocks.dropout(x, model)
    return blocks.bilinear(blocks.pixel_head(x, outputs, model))
