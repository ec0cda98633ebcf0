"""The model's input size, and how images are brought to it."""

import math
import operator
import statistics
from collections.abc import Sequence

from runner.config.schema import DataConfig
from runner.findings import Findings, refusal
from runner.grid import Size, fits_in, size_text
from runner.plan.image_recipe import are_better_cropped
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Geometry, zoomed

_MOST_DISTORTION = 1.5
_MOST_INPUT_PIXELS = 8192**2  # one layer's activations are then gigabytes


def plan_geometry(
    sizes: Sequence[Size],
    data: DataConfig,
    recipe: Recipe,
    blocks: bool,
    is_a_view: bool,
    may_crop: bool,
    reasons: Reasons,
    findings: Findings,
) -> Geometry:
    """With `may_crop`, the images are photos whose label holds for a part of them."""
    if recipe.zoom != 1:
        sizes = [zoomed(size, recipe.zoom) for size in sizes]
        reasons["zoom"] = "suits the objects' sizes" if data.zoom == "auto" else "declared"
    largest = tuple(map(max, zip(*sizes, strict=True)))
    if data.size == "auto":
        size, fit, reasons["input_shape"] = recipe.input_size(sizes, largest, data.fit, is_a_view and not blocks)
    else:
        size = data.size
        reasons["input_shape"] = "declared"
        shrinking = max(map(operator.truediv, largest, size))
        fit = recipe.fit_to_declared_size(shrinking, blocks)
    if data.fit != "auto":
        fit = data.fit
    elif may_crop and fit == "resize" and are_better_cropped(sizes, size):
        fit = "crop"
    square = (recipe.photo_side, recipe.photo_side)
    if fit == "crop" and data.size == "auto" and are_better_cropped(sizes, square):
        size = square
        reasons["input_shape"] = "usual for photos of mixed shapes"

    if math.prod(size) > _MOST_INPUT_PIXELS:
        sides = size_text([f"{side:,}" for side in size])
        message = f"an input of {sides} is over the limit of {_MOST_INPUT_PIXELS:,} pixels"
        findings.error("size-too-large", message, "set data.size=auto data.fit=auto")
    if min(size[-2:]) < recipe.token_stride:
        message = f"an input of {size_text(size)} is smaller than one token of the encoder"
        raise refusal("fit", message, "set model.encoder=null, or a larger data.size")
    if fit == "tile" and not recipe.can_tile:
        message = "data.fit=tile cuts images apart, and a label describes a whole one"
        findings.error("fit", message, "set data.fit=resize")
    if fit == "crop" and recipe.can_tile:
        message = "data.fit=crop leaves out the edges of an image, and each of their pixels has a target"
        findings.error("fit", message, "set data.fit=auto")

    is_resizing_declared = data.fit == "resize" and data.size != "auto"
    if set(sizes) == {size} and not is_resizing_declared:
        fit = "none"
    elif fit == "pad" and not fits_in(largest, size):
        fit = "letterbox"
        findings.note("fit", f"images larger than {size_text(size)} are shrunk to fit before they are padded")
    elif fit == "resize" and len(size) == 2:
        _warn_of_distortion(sizes, size, findings)
    if recipe.zoom != 1 and fit in ("resize", "letterbox"):
        findings.error("key-unused", "data.zoom has no effect on images that are resized", "set data.fit=auto")
    favor_rare = data.favor_rare
    if favor_rare == "auto":
        favor_rare = recipe.favor_rare() if fit == "tile" else 0.0
    if favor_rare and fit != "tile":
        findings.warn("fit", "data.favor_rare has no effect, as the images are not tiled", "set data.fit=tile")
    reasons["fit"] = _reason_for_fit(fit, data, largest)

    record = size
    crop = recipe.crop(size)
    if fit == "tile" and not crop:
        # Up to half as large again as a tile, which leaves room to crop at random. A volume would grow too much.
        quarters = 6 if len(size) == 2 else 5
        record = tuple(max(side, min(side * quarters // 4, most)) for side, most in zip(size, largest, strict=True))
    return Geometry(size=size, fit=fit, record=record, favor_rare=favor_rare, crop=crop, zoom=recipe.zoom)


def _reason_for_fit(fit: str, data: DataConfig, largest: Size) -> str:
    if fit == "none":
        return "the files have that size"
    if data.fit != "auto":
        return "declared"
    if fit == "tile":
        if len(largest) == 3:
            return f"the volumes have up to {size_text(largest)} voxels"
        return f"shrinking images of up to {size_text(largest)} would lose detail"
    if fit == "crop":
        return "resizing would squash some photos"
    if data.size == "auto":
        return "the files have other sizes"
    return "data.size differs from the files' size"


def _warn_of_distortion(sizes: Sequence[Size], size: Size, findings: Findings) -> None:
    height, width = statistics.mode(sizes)
    stretch = statistics.median((h / w) / (size[0] / size[1]) for h, w in sizes)
    distortion = max(stretch, 1 / stretch)
    if height != width and size == (width, height):
        message = f"data.size is [height, width], and the files are {height} high and {width} wide: it looks swapped"
        findings.warn("size-swapped", message, f"set data.size=[{height},{width}]")
    elif distortion > _MOST_DISTORTION:
        message = f"resizing to {size_text(size)} stretches the typical image {distortion:.1f} times"
        findings.warn("size-distorts", message, "set data.fit=pad, or choose a size of the images' shape")
