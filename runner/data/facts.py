"""What one pass over a raster's pixels finds out."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import xxhash

from runner.data.images.raster import BadFile, Raster, Window, missing

MISSING_VALUE = -(2**31)  # stands for NaN in a mask
MOST_MASK_VALUES = 4096
_CHUNK_VALUES = 1 << 18  # fits the processor's cache


class Header(NamedTuple):
    height: int  # of the whole raster, also for a block
    width: int
    digest: str  # of the pixels read
    nodata: float | None
    orientation: int
    place: tuple[float, ...]  # map coordinates of the top left and bottom right corners


class ImageFacts(NamedTuple):
    header: Header
    bands: int
    dtype: str
    photo: bool
    alpha: bool
    packed_stats: str  # see `band_stats`; text keeps 100,000 of these small

    @property
    def stats(self) -> np.ndarray:
        return np.frombuffer(bytes.fromhex(self.packed_stats)).reshape(self.bands, 5)


class MaskFacts(NamedTuple):
    header: Header
    kind: str  # value, colour or palette
    counts: tuple[tuple[int, int], ...]  # value, 0xRRGGBB or index; its pixels
    colours: tuple[int, ...]  # of the palette indices in `counts`
    palette: str  # digest of the whole palette
    blurred: bool  # lossy compression or smoothing left stray values


def band_stats(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """Bands × (count, mean, sum of squared deviations, minimum, maximum) over the values that are present."""
    flat = pixels.reshape(-1, pixels.shape[-1])
    step = max(1, _CHUNK_VALUES // flat.shape[1])
    parts = [_chunk_stats(flat[start : start + step], nodata) for start in range(0, len(flat), step)]
    return parts[0] if len(parts) == 1 else merge_stats(np.stack(parts))


def _chunk_stats(flat: np.ndarray, nodata: float | None) -> np.ndarray:
    planes = np.ascontiguousarray(flat.T)
    stats = np.empty((len(planes), 5))
    absent = missing(planes, nodata)
    if absent is None:
        stats[:, 0], stats[:, 3], stats[:, 4] = planes.shape[1], planes.min(axis=1), planes.max(axis=1)
        values = planes.astype(np.float64)
        stats[:, 1] = values.sum(axis=1) / planes.shape[1]
        values -= stats[:, 1:2]
    else:
        values = np.where(absent, 0, planes).astype(np.float64)
        stats[:, 0] = (~absent).sum(axis=1)
        stats[:, 1] = values.sum(axis=1) / np.maximum(stats[:, 0], 1)
        stats[:, 3] = values.min(axis=1, where=~absent, initial=np.inf)
        stats[:, 4] = values.max(axis=1, where=~absent, initial=-np.inf)
        values = np.where(absent, 0, values - stats[:, 1:2])
    stats[:, 2] = np.einsum("bn,bn->b", values, values)
    return stats


def merge_stats(parts: np.ndarray) -> np.ndarray:
    """Joins parts × bands × 5 into bands × 5."""
    count, mean, squares, low, high = np.moveaxis(parts, -1, 0)
    total = count.sum(axis=0)
    overall = (count * mean).sum(axis=0) / np.maximum(total, 1)
    spread = (squares + count * (mean - overall) ** 2).sum(axis=0)
    return np.stack([total, overall, spread, low.min(axis=0), high.max(axis=0)], axis=-1)


def _header(raster: Raster, digest: Any, nodata: float | None) -> Header:
    return Header(raster.height, raster.width, digest.hexdigest(), nodata, raster.orientation, _place(raster))


def _place(raster: Raster) -> tuple[float, ...]:
    tags = {code: value for code, _, _, value in raster.geo_tags}
    if len(matrix := tags.get(34264, ())) == 16:
        left, top, across, down = matrix[3], matrix[7], matrix[0], matrix[5]
    elif len(scale := tags.get(33550, ())) >= 2 and len(tie := tags.get(33922, ())) >= 6:
        left, top, across, down = tie[3] - tie[0] * scale[0], tie[4] + tie[1] * scale[1], scale[0], -scale[1]
    else:
        return ()
    return tuple(map(float, (left, top, left + across * raster.width, top + down * raster.height)))


def _start_digest(raster: Raster, window: Window | None, nodata: float | None) -> Any:
    return xxhash.xxh3_64(f"{(window or raster.whole)[2:]} {raster.bands} {raster.dtype} {nodata}".encode())


def survey_image(raster: Raster, window: Window | None, nodata: float | None) -> ImageFacts:
    nodata = raster.nodata if nodata is None else nodata
    digest, parts = _start_digest(raster, window, nodata), []
    for strip in raster.strips(window):
        pixels = np.ascontiguousarray(raster.read(strip))
        digest.update(pixels.view(np.uint8))
        parts.append(band_stats(pixels, nodata))
    stats = parts[0] if len(parts) == 1 else merge_stats(np.stack(parts))
    # A TIFF's alpha band that varies is data, whatever its tag says.
    holds_data = raster.alpha and not raster.plain_format and stats[-1, 3] < opaque_value(raster.dtype)
    photo, alpha = raster.photo and not holds_data, raster.alpha and not holds_data
    header = _header(raster, digest, nodata)
    return ImageFacts(header, raster.bands, raster.dtype.name, bool(photo), bool(alpha), stats.tobytes().hex())


def opaque_value(dtype: np.dtype[Any] | str) -> float:
    return np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 1.0


def pack_colours(pixels: np.ndarray) -> np.ndarray:
    """0xRRGGBB for each pixel."""
    channels = (pixels >> 8 if pixels.dtype == np.uint16 else pixels).astype(np.int32)
    return channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]


def whole_numbers(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """A band of a mask as integers."""
    if values.dtype.kind != "f":
        return values.view(np.uint8) if values.dtype == bool else values
    absent = missing(values, nodata)
    present = values if absent is None else np.where(absent, 0, values)
    if (present != np.rint(present)).any() or np.abs(present).max() >= 2**31:
        fix = "for continuous targets set task=image_to_image; to make them binary set data.threshold=0.5"
        raise BadFile("it holds fractions, which are not classes", "mask-continuous", fix)
    return present.astype(np.int32) if absent is None else np.where(absent, MISSING_VALUE, present.astype(np.int32))


def thresholded(raster: Raster, window: Window | None, threshold: float) -> np.ndarray:
    """1 where the brightest colour channel reaches the threshold, otherwise 0."""
    values = raster.read(window)[..., : 3 if raster.bands >= 3 else 1].max(axis=-1)
    absent = missing(values, raster.nodata or None)
    binary = (values >= threshold).astype(np.int32)
    return binary if absent is None else np.where(absent, MISSING_VALUE, binary)


def survey_mask(raster: Raster, window: Window | None, threshold: float | None) -> MaskFacts:
    if raster.bands > 4 or (raster.bands == 2 and not raster.alpha):
        fix = "save one band of class values, or set task=image_to_image"
        raise BadFile(f"it has {raster.bands} bands", "mask-bands", fix)
    digest = _start_digest(raster, window, raster.nodata)
    counts: dict[str, Counter[int]] = {"value": Counter(), "colour": Counter()}
    blurred = False
    for strip in raster.strips(window):
        pixels = np.ascontiguousarray(raster.read_stored(strip))
        digest.update(pixels.view(np.uint8))
        is_colour = pixels.shape[-1] >= 3 and bool((pixels[..., 1:3] != pixels[..., :1]).any())
        if threshold is not None:
            codes, is_colour = thresholded(raster, strip, threshold), False
        else:
            codes = pack_colours(pixels) if is_colour else whole_numbers(pixels[..., 0], raster.nodata)
        found = _count(codes)
        counts["colour" if is_colour else "value"].update(found)
        blurred = blurred or (raster.lossy and len(found) > 2) or _has_thin_values(codes, found)
    has_palette = raster.palette is not None and threshold is None
    kind = "palette" if has_palette else "colour" if counts["colour"] else "value"
    if kind == "colour":
        counts["colour"].update({min(max(value, 0), 255) * 0x010101: n for value, n in counts["value"].items()})
    common = tuple(sorted(counts["colour" if kind == "colour" else "value"].most_common(MOST_MASK_VALUES)))
    colours, palette = tuple[int, ...](), ""
    if has_palette and raster.palette is not None:
        colours = tuple(pack_colours(raster.palette.take([index for index, _ in common], 0, mode="clip")).tolist())
        palette = xxhash.xxh3_64_hexdigest(raster.palette.tobytes())
        digest.update(palette.encode())
    return MaskFacts(_header(raster, digest, raster.nodata), kind, common, colours, palette, bool(blurred))


def _count(codes: np.ndarray) -> dict[int, int]:
    if codes.dtype == np.uint8:
        counts = np.bincount(codes.ravel())
        return {value: int(counts[value]) for value in np.flatnonzero(counts).tolist()}
    values, counts = np.unique(codes, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _has_thin_values(codes: np.ndarray, counts: dict[int, int]) -> bool:
    """Classes cover areas. Smoothing leaves many values that occur only along their edges."""
    if len(counts) < 10:
        return False
    corner = codes[:-1, :-1]
    solid = _count(corner[(corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])])
    thin = [count for value, count in counts.items() if solid.get(value, 0) < 0.2 * count]
    return len(thin) >= 8 and 2 * len(thin) > len(counts) and (sum(thin) < 0.7 * codes.size or len(thin) > 100)
