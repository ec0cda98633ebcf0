"""An independent reader of volumes. It stands apart, as the tests on the newest Python go without it."""

from pathlib import Path

import SimpleITK


def by_itk(path):
    """Depth × rows × columns by another library than the runner's, with the image that holds them."""
    if Path(path).is_dir():
        image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    else:
        image = SimpleITK.ReadImage(str(path))
    return SimpleITK.GetArrayFromImage(SimpleITK.DICOMOrient(image, "LPS")), image
