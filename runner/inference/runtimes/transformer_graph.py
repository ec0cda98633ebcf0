"""The layers of `models/encoders/transformer.py` as a graph for onnxruntime, in 32 or 8 bits.

A converted graph would spell attention out, and hide the weights from quantising. This one has the fused kernels.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from runner.models.encoders.transformer_config import SECOND_STEM, STEM, blocks_read
from runner.plan.sections import Model
from runner.support.tensor import Arrays

INPUT = "patches"
_OPSET = 20
_IR_VERSION = 9
_OF_ONNXRUNTIME = "com.microsoft"
# Without VNNI, a processor adds pairs of 8-bit products in 16 bits. Larger weights would overflow that.
_LARGEST_WEIGHT = 64


class Graph(NamedTuple):
    model: bytes
    weights: Arrays  # kept apart, as a model cannot be over 2 GB


class _Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray


def transformer_graph(weights: Arrays, patches: int, model: Model, bits: int) -> Graph:
    """From `portable_weights`. It takes one image's patches, each as a row.

    It gives the tokens of each block that is read, and within those, of each set of bands.
    """
    return _Builder(weights, bits).build(patches, model)


class _Builder:
    def __init__(self, weights: Arrays, bits: int) -> None:
        self._given = weights
        self._bits = bits
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._weights: Arrays = {}
        self._names = (f"value{number}" for number in itertools.count())

    def build(self, patches: int, model: Model) -> Graph:
        blocks = sum(name.endswith("_norm1/gamma") for name in self._given)
        outputs = [self._embedded(patches, model.band_sets)]
        for number in range(blocks):
            x = self._op("Add", outputs[-1], self._attention(outputs[-1], f"block{number}"))
            outputs.append(self._op("Add", x, self._mlp(x, f"block{number}")))
        read = [outputs[block] for block in blocks_read(blocks, model)]
        tokens = self._normalized(
            self._op("Concat", *read, axis=0), self._given["norm/gamma"], self._given["norm/beta"]
        )

        patch_values = len(self._given["stem/kernel"])
        source = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, (1, patches, patch_values))
        result = helper.make_tensor_value_info(tokens, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "encoder", [source], [result], self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_OF_ONNXRUNTIME, 1)]
        built = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return Graph(built.SerializeToString(), self._weights)

    def _embedded(self, patches: int, band_sets: int) -> str:
        """Always in 32 bits: pixels can have any range."""
        by_set = [self._in_32_bits(INPUT, self._layer(stem)) for stem in (STEM, SECOND_STEM)[:band_sets]]
        x = self._op("Concat", *by_set, axis=0)
        positions = self._given["position/bias"]
        leading = np.zeros((band_sets, len(positions) - patches, positions.shape[1]), np.float32)
        x = self._op("Concat", self._weight(leading), x, axis=1)
        x = self._op("Mul", x, self._weight(self._given["position/kernel"]))
        return self._op("Add", x, self._weight(positions))

    def _attention(self, x: str, block: str) -> str:
        layer = f"{block}_attention"
        parts = [self._layer(f"{layer}/{part}") for part in ("query", "key", "value")]
        joined = _Linear(np.hstack([part.kernel for part in parts]), np.hstack([part.bias for part in parts]))
        projected = self._product(self._normalized(x), self._after_norm(joined, f"{block}_norm1"))

        query_key_value = [next(self._names) for _ in parts]
        self._nodes.append(helper.make_node("Split", [projected], query_key_value, axis=2, num_outputs=len(parts)))
        heads = self._given[f"{layer}/query/kernel"].shape[1]
        attended = self._op("MultiHeadAttention", *query_key_value, num_heads=heads, domain=_OF_ONNXRUNTIME)
        return self._product(attended, self._scaled(self._layer(f"{layer}/attention_output"), layer))

    def _mlp(self, x: str, block: str) -> str:
        normed = self._normalized(x)

        def widened(part: str) -> str:
            return self._product(normed, self._after_norm(self._layer(f"{block}_{part}"), f"{block}_norm2"))

        if f"{block}_gate/kernel" in self._given:
            gate = widened("gate")
            hidden = self._op("Mul", self._op("Mul", gate, self._op("Sigmoid", gate)), widened("fc1"))
        else:
            hidden = self._op("Gelu", widened("fc1"))
        return self._product(hidden, self._scaled(self._layer(f"{block}_fc2"), f"{block}_fc2"))

    def _layer(self, name: str) -> _Linear:
        """Attention's kernels have an axis for the heads, on either side."""
        bias = self._given[f"{name}/bias"].ravel()
        return _Linear(self._given[f"{name}/kernel"].reshape(-1, len(bias)), bias)

    def _after_norm(self, layer: _Linear, norm: str) -> _Linear:
        """With the norm's scale and shift moved into it. Its input then has an even range, which suits 8 bits."""
        kernel = self._given[f"{norm}/gamma"][:, None] * layer.kernel
        return _Linear(kernel, layer.bias + self._given[f"{norm}/beta"] @ layer.kernel)

    def _scaled(self, layer: _Linear, name: str) -> _Linear:
        scale = self._given.get(f"{name}_scale", np.float32(1))
        return _Linear(layer.kernel * scale, layer.bias * scale)

    def _normalized(self, x: str, *scale_and_shift: np.ndarray) -> str:
        weights = scale_and_shift or [np.ones_like(self._given["norm/gamma"])]
        return self._op("LayerNormalization", x, *map(self._weight, weights), epsilon=float(self._given["epsilon"]))

    def _product(self, x: str, layer: _Linear) -> str:
        return self._in_8_bits(x, layer) if self._bits == 8 else self._in_32_bits(x, layer)

    def _in_32_bits(self, x: str, layer: _Linear) -> str:
        return self._op("Add", self._op("MatMul", x, self._weight(layer.kernel)), self._weight(layer.bias))

    def _in_8_bits(self, x: str, layer: _Linear) -> str:
        """Each output has a scale of its own. onnxruntime finds the range of `x` in each call."""
        largest = np.abs(layer.kernel).max(axis=0)
        scales = np.where(largest > 0, largest / _LARGEST_WEIGHT, 1).astype(np.float32)
        kernel = np.rint(layer.kernel / scales).astype(np.int8)
        no_zero_point = ""
        inputs = (x, self._weight(kernel), self._weight(scales), no_zero_point, self._weight(layer.bias))
        return self._op("DynamicQuantizeMatMul", *inputs, domain=_OF_ONNXRUNTIME)

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = next(self._names)
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _weight(self, values: np.ndarray) -> str:
        name = next(self._names)
        self._weights[name] = np.ascontiguousarray(values)
        tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=helper.np_dtype_to_tensor_dtype(values.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        self._constants.append(tensor)
        return name
