"""TIFF: which pages are the image, and what their values mean."""

import functools
import logging
import math
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import tifffile

from runner.findings import Reading
from runner.grid import Window
from runner.io.geo import gdal_metadata
from runner.io.geo.geotiff import from_geo_tags, geo_tags_of
from runner.io.images.calibration import pixel_microns, voxel_millimetres
from runner.io.images.tiff_windows import can_read_by_window, has_own_gaps, read_window
from runner.io.raster import STRIP_BYTES, BadFile, Raster, ReadOptions, upright

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised, and becomes a finding
NODATA_TAG = 42113
_ORIENTATION_TAG = 274
_LARGEST_RAMP_STEP = 40  # between neighbours in a display table; a palette of real colours jumps
_WHITE_IS_ZERO = 0
_GREY = 1
_RGB = 2
_PALETTE = 3
_CMYK = 5
_YCBCR = 6
_JPEG_CODECS = (6, 7, 33007, 34892)
_FAX_CODECS = (2, 3, 4)
STACK_READINGS = (
    Reading("they are the slices of a volume", ("data.pages=depth",)),
    Reading("they are bands", ("data.pages=bands",)),
    Reading("each is a sample, as the frames of a film are", ("data.pages=samples",)),
    Reading("they are the rows of an array that tifffile saved without planarconfig", ("data.pages=rows",)),
)
STACK_FIX = "; ".join(map(str, STACK_READINGS))


def count_pages(file: IO[bytes]) -> int:
    with tifffile.TiffFile(file) as tiff:
        return len(_image_pages(tiff)[0])


