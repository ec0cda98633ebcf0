"""The size of a pixel in a microscope's or scanner's TIFF: from OME's XML, ImageJ's unit, or the resolution tags."""

import html
import re
from typing import Any

Microns = tuple[float, float]  # width and height

MICRONS_PER_CENTIMETRE = 1e4
_MICRONS_PER_UNIT = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns"), 1.0),  # ImageJ escapes the µ
    **dict.fromkeys(("å", "\\u00c5"), 1e-4),
    "pm": 1e-6,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": MICRONS_PER_CENTIMETRE,
    "m": 1e6,
    "inch": 25400.0,
}
# What TIFF's fractions can hold.
_SMALLEST = 1e-5
_LARGEST = 1e12
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def voxel_millimetres(tiff: Any, page: Any) -> tuple[float, ...] | None:
    """Depth, height and width."""
    plane = pixel_microns(tiff, page)
    imagej = (tiff.imagej_metadata or {}) if tiff.is_imagej else {}
    try:
        if tiff.is_ome:
            depth = _ome_side(_ome_attributes(tiff), "Z")
        else:  # ImageJ leaves out a spacing of 1
            unit = imagej.get("zunit", imagej["unit"])
            depth = abs(float(imagej.get("spacing", 1))) * _MICRONS_PER_UNIT[str(unit).lower()]
    except (ValueError, TypeError, LookupError):
        return None
    if not (plane and _SMALLEST < depth < _LARGEST):
        return None
    return tuple(float(f"{side / 1e3:.6g}") for side in (depth, *plane[::-1]))


def pixel_microns(tiff: Any, page: Any) -> Microns | None:
    try:
        size = _from_ome(tiff) or _from_tags(tiff, page)
    except (ValueError, TypeError, LookupError, ZeroDivisionError):
        return None  # the pixels are sound without it
    return size if all(_SMALLEST < side < _LARGEST for side in size) else None


def _ome_attributes(tiff: Any) -> dict[str, str]:
    element = re.search(r"<(?:\w+:)?Pixels\s[^>]*", tiff.ome_metadata or "") if tiff.is_ome else None
    return dict(re.findall(r'(\w+)="([^"]*)"', html.unescape(element[0]))) if element else {}


def _ome_side(attributes: dict[str, str], axis: str) -> float:
    unit = attributes.get(f"PhysicalSize{axis}Unit", "µm")
    return float(attributes[f"PhysicalSize{axis}"]) * _MICRONS_PER_UNIT[unit.lower()]


def _from_ome(tiff: Any) -> Microns | None:
    attributes = _ome_attributes(tiff)
    if "PhysicalSizeX" not in attributes:
        return None
    return _ome_side(attributes, "X"), _ome_side(attributes, "Y")


def _from_tags(tiff: Any, page: Any) -> Microns:
    imagej = (tiff.imagej_metadata or {}) if tiff.is_imagej else {}
    unit = imagej.get("unit") or _RESOLUTION_UNITS[page.tags.valueof("ResolutionUnit", 2)]

    def side(tag: str, unit: object) -> float:
        pixels, length = page.tags.valueof(tag)
        return float(length / pixels * _MICRONS_PER_UNIT[str(unit).lower()])

    return side("XResolution", unit), side("YResolution", imagej.get("yunit", unit))
