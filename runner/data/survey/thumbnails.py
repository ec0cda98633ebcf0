"""A small grey picture of each image, by which the leak search compares them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from runner.io.raster import Raster, missing

SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow weights red, green and blue
_LARGEST = 1e30  # so that sums stay finite


class Thumbnail:
    """Collected strip by strip."""

    def __init__(self, raster: Raster, nodata: float | None) -> None:
        self._height = raster.height
        self._nodata = nodata
        self._strips: list[np.ndarray] = []

    def add(self, pixels: np.ndarray) -> None:
        rows = SIDE if len(pixels) == self._height else len(pixels)
        self._strips.append(_resized(self._grey(pixels), rows))

    def packed(self) -> bytes:
        """Its values are stretched over 0 to 255. Empty for an image of one colour."""
        if not self._strips:
            return b""
        small = self._strips[0]
        if len(self._strips) > 1:
            small = _resized(Image.fromarray(np.concatenate(self._strips)), SIDE)
        low = float(small.min())
        spread = float(small.max()) - low
        if spread <= 1e-5 * abs(low) + 1e-30:
            return b""
        return bytes(((small - low) * (255 / spread) + 0.5).astype(np.uint8))

    def _grey(self, pixels: np.ndarray) -> Image.Image:
        bands = pixels.shape[-1]
        if pixels.dtype == np.uint8 and bands in (3, 4):
            return Image.fromarray(pixels).convert("F")
        used = pixels[..., :3] if bands >= 3 else pixels[..., :1]
        absent = missing(used, self._nodata)
        if absent is not None:
            filler = 0 if absent.all() else used[~absent].mean(dtype=np.float64)
            used = np.where(absent, filler, used)
        if used.dtype.kind == "f" and used.itemsize > 2:
            used = used.clip(-_LARGEST, _LARGEST)
        values = used.astype(np.float32)
        return Image.fromarray(values @ _LUMA if bands >= 3 else values[..., 0])


def _resized(image: Image.Image, rows: int) -> np.ndarray:
    return np.asarray(image.resize((SIDE, rows), Image.Resampling.BILINEAR, reducing_gap=4))


def unpacked(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Images × SIDE × SIDE."""
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE)
