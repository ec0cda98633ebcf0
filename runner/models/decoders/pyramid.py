"""Features at each resolution, finest first."""

import keras
from keras import layers

from runner.models.blocks import Tensor, convolve, width
from runner.models.encoders.contract import load_encoder
from runner.plan.sections import Model


def encode(x: Tensor, model: Model, tokens: Tensor | None) -> list[Tensor]:
    """At strides 1, 2, … 2^depth. A pretrained pyramid has none at stride 1: there, the input."""
    if tokens is not None:
        coarsest = convolve(tokens, width(model, model.depth), model, "tokens", size=1)
        return [*from_scratch(x, model, model.depth - 1, "pixels"), coarsest]
    if model.encoder:
        encoder = load_encoder(model).build(x.shape[1:], model, dense=True)
        return [x, *encoder(x)]
    return from_scratch(x, model, model.depth, "encoder")


def from_scratch(x: Tensor, model: Model, depth: int, name: str) -> list[Tensor]:
    inputs = keras.Input(x.shape[1:])
    features = [convolve(inputs, width(model, 0), model, "level0", times=2)]
    for level in range(1, depth + 1):
        pooled = layers.MaxPooling2D(padding="same")(features[-1])
        features.append(convolve(pooled, width(model, level), model, f"level{level}", times=2))
    return list(keras.Model(inputs, features, name=name)(x))
