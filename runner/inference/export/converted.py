"""A converted model in the place of the SavedModel's module, so that it predicts and is scored as a run does."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from runner.data.bands import read_bands
from runner.grid import Window
from runner.inference.activations import before_activation
from runner.inference.export.formats import OUTPUTS
from runner.inference.predictor import Predictor
from runner.io.raster import Raster
from runner.plan.schema import Plan
from runner.support.tensor import Arrays


class ConvertedPredictor(Predictor):
    """`serve` takes all bands and gives probabilities. A `Predictor` has the selected ones, and wants logits."""

    def __init__(self, plan: Plan, serve: Callable[..., Arrays]) -> None:
        super().__init__(plan, None)
        self._serve = serve

    def _whole(self, images: np.ndarray, *spacing: np.ndarray) -> np.ndarray:
        raw = np.ones((*images.shape[:-1], self.plan.bands.channels), np.float32)  # an alpha of 0 would make gaps
        raw[..., self.plan.bands.selected] = images
        with self._turn:
            return before_activation(np.asarray(self._serve(raw, *spacing)[OUTPUTS]), self.plan)

    def _window(self, images: np.ndarray) -> np.ndarray:
        return self._whole(images)

    def maps(self, rasters: Sequence[Raster], area: Window) -> Iterator[np.ndarray]:
        """A model that scales its input as it reads gets the whole image, as it would scale each window again."""
        if not self.plan.scales_on_reading:
            return super().maps(rasters, area)
        usual = self.plan.geometry.spacing
        spacing = [np.array(rasters[0].spacing or usual, np.float32)] if usual else []
        return iter(self._whole(read_bands(rasters, area, self.plan.bands)[None], *spacing))

    def outputs(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        if not self.plan.scales_on_reading:
            return super().outputs(rasters, area)
        return iter([(Window.whole(area.size), next(self.maps(rasters, area)))])
