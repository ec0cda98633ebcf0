"""What one pass over an image's pixels finds out."""

import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import xxhash

from runner.data.survey.centroids import Centroids, CentroidSampler, restore_centroids
from runner.data.survey.thumbnails import Thumbnail
from runner.grid import Size, Window
from runner.io.raster import Raster, Scaling, missing

_CHUNK_VALUES = 1 << 18  # fits the processor's cache


class Header(NamedTuple):
    size: Size  # of the whole raster, also for a block
    digest: str  # of the pixels read
    nodata: float | None
    orientation: int
    pixel_metres: float = 0.0  # 0 if it is not on the map
    spacing: tuple[float, ...] | None = None
    is_scan: bool = False  # it lies in a patient
    regridding: str = ""  # as in Raster


class Footprint(NamedTuple):
    crs: str
    box: tuple[float, ...]  # left, bottom, right, top


class ImageFacts(NamedTuple):
    header: Header
    bands: int
    dtype: str
    photo: bool
    alpha: bool
    packed_stats: bytes  # see `band_stats`; smaller than an array, which counts with 100,000 of these
    outlined: bool = False  # its alpha marks some pixels as missing
    scaling: Scaling = ()
    band_names: tuple[str, ...] = ()
    thumbnail: bytes = b""  # empty for a block or a target
    footprint: Footprint | None = None  # of the pixels read
    floor: tuple[tuple[float, int], ...] = ()  # of a target: its two lowest values, each with its count
    ceiling: tuple[tuple[float, int], ...] = ()  # and its two highest
    centroids: Centroids = ()  # only where the target is a raster

    @property
    def stats(self) -> np.ndarray:
        return np.frombuffer(self.packed_stats).reshape(self.bands, 5)


