"""A prediction drawn over its input at full size, strip by strip."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from runner.data.bands import read_bands
from runner.inference.outputs.writers import ImageWriter, Style
from runner.io.raster import Raster
from runner.objects import Objects
from runner.plan.schema import Plan
from runner.reporting import views
from runner.tasks.objects.writer import ObjectWriter
from runner.tasks.writer import RowWriter

_ROWS = 256
_ROWS_FOR_LIMITS = 32
_NARROWEST_CAPTIONED = 256


class Overlay:
    def __init__(self, path: Path, rasters: Sequence[Raster], plan: Plan) -> None:
        self._image = ImageWriter(path)
        self._rasters = rasters
        self._plan = plan
        self._whole = rasters[0].whole
        self._top = 0
        tops = np.unique(np.linspace(0, self._whole.height - 1, _ROWS_FOR_LIMITS).astype(int)).tolist()
        rows = [read_bands(rasters, self._whole.strip(top, 1), plan.bands) for top in tops]
        self._limits = views.limits_of(np.concatenate(rows), plan.bands)
        self._source: Raster | None = rasters[0]

    def add(self, predicted: np.ndarray | Objects) -> None:
        """All of a label's values or of the objects, or the next strip of a mask's probabilities."""
        writer = self._plan.main.writer
        if isinstance(predicted, Objects):
            assert isinstance(writer, ObjectWriter)
            reported = writer.reported(predicted)
            for top in range(0, self._whole.height, _ROWS):
                self._image.add(views.as_bytes(views.painted(writer, reported, self._next(_ROWS), top)))
        elif isinstance(writer, RowWriter):
            self._source = None  # the picture no longer lies on its grid
            self._image.add(_captioned(views.as_bytes(self._next(self._whole.height)), writer.in_words(predicted)))
        else:
            self._image.add(
                views.as_bytes(views.painted(writer, predicted.argmax(axis=-1), self._next(len(predicted))))
            )

    def _next(self, rows: int) -> np.ndarray:
        pixels = read_bands(self._rasters, self._whole.strip(self._top, rows), self._plan.bands)
        self._top += rows
        return views.as_colours(pixels, self._limits, self._plan.bands)

    def finish(self) -> None:
        self._image.finish(Style(self._source, is_rgb=True))


def _captioned(pixels: np.ndarray, text: str) -> np.ndarray:
    """With a line of text below. A small picture is enlarged to make room for it."""
    import matplotlib

    times = -(-_NARROWEST_CAPTIONED // pixels.shape[1])
    pixels = pixels.repeat(times, axis=0).repeat(times, axis=1)
    width = pixels.shape[1]
    size = max(12, width // 40)
    caption = Image.new("RGB", (width, 2 * size), "white")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
    ImageDraw.Draw(caption).text((size // 2, size), " ".join(text.split()), "black", font, anchor="lm")
    return np.concatenate([pixels, np.asarray(caption)])
