"""Tells images, shards and array files apart by their names."""

import posixpath
import re
from collections.abc import Callable, Collection

IMAGE_EXTENSIONS = (
    *(".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf", ".tf8"),
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k"),
    *(".png", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm"),
    *(".nii", ".nii.gz", ".dcm", ".dicom"),
)


def split_ending(path: str) -> tuple[str, str]:
    """As `posixpath.splitext`, for which `.nii.gz` would be two endings."""
    if path.lower().endswith(".nii.gz"):
        return path[:-7], path[-7:]
    return posixpath.splitext(path)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def is_array_name(name: str) -> bool:
    return bool(re.search(r"(\.np[yz]|ubyte|[.-]idx\d?)(\.gz)?$", name.lower()))


def is_record_name(name: str) -> bool:
    is_sidecar = name.lower().endswith((".idx", ".index", ".tfindex", ".json", ".txt", ".md5", ".crc"))
    is_other_format = re.search(r"\.(parquet|arrow|array_?record|tar)\b", name.lower())
    is_record = re.search(r"\.(tfrecords?|tfrec|records?|tfr)\b|-\d+-of-\d+", name.lower())
    return bool(is_record) and not (is_sidecar or is_other_format or is_array_name(name))


def is_array_record_name(name: str) -> bool:
    return bool(re.search(r"\.array_?record(-\d+-of-\d+)?$", name.lower()))


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith(".parquet")


def is_tar_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def is_shard_name(name: str) -> bool:
    """Beyond doubt: `train-0-of-2.csv` may be records to `is_record_name`, and is a table."""
    is_record = re.search(r"(\.(tfrecords?|tfrec|records?|tfr)|-\d+-of-\d+)(\.gz|\.zlib)?$", name.lower())
    if is_record and is_record_name(name):
        return True
    return is_array_record_name(name) or is_parquet_name(name) or is_tar_name(name)


# The sources that read `data.files`. Where files of several lie together, the earlier wins.
FILE_KINDS: dict[str, Callable[[str], bool]] = {
    "tfrecord": lambda name: is_record_name(name) or is_array_record_name(name),
    "arrays": is_array_name,
    "parquet": is_parquet_name,
    "webdataset": is_tar_name,
}


def kind_of_files(names: Collection[str]) -> str | None:
    return next((kind for kind, is_of_kind in FILE_KINDS.items() if any(map(is_of_kind, names))), None)
