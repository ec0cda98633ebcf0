"""What `auto` gives where each pixel has a target, so that detail must be kept."""

import math
from collections.abc import Mapping, Sequence

from runner.config.schema.training import AugmentConfig
from runner.grid import Size, cell_counts, rounded_up, smaller_sides
from runner.plan.recipe import PRESETS, USUAL_DEPTH, InputSize, Orientation, Recipe, median_size, shrunk

_LARGEST_WHOLE = 512  # images with a longer side are tiled
_TILE = 256
_RESTORING_TILE = 64  # restoring needs only a pixel's neighbours
_TOKEN_TILES = (512, 480, 448, 416)  # a transformer gains from seeing more around each pixel
_USUAL_STRIDE = 16  # of the tokens in those tiles
FINE_STRIDE = 8
_MOST_SHRINKING = 2  # more would lose detail that is to be predicted
_CROP = 160
_DEPTHS = {"unet": 3, "fpn": 4}
_PYRAMID_DEPTH = 4
_FLIPS = {(True, True): "both", (True, False): "horizontal", (False, True): "vertical", (False, False): "none"}


class PixelRecipe(Recipe):
    can_tile = True

    def tokens_can_follow(self, declared: AugmentConfig) -> bool:
        """A map of them can be flipped and turned, and the branch on the pixels can see other light."""
        followed = {"kind", "flip", "turns", "brightness", "contrast", "color"}
        return not declared.asks_for(*(AugmentConfig.model_fields.keys() - followed))

    @property
    def sizes_for_tokens(self) -> bool:
        return self.has_tokens

    def input_size(self, sizes: Sequence[Size], largest: Size, declared_fit: str, is_a_view: bool) -> InputSize:
        tile = self._tile(sizes, declared_fit)
        largest_whole = tile if declared_fit == "tile" else _LARGEST_WHOLE
        is_small = max(largest) <= largest_whole
        if is_small and len(set(sizes)) == 1:
            return InputSize(largest, "none", "the size of every file")
        if declared_fit == "pad" or (is_small and declared_fit != "resize"):
            return InputSize(largest, "pad", "holds the largest image")

        median = median_size(sizes)
        if declared_fit == "resize":
            return shrunk(median, _LARGEST_WHOLE)
        shrinking = math.sqrt(math.prod(median)) / _LARGEST_WHOLE
        if self.has_tokens and is_a_view and declared_fit == "auto" and shrinking <= _MOST_SHRINKING:
            size = tuple(round(side / max(1, shrinking)) for side in median)
            return InputSize(size, "resize", "the encoder sees the whole view")
        return InputSize(smaller_sides(largest, (tile,) * len(largest)), "tile", "tiles of the usual size")

    def _tile(self, sizes: Sequence[Size], declared_fit: str) -> int:
        if self.takes_small_steps and declared_fit == "auto":
            return _RESTORING_TILE
        if not self.has_tokens:
            return _TILE

        # Tiles at the edges overlap their neighbours, so the side is the one that gives the encoder the fewest pixels.
        def pixels_encoded(side: int) -> int:
            return sum(math.prod(cell_counts(size, (side, side))) for size in sizes) * side**2

        shortest = min(map(min, sizes))
        # Attention takes the square of a tile's tokens, so finer ones get smaller tiles.
        tiles = [side * min(self.token_stride, _USUAL_STRIDE) // _USUAL_STRIDE for side in _TOKEN_TILES]
        sides = [side for side in tiles if side <= shortest] or [tiles[-1]]
        return min(sides, key=pixels_encoded)

    def fit_to_declared_size(self, shrinking: float, has_blocks: bool) -> str:
        return "tile" if has_blocks or shrinking > _MOST_SHRINKING else "resize"

    def crop(self, size: Size) -> Size | None:
        """The tokens have seen the whole input, so the decoder can learn from many small parts of it."""
        if not self.stores_tokens:
            return None
        return tuple(min(_CROP, side) for side in rounded_up(size, self.token_stride))

    def model_kind(self, usual: str) -> str:
        return "hybrid" if self.has_tokens else usual

    def depth(self, kind: str, size: Size) -> int:
        if self.has_tokens:
            return int(math.log2(self.token_stride))
        if self.has_pyramid:
            return min(_PYRAMID_DEPTH, self.pyramid_levels)
        depth = _DEPTHS.get(kind, USUAL_DEPTH)
        if self.preset != "quick":
            depth += 1
        return min(self.halvings(size), depth)

    def filters(self, kind: str, depth: int) -> int:
        preset = PRESETS[self.preset]
        return preset.decoder_filters if kind == "hybrid" else preset.width * 16

    def new_layers_factor(self) -> float:
        """A decoder on a transformer gets the rate that it has on stored tokens."""
        return 3 if self.tunes_transformer else 1

    def augment(self, task: str, safe: Mapping[str, object], orientation: Orientation) -> tuple[dict[str, object], str]:
        usual = self.strengthened(safe)
        mirrors = usual.get("flip") in ("horizontal", "both") and not orientation.sides_matter
        upends = usual.get("flip") in ("vertical", "both") and not orientation.up_matters
        usual["flip"] = _FLIPS[mirrors, upends]
        usual["turns"] = bool(usual.get("turns")) and mirrors and upends

        remarks = []
        if orientation.up_matters:
            remarks.append("up matters")
        if orientation.sides_matter:
            remarks.append("left and right differ")
        said = " and ".join(remarks) or "no direction stands out"
        return usual, f"in the images and their targets, {said}"