class Stats(NamedTuple):
    """Each has a value for each band, over the values that are present."""

    counts: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared deviations
    low: np.ndarray
    high: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return self.high > self.low

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation; 1 for a constant band, so that it can be divided by."""
        std = np.sqrt(self.squares / np.maximum(self.counts, 1))
        return np.where(self.varies & (std > 0), std, 1.0)


def band_stats(pixels: np.ndarray, nodata: float | None, gaps: np.ndarray | None = None) -> np.ndarray:
    """Bands × the fields of `Stats`."""
    flat = pixels.reshape(-1, pixels.shape[-1]) if gaps is None else pixels[~gaps]
    if not len(flat):
        return np.tile([0, 0, 0, np.inf, -np.inf], (pixels.shape[-1], 1))
    step = max(1, _CHUNK_VALUES // flat.shape[1])
    parts = [_chunk_stats(flat[start : start + step], nodata) for start in range(0, len(flat), step)]
    return parts[0] if len(parts) == 1 else merge_stats(np.stack(parts))


def _chunk_stats(flat: np.ndarray, nodata: float | None) -> np.ndarray:
    planes = np.ascontiguousarray(flat.T)
    absent = missing(planes, nodata)
    if absent is None:
        counts = np.full(len(planes), planes.shape[1])
        low = planes.min(axis=1)
        high = planes.max(axis=1)
        values = planes.astype(np.float64)
        mean = values.sum(axis=1) / counts
        values -= mean[:, None]
    else:
        values = np.where(absent, 0, planes).astype(np.float64)
        counts = (~absent).sum(axis=1)
        mean = values.sum(axis=1) / np.maximum(counts, 1)
        low = values.min(axis=1, where=~absent, initial=np.inf)
        high = values.max(axis=1, where=~absent, initial=-np.inf)
        values = np.where(absent, 0, values - mean[:, None])
    return np.array(Stats(counts, mean, np.einsum("bn,bn->b", values, values), low, high), np.float64).T


def merge_stats(parts: np.ndarray) -> np.ndarray:
    """Joins parts × bands × 5 into bands × 5."""
    count, mean, squares, low, high = np.moveaxis(parts, -1, 0)
    total = count.sum(axis=0)
    overall = (count * mean).sum(axis=0) / np.maximum(total, 1)
    spread = (squares + count * (mean - overall) ** 2).sum(axis=0)
    return np.stack([total, overall, spread, low.min(axis=0), high.max(axis=0)], axis=-1)


def header_of(raster: Raster, digest: Any, nodata: float | None) -> Header:
    metres = raster.placement.pixel_metres if raster.placement else 0.0
    return Header(
        size=raster.size,
        digest=digest.hexdigest(),
        nodata=nodata,
        orientation=raster.orientation,
        pixel_metres=metres,
        spacing=raster.spacing,
        is_scan=raster.frame is not None,
        regridding=sys.intern(raster.regridding),
    )


def start_digest(raster: Raster, window: Window | None, nodata: float | None) -> Any:
    return xxhash.xxh3_64(f"{(window or raster.whole).size} {raster.bands} {raster.dtype} {nodata}".encode())


def survey_image(
    raster: Raster, window: Window | None, nodata: float | None, is_target: bool = False, centroids: bool = False
) -> ImageFacts:
    nodata = raster.nodata if nodata is None else nodata
    digest = start_digest(raster, window, nodata)
    parts = []
    extremes = _Extremes()
    thumbnail = Thumbnail(raster, nodata)
    sampler = CentroidSampler(raster, window)
    is_opacity = raster.alpha
    has_clear_pixels = False

    for strip in raster.strips(window):
        pixels = np.ascontiguousarray(raster.read(strip))
        digest.update(pixels.view(np.uint8))
        outlines = raster.alpha_outlines(pixels)
        # A TIFF's alpha band that varies is data, whatever its tag says.
        is_opacity = is_opacity and (raster.plain_format or outlines)
        has_clear_pixels = has_clear_pixels or (outlines and not pixels[..., -1].all())
        gaps = raster.gaps(strip, pixels)
        if gaps is not None and raster.valid:
            digest.update(np.packbits(gaps))
        parts.append(band_stats(pixels, nodata, gaps))
        if centroids:
            sampler.add(strip, pixels)
        if is_target:
            extremes.add(pixels, nodata, gaps)
        elif window is None and not raster.is_volume:  # all scans of one organ look alike at that size
            thumbnail.add(pixels)

    stats = parts[0] if len(parts) == 1 else merge_stats(np.stack(parts))
    return ImageFacts(
        header=header_of(raster, digest, nodata),
        bands=raster.bands,
        dtype=sys.intern(raster.dtype.name),
        photo=bool(raster.photo and is_opacity == raster.alpha),
        alpha=bool(is_opacity),
        packed_stats=stats.tobytes(),
        outlined=bool(is_opacity and has_clear_pixels),
        scaling=raster.scaling,
        band_names=raster.band_names,
        thumbnail=thumbnail.packed(),
        footprint=None if is_target else _footprint(raster, window),
        floor=extremes.lowest(),
        ceiling=extremes.highest(),
        centroids=sampler.of_picture(),
    )


def _footprint(raster: Raster, window: Window | None) -> Footprint | None:
    if raster.placement is None:
        return None
    points = raster.placement.to_map((window or raster.whole).corners)
    return Footprint(sys.intern(raster.placement.crs), (*points.min(axis=0).tolist(), *points.max(axis=0).tolist()))


class _Extremes:
    """The two lowest and the two highest values, with their counts. Sensors write one of them for "no reading"."""

    def __init__(self) -> None:
        self._lowest: Counter[float] = Counter()
        self._highest: Counter[float] = Counter()

    def add(self, pixels: np.ndarray, nodata: float | None, gaps: np.ndarray | None) -> None:
        present = pixels if gaps is None else pixels[~gaps]
        absent = missing(present, nodata)
        present = present.ravel() if absent is None else present[~absent]
        for counts, extreme_of in ((self._lowest, np.min), (self._highest, np.max)):
            values = present
            for _ in range(2):
                if values.size:
                    extreme = extreme_of(values)
                    is_extreme = values == extreme
                    counts[float(extreme)] += int(is_extreme.sum())
                    values = values[~is_extreme]

    def lowest(self) -> tuple[tuple[float, int], ...]:
        return tuple(sorted(self._lowest.items())[:2])

    def highest(self) -> tuple[tuple[float, int], ...]:
        return tuple(sorted(self._highest.items())[-2:])


def restore_header(row: list[Any]) -> Header:
    """From its JSON in the cache."""
    header = Header(*row)
    spacing = header.spacing and tuple(header.spacing)
    return header._replace(size=tuple(header.size), spacing=spacing, regridding=sys.intern(header.regridding))


def restore_image(row: list[Any]) -> ImageFacts:
    facts = ImageFacts(*row)
    footprint = None
    if facts.footprint:
        crs, box = facts.footprint
        footprint = Footprint(sys.intern(crs), tuple(box))
    return facts._replace(
        header=restore_header(row[0]),
        dtype=sys.intern(facts.dtype),
        packed_stats=bytes.fromhex(str(facts.packed_stats)),
        scaling=tuple((scale, offset) for scale, offset in facts.scaling),
        band_names=tuple(facts.band_names),
        thumbnail=bytes.fromhex(str(facts.thumbnail)),
        footprint=footprint,
        ceiling=tuple((value, count) for value, count in facts.ceiling),
        floor=tuple((value, count) for value, count in facts.floor),
        centroids=restore_centroids(row[-1]),
    )
