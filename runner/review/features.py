"""A frozen encoder's tokens for a whole sample. They know nothing of the labels, and training has stored most."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from runner.grid import Size, Window, cell_counts, cells, padded
from runner.inference.predictor import load_export
from runner.io.raster import Raster
from runner.pipeline.examples import read_image
from runner.runs.folder import RunFolder
from runner.support.cache import Cache

if TYPE_CHECKING:
    from runner.inference.runtimes.split_module import SplitModule


class Features:
    def __init__(self, module: "SplitModule", folder: RunFolder) -> None:
        self._module = module
        self._plan = folder.plan()

    @classmethod
    def of_run(cls, folder: RunFolder, cache: Cache, export: object) -> "Features | None":
        """`export` is the run's module, where that is loaded already."""
        from runner.inference.runtimes.split_module import SplitModule

        plan = folder.plan()
        if not plan.model.stores_tokens or plan.has_volumes:
            return None
        if isinstance(export, SplitModule) and export.bits == plan.model.encoder_bits:
            return cls(export, folder)
        module = load_export(folder)
        if not hasattr(module, "encoder_weights"):  # of release 0.2.0
            return None
        return cls(SplitModule(module, plan, plan.model.encoder_bits, cache), folder)

    def parts(self, rasters: Sequence[Raster], area: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """The tokens of each window of the area. Of a dense task they are a grid that covers just that window."""
        plan = self._plan
        size = plan.size_as_read(area.size)
        if not plan.tiles_large_images:
            tokens, covered = self._module.tokens_of_whole(read_image(rasters, area, Window.whole(size), plan))
            yield Window.whole(size), self._within(tokens, covered)
            return
        for cell in cells(size, plan.geometry.size):
            pixels = padded(read_image(rasters, area, cell, plan).astype(np.float32), plan.geometry.size, np.nan)
            yield cell, self._within(self._module.tokens(pixels[None])[0], cell.size)

    def _within(self, tokens: np.ndarray, size: Size) -> np.ndarray:
        if not self._plan.dense:
            return tokens
        return tokens[Window.whole(cell_counts(size, (self._plan.model.token_stride,) * 2)).slices]

    def mean(self, rasters: Sequence[Raster], area: Window) -> np.ndarray:
        parts = [tokens.reshape(-1, tokens.shape[-1]) for _, tokens in self.parts(rasters, area)]
        return np.asarray(sum(part.sum(axis=0, dtype=np.float32) for part in parts)) / sum(map(len, parts))
