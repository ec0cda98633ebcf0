"""What the files of a prediction are called."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.data.sample import File, Sample
from runner.inference.outputs import signature
from runner.io.images.jpeg2000 import georeference
from runner.io.mirror import open_source
from runner.support.digests import digest
from runner.support.filetypes import split_ending

_LONGEST_NAME = 255  # bytes, on every usual file system


class _FileName(NamedTuple):
    stem: str
    suffix: str


def output_paths(
    samples: Sequence[Sample], out: Path, fits_png: bool, by_stem: bool, are_volumes: bool = False
) -> dict[str, Path]:
    """By sample id. Samples whose files would have one name keep their whole id as the stem."""
    names = {sample.id: _volume_name(sample) if are_volumes else _output_name(sample, fits_png) for sample in samples}

    def compared(name: _FileName) -> str:
        if by_stem:  # polygons and probabilities are named after the stem alone
            return name.stem.casefold()
        return (name.stem + name.suffix).casefold()

    uses = Counter(compared(name) for name in names.values())
    paths = {}
    for sample_id, name in names.items():
        stem = name.stem if uses[compared(name)] == 1 else sample_id
        paths[sample_id] = _with_ending(out / stem, name.suffix)
    return paths


def _volume_name(sample: Sample) -> _FileName:
    stem, ending = split_ending(sample.id)
    if ending.lower() == ".nii":
        return _FileName(stem, ".nii")
    return _FileName(stem, ".nii.gz" if ending.lower() in (".nii.gz", ".dcm") else ".tif")


def _output_name(sample: Sample, fits_png: bool) -> _FileName:
    """A TIFF or a placed JPEG 2000 gives a TIFF; anything else gives a PNG if that can hold the values."""
    first = sample.images[0]
    if not isinstance(first, File):  # in a shard, whose ending is not the image's
        stem = sample.id
        extension = split_ending(first.name)[1]
    elif first.page is None:
        stem, extension = split_ending(sample.id)
    else:
        stem, extension = split_ending(sample.id.rpartition("#")[0])
        stem += f"_page{first.page}"
    if fits_png and not _needs_tiff(sample, extension.lower()):
        return _FileName(stem, ".png")
    return _FileName(stem, ".tif")


def _needs_tiff(sample: Sample, extension: str) -> bool:
    first = sample.images[0]
    if extension == ".jp2" and isinstance(first, File):
        # Predicting it says what is wrong with the file.
        with contextlib.suppress(Exception), open_source(first.path) as file:
            return bool(georeference(file.read()))
    return extension in (".tif", ".tiff")


def probabilities_path(path: Path) -> Path:
    stem, ending = split_ending(path.name)
    return _with_ending(path.with_name(stem), ".probabilities" + (ending if ending.startswith(".nii") else ".tif"))


def overlay_path(path: Path) -> Path:
    return _with_ending(path.with_suffix(""), f".overlay{path.suffix}")


def polygons_path(path: Path) -> Path:
    """Its name leaves room for that of the hidden checksum beside it."""
    longest = _LONGEST_NAME - len(signature.mark_beside(Path("_")).name)
    return _with_ending(path.with_suffix(""), ".geojson", longest)


def _with_ending(path: Path, ending: str, longest: int = _LONGEST_NAME) -> Path:
    """A name that would be too long is cut, and kept apart from its neighbours by a digest."""
    name = os.fsencode(path.name)
    if len(name) + len(ending) <= longest:
        return path.with_name(path.name + ending)
    ending = f"-{digest(path.name)[:8]}{ending}"
    return path.with_name(name[: longest - len(ending)].decode(errors="ignore") + ending)
