"""Opens all rasters of a sample, and brings them to one grid."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from runner.data.labels.masks.bands import one_band
from runner.data.sample import DrawnMask, RasterSource, Sample
from runner.grid import size_text
from runner.io.geo.warp import finest, on_grid
from runner.io.raster import BadFile, Raster, ReadOptions


@contextlib.contextmanager
def naming(pixels: RasterSource) -> Iterator[None]:
    """Puts the file's name before whatever is wrong with it."""
    try:
        yield
    except BadFile as error:
        raise BadFile(f"{pixels.name}: {error}", error.code, error.fix) from error


class Opener(contextlib.AbstractContextManager["Opener"]):
    """Keeps the last sample's rasters open, as the blocks of a scene follow one another. For one thread."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._sources: tuple[RasterSource, ...] = ()
        self._rasters: list[Raster] = []
        self._files = contextlib.ExitStack()

    def open(self, sample: Sample) -> tuple[list[Raster], Raster | None]:
        """The sample's images, and its target if that is a raster."""
        if sample.rasters != self._sources:
            self.__exit__()
            self._rasters = self._on_one_grid(sample)
            self._sources = sample.rasters
        images = self._rasters[: len(sample.images)]
        target = self._rasters[-1] if sample.target else None
        return images, target

    def _on_one_grid(self, sample: Sample) -> list[Raster]:
        rasters = []
        for pixels in sample.images:
            with naming(pixels):
                rasters.append(self._files.enter_context(pixels.open(self._options)).as_intensities())
        grid = finest(rasters)
        if sample.target:
            with naming(sample.target):
                rasters.append(self._open_target(sample.target, grid))

        for position, source in enumerate(sample.rasters):
            with naming(source):
                if rasters[position] is not grid:
                    rasters[position] = on_grid(rasters[position], grid)
                self._check_size(grid, rasters[position], sample)
        return rasters

    def _open_target(self, target: RasterSource, grid: Raster) -> Raster:
        # A stack of masks seldom has its image's metadata.
        options = replace(self._options, pages="depth") if grid.is_volume else self._options
        if isinstance(target, DrawnMask):
            if grid.is_volume and target.has_polygons:
                raise BadFile("its image is a volume, and outlines are drawn on planes", "task-source", "give masks")
            return target.draw_on(grid, options)
        raster = self._files.enter_context(target.open(options))
        if self._options.mask_band is None:
            return raster
        return one_band(raster, self._options.mask_band)

    @staticmethod
    def _check_size(grid: Raster, raster: Raster, sample: Sample) -> None:
        if raster.size != grid.size:
            reason = f"it is {size_text(raster.size)}, and {sample.images[0].name} is {size_text(grid.size)}"
            fix = "save each at the size of its image"
            if grid.orientation >= 5 and raster.size[::-1] == grid.size:
                fix = "the image is turned by its orientation tag: turn the mask likewise, or remove the tag"
            raise BadFile(reason, "size-mismatch", fix)

    def __exit__(self, *_: object) -> None:
        self._files.close()
        self._sources = ()
        self._rasters = []
