"""Marks each prediction as ours, so that `predict` replaces nothing else: not a mask, and not an edited prediction.

The mark is a checksum of the file. An image carries its own, so it may move, and its folder holds only images.
A table, a file of polygons or a NIfTI file has no place for one, and keeps it in a hidden file beside it.
"""

import os
import struct
import zlib
from pathlib import Path

import xxhash

from runner.support import local_files

MARKED_BESIDE = (".csv", ".geojson", ".json", ".nii", ".gz")
_KEYWORD = b"runner prediction\0"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_BLOCK_BYTES = 1 << 20


def sign_image(path: Path) -> None:
    with path.open("r+b") as file:
        replaced_bytes = len(_PNG_END) if path.suffix == ".png" else 0
        content_bytes = file.seek(-replaced_bytes, os.SEEK_END)
        file.write(_ending(path, _checksum(path, content_bytes)))


def sign_beside(path: Path) -> None:
    local_files.write_text(mark_beside(path), local_files.file_digest(path))


def mark_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.checksum")


def is_signed(path: Path) -> bool:
    try:
        if path.suffix in MARKED_BESIDE:
            return mark_beside(path).read_bytes() == local_files.file_digest(path).encode()
        with path.open("rb") as file:
            ending_bytes = len(_ending(path, _checksum(path, 0)))  # the same for any checksum
            content_bytes = file.seek(-ending_bytes, os.SEEK_END)
            ending = file.read()
        return _KEYWORD in ending and ending == _ending(path, _checksum(path, content_bytes))
    except OSError:
        return False


def _ending(path: Path, checksum: str) -> bytes:
    """For a PNG, a text chunk before the last one. A TIFF's reader goes by offsets, and never sees what follows."""
    mark = _KEYWORD + checksum.encode()
    if path.suffix != ".png":
        return mark
    chunk = b"tEXt" + mark
    return struct.pack(">I", len(mark)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + _PNG_END


def _checksum(path: Path, length: int) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        for start in range(0, length, _BLOCK_BYTES):
            digest.update(file.read(min(_BLOCK_BYTES, length - start)))
    return digest.hexdigest()
