"""Formats that people bring and the runner does not read, or not among other files, each with what to do."""

import re
import zipfile
from typing import NamedTuple

from runner.io.mirror import open_source


class UnsupportedFormat(NamedTuple):
    name: str
    endings: tuple[str, ...]
    conversion: str
    signature: bytes = b""
    offset: int = 0
    is_read_alone: bool = False

    @property
    def verdict(self) -> str:
        where = " here" if self.is_read_alone else ""
        return f"in the format {self.name}, which is not read{where}"


_TO_PNG = "convert them to TIFF or PNG, as with ImageMagick's `mogrify -format png`"
_AS_SHARDS = "name them in data.files, without files of another format"
FORMATS = (
    UnsupportedFormat(
        "HDF5", (".h5", ".hdf5", ".he5"), "save its data sets as arrays with h5py and numpy.savez", b"\x89HDF"
    ),
    UnsupportedFormat("NetCDF or HDF4", (".nc", ".hdf"), "convert them to GeoTIFFs with `gdal_translate`", b"CDF\x01"),
    UnsupportedFormat("MATLAB", (".mat",), "save its arrays with scipy.io.loadmat and numpy.savez", b"MATLAB"),
    UnsupportedFormat("NRRD or MetaImage", (".nrrd", ".mha", ".mhd"), "convert them to NIfTI with SimpleITK", b"NRRD"),
    UnsupportedFormat(
        "a microscope's own", (".czi", ".nd2", ".lif", ".svs", ".ndpi"), "export TIFFs with Bio-Formats' `bfconvert`"
    ),
    UnsupportedFormat("HEIF, AVIF or JPEG XL", (".heic", ".heif", ".avif", ".jxl"), _TO_PNG),
    UnsupportedFormat("OpenEXR or camera raw", (".exr", ".dng", ".cr2", ".nef"), _TO_PNG),
    UnsupportedFormat("Parquet", (".parquet",), _AS_SHARDS, b"PAR1", is_read_alone=True),
    UnsupportedFormat("Arrow", (".arrow",), "save them as Parquet, as `Dataset.to_parquet` does", b"ARROW1"),
    UnsupportedFormat("ArrayRecord", (".array_record", ".arrayrecord"), _AS_SHARDS, is_read_alone=True),
    UnsupportedFormat(
        "tar",
        (".tar", ".tar.gz", ".tgz"),
        "unpack them with `tar -xf`, or name a WebDataset in data.files",
        b"ustar",
        257,
        is_read_alone=True,
    ),
    UnsupportedFormat("of a Git LFS pointer", (), "fetch the files with `git lfs pull`", b"version https://git-lfs"),
    UnsupportedFormat(
        "zip", (".zip",), "name the zip file itself, as in `runner init archive.zip`, or unpack it", is_read_alone=True
    ),
    UnsupportedFormat("Zarr", (".zarray", ".zgroup", "zarr.json"), "save its arrays as TIFFs with zarr and tifffile"),
)
HEAD_BYTES = 352  # enough for every signature


def by_name(name: str) -> UnsupportedFormat | None:
    name = re.sub(r"-\d+-of-\d+$", "", name.lower())  # of a shard
    for file_format in FORMATS:
        if name.endswith(file_format.endings):
            return file_format
    return None


def by_content(head: bytes) -> UnsupportedFormat | None:
    for file_format in FORMATS:
        if file_format.signature and head.startswith(file_format.signature, file_format.offset):
            return file_format
    return None


def _head(path: str, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return b""


def of_file(path: str) -> UnsupportedFormat | None:
    return by_content(_head(path, HEAD_BYTES))


def names_in_zip(path: str) -> list[str]:
    try:
        with open_source(path) as file, zipfile.ZipFile(file) as archive:
            return [name for name in archive.namelist() if not name.endswith("/")]
    except (OSError, zipfile.BadZipFile):
        return []
