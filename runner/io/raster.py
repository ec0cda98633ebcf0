"""An opened image, whatever file or record it came from."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runner.findings import JobError
from runner.grid import Size, Window, size_text
from runner.io.geo.placement import GeoTags, Placement
from runner.io.volumes.frame import Frame
from runner.objects import Objects

STRIP_BYTES = 32 << 20
APART = "apart"  # begins the `regridding` of a raster that was laid over another without regard to its place
# Anything larger is missing: tools mark gaps with the largest float32, and round it in different ways.
LARGEST_VALUE = 3.3e38
_CRISP_SHARE = 0.9  # of an alpha band that outlines the data is clear or opaque; the rest is its soft edge
Scaling = tuple[tuple[float, float], ...]  # GDAL's scale and offset for each band; empty if the file has none


class BadFile(Exception):
    """One file cannot be used. Files with the same code and fix are reported together."""

    def __init__(self, reason: str, code: str = "bad-file", fix: str = "") -> None:
        super().__init__(reason)
        self.code = code
        self.fix = fix or "replace or remove these, or leave them out with data.skip_bad=true"


@dataclass(frozen=True)
class ReadOptions:
    pages: str = "auto"
    max_pixels: int = 2**31
    mask_band: int | None = None

    def check_size(self, size: Size, bands: int, *, windowed: bool) -> None:
        share = 1 if windowed else 8
        sides = size_text([f"{side:,}" for side in size])
        count = math.prod(size) * (bands if len(size) > 2 else 1)  # a volume's bands may be a long series over time
        if count * share > self.max_pixels:
            reason = f"its header claims {sides} pixels, over the limit of {self.max_pixels // share:,}"
            raise BadFile(reason, "image-too-large", f"if that is true, set data.max_pixels={count * share}")
        if min(size) <= 0 or not 0 < bands <= 4096:
            raise BadFile(f"its header claims {sides} pixels in {bands} bands")


@dataclass
class Raster:
    """Sizes are those of the upright image. Pixels are decoded only when read."""

    size: Size
    bands: int
    dtype: np.dtype[Any]
    decode: Callable[[Window], np.ndarray]
    close: Callable[[], None] = lambda: None
    photo: bool = False  # an ordinary picture, whose bands are only a colour mode
    plain_format: bool = False  # PNG and the like, where alpha is never data
    alpha: bool = False  # the last band is tagged as alpha
    lossy: bool = False
    palette: np.ndarray | None = None  # N×3; `decode` then gives indices
    black: int | None = None  # where zero is white: the stored value of black
    nodata: float | None = None
    orientation: int = 1
    valid: Callable[[Window], np.ndarray] | None = None  # a mask band: true where a pixel is present
    scaling: Scaling = ()
    band_names: tuple[str, ...] = ()
    is_stack: bool = False  # its bands were stored as pages, so they are no colours
    has_display_table: bool = False  # its palette or inversion is only how a viewer was set
    geo_tags: GeoTags = ()
    placement: Placement | None = None
    pixel_microns: tuple[float, float] | None = None  # width and height, as a microscope or scanner gives them
    camera_files: tuple[str, ...] = ()  # RPCs beside the file
    regridding: str = ""  # how it related to the sample's grid, if it was not simply on it
    segment_rows: int = 1  # rows that are decoded together
    # Of a mask that is drawn: the objects that it is drawn from which meet a window, with their masks or without.
    objects: Callable[[Window, bool], Objects] | None = None
    spacing: tuple[float, ...] | None = None  # of a volume that says: the millimetres from voxel to voxel
    frame: Frame | None = None  # of a scan
    memo: dict[object, Any] = field(default_factory=dict)  # what takes a pass over it, and every tile needs

    @classmethod
    def of(cls, array: np.ndarray, rank: int = 2) -> "Raster":
        pixels = array[..., None] if array.ndim == rank else array
        if pixels.ndim != rank + 1 or pixels.dtype.kind not in "biuf" or not pixels.size:
            raise BadFile(f"an array of {array.dtype} with shape {array.shape} is not an image")
        pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        return cls(pixels.shape[:-1], pixels.shape[-1], pixels.dtype, lambda window: pixels[window.slices])

    def __enter__(self) -> "Raster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def height(self) -> int:
        return self.size[-2]

    @property
    def width(self) -> int:
        return self.size[-1]

    @property
    def is_volume(self) -> bool:
        return len(self.size) == 3

    @property
    def whole(self) -> Window:
        return Window.whole(self.size)

    def read(self, window: Window | None = None) -> np.ndarray:
        """The window's size × bands, as a viewer shows it."""
        pixels = self.read_colours(window)
        if self.black is None:
            return pixels
        viewed = ~pixels if pixels.dtype == bool else self.black - pixels
        if self.alpha:
            viewed[..., -1] = pixels[..., -1]
        return viewed

    def read_colours(self, window: Window | None = None) -> np.ndarray:
        """Like `read`, but never inverted: tifffile and ImageJ tag masks as min-is-white, and mean the values."""
        stored = self.read_stored(window)
        if self.palette is None:
            return stored
        return self.palette.take(stored[..., 0], axis=0, mode="clip")

    def read_stored(self, window: Window | None = None) -> np.ndarray:
        """Like `read_colours`, but a palette image gives its indices."""
        with _decoding():
            return self.decode(window or self.whole)

    def gaps(self, window: Window | None, pixels: np.ndarray, by_alpha: bool = True) -> np.ndarray | None:
        """Where a mask band or alpha says that `pixels`, read from `window`, are missing."""
        is_missing = None
        if self.valid:
            with _decoding():
                is_missing = ~self.valid(window or self.whole)
        if by_alpha and self.alpha_outlines(pixels):
            is_clear = pixels[..., -1] == 0
            is_missing = is_clear if is_missing is None else is_missing | is_clear
        return is_missing if is_missing is not None and is_missing.any() else None

    def alpha_outlines(self, pixels: np.ndarray) -> bool:
        """Whether the last band is only opacity that says where there is data, as in an orthomosaic.

        Near infrared is often tagged as alpha too. In a plain picture, what is transparent is the background.
        """
        if not self.alpha or (self.plain_format and not self.placement):
            return False
        return is_opacity(pixels[..., -1], self.dtype)

    def as_intensities(self) -> "Raster":
        """Without a display table. A volume is in float32, as the types of scans say nothing of their scale."""
        raster = replace(self, bands=1, palette=None, black=None) if self.has_display_table else self
        if not self.is_volume or self.dtype == np.float32:
            return raster

        def decode(window: Window) -> np.ndarray:
            return raster.read(window).astype(np.float32)

        return replace(raster, dtype=np.dtype(np.float32), decode=decode, palette=None, black=None)

    def as_sheet(self, planes: int) -> "Raster":
        """So many planes from all over a volume, one below another."""
        depths = np.unique(np.linspace(0, self.size[0] - 1, planes + 2).round().astype(int))
        parts = functools.cache(
            lambda: np.concatenate([self.decode(self.whole.strip(depth, 1))[0] for depth in depths.tolist()])
        )
        return replace(self, size=(len(depths) * self.height, self.width), decode=lambda window: parts()[window.slices])

    def strips(self, window: Window | None = None) -> Iterator[Window]:
        """Windows that cover `window`, each small enough to hold in memory."""
        window = window or self.whole
        rows = STRIP_BYTES // (math.prod(window.size[1:]) * self.bands * self.dtype.itemsize)
        rows = max(1, rows // self.segment_rows) * self.segment_rows
        for offset in range(0, window.size[0], rows):
            yield window.strip(offset, rows)


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (BadFile, JobError, MemoryError):
        raise
    except Exception as error:  # each codec has its own exception types
        raise BadFile(f"it cannot be decoded: {error}") from error


def opaque_value(dtype: np.dtype[Any] | str) -> float:
    return np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 1.0


def is_opacity(band: np.ndarray, dtype: np.dtype[Any] | str) -> bool:
    """Whether nearly all of it is clear or opaque, as no measured band is."""
    return bool(((band == 0) | (band == opaque_value(dtype))).mean() >= _CRISP_SHARE)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF or TIFF orientation."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray | None:
    """Where values are NaN, infinite or `nodata`; None if nowhere."""
    is_missing = None
    if pixels.dtype.kind == "f":
        largest = np.finfo(np.float16).max if pixels.dtype == np.float16 else LARGEST_VALUE
        is_missing = ~(np.abs(pixels) <= largest)
    if nodata is not None and abs(nodata) < LARGEST_VALUE:
        is_nodata = pixels == nodata
        is_missing = is_nodata if is_missing is None else is_missing | is_nodata
    return is_missing if is_missing is not None and is_missing.any() else None
