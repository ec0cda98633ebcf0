"""COCO's JSON: boxes, polygons and run lengths."""

import json
from typing import Any

import numpy as np

from runner.findings import cause
from runner.io.annotations import MALFORMED, Annotated, Runs, Shape, as_points, boxed, class_name
from runner.io.raster import BadFile
from runner.objects import COUNTED, CROWD


def read_coco(content: bytes) -> list[Annotated]:
    try:
        return _images_in(json.loads(content))
    except MALFORMED as error:
        raise BadFile(f"it is not COCO's JSON: {cause(error)}", "annotation", "export it again") from error


def _images_in(root: dict[str, Any]) -> list[Annotated]:
    if any("segments_info" in annotation for annotation in root["annotations"][:1]):
        fix = "convert it to masks of classes with panopticapi's panoptic2semantic_segmentation.py"
        raise BadFile("it is COCO's panoptic format, which is not read", "format-unread", fix)

    names = {str(category["id"]): category["name"] for category in root["categories"]}
    images = {str(image["id"]): Annotated(str(image["file_name"]), _size(image), []) for image in root["images"]}
    if len(images) < len(root["images"]):
        raise ValueError("two images have one id")

    for annotation in root["annotations"]:
        image_id = str(annotation["image_id"])
        category_id = str(annotation["category_id"])
        if image_id not in images or category_id not in names:
            raise ValueError(f"annotation {annotation.get('id')} has an image_id or a category_id that is not listed")
        name = class_name(names[category_id])
        number = int(category_id) if category_id.isdecimal() else None
        role = CROWD if int(annotation.get("iscrowd") or 0) else COUNTED
        blank = Shape(name, number, stated_box=_stated_box(annotation), role=role)
        images[image_id].shapes.append(_shape(annotation, blank))
    return list(images.values())


def _size(image: dict[str, Any]) -> tuple[int, int] | None:
    """Label Studio has none for an image without objects."""
    if not image.get("height") or not image.get("width"):
        return None
    return int(image["height"]), int(image["width"])


def _stated_box(annotation: dict[str, Any]) -> tuple[float, ...] | None:
    if not annotation.get("bbox"):
        return None
    corner, extent = as_points(annotation["bbox"][:4])
    return (*corner.tolist(), *(corner + extent).tolist())


def _shape(annotation: dict[str, Any], blank: Shape) -> Shape:
    outline = annotation.get("segmentation")
    if isinstance(outline, dict):
        counts = outline["counts"]
        height, width = map(int, outline["size"])
        if isinstance(counts, str):
            counts = unpack_runs(counts)
        lengths = np.array(counts, np.int64).ravel()
        if lengths.min() < 0 or sum(lengths.tolist()) != height * width:
            raise ValueError(f"the runs of annotation {annotation.get('id')} do not add up to {height}×{width}")
        return blank._replace(runs=Runs(lengths, height, width))

    if outline and not isinstance(outline[0], list):
        outline = [outline]  # some tools leave out the outer list
    polygons = tuple(points for points in map(as_points, outline or ()) if len(points) > 2)
    if polygons or not blank.stated_box:
        return blank._replace(polygons=polygons)
    return boxed(blank, *blank.stated_box)


def unpack_runs(text: str) -> list[int]:
    """Each number is groups of five bits, and from the fourth on a difference. pycocotools trusts its input here."""
    lengths: list[int] = []
    number = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 60:
            raise ValueError("its run lengths are damaged")
        number = number | (bits & 31) << shift
        shift = shift + 5
        is_last_group = not bits & 32
        if is_last_group:
            number -= (bits & 16) << (shift - 4)  # the highest bit is the sign
            if len(lengths) > 2:
                number += lengths[-2]
            lengths.append(number)
            number = shift = 0
    return lengths
