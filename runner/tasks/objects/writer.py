"""Found objects as rows of a table, and drawn over their image."""

from dataclasses import dataclass

import numpy as np

from runner.grid import Window
from runner.objects import COUNTED, Objects, Patch, box_of
from runner.objects.overlap import shared_areas
from runner.support.tensor import Arrays
from runner.tasks.shared.colours import usual_colours, usual_legend
from runner.tasks.writer import Writer

_NUMBERS = ("score", "left", "top", "right", "bottom", "x", "y", "area")
_OPACITY = 0.3
_THICKEST = 3  # pixels of an outline
_UNCOUNTED_COLOUR = np.ones(3)


@dataclass(frozen=True)
class ObjectWriter(Writer):
    names: tuple[str, ...]
    category_ids: tuple[int, ...]  # in COCO's format
    thresholds: tuple[float, ...]
    has_masks: bool

    def reported(self, found: Objects) -> Objects:
        """Those whose score reaches their class's threshold."""
        return found[found.scores >= np.array(self.thresholds)[found.classes.astype(int)]]

    def table(self, objects: Objects) -> np.ndarray:
        """A structured array. An object's number in the label image is its row plus one."""
        names = np.array(self.names)[objects.classes.astype(int)]
        columns = [names, objects.scores, *objects.boxes.T, *objects.centres.T, objects.areas]
        table = np.empty(len(objects), [("class", names.dtype), *((name, np.float64) for name in _NUMBERS)])
        for name, values in zip(("class", *_NUMBERS), columns, strict=True):
            table[name] = values
        return table

    def constants(self) -> Arrays:
        return {"class_names": np.array(self.names), "thresholds": np.array(self.thresholds, np.float32)}

    def legend(self) -> dict[str, np.ndarray]:
        return usual_legend(self.names)

    def paint(self, objects: Objects, over: np.ndarray, top: int = 0) -> np.ndarray:
        """`over` is their image from the row `top` on, as colours from 0 to 1.

        Masks of a single class take turns in the colours.
        """
        picture = np.array(over, np.float32)
        window = Window((top, 0), picture.shape[:2])
        colours = usual_colours(len(self.names))[objects.classes.astype(int)]
        if len(self.names) == 1 and self.has_masks:
            colours = usual_colours(20)[np.arange(len(objects)) % 20]
        thickness = min(1 + window.width // 1000, _THICKEST)
        rows = np.flatnonzero(shared_areas(objects.boxes, box_of(window)) > 0)
        with_margin = Window((top - thickness, -thickness), tuple(side + 2 * thickness for side in window.size))
        for row in rows[np.argsort(-objects.sides[rows].prod(axis=1))].tolist():
            colour = colours[row] if objects.roles[row] == COUNTED else _UNCOUNTED_COLOUR
            pixels = objects.pixels_of(row).within(window)
            if objects.masks[row] and pixels.where.size:
                part = picture[pixels.window.relative_to(window).slices]
                part[pixels.where] += _OPACITY * (colour - part[pixels.where])
            _outline(objects.pixels_of(row).within(with_margin), thickness).paint(picture, window, colour)
        return picture


def _outline(mask: Patch, thickness: int) -> Patch:
    from scipy import ndimage

    return mask._replace(where=mask.where & ~ndimage.binary_erosion(mask.where, iterations=thickness))
