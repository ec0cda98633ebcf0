"""A predicted volume on its input's grid: NIfTI for a scan, and otherwise a TIFF stack."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from runner.inference.outputs import signature
from runner.io.raster import Raster
from runner.io.volumes.nifti import write_nifti
from runner.support import local_files

_HELD_BYTES = 64 << 20
_IMAGEJ_TYPES = (np.uint8, np.uint16, np.float32)
_LARGEST_CLASSIC_TIFF = 2**31  # bytes


class VolumeWriter:
    """Collects strips, on disk once they are many, and then writes the file whole or not at all."""

    def __init__(self, path: Path, source: Raster) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._source = source
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES, dir=str(path.parent))  # noqa: SIM115 (`finish` closes it)

    def add(self, strip: np.ndarray) -> None:
        self._dtype = strip.dtype
        self._bands = strip.shape[3] if strip.ndim == 4 else 1
        self._file.write(np.ascontiguousarray(strip).data)

    def finish(self) -> None:
        frame = self._source.frame
        self._file.seek(0)
        with self._file, local_files.replacing(self._path) as scratch:
            if frame:
                voxels = np.frombuffer(self._file.read(), self._dtype).reshape(*self._source.size, self._bands)
                write_nifti(scratch, voxels, frame, is_compressed=self._path.suffix == ".gz")
            else:
                self._write_stack(scratch)
                signature.sign_image(scratch)
        if frame:
            signature.sign_beside(self._path)

    def _pages(self) -> Iterator[np.ndarray]:
        _, height, width = self._source.size
        while content := self._file.read(height * width * self._bands * self._dtype.itemsize):
            yield from np.moveaxis(np.frombuffer(content, self._dtype).reshape(height, width, -1), -1, 0).copy()

    def _write_stack(self, path: Path) -> None:
        """As ImageJ saves one, or as OME-TIFF where the input is one or ImageJ's format cannot hold it."""
        depth, height, width = self._source.size
        shape = (depth, self._bands, height, width)
        is_big = np.prod(shape) * self._dtype.itemsize > _LARGEST_CLASSIC_TIFF
        is_ome = bool(is_big) or self._dtype not in _IMAGEJ_TYPES or self._path.name.lower().endswith(".ome.tif")
        options: dict[str, Any] = {"metadata": {"axes": "ZCYX"}}
        if self._source.spacing:
            z, y, x = (1e3 * step for step in self._source.spacing)
            if is_ome:
                options["metadata"] |= {"PhysicalSizeZ": z, "PhysicalSizeY": y, "PhysicalSizeX": x}
            else:
                options["metadata"] |= {"spacing": z, "unit": "um"}
                options["resolution"] = (1 / x, 1 / y)
        with tifffile.TiffWriter(path, bigtiff=bool(is_big), ome=is_ome, imagej=not is_ome) as tiff:
            tiff.write(
                self._pages(), shape=shape, dtype=self._dtype, photometric="minisblack", compression="zlib", **options
            )
