"""A predicted mask, in the values or colours of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.data.labels.class_map import Labels, unpack_colours
from runner.support.tensor import Arrays
from runner.tasks.shared.colours import told_apart, usual_colours
from runner.tasks.writer import ImageFormat, RasterWriter

_BACKGROUND_COLOUR = (0.15, 0.15, 0.15)
_IGNORED_COLOUR = (1.0, 1.0, 1.0)
_OPACITY = 0.45  # of a mask that is drawn over its image


@dataclass(frozen=True)
class MaskWriter(RasterWriter):
    labels: Labels

    def decode(self, activated: np.ndarray) -> np.ndarray:
        return self.labels.decode(activated.argmax(axis=-1))

    def constants(self) -> Arrays:
        """With each class's value or colour in a mask."""
        values = self.labels.decode(np.arange(len(self.labels.names)))
        return {"class_names": np.array(self.labels.names), "class_values": values.astype(np.int64)}

    @property
    def image_format(self) -> ImageFormat:
        is_colour = self.labels.encoding == "colour"
        channels = 3 if is_colour else 1
        return ImageFormat(self.labels.dtype, channels, self._nodata(), self.labels.palette, is_colour)

    def _nodata(self) -> int | None:
        """Never a value that means a class."""
        labels = self.labels
        used = {codes[0] for codes in labels.codes}
        if labels.encoding == "colour":
            # A GIS compares each band with the tag by itself, so no class may have this level in any.
            levels = set(unpack_colours(np.array(list(used))).ravel().tolist())
            return next((grey for grey in (0, 255, *range(1, 255)) if grey not in levels), None)
        top = int(np.iinfo(labels.dtype).max)
        candidates = (*labels.ignored, *range(top, top - len(used) - 1, -1))
        return next(value for value in candidates if value not in used and 0 <= value <= top)

    def _colours(self) -> np.ndarray:
        """The masks' own, where they have any that can be told apart."""
        firsts = [codes[0] for codes in self.labels.codes]
        colours: Sequence[int | None] = firsts
        if self.labels.encoding != "colour":
            colours = [self.labels.palette.get(code) for code in firsts]
        if None in colours:
            return np.vstack([_BACKGROUND_COLOUR, usual_colours(len(firsts))[1:]])
        return told_apart(unpack_colours(np.array(colours)) / 255)

    def paint(self, target: np.ndarray, over: np.ndarray | None = None) -> np.ndarray:
        painted = told_apart(np.vstack([self._colours(), _IGNORED_COLOUR]))[target]
        if over is not None:
            painted = np.minimum(_OPACITY * painted + (1 - _OPACITY) * over, 1)
        return np.asarray(painted)

    def legend(self) -> dict[str, np.ndarray]:
        return dict(zip(self.labels.names, self._colours(), strict=True))
