"""Reads the bands that a job uses, the same way in training and in prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.grid import Window
from runner.io.raster import BadFile, Raster, Scaling, missing, opaque_value
from runner.support.frozen import Frozen
from runner.support.text import counted


class Layer(Frozen):
    """One of the rasters that are stacked into a sample."""

    channels: int
    dtype: str
    photo: bool
    alpha: bool  # the last channel is alpha
    nodata: float | None = None  # the tag that all its files share
    depth: str | None = None  # of its files; `dtype` is wider where they are signed and unsigned
    outlined: bool = False  # its alpha marks missing pixels
    scaling: Scaling = ()  # the commonest tags of its files, whose stored values are what the model takes
    is_rescaled: bool = False  # some files have other tags
    names: tuple[str, ...] = ()  # of its bands, if the files have any

    @property
    def value_depth(self) -> str:
        return self.depth or depth_of(self.dtype)


class Bands(Frozen):
    layers: tuple[Layer, ...]
    selected: tuple[int, ...]  # positions among the channels of all layers
    nodata: float | None = None  # replaces the files' own tags
    has_missing: bool = False
    pixel_metres: tuple[float, float] | None = None  # the finest and the coarsest, of images that are on the map
    rgb: tuple[int, int, int] | None = None  # which of the selected bands are named red, green and blue
    # With `data.normalize=volume`, for each selected band: the lowest and the highest value that is kept, and the mean
    # and spread. None where each volume has its own.
    intensities: tuple[tuple[float, float, float, float] | None, ...] = ()

    @property
    def channels(self) -> int:
        return sum(layer.channels for layer in self.layers)

    @property
    def names(self) -> tuple[str, ...]:
        """Of all channels; empty for one without a name."""
        names: list[str] = []
        for layer in self.layers:
            names += layer.names or [""] * layer.channels
        return tuple(names)

    @property
    def selected_names(self) -> tuple[str, ...]:
        return tuple(self.names[band] for band in self.selected)

    @property
    def dtype(self) -> np.dtype:
        """Holds every layer's values, in no more bytes than needed."""
        common = np.result_type(np.uint8, *(layer.dtype for layer in self.layers))
        is_whole = common.kind in "iu" and not any(layer.is_rescaled for layer in self.layers)
        return common if is_whole and common.itemsize <= 2 else np.dtype(np.float32)


def depth_of(dtype: np.dtype | str) -> str:
    """Types of the same depth hold values on the same scale."""
    kind = np.dtype(dtype)
    return "floating-point" if kind.kind == "f" else f"{8 * kind.itemsize}-bit"


def check_depth(dtype: np.dtype | str, layer: Layer) -> None:
    """The one rule for files and arrays, in `predict` and in `evaluate`."""
    if depth_of(dtype) != layer.value_depth:
        reason = f"it has {depth_of(dtype)} values, and the model was trained on {layer.value_depth}"
        raise BadFile(reason, "bit-depth", f"give raw pixels on the scale of the training data, as {layer.dtype}")


