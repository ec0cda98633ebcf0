"""NIfTI-1 and NIfTI-2, through nibabel. A fourth axis holds the bands."""

import gzip
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.volumes.frame import Frame
from runner.io.volumes.whole import whole_volume

_GZIP = b"\x1f\x8b"
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}  # in each unit; one that is not named is a millimetre
_PLACEMENT = (
    *(
        "pixdim",
        "xyzt_units",
        "qform_code",
        "quatern_b",
        "quatern_c",
        "quatern_d",
        "qoffset_x",
        "qoffset_y",
        "qoffset_z",
    ),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
_MOST_COMPRESSION = 1040  # that deflate can reach


def is_nifti(head: bytes) -> bool:
    """No other image comes in gzip."""
    return head.startswith(_GZIP) or head.startswith(b"n+1\0", 344) or head.startswith(b"n+2\0", 4)


def open_nifti(file: IO[bytes], options: ReadOptions) -> Raster:
    import nibabel

    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # what matters is raised
    is_compressed = file.read(len(_GZIP)) == _GZIP
    room = file.seek(0, 2) * (_MOST_COMPRESSION if is_compressed else 1)
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if is_compressed else file
    kind = nibabel.Nifti2Image if stream.read(8).startswith(b"n+2", 4) else nibabel.Nifti1Image
    stream.seek(0)
    image = kind.from_file_map({"image": nibabel.FileHolder(fileobj=stream)}, mmap=False)

    voxels = image.dataobj
    if voxels.dtype.kind not in "iuf":
        raise BadFile(f"its voxels are of the type {voxels.dtype}, and not plain numbers")
    shape = (*image.shape, 1, 1)[:3]
    bands = math.prod(image.shape[3:])
    is_rescaled = (voxels.slope, voxels.inter) != (1, 0)
    dtype = np.dtype(np.float32) if is_rescaled else voxels.dtype.newbyteorder("=")
    frame = Frame(_in_millimetres(image.affine, image.header), shape, image.header)
    raster = whole_volume(frame, bands, dtype, lambda: np.asanyarray(voxels).reshape(*shape, bands), options)
    if math.prod(image.shape) * voxels.dtype.itemsize > room:
        raise BadFile("it ends before its voxels do")
    return replace(raster, close=file.close)


def _in_millimetres(affine: np.ndarray, header: Any) -> np.ndarray:
    scale = _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    return np.asarray(np.diag([scale, scale, scale, 1]) @ affine)


def write_nifti(path: Path, voxels: np.ndarray, frame: Frame, is_compressed: bool) -> None:
    """`voxels` are depth × rows × columns × bands. The file gets the frame's own axes and placement."""
    import nibabel

    stored = frame.as_stored(voxels)
    kind = nibabel.Nifti2Image if isinstance(frame.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(stored[..., 0] if stored.shape[-1] == 1 else stored, None, dtype=voxels.dtype)
    header = image.header
    if frame.header is None:
        image.set_qform(frame.affine, "scanner")
        image.set_sform(frame.affine, "scanner")
        header.set_xyzt_units("mm")
    else:  # only these, as the rest may describe the source's values or its patient
        for name in _PLACEMENT:
            header[name] = frame.header[name]
    content = image.to_bytes()
    path.write_bytes(gzip.compress(content, compresslevel=1, mtime=0) if is_compressed else content)
