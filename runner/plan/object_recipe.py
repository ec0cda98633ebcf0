"""What `auto` gives where objects are to be found: the scale and the windows follow their sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from runner.config.schema import DataConfig
from runner.grid import Size, cell_counts, fits_in, rounded_up, smaller_sides
from runner.plan.pixel_recipe import PixelRecipe
from runner.plan.recipe import PRESETS, InputSize, affords, median_size
from runner.plan.sections import ZOOM_STEPS, zoomed
from runner.tasks.objects.sizes import ObjectSizes

# In the model's pixels.
_TYPICAL_SIDE = 40
_SMALL_SIDE = 24
_WINDOWS = (512, 480, 448, 416, 384, 352, 320, 288, 256)
_ROOM = 1.5  # a window is at least so many times as long as a large object
_LARGE_TYPICAL_SIDE = 96
_LARGE_SIDE = 240
_CROP = 160
_CROP_OF_LARGE = 320
_DILATIONS = (2, 4, 8)  # with these, a token sees 240 pixels to each side
_ZOOMS = (1 / 32, 1 / 16, 3 / 32, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 1.5, 2, 3)
_TOKEN_SIDE = 16


@dataclass(frozen=True, kw_only=True)
class ObjectRecipe(PixelRecipe):
    objects: ObjectSizes

    def zoomed_for(self, sizes: Sequence[Size], data: DataConfig, is_a_view: bool) -> Self:
        return replace(self, zoom=self._zoom(sizes, data, is_a_view))

    def _zoom(self, sizes: Sequence[Size], data: DataConfig, is_a_view: bool) -> float:
        if data.zoom != "auto":
            return round(data.zoom * ZOOM_STEPS) / ZOOM_STEPS
        if data.fit in ("resize", "pad") or (
            data.size == "auto" and self._takes_whole_views(sizes, data.fit, is_a_view)
        ):
            return 1
        window = max(_WINDOWS) if data.size == "auto" else min(data.size)
        wanted = self._wanted_zoom(sizes, window)
        zoom = min(_ZOOMS, key=lambda option: abs(math.log(option / wanted)))
        while zoom > 1 and not self._affords(sizes, zoom):
            zoom = _ZOOMS[_ZOOMS.index(zoom) - 1]
        return zoom

    def _wanted_zoom(self, sizes: Sequence[Size], window: int) -> float:
        """Small objects get enough pixels, unless large ones then outgrow the window. Nothing is shrunk in vain."""
        objects = self.objects
        for_small = max(_TYPICAL_SIDE / objects.typical, _SMALL_SIDE / objects.small)
        for_large = window / _ROOM / objects.large
        for_whole_image = window / max(median_size(sizes))
        return max(min(for_small, for_large), min(1, for_whole_image))

    def _takes_whole_views(self, sizes: Sequence[Size], declared_fit: str, is_a_view: bool) -> bool:
        """A photo of more pixels shows the same, and a scene of more pixels shows more."""
        window = max(_WINDOWS)
        fits = self._wanted_zoom(sizes, window) * max(median_size(sizes)) <= 1.25 * window
        is_shrunk = max(median_size(sizes)) > window
        return declared_fit == "auto" and fits and is_shrunk and (is_a_view or self.objects.follow_image)

    def _affords(self, sizes: Sequence[Size], zoom: float) -> bool:
        sizes = [zoomed(size, zoom) for size in sizes]
        side = self._window(sizes, zoom)
        windows = sum(math.prod(cell_counts(size, (side, side))) for size in sizes)
        is_limited = self.device.kind == "cpu"
        return not is_limited or affords(
            self.preset, windows, (side / _TOKEN_SIDE) ** 2, PRESETS[self.preset].token_width
        )

    def _window(self, sizes: Sequence[Size], zoom: float) -> int:
        """Of those with room for the objects, the one that wastes least on padding and overlap."""
        sides = [side for side in _WINDOWS if side >= _ROOM * self.objects.large * zoom] or _WINDOWS[:1]
        return min(sides, key=lambda side: sum(math.prod(cell_counts(size, (side, side))) for size in sizes) * side**2)

    def input_size(self, sizes: Sequence[Size], largest: Size, declared_fit: str, is_a_view: bool) -> InputSize:
        window = max(_WINDOWS)
        if self.zoom == 1 and self._takes_whole_views(sizes, declared_fit, is_a_view):
            shapes = {tuple(round(side * min(1, window / max(size))) for side in size) for size in sizes}
            size = tuple(map(max, zip(*shapes, strict=True)))
            return InputSize(size, "resize" if len(shapes) == 1 else "letterbox", "the objects need the whole view")
        if declared_fit in ("resize", "pad"):
            return super().input_size(sizes, largest, declared_fit, is_a_view)
        side = self._window(sizes, self.zoom)
        if fits_in(largest, (window, window)) and (len(set(sizes)) == 1 or fits_in(largest, (side, side))):
            return InputSize(largest, "pad", "holds the largest image")
        return InputSize(smaller_sides(largest, (side, side)), "tile", "tiles with room for the objects")

    def fit_to_declared_size(self, shrinking: float, has_blocks: bool) -> str:
        return "tile"

    @property
    def has_large_objects(self) -> bool:
        """Their edges lie further from their middles than a decoder usually sees."""
        return self.objects.typical * self.zoom > _LARGE_TYPICAL_SIDE or self.objects.large * self.zoom > _LARGE_SIDE

    def dilations(self) -> tuple[int, ...]:
        return _DILATIONS if self.has_tokens and self.has_large_objects else ()

    def crop(self, size: Size) -> Size | None:
        if not self.stores_tokens:
            return None
        side = _CROP_OF_LARGE if self.has_large_objects else _CROP
        return tuple(min(side, length) for length in rounded_up(size, self.token_stride))

    def filters(self, kind: str, depth: int) -> int:
        """The edges of a box take more channels than a class does."""
        usual = super().filters(kind, depth)
        return usual * 3 // 2 if kind == "hybrid" else usual

    def depth(self, kind: str, size: Size) -> int:
        """From scratch, a pixel has to see its whole object."""
        if self.has_tokens or self.has_pyramid:
            return super().depth(kind, size)
        return min(self.halvings(size), super().depth(kind, size) + 1)
