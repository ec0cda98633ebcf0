"""What GDAL says of a raster in XML: in a TIFF's own tag, or in an `.aux.xml` file beside it."""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.sax import saxutils

from runner.findings import cause
from runner.io.geo import gdal
from runner.io.geo.placement import Placement, crs_text, rasterio_crs
from runner.io.raster import BadFile, Scaling
from runner.support.text import read_text

TAG = 42112
_ASCII = 2


class Metadata(NamedTuple):
    scaling: Scaling = ()
    band_names: tuple[str, ...] = ()
    nodata: float | None = None
    transform: tuple[float, ...] = ()
    crs: str = ""


@functools.lru_cache(256)
def of_tag(text: str, bands: int) -> Metadata:
    if "role=" not in text:  # only statistics and the like, which differ for each file
        return Metadata()
    with gdal.stand_in([(TAG, _ASCII, 0, text)], bands) as dataset:
        return _of_bands(dataset)


def of_sidecar(path: Path, bands: int) -> Metadata:
    try:
        text = read_text(path)
    except UnicodeError:
        return Metadata()  # GDAL too passes over a file that is not XML
    try:
        with gdal.stand_in(bands=bands, aux_xml=text) as dataset:
            transform = tuple(dataset.transform)[:6]
            if transform == gdal.STAND_IN_TRANSFORM:
                transform = ()
            return _of_bands(dataset)._replace(nodata=_nodata(dataset), transform=transform, crs=crs_text(dataset.crs))
    except Exception as error:  # GDAL and PROJ each have their own types
        raise BadFile(f"the .aux.xml file beside it cannot be read: {cause(error)}") from error


def _nodata(dataset: Any) -> float | None:
    for value in dataset.nodatavals:
        if value is not None:
            return float(f"{value:.14E}")  # as the XML spells it, on which the fingerprints of stored runs rest
    return None


def _of_bands(dataset: Any) -> Metadata:
    scaling = tuple(zip(dataset.scales, dataset.offsets, strict=True))
    is_sound = all(scale > 0 and math.isfinite(scale + offset) for scale, offset in scaling)
    if not is_sound or set(scaling) == {(1, 0)}:
        scaling = ()
    names = tuple(name or "" for name in dataset.descriptions)
    return Metadata(scaling, names if any(names) else ())


def tag_for(band_names: Sequence[str]) -> bytes:
    root = ElementTree.Element("GDALMetadata")
    for band, name in enumerate(band_names):
        item = ElementTree.SubElement(root, "Item", name="DESCRIPTION", sample=str(band), role="description")
        item.text = saxutils.escape(name)  # GDAL unescapes it once more than XML does
    return ElementTree.tostring(root, encoding="unicode").encode(errors="backslashreplace")


def sidecar_for(placement: Placement, nodata: float | None, bands: int) -> str:
    from rasterio import Affine

    georeference = {"transform": Affine(*placement.transform), "crs": rasterio_crs(placement.crs)}
    with tempfile.TemporaryDirectory() as folder:
        # A baseline TIFF has no tags for any of it.
        gdal.write_stand_in(Path(folder, "a.tif"), bands, nodata=nodata, profile="BASELINE", **georeference)
        return Path(folder, "a.tif.aux.xml").read_text(encoding="utf-8")
