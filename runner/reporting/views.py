"""An image's bands as colours, and what is predicted or labelled drawn over them. Colours run from 0 to 1."""

from typing import Any

import numpy as np

from runner.data.bands import Bands
from runner.tasks.objects.writer import ObjectWriter
from runner.tasks.writer import RasterWriter, Writer

Limits = tuple[float, float]  # the values that are drawn as black and as white


def shown_bands(pixels: np.ndarray, bands: Bands | None = None) -> np.ndarray:
    """Those named red, green and blue; or the first three; or the first as grey."""
    if bands and bands.rgb:
        return pixels[..., bands.rgb]
    return pixels[..., [0, 1, 2] if pixels.shape[-1] >= 3 else [0, 0, 0]]


def limits_of(pixels: np.ndarray, bands: Bands | None = None) -> Limits:
    """The range that they use. 8-bit colours stay as they are."""
    if bands and bands.dtype == np.uint8 and len(bands.selected) >= 3:
        return 0, 255
    values = shown_bands(pixels, bands).astype(np.float32)
    present = values[np.isfinite(values)]
    low, high = np.percentile(present, (0.5, 99.5)).tolist() if present.size else (0, 1)
    return low, high if high > low else low + 1


def as_colours(pixels: np.ndarray, limits: Limits, bands: Bands | None = None) -> np.ndarray:
    low, high = limits
    return np.clip(np.nan_to_num((shown_bands(pixels, bands).astype(np.float32) - low) / (high - low)), 0, 1)


def painted(writer: Writer, target: Any, over: np.ndarray, top: int = 0) -> np.ndarray:
    """A target on the grid, or objects. `over` is their image from the row `top` on."""
    if isinstance(writer, ObjectWriter):
        return writer.paint(target, over, top)
    assert isinstance(writer, RasterWriter)
    colours = np.nan_to_num(writer.paint(target, over))
    return colours if colours.ndim == 3 else np.stack([colours] * 3, axis=-1)


def as_bytes(colours: np.ndarray) -> np.ndarray:
    return np.asarray(np.rint(colours * 255), np.uint8)
