"""Writes predictions: images strip by strip, and tables that are safe to open in a spreadsheet."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from runner import storage
from runner.data.images.tiff import NODATA_TAG
from runner.data.labels import unpack_colours

_TILE = 256
_HELD_BYTES = 64 << 20


@dataclass(frozen=True)
class Style:
    geo_tags: tuple[tuple[int, int, int, Any], ...] = ()
    nodata: float | None = None
    palette: dict[int, int] | None = None
    is_rgb: bool = False


def png_can_hold(dtype: np.dtype, channels: int) -> bool:
    return dtype in (np.uint8, np.uint16) and channels in (1, 3)


class ImageWriter:
    """Collects strips, on disk once they are many, and then writes the file whole or not at all."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._height = path, 0
        self._rows = tempfile.SpooledTemporaryFile(_HELD_BYTES, dir=str(path.parent))  # noqa: SIM115 (closed in finish)

    def add(self, strip: np.ndarray) -> None:
        self._row_shape, self._dtype = strip.shape[1:], strip.dtype
        self._height += len(strip)
        self._rows.write(np.ascontiguousarray(strip).data)

    def finish(self, style: Style) -> None:
        self.style = style
        with self._rows, storage.replacing(self.path) as scratch:
            self._rows.seek(0)
            (self._write_png if self.path.suffix == ".png" else self._write_tiff)(scratch)

    def _read(self, rows: int) -> np.ndarray:
        size = rows * int(np.prod(self._row_shape)) * self._dtype.itemsize
        pixels = np.frombuffer(self._rows.read(size), self._dtype).reshape(-1, *self._row_shape)
        return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels

    def _palette(self) -> np.ndarray | None:
        if not self.style.palette or self._dtype != np.uint8:
            return None
        return unpack_colours(np.array([self.style.palette.get(index, 0) for index in range(256)]))

    def _write_png(self, path: Path) -> None:
        pixels, palette = self._read(self._height), self._palette()
        if palette is None:
            path.write_bytes(imagecodecs.png_encode(pixels))
            return
        image = Image.fromarray(pixels)
        image.putpalette(palette.tobytes())
        image.save(path, "PNG")

    def _tiles(self) -> Iterator[np.ndarray]:
        for _ in range(0, self._height, _TILE):
            band = self._read(_TILE)
            yield from (band[:, left : left + _TILE] for left in range(0, band.shape[1], _TILE))

    def _write_tiff(self, path: Path) -> None:
        style, palette = self.style, self._palette()
        shape = (self._height, *(self._row_shape[:1] if self._row_shape[1:] == (1,) else self._row_shape))
        tags = [
            (code, kind, 0 if kind == 2 else count, _as_stored(value), True)
            for code, kind, count, value in style.geo_tags
        ]
        if style.nodata is not None:
            tags.append((NODATA_TAG, 2, 0, f"{style.nodata:.17g}", True))
        tifffile.imwrite(
            path,
            self._tiles(),
            shape=shape,
            dtype=self._dtype,
            tile=(_TILE, _TILE),
            compression="zlib",
            photometric="rgb" if style.is_rgb else "minisblack" if palette is None else "palette",
            colormap=None if palette is None else palette.T.astype(np.uint16) * 257,
            planarconfig="contig" if len(shape) == 3 else None,
            bigtiff=int(np.prod(shape)) * self._dtype.itemsize > 2**31,
            extratags=tags,
            metadata=None,
            buffersize=_HELD_BYTES,
        )


def _as_stored(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else value


def write_table(path: Path, rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[_as_text(cell) for cell in row] for row in rows])
    # Without the mark, Excel misreads everything beyond ASCII.
    storage.write_text(path, text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue())


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if is_formula else cell