def order_by_name(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The position of each wanted band among a file's. None where the bands are taken as they are stored."""
    if names == wanted or not (_are_distinct(names) and _are_distinct(wanted)):
        return None
    positions = {name.casefold(): position for position, name in enumerate(names)}
    lacking = [name for name in wanted if name.casefold() not in positions]
    if not lacking:
        return [positions[name.casefold()] for name in wanted]
    if len(lacking) == len(wanted) or not any(lacking):
        return None  # another scheme of names, or no more than an unnamed band such as alpha
    reason = f"its bands are {', '.join(names)}, without {', '.join(lacking)}"
    raise BadFile(reason, "band-order", f"give files with the bands {', '.join(wanted)}, or rename their bands")


def _are_distinct(names: Sequence[str]) -> bool:
    return any(names) and len({name.casefold() for name in names}) == len(names)


def scaling_in_order(scaling: Scaling, order: Sequence[int]) -> Scaling:
    return tuple(scaling[band] for band in order) if scaling else ()


def _in_layers_order(raster: Raster, layer: Layer) -> Raster:
    order = order_by_name(raster.band_names, layer.names)
    if order is None:
        return raster
    return replace(
        raster,
        bands=len(order),
        decode=lambda window: raster.decode(window).take(order, axis=-1),
        alpha=raster.alpha and order[-1] == raster.bands - 1,
        scaling=scaling_in_order(raster.scaling, order),
    )


def check_bands(bands: int, has_alpha: bool, is_photo: bool, layer: Layer) -> list[int]:
    """`channel_map`, for an image that must have one."""
    mapping = channel_map(bands, has_alpha, is_photo, layer)
    if mapping is None:
        reason = f"it has {counted(bands, 'band')}, and the model was trained on {layer.channels}"
        raise BadFile(reason, "band-count", "give height × width × channels, with all bands of the training data")
    return mapping


def channel_map(bands: int, has_alpha: bool, is_photo: bool, layer: Layer) -> list[int] | None:
    """For each of the layer's channels, the file's band that fills it; -1 is an opaque alpha."""
    if bands == layer.channels:
        return list(range(bands))
    colours = bands - has_alpha
    layer_colours = layer.channels - layer.alpha
    if colours == layer_colours or (is_photo and layer.photo and (colours, layer_colours) == (1, 3)):
        mapping = [index % colours for index in range(layer_colours)]
        if layer.alpha:
            mapping.append(bands - 1 if has_alpha else -1)
        return mapping
    return None


def read_bands(rasters: Sequence[Raster], window: Window | None, bands: Bands) -> np.ndarray:
    """The selected bands. Where values are missing the result is float32, with NaN there."""
    parts = [_read_layer(raster, window, layer, bands) for raster, layer in zip(rasters, bands.layers, strict=True)]
    pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    if bands.selected == tuple(range(bands.channels)):
        return pixels
    return pixels.take(bands.selected, axis=-1)


def _read_layer(raster: Raster, window: Window | None, layer: Layer, bands: Bands) -> np.ndarray:
    raster = _in_layers_order(raster, layer)
    pixels = raster.read(window)
    has_alpha = raster.alpha
    if has_alpha and raster.bands != layer.channels and not raster.plain_format:
        has_alpha = raster.alpha_outlines(pixels)
    is_photo = raster.photo and has_alpha == raster.alpha
    mapping = check_bands(raster.bands, has_alpha, is_photo, layer)

    gaps = raster.gaps(window, pixels, by_alpha=layer.alpha or raster.bands != layer.channels)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(1 if layer.dtype == "bool" else 255)
    absent = missing(pixels, raster.nodata if bands.nodata is None else bands.nodata)
    if gaps is not None:
        absent = gaps[..., None] if absent is None else absent | gaps[..., None]

    if (conversion := conversion_for(raster.scaling, layer)) is not None:
        gain, offset = conversion
        pixels = (pixels * gain + offset).astype(np.float32)
    if absent is not None:
        pixels = np.where(absent, np.nan, pixels).astype(np.float32)
    if raster.bands != layer.channels:
        pixels = pixels.take(mapping, axis=-1).astype(np.result_type(pixels, layer.dtype), copy=False)
        pixels[..., np.array(mapping) < 0] = opaque_value(layer.dtype)
    return pixels


def conversion_for(scaling: Scaling, layer: Layer) -> tuple[np.ndarray, np.ndarray] | None:
    """The gain and offset that bring a file's values to the layer's scale, if its tags put them on another."""
    if not (scaling and layer.scaling) or scaling == layer.scaling or len(scaling) != len(layer.scaling):
        return None
    scale, offset = np.array(scaling).T
    usual_scale, usual_offset = np.array(layer.scaling).T
    return scale / usual_scale, (offset - usual_offset) / usual_scale