def open_tiff(file: IO[bytes], options: ReadOptions, page_index: int | None) -> Raster:
    tiff = tifffile.TiffFile(file)
    pages, axes = _image_pages(tiff)
    is_volume = options.pages == "depth" or (options.pages == "auto" and axes in ({"Z"}, {"Z", "C"}))
    if is_volume and page_index is None:
        return _open_stack(tiff, pages, axes, options, file.close)
    pages = _chosen_pages(pages, axes, options, page_index)
    key = pages[0].keyframe
    if key.dtype is None or key.dtype.kind not in "biuf" or key.imagedepth > 1:
        raise BadFile(f"its pixels ({key.dtype}, shape {key.shape}) are not those of a 2-D image")

    height = key.imagelength
    width = key.imagewidth
    pages_are_rows = options.pages == "rows" and len(pages) > 1
    orientation = key.tags.valueof(_ORIENTATION_TAG, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    is_simple = orientation == 1 and not pages_are_rows and key.compression not in _FAX_CODECS
    windowed = is_simple and can_read_by_window(key)
    options.check_size((height, width), key.samplesperpixel, windowed=windowed)
    _check_complete(pages, tiff.filehandle.size)

    has_palette = key.photometric == _PALETTE and key.colormap is not None and len(pages) == 1
    per_page = key.samplesperpixel - 1 if _is_cmyk(key) else key.samplesperpixel
    bands = 3 if has_palette else per_page * len(pages)
    if pages_are_rows:
        bands = width * per_page
        width = height
        height = len(pages)
    if orientation >= 5:
        height, width = width, height

    def join(parts: list[np.ndarray]) -> np.ndarray:
        parts = [_as_viewed(part, key) for part in parts]
        if pages_are_rows:
            return np.stack(parts).reshape(len(parts), key.imagelength, -1)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    @functools.cache
    def whole() -> np.ndarray:
        return upright(join([_read_page(page) for page in pages]), orientation)

    def decode(window: Window) -> np.ndarray:
        if windowed and (key.nbytes * len(pages) > STRIP_BYTES or has_own_gaps(key)):
            return join([read_window(page, window) for page in pages])
        return whole()[window.slices]

    geo_tags = geo_tags_of(key)
    metadata = gdal_metadata.Metadata()
    if text := key.tags.valueof(gdal_metadata.TAG):
        metadata = gdal_metadata.of_tag(str(text), bands)

    microns = None if geo_tags or pages_are_rows else pixel_microns(tiff, key)
    if microns and orientation >= 5:
        microns = microns[::-1]
    segment_rows = 1
    if windowed and key.compression != 1:
        segment_rows = min(height, key.tilelength or key.rowsperstrip)

    dtype = np.dtype(np.uint8) if has_palette else key.dtype.newbyteorder("=")
    is_inverted = key.photometric == _WHITE_IS_ZERO and dtype.kind in "bu"
    is_picture = bands == 1 or (key.photometric >= _RGB and bands <= 4 and len(pages) == 1)
    return Raster(
        (height, width),
        bands,
        dtype,
        decode,
        close=file.close,
        photo=is_picture and dtype.itemsize == 1 and dtype.kind != "i" and not geo_tags,
        alpha=len(pages) == 1 and bool(key.extrasamples) and key.extrasamples[-1] in (1, 2),
        lossy=key.compression in _JPEG_CODECS,
        palette=_palette(key) if has_palette else None,
        black=_largest_value(key) if is_inverted else None,
        nodata=_nodata(key),
        orientation=orientation,
        valid=_mask_band(tiff, key, orientation) if len(pages) == 1 and page_index is None else None,
        scaling=metadata.scaling,
        band_names=metadata.band_names or _channel_names(tiff, bands),
        is_stack=len(pages) > 1,
        has_display_table=len(pages) == 1 and _has_display_table(tiff, key),
        geo_tags=geo_tags,
        placement=from_geo_tags(geo_tags),
        pixel_microns=microns,
        segment_rows=segment_rows,
    )


def _open_stack(tiff: Any, pages: list[Any], axes: set[str], options: ReadOptions, close: Callable[[], None]) -> Raster:
    key = pages[0].keyframe
    if key.dtype is None or key.dtype.kind not in "biuf" or key.imagedepth > 1:
        raise BadFile(f"its pixels ({key.dtype}, shape {key.shape}) are not those of a stack of planes")
    if len(axes - {"C"}) > 1:
        fix = "save each point in time as a file of its own"
        raise BadFile(f"its pages run along several axes: {', '.join(sorted(axes))}", "tiff-stack", fix)
    by_depth = _pages_by_depth(tiff, pages)
    size = (len(by_depth), key.imagelength, key.imagewidth)
    has_palette = key.photometric == _PALETTE and key.colormap is not None and by_depth.shape[1] == 1
    bands = by_depth.shape[1] * key.samplesperpixel
    options.check_size(size, bands, windowed=can_read_by_window(key))
    _check_complete(pages, tiff.filehandle.size)

    def plane(position: int, window: Window) -> np.ndarray:
        is_whole = window.size == size[1:] or not can_read_by_window(key)
        return _read_page(pages[position])[window.slices] if is_whole else read_window(pages[position], window)

    def decode(window: Window) -> np.ndarray:
        within = Window(window.start[1:], window.size[1:])
        voxels = np.empty((*window.size, bands), key.dtype.newbyteorder("="))
        for depth, positions in enumerate(by_depth[window.slices[0]].tolist()):
            voxels[depth] = np.concatenate([plane(position, within) for position in positions], axis=-1)
        return voxels

    return Raster(
        size,
        3 if has_palette else bands,
        key.dtype.newbyteorder("="),
        decode,
        close=close,
        palette=_palette(key) if has_palette else None,
        has_display_table=has_palette,
        nodata=_nodata(key),
        band_names=_channel_names(tiff, bands),
        spacing=voxel_millimetres(tiff, key),
    )


def _pages_by_depth(tiff: Any, pages: list[Any]) -> np.ndarray:
    """Their positions, as depth × channels."""
    series = _full_resolution_series(tiff)[0]
    leading = series.axes[: series.axes.index("Y")] if "Y" in series.axes else ""
    positions = np.arange(len(pages))
    if "C" not in leading or math.prod(series.shape[: len(leading)]) != len(pages):
        return positions[:, None]
    channels = leading.index("C")
    return np.moveaxis(positions.reshape(series.shape[: len(leading)]), channels, -1).reshape(
        -1, series.shape[channels]
    )


def _chosen_pages(pages: list[Any], axes: set[str], options: ReadOptions, page_index: int | None) -> list[Any]:
    if page_index is not None:
        if "C" in axes and len(axes) > 1:
            fix = "save each slice as a file of its own, or set data.pages=bands"
            raise BadFile("its pages are channels as well as slices, so a page is not a sample", "tiff-stack", fix)
        return [pages[page_index]]
    if len(pages) > 1 and options.pages not in ("bands", "rows") and axes != {"C"}:
        raise BadFile(f"it is a stack of {len(pages)} pages", "tiff-stack", STACK_FIX)
    return pages


def _size_of(page: Any) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _mask_band(tiff: Any, image: Any, orientation: int) -> Callable[[Window], np.ndarray] | None:
    """GDAL's internal mask."""
    if not tiff.pages.is_multipage:
        return None
    masks = (page for page in tiff.pages if page.keyframe.is_mask)
    page = next((mask for mask in masks if _size_of(mask.keyframe) == _size_of(image)), None)
    if page is None:
        return None
    if orientation == 1 and can_read_by_window(page):
        return lambda window: np.asarray(read_window(page, window).any(axis=-1))
    whole = functools.cache(lambda: np.asarray(upright(_read_page(page), orientation).any(axis=-1)))
    return lambda window: whole()[window.slices]


def _channel_names(tiff: Any, bands: int) -> tuple[str, ...]:
    names = []
    if tiff.is_ome:
        names = re.findall(r'<(?:\w+:)?Channel [^>]*?\bName="([^"]*)"', tiff.ome_metadata or "")
    elif tiff.is_imagej and bands > 1:
        names = list((tiff.imagej_metadata or {}).get("Labels", ()))
    return tuple(map(str, names)) if len(names) == bands else ()


def _has_display_table(tiff: Any, page: Any) -> bool:
    """ImageJ saves whichever lookup table was on."""
    if page.samplesperpixel != 1 or not tiff.pages.first.is_imagej:
        return False
    if page.photometric == _PALETTE and page.colormap is not None and page.dtype == np.uint8:
        return bool(np.abs(np.diff(_palette(page).astype(int), axis=0)).max() <= _LARGEST_RAMP_STEP)
    return bool(page.photometric == _WHITE_IS_ZERO)


def _image_pages(tiff: Any) -> tuple[list[Any], set[str]]:
    """The pages at full resolution, and the axes that metadata says they run along; C is channels."""
    first = tiff.pages.first
    if not tiff.pages.is_multipage:
        may_hide_pages = first.is_imagej or (first.is_shaped and "truncated" in first.description)
        if not may_hide_pages:
            return [first], set()

    full = _full_resolution_series(tiff)
    key = full[0].keyframe
    pages = [page for series in full for page in series.pages]
    if None in pages or sum(series.size for series in full) != len(pages) * key.size:
        raise BadFile("its metadata describes pages that the file does not list")

    axes = {axis for axis, size in zip(full[0].axes, full[0].shape, strict=True) if size > 1}
    axes -= set("YX" if key.samplesperpixel == 1 else "YXS")
    if "S" in axes:
        axes.remove("S")
        axes.add("C")
    if len(full) > 1:
        axes.add("I")
    return pages, axes


def _full_resolution_series(tiff: Any) -> list[Any]:
    candidates = [series for series in tiff.series if not series.keyframe.is_mask]
    largest = max(math.prod(_size_of(series.keyframe)) for series in candidates)
    full = [series for series in candidates if math.prod(_size_of(series.keyframe)) == largest]
    if candidates[0] not in full and len(candidates[0].pages) > 1:
        full = candidates[:1]  # not a thumbnail before the image, but a stack
    return [series for series in full if series.keyframe.shaped == full[0].keyframe.shaped]


def _check_complete(pages: list[Any], file_size: int) -> None:
    for page in pages:
        ends = [offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
        if len(ends) < math.prod(page.keyframe.chunked) or max(ends) > file_size:
            raise BadFile("it ends before its pixels do")


def _read_page(page: Any) -> np.ndarray:
    if page.keyframe.compression in _FAX_CODECS:
        # tifffile's fax decoder gives up silently partway through some files; libtiff's does not.
        import imagecodecs

        page.parent.filehandle.seek(0)
        return np.atleast_3d(imagecodecs.tiff_decode(page.parent.filehandle.read(), index=page.index))
    # planes × depth × rows × columns × interleaved samples
    pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return pixels[0] if len(pixels) == 1 else np.moveaxis(pixels[..., 0], 0, -1)


def _is_cmyk(page: Any) -> bool:
    return bool(page.photometric == _CMYK and page.samplesperpixel >= 4 and page.dtype.kind == "u")


def _largest_value(page: Any) -> int:
    return int(2**page.bitspersample - 1) if isinstance(page.bitspersample, int) else 255


def _as_viewed(pixels: np.ndarray, page: Any) -> np.ndarray:
    top = _largest_value(page)
    if page.photometric == _PALETTE and pixels.dtype == bool:
        return pixels.astype(np.uint8)
    if _is_cmyk(page):
        light = top - pixels[..., :4].astype(np.float64)
        colour = np.rint(light[..., :3] * light[..., 3:] / top).astype(pixels.dtype)
        return np.concatenate([colour, pixels[..., 4:]], axis=-1)
    if page.photometric == _YCBCR and page.compression not in _JPEG_CODECS and pixels.dtype == np.uint8:
        to_rgb = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
        return np.clip(np.rint((pixels - np.array([0, 128, 128])) @ to_rgb.T), 0, 255).astype(np.uint8)
    return pixels


def _palette(page: Any) -> np.ndarray:
    colours = page.colormap.T
    if colours.max() > 255:
        colours = colours >> 8
    return np.asarray(colours, np.uint8)


def _nodata(page: Any) -> float | None:
    try:
        return float(str(page.tags.valueof(NODATA_TAG)).replace(",", "."))
    except ValueError:
        return None
