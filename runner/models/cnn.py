"""A convolutional classifier."""

from keras import layers

from runner.models import blocks
from runner.models.decoders.pyramid import encode, from_scratch
from runner.models.encoders.contract import dropping_path
from runner.plan.sections import Model

_SMALL_IMAGE = 64
_TOKEN_DROPOUT = 0.2
_VOTING_TOKEN_DROPOUT = 0.5
_VOTING_PIXEL_DROPOUT = 0.3
_LEFT_OUT = 0.5  # how often each of two branches that vote is left out of a training sample


def build(inputs: blocks.Tensor, outputs: int, model: Model, tokens: blocks.Tensor | None = None) -> blocks.Tensor:
    if tokens is not None:
        on_tokens = _voting if model.enlarged else _on_tokens
        x = blocks.dropout(on_tokens(inputs, model, tokens), model)
        return layers.Dense(outputs, kernel_initializer="zeros", dtype="float32", name="head")(x)
    x = _pooled(encode(inputs, model, None)[-1], inputs, may_keep_places=not model.encoder)
    return layers.Dense(outputs, dtype="float32", name="head")(blocks.dropout(x, model))


def _pooled(x: blocks.Tensor, inputs: blocks.Tensor, may_keep_places: bool) -> blocks.Tensor:
    sides = inputs.shape[2:] if blocks.channel_axis() == 1 else inputs.shape[1:3]
    if max(sides) <= _SMALL_IMAGE and may_keep_places:
        # In a small, centred image, where a feature lies says much about the class.
        return layers.Flatten()(layers.AveragePooling2D(2, padding="same")(x))
    return layers.GlobalAveragePooling2D()(x)


def _voting(inputs: blocks.Tensor, model: Model, tokens: blocks.Tensor) -> blocks.Tensor:
    """Pretrained features know animals and things, and a network of the job's own does better on digits and signs.

    Each has to find the class alone at times. Otherwise the tokens, which learn first, leave the network nothing.
    """
    pixels = _pooled(from_scratch(inputs, model, model.depth, "pixels")[-1], inputs, may_keep_places=True)
    branches = [layers.Dropout(_VOTING_TOKEN_DROPOUT)(tokens), layers.Dropout(_VOTING_PIXEL_DROPOUT)(pixels)]
    return layers.Concatenate()([dropping_path(branch, _LEFT_OUT) for branch in branches])


def _on_tokens(inputs: blocks.Tensor, model: Model, tokens: blocks.Tensor) -> blocks.Tensor:
    """A small branch on the pixels adds the bands and the brightness that the encoder does not see."""
    x = layers.Dropout(_TOKEN_DROPOUT)(tokens) if model.pretrained else tokens
    if model.sees_pixels:
        pixels = inputs
        for level in range(4):
            pixels = blocks.convolve(pixels, blocks.width(model, level), model, f"pixels{level}", stride=2)
        x = layers.Concatenate()([x, layers.GlobalAveragePooling2D()(pixels)])
    return x
