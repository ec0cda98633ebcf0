"""A light decoder for a transformer's tokens. The tokens say what, and a branch on the pixels says where.

It has no layer at full resolution but the last, as those take most of a U-Net's time.
"""

import math

from keras import layers

from runner.models import blocks
from runner.plan.sections import Model

_TOKEN_DROPOUT = 0.1
_FROZEN_TOKEN_DROPOUT = 0.5  # those tokens are the same in every epoch, and would be learnt by heart


def build(inputs: blocks.Tensor, outputs: int, model: Model, tokens: blocks.Tensor) -> blocks.Tensor:
    skips = []
    x = inputs
    levels = int(math.log2(model.token_stride)) - 1  # from stride 2 to half that of the tokens
    for level in range(levels):
        times = 2 if level < 2 else 1
        x = blocks.convolve(x, blocks.width(model, level), model, f"pixels{level}", times=times, stride=2)
        skips.append(x)

    x = layers.SpatialDropout2D(_TOKEN_DROPOUT if model.fine_tune else _FROZEN_TOKEN_DROPOUT)(tokens)
    x = blocks.convolve(x, blocks.width(model, 3), model, "tokens", size=1)
    x = blocks.convolve(x, blocks.width(model, 2), model, "context")
    for dilation in model.dilations:  # as in YOLOF (Chen et al., 2021)
        further = blocks.convolve(x, blocks.width(model, 2), model, f"context_{dilation}", dilation=dilation)
        x = layers.Add()([x, further])
    x = context = blocks.dropout(x, model)

    for level, skip in reversed(list(enumerate(skips))):
        filters = blocks.width(model, level)
        name = f"decoder{level}"
        x = layers.Concatenate(axis=blocks.channel_axis())([blocks.upsample(x, filters, model, name), skip])
        x = blocks.convolve(x, filters, model, name)
    x = blocks.pixel_head(x, outputs, model)
    if model.dilations:  # what holds for a whole object need not pass through the narrow layers
        coarse = layers.Conv2D(outputs, 1, kernel_initializer="zeros", dtype="float32", name="head_of_tokens")(context)
        x = layers.Add(dtype="float32")([x, blocks.bilinear(coarse, model.token_stride // 2)])
    return blocks.bilinear(x)
