"""Writes predicted images, strip by strip."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from runner.data.labels.class_map import unpack_colours
from runner.inference.outputs import signature
from runner.io.geo import gdal_metadata, sidecars
from runner.io.geo.gdal import as_extratags
from runner.io.geo.geotiff import RPC, as_geo_tags, from_geo_tags
from runner.io.geo.placement import GeoTags
from runner.io.images.calibration import MICRONS_PER_CENTIMETRE
from runner.io.images.tiff import NODATA_TAG
from runner.io.raster import Raster
from runner.support import local_files

_TILE = 256
_HELD_BYTES = 64 << 20


@dataclass(frozen=True)
class Style:
    source: Raster | None = None  # whose place on the map it takes
    nodata: float | None = None
    palette: dict[int, int] | None = None
    is_rgb: bool = False
    band_names: tuple[str, ...] = ()


def png_can_hold(dtype: np.dtype, channels: int) -> bool:
    return dtype in (np.uint8, np.uint16) and channels in (1, 3)


class _Strips:
    """An image that is collected from top to bottom, on disk once it is large, and then read back the same way."""

    def __init__(self, folder: Path) -> None:
        self.height = 0
        self.file = tempfile.SpooledTemporaryFile(_HELD_BYTES, dir=str(folder))  # noqa: SIM115 (its owner closes it)

    def add(self, strip: np.ndarray) -> None:
        self.row_shape = strip.shape[1:]
        self.dtype = strip.dtype
        self.height += len(strip)
        self.file.write(np.ascontiguousarray(strip).data)

    def bands(self, rows: int) -> Iterator[np.ndarray]:
        self.file.seek(0)
        band_bytes = rows * int(np.prod(self.row_shape)) * self.dtype.itemsize
        while content := self.file.read(band_bytes):
            pixels = np.frombuffer(content, self.dtype).reshape(-1, *self.row_shape)
            yield pixels[..., 0] if pixels.shape[2:] == (1,) else pixels

    def tiles(self) -> Iterator[np.ndarray]:
        for band in self.bands(_TILE):
            for left in range(0, band.shape[1], _TILE):
                yield band[:, left : left + _TILE]


class ImageWriter:
    """Collects strips, and then writes the file whole or not at all."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._pixels = _Strips(path.parent)
        self._present = _Strips(path.parent)
        self._has_gaps = False

    def add(self, strip: np.ndarray, absent: np.ndarray | None = None) -> None:
        """`absent` is for gaps that no nodata value can mark. Give it for every strip, or for none."""
        self._pixels.add(strip)
        if absent is not None:
            self._present.add(~absent)
            self._has_gaps = self._has_gaps or bool(absent.any())

    def finish(self, style: Style) -> None:
        self.style = style
        with self._pixels.file, self._present.file, local_files.replacing(self.path) as scratch:
            if self.path.suffix == ".png":
                self._write_png(scratch)
            else:
                self._write_tiff(scratch)
            signature.sign_image(scratch)
        self._write_sidecars(style)

    def _write_sidecars(self, style: Style) -> None:
        """What of the source's placement the file itself cannot hold."""
        path = self.path
        is_png = self.path.suffix == ".png"
        placement = style.source and style.source.placement
        metadata = path.with_name(f"{path.name}.aux.xml")
        # GeoTIFF's keys cannot hold every system that a file beside the source can name.
        has_wkt = placement and "[" in placement.crs and not _is_placed_by_its_tags(style.source)
        if placement and (is_png or has_wkt):
            bands = int(np.prod(self._pixels.row_shape[1:]))
            local_files.write_text(metadata, gdal_metadata.sidecar_for(placement, style.nodata, bands))
        else:
            local_files.remove(metadata)  # of the prediction that this one replaces
        if placement and is_png:
            local_files.write_text(path.with_suffix(".pgw"), sidecars.world_file_for(placement))

        cameras = style.source.camera_files if style.source else ()
        for file in cameras:
            ending = ".RPB" if file.lower().endswith(".rpb") else "_RPC.TXT"
            copy = path.with_name(path.stem + ending)
            if not copy.exists():
                shutil.copyfile(file, copy)

    def _palette(self) -> np.ndarray | None:
        if not self.style.palette or self._pixels.dtype != np.uint8:
            return None
        return unpack_colours(np.array([self.style.palette.get(index, 0) for index in range(256)]))

    def _write_png(self, path: Path) -> None:
        pixels = next(self._pixels.bands(self._pixels.height))
        palette = self._palette()
        if palette is None:
            path.write_bytes(imagecodecs.png_encode(pixels))
            return
        image = Image.fromarray(pixels)
        image.putpalette(palette.tobytes())
        image.save(path, "PNG")

    def _write_tiff(self, path: Path) -> None:
        style = self.style
        palette = self._palette()
        pixels = self._pixels
        shape = (pixels.height, *pixels.row_shape)
        if shape[2:] == (1,):  # a single band has no axis
            shape = shape[:2]
        tags = as_extratags(_geo_tags_of(style.source))
        if style.nodata is not None:
            tags.append((NODATA_TAG, 2, 0, f"{style.nodata:.17g}", True))
        if style.band_names:
            tags.append((gdal_metadata.TAG, 2, 0, gdal_metadata.tag_for(style.band_names), True))

        if palette is None:
            photometric = "minisblack"
            colormap = None
        else:
            photometric = "palette"
            colormap = palette.T.astype(np.uint16) * 257
        if style.is_rgb:
            photometric = "rgb"

        is_big = int(np.prod(shape)) * pixels.dtype.itemsize > 2**31
        tiled: dict[str, Any] = {"tile": (_TILE, _TILE), "compression": "zlib", "metadata": None}
        with tifffile.TiffWriter(path, bigtiff=is_big, ome=False) as tiff:
            tiff.write(
                pixels.tiles(),
                shape=shape,
                dtype=pixels.dtype,
                photometric=photometric,
                colormap=colormap,
                planarconfig="contig" if len(shape) == 3 else None,
                extratags=tags,
                buffersize=_HELD_BYTES,
                **tiled,
                **self._calibration(shape),
            )
            if self._has_gaps:  # as GDAL's internal mask
                mask = {"subfiletype": tifffile.FILETYPE.MASK, "photometric": "mask"}
                tiff.write(self._present.tiles(), shape=shape[:2], dtype=bool, **mask, **tiled)

    def _calibration(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """The source's pixel size in TIFF's own tags, which ImageJ reads. A file named as OME-TIFF has its XML too."""
        microns = self.style.source and self.style.source.pixel_microns
        if not microns:
            return {}
        options: dict[str, Any] = {
            "resolution": tuple(MICRONS_PER_CENTIMETRE / side for side in microns),
            "resolutionunit": "centimeter",
        }
        if self.path.name.lower().endswith(".ome.tif"):
            samples = shape[2] if len(shape) == 3 else 1
            xml = tifffile.OmeXml()
            xml.addimage(
                self._pixels.dtype,
                shape,
                storedshape=(1, 1, 1, shape[0], shape[1], samples),
                axes="YXS"[: len(shape)],
                PhysicalSizeX=microns[0],
                PhysicalSizeY=microns[1],
            )
            options["description"] = xml.tostring(declaration=True).encode()
        return options


def _is_placed_by_its_tags(source: Raster | None) -> bool:
    return source is not None and source.placement == from_geo_tags(source.geo_tags)


def _geo_tags_of(source: Raster | None) -> GeoTags:
    """The source's own, unless a file beside it placed it."""
    if source is None:
        return ()
    if source.placement is None or _is_placed_by_its_tags(source):
        return source.geo_tags
    camera_tags = [tag for tag in source.geo_tags if tag[0] == RPC]
    return (*as_geo_tags(source.placement), *camera_tags)
