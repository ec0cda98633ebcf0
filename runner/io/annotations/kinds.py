"""Tells the format of an annotation file by what it holds."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from runner.io import unsupported
from runner.io.annotations import MALFORMED, VECTOR_ENDINGS
from runner.io.annotations.box_tables import holds_boxes
from runner.io.annotations.imagej import is_roi_name
from runner.support.storage import file_stamp

BOX_KINDS = ("table", "voc")  # which never hold outlines
_HEAD_BYTES = 1 << 16
_YOLO_LINE = re.compile(rb"\s*\d+(\.0)?([ \t]+[-+]?[\d.]+([eE][-+]?\d+)?){4,}\s*")
# For a file that is damaged, so that it is refused as what it was.
_MARKS = {
    "vector": rb'"Feature(Collection)?"',
    "labelme": rb'"shapes"\s*:',
    "label_studio": rb'"original_width"\s*:',
    "coco": rb'"(annotations|categories)"\s*:',
}


def is_annotation_name(name: str) -> bool:
    return name.lower().endswith((".json", ".txt", ".xml", ".roi", ".zip", ".csv", ".tsv", *VECTOR_ENDINGS))


def kind_of(path: str) -> str | None:
    """`coco`, `cvat`, `imagej`, `label_studio`, `labelme`, `table`, `voc`, `yolo` or `vector`; otherwise None."""
    try:
        return _kind_of(path, file_stamp(path))
    except OSError:
        return None


@functools.lru_cache(1024)
def _kind_of(path: str, version: str) -> str | None:
    ending = Path(path).suffix.lower()
    if ending in VECTOR_ENDINGS:
        return "vector"
    if ending in (".roi", ".zip"):
        is_named = path.lower().endswith((".roi", "roiset.zip"))
        holds_rois = is_named or any(map(is_roi_name, unsupported.names_in_zip(path)))
        return "imagej" if holds_rois else None
    if ending == ".json":
        return _kind_of_json(Path(path).read_bytes())
    if ending in (".csv", ".tsv"):
        return "table" if holds_boxes(Path(path)) else None

    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")
    if ending == ".xml":
        if b"<annotations>" in head:
            return "cvat"
        return "voc" if re.search(rb"<annotation[\s>]", head) else None
    first_line = head.removeprefix(b"\xef\xbb\xbf").strip().partition(b"\n")[0]
    start = first_line[:200].rstrip(b" \t\reE+-")  # the cut may fall inside a number
    return "yolo" if not start or _YOLO_LINE.fullmatch(start) else None


def _has_mark(content: bytes, kind: str) -> bool:
    return re.search(_MARKS[kind], content.replace(b"\0", b"")) is not None


def _kind_of_json(content: bytes) -> str | None:
    try:
        root: Any = json.loads(content)
    except MALFORMED:
        return next((kind for kind in _MARKS if _has_mark(content, kind)), None)
    if isinstance(root, list):
        return "label_studio" if _has_mark(content, "label_studio") else None
    if not isinstance(root, dict):
        return None
    if root.get("type") in ("Feature", "FeatureCollection"):
        return "vector"
    if "shapes" in root:
        return "labelme"
    return "coco" if {"annotations", "images"} <= root.keys() else None
