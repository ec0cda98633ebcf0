"""Pascal VOC's XML: a file of boxes for each image. Coordinates are taken as they stand, as most tools write them."""

from xml.etree import ElementTree

from runner.findings import cause
from runner.io.annotations import MALFORMED, Annotated, Shape, boxed, class_name
from runner.io.raster import BadFile
from runner.objects import COUNTED, DIFFICULT


def read_voc(content: bytes) -> Annotated:
    try:
        root = ElementTree.fromstring(content.lstrip())
        height = int(float(root.findtext("size/height") or 0))
        width = int(float(root.findtext("size/width") or 0))
        size = (height, width) if height and width else None  # LabelImg writes 0 for an image that it cannot measure
        return Annotated(root.findtext("filename") or "", size, list(map(_shape, root.iterfind("object"))))
    except (*MALFORMED, ElementTree.ParseError) as error:
        raise BadFile(f"it is not Pascal VOC's XML: {cause(error)}", "annotation", "save it again") from error


def _shape(element: ElementTree.Element) -> Shape:
    """Its parts, such as a person's hands, are no objects."""
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    blank = Shape(class_name(element.findtext("name")), role=DIFFICULT if is_difficult else COUNTED)
    edges = [element.findtext(f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")]
    if None in edges:
        raise ValueError(f"an object of class {blank.name} has no whole bndbox")
    return boxed(blank, *(float(edge or "") for edge in edges))
