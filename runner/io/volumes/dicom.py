"""DICOM, through pydicom: a series of slices, or a file that is one picture. Values come in their rescaled units."""

import warnings
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from runner.io.mirror import open_source
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.io.volumes import series
from runner.io.volumes.frame import Frame
from runner.io.volumes.whole import whole_volume

_TO_NIFTI = np.diag([-1.0, -1, 1, 1])  # DICOM counts to the left and to the back
_MOST_UNEVEN = 0.1  # of the step between slices
_CONVERT = "convert it with dcm2niix"


def open_series(folder: str, options: ReadOptions) -> Raster:
    paths = series.slices_in(folder)
    headers = [series.header_of(path) for path in paths]
    for path, header in zip(paths, headers, strict=True):
        if not header or "ImagePositionPatient" not in header:
            raise BadFile(f"{path} is not a slice with a position")
    if len({_layout(header) for header in headers}) > 1:
        raise BadFile("its slices differ in their series, size or direction", "format-unread", _CONVERT)

    first = headers[0]
    along_row, along_column = np.reshape(_numbers(first.ImageOrientationPatient), (2, 3))
    positions = np.array([_numbers(header.ImagePositionPatient) for header in headers])
    order = np.argsort(positions @ np.cross(along_row, along_column), kind="stable")
    step = _step_between(positions[order])
    between_rows, between_columns = _numbers(first.PixelSpacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([along_row * between_columns, along_column * between_rows, step, positions[order[0]]])

    frame = Frame(_TO_NIFTI @ affine, (int(first.Columns), int(first.Rows), len(paths)))
    bands = int(first.get("SamplesPerPixel", 1))

    def read() -> np.ndarray:
        voxels = np.empty((*frame.shape[::-1], bands), np.float32)
        for depth, position in enumerate(order.tolist()):
            with open_source(paths[position]) as file:
                voxels[depth] = _pixels(file)
        return voxels.transpose(2, 1, 0, 3)

    return whole_volume(frame, bands, np.dtype(np.float32), read, options)


def open_picture(file: IO[bytes], options: ReadOptions) -> Raster:
    import pydicom

    header = pydicom.dcmread(file, stop_before_pixels=True)
    if int(header.get("NumberOfFrames") or 1) > 1 or "Rows" not in header:
        raise BadFile("it is DICOM with several frames, or with none, which is not read", "format-unread", _CONVERT)
    size = int(header.Rows), int(header.Columns)
    options.check_size(size, int(header.get("SamplesPerPixel", 1)), windowed=False)
    file.seek(0)
    with file:
        return Raster.of(_pixels(file))


def _numbers(values: Sequence[Any]) -> np.ndarray:
    return np.array(list(values), np.float64)


def _layout(header: Any) -> tuple[object, ...]:
    direction = _numbers(header.ImageOrientationPatient).round(3) + 0
    return header.get("SeriesInstanceUID"), header.Rows, header.Columns, *direction


def _step_between(positions: np.ndarray) -> np.ndarray:
    """It need not be at right angles to the slices, as a tilted gantry's is not."""
    steps = np.diff(positions, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    if lengths.min() < 1e-6:
        raise BadFile("it has several slices in one place, as a series over time has", "format-unread", _CONVERT)
    usual = np.median(steps, axis=0)
    if np.linalg.norm(steps - usual, axis=1).max() > _MOST_UNEVEN * np.linalg.norm(usual):
        raise BadFile(f"its slices are {lengths.min():.3g} to {lengths.max():.3g} mm apart, as if some were missing")
    return np.asarray(steps.mean(axis=0))


def _pixels(file: IO[bytes]) -> np.ndarray:
    """Rows × columns × bands, in which more is brighter."""
    import pydicom

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = pydicom.dcmread(file)
        try:
            stored = dataset.pixel_array
        except (RuntimeError, NotImplementedError) as error:
            fix = f"install a decoder, as with `pip install python-gdcm`; or {_CONVERT}"
            raise BadFile(f"pydicom cannot decode its pixels: {error}", "format-unread", fix) from error
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1":
        stored = 2 ** int(dataset.BitsStored) - 1 - stored.astype(np.float32)
    return np.atleast_3d(pydicom.pixels.apply_modality_lut(stored, dataset)).astype(np.float32)
