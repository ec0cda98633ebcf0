"""U-Net (Ronneberger et al., 2015)."""

from keras import layers

from runner.models import blocks
from runner.models.decoders.pyramid import encode
from runner.plan.sections import Model


def build(inputs: blocks.Tensor, outputs: int, model: Model, tokens: blocks.Tensor | None = None) -> blocks.Tensor:
    *skips, x = encode(inputs, model, tokens)
    x = blocks.dropout(x, model)
    for level, skip in reversed(list(enumerate(skips))):
        filters = blocks.width(model, level)
        name = f"decoder{level}"
        x = layers.Concatenate(axis=blocks.channel_axis())([blocks.upsample(x, filters, model, name), skip])
        x = blocks.convolve(x, filters, model, name, times=2)
    return blocks.pixel_head(x, outputs, model)
