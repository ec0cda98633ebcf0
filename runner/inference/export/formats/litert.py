"""LiteRT, which was called TensorFlow Lite."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from runner.inference.export.formats import OUTPUTS, ExportFormat
from runner.support.tensor import Arrays

ABOUT = "about.json"


class LiteRt(ExportFormat):
    name = "LiteRT"
    needs_fixed_shapes = True  # or it cannot convert the filters of tensorflow-io

    def write(self, function: Any, about: dict[str, Any], path: Path) -> None:
        self._convert(function, about, path, [])

    def quantize(self, function: Any, about: dict[str, Any], path: Path) -> None:
        self._convert(function, about, path, [tf.lite.Optimize.DEFAULT])

    def _convert(self, function: Any, about: dict[str, Any], path: Path, optimizations: list[Any]) -> None:
        try:
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
            converter.optimizations = optimizations
            path.write_bytes(converter.convert())
        except Exception as error:  # the converter's own type is private
            if ops := _unsupported_ops(str(error)):
                raise self.lacks(ops) from error
            raise
        # By LiteRT's convention, a model's other files are a ZIP archive at its end.
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(ABOUT, json.dumps(about, ensure_ascii=False))

    def load(self, path: Path) -> Callable[..., Arrays]:
        return _runner(self.library("ai_edge_litert.interpreter").Interpreter(str(path)))


def _unsupported_ops(message: str) -> list[str]:
    """Those that the converter's error lists."""
    ops = []
    for op, types in re.findall(r"(?m)^\s+tf\.(\w+)\((.*)", message):
        if "f64" in types:
            ops.append(f"{op} in float64")
        else:
            ops.append(op)
    return ops


def _runner(interpreter: Any) -> Callable[..., Arrays]:
    def run(images: np.ndarray) -> Arrays:
        if len(interpreter.get_output_details()) > 1:
            return dict(interpreter.get_signature_runner()(images=images))
        source = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(source, images.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(source, images)
        interpreter.invoke()
        return {OUTPUTS: interpreter.get_tensor(interpreter.get_output_details()[0]["index"])}

    return run
