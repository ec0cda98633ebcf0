"""A convolutional classifier."""

from keras import layers

from runner.models import blocks
from runner.models.encoders import encode
from runner.plan.types import Model

_SMALL_IMAGE = 64


def build(inputs: blocks.Tensor, outputs: int, model: Model) -> blocks.Tensor:
    x = encode(inputs, model)[-1]
    sides = inputs.shape[2:] if blocks.channel_axis() == 1 else inputs.shape[1:3]
    if max(sides) <= _SMALL_IMAGE and not model.encoder:
        # In a small, centred image, where a feature lies says much about the class.
        x = layers.Flatten()(layers.AveragePooling2D(2, padding="same")(x))
    else:
        x = layers.GlobalAveragePooling2D()(x)
    return layers.Dense(outputs, dtype="float32", name="head")(blocks.dropout(x, model))
