"""Opens image files by their content, whatever their extension says.

tifffile, imagecodecs and Pillow decode them. tensorflow-io's decoder does not load with current TensorFlow and mangles
16-bit values, and Pillow alone reads 16-bit colour as 8-bit.
"""

import contextlib
import os
from dataclasses import replace
from typing import IO

import numpy as np

from runner.findings import JobError, refusal
from runner.io import unsupported
from runner.io.geo import sidecars
from runner.io.images.photo import open_photo
from runner.io.images.tiff import open_tiff
from runner.io.mirror import open_source
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.volumes import dicom, series
from runner.io.volumes.nifti import is_nifti, open_nifti

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (*_TIFF_STARTS, b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")


def is_tiff(head: bytes) -> bool:
    return head.startswith(_TIFF_STARTS)


def is_encoded(content: bytes) -> bool:
    return content.startswith(_SIGNATURES)


def open_stream(file: IO[bytes], options: ReadOptions, page: int | None = None) -> Raster:
    """The raster owns `file` and closes it."""
    try:
        head = file.read(unsupported.HEAD_BYTES)
        file.seek(0)
        if not head:
            raise BadFile("it is empty")
        if not is_encoded(head) and is_nifti(head):
            return open_nifti(file, options)
        if series.is_dicom(head) and not is_encoded(head):
            return dicom.open_picture(file, options)
        if not is_encoded(head) and (unread := unsupported.by_content(head)):
            raise BadFile(f"it is in the format {unread.name}, which is not read", "format-unread", unread.conversion)
        if is_tiff(head):
            return open_tiff(file, options, page)
        return open_photo(file, head, options)
    except Exception as error:  # a damaged header can raise anything
        file.close()
        if isinstance(error, BadFile | JobError):  # a bucket that is down is no fault of the file
            raise
        raise BadFile(f"it is not a readable image: {error}") from error


def open_file(path: str, options: ReadOptions, page: int | None = None) -> Raster:
    if folder := series.folder_of(path):
        return _open_series(folder, options)
    try:
        raster = open_stream(open_source(path), options, page)
        return _with_sidecars(raster, path, options)
    except OSError as error:
        raise BadFile(f"it cannot be opened: {error.strerror}") from error


def _open_series(folder: str, options: ReadOptions) -> Raster:
    try:
        return dicom.open_series(folder, options)
    except (BadFile, JobError):
        raise
    except Exception as error:  # a damaged header can raise anything
        raise BadFile(f"it is not a readable DICOM series: {error}") from error


def _with_sidecars(raster: Raster, path: str, options: ReadOptions) -> Raster:
    files = sidecars.beside(path)
    if not files or raster.is_volume:
        return raster
    with contextlib.ExitStack() as stack:
        stack.enter_context(raster)
        raster = sidecars.applied(raster, files)
        if "mask" in files:
            mask = stack.enter_context(open_stream(open(files["mask"], "rb"), options))  # noqa: SIM115
            if mask.whole != raster.whole:
                raise BadFile("the .msk file beside it has another size")
            raster.valid = lambda window: np.asarray(mask.read_stored(window).any(axis=-1))
        return replace(raster, close=stack.pop_all().close)


def read_image(path: str | os.PathLike[str], *, pages: str = "auto") -> np.ndarray:
    """Height × width × channels, upright and in the file's own dtype. A volume has a depth first, and is in float32.

    `pages="bands"` reads a TIFF stack as channels. An unreadable file raises `JobError`.
    """
    try:
        with open_file(series.name_for(os.fspath(path)), ReadOptions(pages=pages)) as raster:
            return np.array(raster.as_intensities().read(), order="C")
    except BadFile as error:
        fix = "replace the file" if error.code == "bad-file" else error.fix
        raise refusal(error.code, f"{path}: {error}", fix, [str(path)]) from error
