"""Where a volume lies in a patient, and the one orientation in which all are read.

Depth runs from the feet to the head, rows from the front to the back, and columns from the right to the left, as a
radiologist views a CT. Axes are only swapped and reversed for that, so no voxel changes.
"""

from typing import Any, NamedTuple

import numpy as np

_DIRECTIONS = ("L", "P", "S")  # of the columns, the rows and the depth
_FASTEST_FIRST = (2, 1, 0, 3)


class Frame(NamedTuple):
    affine: np.ndarray  # from the file's own three indices to millimetres right, forward and up, as in NIfTI
    shape: tuple[int, ...]  # along those indices
    header: Any = None  # nibabel's, of a NIfTI file

    @property
    def is_placed(self) -> bool:
        """Tools that know nothing of the scanner write no direction at all, or the identity."""
        has_codes = self.header is None or self.header["sform_code"] or self.header["qform_code"]
        return bool(has_codes) and not np.array_equal(self.affine, np.eye(4))

    @property
    def _turns(self) -> np.ndarray:
        from nibabel import orientations

        own = orientations.io_orientation(self.affine)
        return np.asarray(orientations.ornt_transform(own, orientations.axcodes2ornt(_DIRECTIONS)))

    @property
    def to_world(self) -> np.ndarray:
        """The affine of depth, row and column."""
        from nibabel import orientations

        return np.asarray(self.affine @ orientations.inv_ornt_aff(self._turns, self.shape))[:, _FASTEST_FIRST]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in np.argsort(self._turns[:, 0])[::-1])

    @property
    def spacing(self) -> tuple[float, ...]:
        """To the digits that the files' 32 bits hold."""
        return tuple(float(f"{step:.6g}") for step in np.linalg.norm(self.to_world[:3, :3], axis=0))

    def oriented(self, stored: np.ndarray) -> np.ndarray:
        """From the file's own indices and the bands to depth × rows × columns × bands."""
        from nibabel import orientations

        return np.asarray(orientations.apply_orientation(stored, self._turns)).transpose(_FASTEST_FIRST)

    def as_stored(self, oriented: np.ndarray) -> np.ndarray:
        from nibabel import orientations

        back = orientations.ornt_transform(
            orientations.axcodes2ornt(_DIRECTIONS), orientations.io_orientation(self.affine)
        )
        return np.asarray(orientations.apply_orientation(oriented.transpose(_FASTEST_FIRST), back))
