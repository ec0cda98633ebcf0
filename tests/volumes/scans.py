"""Generated volumes, saved as scanners and microscopes save them."""

from pathlib import Path

import nibabel
import numpy as np
import pydicom
import tifffile

SIZE = (10, 20, 24)
SPACING = (3.0, 1.0, 1.0)


def phantom(seed, size=SIZE, spacing=SPACING):
    """A bright ball and a dark one in noise, and their mask. Depth, rows and columns are as the runner reads them."""
    rng = np.random.default_rng(seed)
    places = (np.indices(size).T + 0.5) * spacing
    extent = np.multiply(size, spacing)
    mask = np.zeros(size, np.uint8)
    for value in (1, 2):
        mask[(np.linalg.norm(places - rng.uniform(0.25, 0.75, 3) * extent, axis=-1) < 0.25 * min(extent)).T] = value
    return (np.array([100, 200, 10])[mask] + rng.normal(0, 8, size)).astype(np.float32), mask


def as_nifti(volume, spacing=SPACING, axes="LPS", tilt=0.0):
    """With its own indices running in these directions."""
    cos, sin = np.cos(tilt), np.sin(tilt)
    turn = np.array([[cos, -sin, 0, 11], [sin, cos, 0, -7], [0, 0, 1, 30], [0, 0, 0, 1]])
    affine = turn @ np.diag([-spacing[2], -spacing[1], spacing[0], 1])
    image = nibabel.Nifti1Image(volume.transpose(2, 1, 0, *range(3, volume.ndim)), affine)
    codes = nibabel.orientations.axcodes2ornt
    return image.as_reoriented(nibabel.orientations.ornt_transform(codes("LPS"), codes(axes)))


def save_nifti(path, volume, *traits, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(as_nifti(volume, *traits, **more), path)


def save_stack(path, volume, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, volume, photometric="minisblack", **options)


def save_dicom(folder, volume, spacing=SPACING, patient="p", ending=".dcm", series=None):
    """Where `as_nifti` puts it. The names run against the slices, and the values are stored shifted and doubled."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    series = series or pydicom.uid.generate_uid()
    for depth, plane in enumerate(volume):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(np.round(2 * (plane + 1024)).astype(np.uint16), "MONOCHROME2", 16)
        dataset.SOPClassUID = pydicom.uid.CTImageStorage
        dataset.SeriesInstanceUID = series
        dataset.PatientID = patient
        dataset.ImagePositionPatient = [-11, 7, 30 + depth * spacing[0]]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing = list(spacing[1:])
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -1024
        dataset.save_as(f"{folder}/{series[-4:]}{len(volume) - depth}{ending}", enforce_file_format=True)


def write_scans(folder=".", count=20, **traits):
    folder = Path(folder).absolute()
    for index in range(count):
        volume, mask = phantom(index, **traits)
        save_nifti(folder / f"images/case{index}.nii.gz", volume * (1 + index), traits.get("spacing", SPACING))
        save_nifti(folder / f"labels/case{index}.nii.gz", mask, traits.get("spacing", SPACING))
    return [f"data.images={folder}/images", f"data.targets={folder}/labels"]


def write_labelled(task, folder=".", **traits):
    """For a task with one target for each volume."""
    write_scans(folder, **traits)
    rows = {"classification": "ab", "regression": (1.5, 3.25), "multi_label": ("a;b", "b")}[task]
    table = Path(folder, "table.csv").absolute()
    table.write_text(
        "image,target\n" + "".join(f"images/case{index}.nii.gz,{rows[index % 2]}\n" for index in range(20))
    )
    return [f"data.manifest={table}", f"data.unused={table.parent}/labels"]
