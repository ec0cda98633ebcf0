"""ONNX, by tf2onnx."""

import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.inference.export.formats import INPUTS, ExportFormat
from runner.inference.export.formats.graph import by_name
from runner.inference.runtimes.onnx_file import OnnxFile
from runner.support.tensor import Arrays

_OPSET = 17


class Onnx(ExportFormat):
    name = "ONNX"

    def write(self, function: Any, about: dict[str, Any], path: Path) -> None:
        onnx = self.library("onnx")
        tf2onnx = self.library("tf2onnx")
        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what it cannot convert is named below
        sources = {source.name: name for source, name in zip(function.inputs, INPUTS, strict=False)}
        # A mapping is flattened in the order of its keys.
        names = sorted(by_name(function.structured_outputs))
        results = {output.name: name for output, name in zip(function.outputs, names, strict=True)}
        model, _ = tf2onnx.convert.from_graph_def(
            function.graph.as_graph_def(add_shapes=True),
            input_names=list(sources),
            output_names=list(results),
            opset=_OPSET,
            custom_op_handlers={"SelectV2": (_as_where, []), "Erfc": (_from_erf, [])},
            tensors_to_rename=sources | results,
        )
        if unknown := [node.op_type for node in _nodes(model.graph) if not onnx.defs.has(node.op_type)]:
            raise self.lacks(unknown)
        properties = {key: json.dumps(value, ensure_ascii=False) for key, value in about.items()}
        onnx.helper.set_model_props(model, properties)
        path.write_bytes(model.SerializeToString())

    def quantize(self, function: Any, about: dict[str, Any], path: Path) -> None:
        from runner.inference.export.formats.onnx_weights import in_eight_bits

        model = self.library("onnx").load_model_from_string(path.read_bytes())
        in_eight_bits(model.graph)
        path.write_bytes(model.SerializeToString())

    def load(self, path: Path) -> Callable[..., Arrays]:
        return OnnxFile(path)


def _as_where(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx would write a sum of products, through which the NaN of gaps and padding spreads."""
    node.type = "Where"


def _from_erf(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU uses 1 - erf(x), for which ONNX has no op."""
    one = graph.make_const(f"{name}_one", np.array(1, np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _nodes(graph: Any) -> Iterator[Any]:
    """Also those within loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
