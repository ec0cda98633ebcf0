"""A folder of DICOM slices is one image. It is listed as a file FOLDER.dcm, which does not exist."""

import contextlib
import functools
import os
import posixpath
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from runner.findings import refusal
from runner.io.mirror import open_source
from runner.support.digests import digest
from runner.support.storage import file_stamp

ENDING = ".dcm"
_ENDINGS = (ENDING, ".dicom", ".ima")
_SIGNATURE_AT = 128


def is_dicom(head: bytes) -> bool:
    return head.startswith(b"DICM", _SIGNATURE_AT)


def _may_be_slice(name: str) -> bool:
    """Scanners often give no ending, or a name of numbers and dots."""
    ending = posixpath.splitext(name)[1].lower()
    return name != "DICOMDIR" and name[0] != "." and (ending in ("", *_ENDINGS) or ending[1:].isdecimal())


def name_for(location: str) -> str:
    """Of an image that was given by its file, or by the folder of its slices."""
    return os.path.abspath(location) + ENDING if os.path.isdir(location) and slices_in(location) else location


def folder_of(path: str) -> str | None:
    """Of a name that stands for a series."""
    folder = path.removesuffix(ENDING)
    return folder if folder != path and os.path.isdir(folder) and not os.path.lexists(path) else None


def slices_in(folder: str) -> list[str]:
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if _may_be_slice(name)]
    return [path for path in paths if os.path.isfile(path) and (path.lower().endswith(_ENDINGS) or header_of(path))]


def stamp_of(folder: str) -> str:
    names = [name for name in sorted(os.listdir(folder)) if _may_be_slice(name)]
    return digest([file_stamp(os.path.join(folder, name)) for name in names])


def header_of(path: str) -> Any:
    """pydicom's data set without the pixels, or None for a file that is no DICOM."""
    return _header_of(path, file_stamp(path))


@functools.lru_cache(4096)
def _header_of(path: str, version: str) -> Any:
    with contextlib.suppress(OSError), open_source(path) as file:
        if is_dicom(file.read(_SIGNATURE_AT + 4)):
            import pydicom

            file.seek(0)
            with contextlib.suppress(Exception), warnings.catch_warnings():  # opening it says what is wrong
                warnings.simplefilter("ignore")
                return pydicom.dcmread(file, stop_before_pixels=True)
    return None


def patient_of(path: str) -> str | None:
    if not path.lower().endswith(_ENDINGS):
        return None
    folder = folder_of(path)
    header = header_of(slices_in(folder)[0] if folder else path)
    if header and header.get("PatientID"):
        return str(header.PatientID)
    return None


def series_among(paths: Iterable[str]) -> dict[str, list[str]]:
    """By the name that stands for each series: its files."""
    by_folder = defaultdict(list)
    for path in paths:
        folder, name = os.path.split(path)
        if _may_be_slice(name):
            by_folder[folder].append(path)
    return {
        folder + ENDING: files for folder, files in by_folder.items() if len(files) > 1 and _is_series(sorted(files))
    }


def _is_series(files: list[str]) -> bool:
    """Otherwise each file is an image of its own, as a radiograph is."""

    def series_of(path: str) -> str | None:
        header = header_of(path)
        is_slice = header and "ImagePositionPatient" in header
        return str(header.get("SeriesInstanceUID", "")) if is_slice else None

    some = [series_of(files[position]) for position in {0, len(files) // 2, len(files) - 1}]
    if len(set(some) - {None}) < 2:
        return any(series is not None for series in some)
    counts = Counter(filter(None, map(series_of, files)))
    if max(counts.values()) > 1:
        message = f"{os.path.dirname(files[0])} holds the slices of {len(counts):,} DICOM series"
        raise refusal("format-unread", message, "give each series a folder of its own, or convert them with dcm2niix")
    return False
