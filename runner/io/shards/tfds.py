"""The files that TensorFlow Datasets writes beside its shards."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.findings import cause, refusal
from runner.io.annotations import MALFORMED
from runner.support.local_files import read_json

_FEATURES = "features.json"
_INFO = "dataset_info.json"
_LABELS = ".labels.txt"


class Feature(NamedTuple):
    is_image: bool  # an encoded file, and otherwise a tensor
    shape: tuple[int, ...]  # -1 stands for a side that varies
    dtype: str
    is_compressed: bool


class Description(NamedTuple):
    features: dict[str, Feature]
    class_names: dict[str, list[str]]  # by the name that `label_file_stem` gives
    shard_lengths: dict[str, list[int]]  # by how the names of a split's shards begin

    def length_of(self, shard: str) -> int | None:
        """How many records it was written with."""
        match = re.fullmatch(r"(.+)\.\w+-(\d+)-of-(\d+)", shard)
        if not match:
            return None
        lengths = self.shard_lengths.get(match[1], [])
        number = int(match[2])
        return lengths[number] if number < len(lengths) == int(match[3]) else None


def is_description_name(name: str) -> bool:
    return name in (_FEATURES, _INFO) or name.endswith(_LABELS)


def label_file_stem(feature: str) -> str:
    return re.sub(r"[/.]", "-", feature)


def describe(folder: Path) -> Description:
    """Empty for any other folder."""
    features: dict[str, Feature] = {}
    class_names = {}
    shard_lengths = {}
    if (folder / _FEATURES).is_file():
        with _reading(folder / _FEATURES):
            root = read_json(folder / _FEATURES)
            if isinstance(root, dict):
                features = dict(_features(root, ""))
    if (folder / _INFO).is_file():
        with contextlib.suppress(*MALFORMED):  # other libraries use this name too
            info = read_json(folder / _INFO)
            for split in info["splits"]:
                shard_lengths[f"{info['name']}-{split['name']}"] = list(map(int, split["shardLengths"]))
    for file in folder.glob(f"*{_LABELS}"):
        with _reading(file):
            names = [line.strip() for line in file.read_text(encoding="utf-8").split("\n")]
            class_names[label_file_stem(file.name.removesuffix(_LABELS))] = list(filter(None, names))
    return Description(features, class_names, shard_lengths)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, *MALFORMED) as error:
        raise refusal("bad-file", f"{file} cannot be read: {cause(error)}", "restore it, or remove it") from error


def _features(node: dict[str, Any], name: str) -> Iterator[tuple[str, Feature]]:
    """Nested ones are named as in the records, such as `labels/depth`."""
    if "featuresDict" in node:
        for key, child in node["featuresDict"].get("features", {}).items():
            yield from _features(child, f"{name}/{key}".lstrip("/"))
    for kind in ("image", "tensor"):
        if "pythonClassName" in node and kind in node:
            spec = node[kind]
            shape = tuple(map(int, spec.get("shape", {}).get("dimensions", ())))
            if len(shape) in (2, 3) and re.fullmatch(r"bool|u?int\d+|float\d+", spec["dtype"]):
                dtype = np.dtype(spec["dtype"]).name
                yield name, Feature(kind == "image", shape, dtype, spec.get("encoding") == "zlib")
