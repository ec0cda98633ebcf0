"""A run's SavedModel as one function that the converters can take: no variables, and no op that they lack.

Only the window is taken from it, so an export needs neither the user's code nor the encoder's files. Tiling and
resizing are built anew from ops that convert, also for older runs.
"""

import functools
import re
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2_as_graph

from runner.inference.export import serving_module
from runner.inference.export.formats import OUTPUTS
from runner.inference.export.formats.resize_ops import PLAIN
from runner.models.network import LONE_IMAGE
from runner.plan.schema import Plan
from runner.support.tensor import Tensor

_EDITED = "_portable"  # TensorFlow knows each function by its name, and refuses a second version


def by_name(outputs: Tensor) -> dict[str, Tensor]:
    return outputs if isinstance(outputs, dict) else {OUTPUTS: outputs}


def portable(module: Any, plan: Plan, one_by_one: bool) -> Any:
    """Only the module's window is taken. What lies around it is built anew, so older runs convert too."""
    window = functools.partial(_one_by_one, module.window, plan) if one_by_one else module.window

    def serve(*inputs: Tensor) -> Tensor:
        def whole(pixels: Tensor) -> Tensor:
            return serving_module.at_any_size(pixels, window, plan, PLAIN)

        return by_name(serving_module.from_raw_pixels(inputs, whole, plan, PLAIN))

    specs = serving_module.input_specs(plan)
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    frozen, graph = convert_variables_to_constants_v2_as_graph(traced, lower_control_flow=False)
    _simplify(graph)

    def imported(*inputs: Tensor) -> Tensor:
        input_map = {source.name: given for source, given in zip(frozen.inputs, inputs, strict=True)}
        output_names = [output.name for output in frozen.outputs]
        outputs = tf.graph_util.import_graph_def(graph, input_map, output_names, name="model")
        named = {}
        for name, output in zip(sorted(traced.structured_outputs), outputs, strict=True):
            output.set_shape(traced.structured_outputs[name].shape)
            named[name] = tf.identity(output, name=name)
        return named if len(named) > 1 else named[OUTPUTS]

    return tf.function(imported, autograph=False).get_concrete_function(*specs)


def _one_by_one(window: Any, plan: Plan, images: Tensor) -> Tensor:
    """Every shape within the network is then fixed."""
    size = plan.geometry.size
    shape = plan.example.output_shape(size)

    def add(index: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        image = tf.reshape(tf.gather(images, index), (1, *size, len(plan.bands.selected)))
        return index + 1, tf.concat([outputs, tf.reshape(window(image), (1, *shape))], 0)

    # The first row is a dummy, as runtimes dislike empty tensors.
    start = (0, tf.zeros((1, *shape)))
    shapes = (tf.TensorShape(()), tf.TensorShape((None, *shape)))
    _, outputs = tf.while_loop(lambda index, _: index < tf.shape(images)[0], add, start, shapes)
    return outputs[1:]


def _simplify(graph: Any) -> None:
    for function in graph.library.function:
        function.signature.name += _EDITED
    bodies = [function.node_def for function in graph.library.function]
    for nodes in (graph.node, *bodies):
        for node in nodes:
            _replace_op(node, nodes)
            for attribute in node.attr.values():
                if attribute.HasField("func"):
                    attribute.func.name += _EDITED


def _replace_op(node: Any, nodes: Any) -> None:
    if node.op == "EnsureShape":
        node.op = "Identity"
        del node.attr["shape"]
    elif node.op == "Equal" and LONE_IMAGE in node.name:
        node.op = "Less"  # never true: running a lone image twice helps only oneDNN
        node.attr.pop("incompatible_shape_error", None)
    elif node.op == "Einsum" and re.fullmatch(rb"(\w*(\w)),\2->\1", node.attr["equation"].s):
        node.op = "Mul"  # DINOv2's position layer, which LiteRT would take for a matrix product
        del node.attr["equation"], node.attr["N"]
        # Within a function, an op's output has a name.
        renamed = {f"{node.name}:output:0": f"{node.name}:z:0"}
        for consumer in nodes:
            consumer.input[:] = [renamed.get(name, name) for name in consumer.input]
