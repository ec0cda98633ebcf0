"""Which bands are used, and how they are scaled."""

import itertools
from collections.abc import Sequence

import numpy as np

from runner.config.schema import DataConfig
from runner.data.bands import Bands, Layer
from runner.data.survey.image_facts import Stats
from runner.data.survey.layers import common_layer, noting_gaps, without_alpha
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, choose_from, refusal
from runner.io.raster import opaque_value
from runner.plan.encoder_spec import IMAGENET_MEAN, IMAGENET_STD, Colours
from runner.plan.schema import Reasons
from runner.plan.sections import Scaling

_LEAST_CONTRAST = 0.25  # as a share of that of photos
_COLOUR_NAMES = (
    ("red", "green", "blue"),
    ("Red", "Green", "Blue"),
    ("RED", "GREEN", "BLUE"),
    ("r", "g", "b"),
    ("R", "G", "B"),
    # Sentinel-2 and Landsat 8. Not b1, b2 and so on, which tools give to any file's bands.
    ("B04", "B03", "B02"),
    ("B4", "B3", "B2"),
    ("SR_B4", "SR_B3", "SR_B2"),
)


def plan_bands(
    samples: Sequence[Surveyed], data: DataConfig, inherited: Bands | None, reasons: Reasons, findings: Findings
) -> Bands:
    """`inherited` are the bands of the run that this one starts from."""
    layers = []
    for index in range(len(samples[0].images)):
        named_facts = [(surveyed.sample.images[index].name, surveyed.images[index]) for surveyed in samples]
        layers.append(common_layer(named_facts, "images", findings))

    channels = sum(layer.channels for layer in layers)
    if data.bands == "auto":
        selected = without_alpha(layers)
        reasons["bands"] = "all bands"
        if len(selected) < channels:
            reasons["bands"] = "all but alpha"
            findings.note("alpha-dropped", "the alpha channel is not used", "to use it, list it in data.bands")
    else:
        selected = _positions(data, layers)
        reasons["bands"] = "declared"
    if max(selected) >= channels:
        message = f"data.bands asks for band {max(selected)}, and the images have bands 0 to {channels - 1}"
        shifted = ",".join(str(band - 1) for band in selected)
        counts_from_one = min(selected) > 0 and max(selected) == channels
        fix = f"bands count from 0: set data.bands=[{shifted}]" if counts_from_one else "set data.bands=auto"
        raise refusal("band-index", message, fix)

    resolutions = [surveyed.images[0].header.pixel_metres for surveyed in samples]
    metres = [resolution for resolution in resolutions if resolution]
    span = (min(metres), max(metres)) if metres else None
    bands = Bands(layers=tuple(layers), selected=selected, nodata=data.nodata, pixel_metres=span)
    if inherited and data.bands == "auto" and (order := _order_of(inherited, bands)):
        bands = bands.replace(selected=order)
        reasons["bands"] = "in the order of train.init_from"
    bands = bands.replace(rgb=_rgb_among(bands, data.raster_names))
    return noting_gaps(bands, samples, [surveyed.images for surveyed in samples], "image", findings)


def _order_of(inherited: Bands, bands: Bands) -> tuple[int, ...]:
    """The selected bands in the inherited order, if both have the same names. Otherwise empty."""
    names = inherited.selected_names
    positions = dict(zip(bands.selected_names, bands.selected, strict=True))
    if names == bands.selected_names or sorted(names) != sorted(positions):
        return ()
    return tuple(positions[name] for name in names)


def _rgb_among(bands: Bands, raster_names: Sequence[str]) -> tuple[int, int, int] | None:
    """A raster of one band may go by the job's name for it."""
    from_job = []
    for layer, raster in zip(bands.layers, itertools.chain(raster_names, itertools.repeat("")), strict=False):
        name = raster if layer.channels == 1 else ""
        from_job += [name] * layer.channels
    for names in (from_job, bands.names):
        selected = [names[band] for band in bands.selected]
        for colours in _COLOUR_NAMES:
            if set(colours) <= set(selected):
                red, green, blue = map(selected.index, colours)
                return red, green, blue
    return None


