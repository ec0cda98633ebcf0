"""The user's own model: built, checked against the task, and brought to raw outputs."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from runner import usercode
from runner.findings import JobError, refusal
from runner.models.blocks import Tensor, channel_axis
from runner.plan.types import Plan

_PASSES_THROUGH = {"Identity", "IdentityN", "Cast", "Reshape", "Transpose", "Squeeze", "ExpandDims", "StridedSlice"}
_RANGES = {
    "Sigmoid": (0, 1),
    "Softmax": (0, 1),
    "Tanh": (-1, 1),
    "Relu": (0, float("inf")),
    "Relu6": (0, 6),
    "Softplus": (0, float("inf")),
}
_TINY = 1e-30


def call_builder(inputs: Tensor, plan: Plan) -> tuple[Tensor, str]:
    """The model's output for `inputs`, and the activation that it ends in."""
    reference = plan.model.builder or ""
    builder = usercode.load(reference, "model.builder")
    shape = tuple(inputs.shape[1:])
    try:
        model = builder(input_shape=shape, outputs=plan.outputs, **plan.model.args)
        if not isinstance(model, keras.Model):
            message = f"model.builder returned {type(model).__name__}, not a keras.Model"
            raise refusal("model-builder", message, "return a Keras 3 model")
        outputs = model(inputs)
        if not isinstance(outputs, keras.KerasTensor):
            raise refusal("model-output", "the model has several outputs", "return one tensor")
        traced = tf.function(lambda x: model(x, training=False)).get_concrete_function(tf.TensorSpec((2, *shape)))
    except JobError:
        raise
    except Exception as error:
        raise usercode.failure("model.builder", f"building a model for input {shape}", error) from error
    activation = _final_activation(traced.outputs[0].op)
    _check_shape(tuple(traced.outputs[0].shape), (2, *shape), activation, plan)
    return outputs, activation


def _final_activation(op: Any) -> str:
    while op.type in _PASSES_THROUGH:
        op = op.inputs[0].op
    is_written_out_softmax = op.type == "RealDiv" and op.inputs[0].op.type == "Exp"
    return "Softmax" if is_written_out_softmax else op.type if op.type in _RANGES else "linear"


def _check_shape(found: tuple[int, ...], given: tuple[int, ...], activation: str, plan: Plan) -> None:
    wanted = list(given) if plan.dense else [2, 0]
    wanted[channel_axis()] = plan.outputs
    channels = found[channel_axis()] if len(found) > 1 else None
    if activation == "Softmax" and channels == 1:
        message = "the model ends in a softmax over one channel, which is always 1"
        raise refusal("model-head", message, "give the last layer `outputs` channels and no activation")
    if activation == "Sigmoid" and channels == 1 and plan.labels and plan.outputs == 2:
        wanted[channel_axis()] = 1
    if found != tuple(wanted):
        message = f"for input {given[1:]} the model gives {found[1:]}, and task={plan.task} needs {tuple(wanted[1:])}"
        fix = "end it in a layer with `outputs` channels" + " at the input's height and width" * plan.dense
        raise refusal("model-output", message, fix)


def raw_outputs(x: Tensor, activation: str, plan: Plan) -> Tensor:
    """Logits from probabilities, so that no softmax is applied twice. `x` is float32, channels last."""
    if activation == "linear":
        return x
    low, high = _RANGES[activation]
    fix = "remove the last layer's activation"
    if plan.target:
        if activation == "Softmax" or plan.target.low < low or plan.target.high > high:
            span = f"the targets run from {plan.target.low:g} to {plan.target.high:g}"
            raise refusal("model-head", f"the model ends in {activation}, which cannot reach them: {span}", fix)
        return x
    if activation == "Softmax":
        return ops.log(x + _TINY)
    if activation != "Sigmoid":
        raise refusal(
            "model-head", f"the model ends in {activation}, which gives neither logits nor probabilities", fix
        )
    if x.shape[-1] == 1:
        return ops.log(layers.Concatenate(dtype="float32")([1 - x, x]) + _TINY)
    return ops.log(x + _TINY) - ops.log(1 - x + 1e-7)