def _positions(data: DataConfig, layers: Sequence[Layer]) -> tuple[int, ...]:
    """A name is that of a band in the files, or the job's for a raster."""
    by_name: dict[str, list[int]] = {}
    start = 0
    for layer, raster in itertools.zip_longest(layers, data.raster_names[: len(layers)], fillvalue=""):
        assert isinstance(layer, Layer)
        by_name[raster] = list(range(start, start + layer.channels))
        by_name |= {name: [start + offset] for offset, name in enumerate(layer.names) if name not in by_name}
        start += layer.channels
    by_name.pop("", None)
    by_folded = {name.casefold(): positions for name, positions in by_name.items()}

    selected = []
    for band in data.bands:
        if not isinstance(band, str):
            selected.append(band)
        elif band.casefold() in by_folded:
            selected += by_folded[band.casefold()]
        else:
            fix = "these files do not name their bands: give positions from 0, as in data.bands=[3,2,1]"
            if by_name:
                fix = choose_from(band, list(by_name))
            raise refusal("band-index", f"data.bands asks for {band}, and no band has that name", fix)
    return tuple(selected)


def choose_normalization(data: DataConfig, bands: Bands, pretrained: bool, has_transforms: bool) -> str:
    is_raw_photo = bands.dtype == np.uint8 and len(bands.selected) == 3 and not has_transforms
    if data.normalize == "auto":
        is_rgb_photo = is_raw_photo and bands.layers[0].photo and bands.rgb in (None, (0, 1, 2))
        return "imagenet" if pretrained and is_rgb_photo else "standard"
    if data.normalize == "imagenet" and not is_raw_photo:
        message = "data.normalize=imagenet is for three 8-bit bands that no transform has changed"
        raise refusal("normalize", message, "set data.normalize=standard")
    if data.normalize == "unit" and (bands.dtype.kind == "f" or has_transforms):
        message = "data.normalize=unit divides by the type's maximum, and floating-point values have none"
        raise refusal("normalize", message, "set data.normalize=minmax")
    return data.normalize


def are_bytes_like_a_photos(stats: Stats, bands: Bands) -> bool:
    """Whether ImageNet's scale leaves every band enough contrast."""
    return bands.dtype == np.uint8 and bool((stats.spread >= _LEAST_CONTRAST * 255 * np.mean(IMAGENET_STD)).all())


def _for_each_band(colours: Colours, bands: Bands) -> np.ndarray:
    """A band that is no colour gets their mean."""
    values = np.full(len(bands.selected), np.mean(colours))
    if len(values) >= len(colours):
        values[list(bands.rgb or range(len(colours)))] = colours
    return values


def scaling_from(method: str, stats: Stats, bands: Bands, findings: Findings) -> Scaling:
    mean = stats.mean
    std = stats.spread
    varies = stats.varies
    if not varies.all():
        listed = ", ".join(map(str, np.flatnonzero(~varies)))
        findings.warn("band-constant", f"input channel {listed} never varies in training", "drop it with data.bands")

    offset = np.zeros_like(mean)
    scale = np.ones_like(mean)
    if method == "standard":
        offset = mean
        scale = std
    elif method == "minmax":
        offset = np.where(varies, stats.low, mean)
        scale = np.where(varies, stats.high - stats.low, 1)
    elif method == "unit":
        tops = []
        for layer in bands.layers:
            tops += [opaque_value(layer.dtype)] * layer.channels
        scale = np.array(tops, float)[list(bands.selected)]
    elif method == "imagenet":
        offset = 255 * _for_each_band(IMAGENET_MEAN, bands)
        scale = 255 * _for_each_band(IMAGENET_STD, bands)

    return Scaling(
        offset=offset.tolist(),
        scale=scale.tolist(),
        mean=((mean - offset) / scale).tolist(),
        std=(np.where(varies, std, 0) / scale).tolist(),
    )
