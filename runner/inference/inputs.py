"""What is given to a model to predict for: files on the command line, or arrays from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.schema import DataConfig
from runner.config.schema.data import ColumnsConfig
from runner.data.bands import Layer, check_depth, depth_of
from runner.data.listing import Listed, Request, files_reached, list_files
from runner.data.opener import naming
from runner.data.sample import File, Sample
from runner.data.sources import shards
from runner.data.sources.file_sets import numbered_channels
from runner.data.sources.pairs import partners_of
from runner.data.survey import subdivision
from runner.data.survey.samples import read_options
from runner.findings import refusal
from runner.io.raster import BadFile, Raster, ReadOptions, is_opacity
from runner.plan.schema import Plan
from runner.support import storage
from runner.support.filetypes import FILE_KINDS, is_image_name, is_shard_name
from runner.support.text import counted, words_of

_LARGEST_BYTE = 255


def list_inputs(words: Sequence[str], out: Path, plan: Plan, request: Request) -> list[Sample]:
    if _are_shards(words, request):
        return _in_shards(words, plan, request)
    # A job that stacks rasters without naming them found numbered channels in one folder.
    folders = len(plan.bands.layers) if request.data.raster_names else 1
    inputs = [_absolute(location) for location in _in_the_jobs_order(words, folders, request.data)]
    if folders > 1:
        by_raster = [[location] for location in inputs]
    else:
        by_raster = [inputs]
    listings = [list_files(locations, "INPUT", request, report_skipped=True) for locations in by_raster]
    first = _without_earlier_predictions(listings[0], inputs, out, request)
    if folders < len(plan.bands.layers):
        return _stacked_channels(first, len(plan.bands.layers))

    partners_by_raster = [partners_of(first, files, "INPUT", request) for files in listings[1:]]
    samples = []
    for index, file in enumerate(first):
        if all(index in partners for partners in partners_by_raster):
            partner_files = [File(partners[index].path) for partners in partners_by_raster]
            samples.append(Sample(file.relative, (File(file.path), *partner_files)))
    if request.data.pages == "samples":
        return subdivision.by_page(samples, request)
    return samples


def _are_shards(locations: Sequence[str], request: Request) -> bool:
    """An archive that lies among images is passed over, like any other file."""
    names = [os.path.basename(path) for path in files_reached(locations, request)]
    return any(map(is_shard_name, names)) and not any(map(is_image_name, names))


def _in_shards(locations: Sequence[str], plan: Plan, request: Request) -> list[Sample]:
    """A run on shards has them read by its own keys. Those of any other run say nothing of shards."""
    data = request.data
    if data.kind not in FILE_KINDS:
        data = data.model_copy(update={"kind": "tfrecord", "columns": ColumnsConfig()})
    data = data.model_copy(update={"files": tuple(locations)})
    samples = shards.list_samples(replace(request, data=data, only_images=True))
    request.findings.raise_if_refused()
    if samples and len(samples[0].images) != len(plan.bands.layers):
        message = f"the model stacks {len(plan.bands.layers)} rasters, and these shards hold one"
        raise refusal("band-count", message, "give image files, with one INPUT for each raster")
    return samples


def _without_earlier_predictions(
    files: list[Listed], inputs: Sequence[str], out: Path, request: Request
) -> list[Listed]:
    """Where `out` lies within an input, what is in it are earlier predictions."""

    def lies_in_out(location: str) -> bool:
        return Path(location).resolve().is_relative_to(out)

    is_input_in_out = [lies_in_out(location) for location in inputs]
    earlier = {file for file in files if not is_input_in_out[file.origin] and lies_in_out(file.path)}
    if not 0 < len(earlier) < len(files):
        return files
    request.findings.note("files-skipped", f"skipped {counted(len(earlier), 'file')} in --out")
    return [file for file in files if file not in earlier]


def _stacked_channels(files: list[Listed], count: int) -> list[Sample]:
    cases = numbered_channels(files) or {}
    if not cases or any(len(channels) != count for channels in cases.values()):
        message = f"the model stacks {count} files of each case, named like case_0000.png and case_0001.png"
        raise refusal("band-count", message, "give a folder with all of them")
    samples = []
    for case, channels in cases.items():
        images = tuple(File(channel.path) for channel in channels)
        samples.append(Sample(case.relative, images))
    return samples


def _absolute(location: str) -> str:
    return location if storage.is_remote(location) else os.path.abspath(location)


def _in_the_jobs_order(words: Sequence[str], rasters: int, data: DataConfig) -> list[str]:
    names = data.raster_names
    example = " ".join(f"{name}=PATH" for name in names)
    fix = f"give each by the job's name for it: {example}"
    named = {}
    for word in words:
        name, equals, location = word.partition("=")
        if equals and name in names and not os.path.exists(word):
            named[name] = location
    if named:
        if len(named) != len(names) or len(words) != len(names):
            raise refusal("predict-option", f"the model takes one input for each of {', '.join(names)}", fix)
        return [named[name] for name in names]

    if rasters == 1:
        return list(words)
    if len(words) != rasters:
        message = f"the model stacks {rasters} rasters ({', '.join(names)}), and got {counted(len(words), 'input')}"
        raise refusal("predict-option", message, fix)
    for name, word in zip(names, words, strict=True):
        meant = _names_suggested_by(word, data)
        if meant and name not in meant:
            raise refusal("predict-option", f"{word} stands where {name} belongs, and looks like {meant[0]}", fix)
    return list(words)


def _names_suggested_by(location: str, data: DataConfig) -> list[str]:
    """The rasters whose name, or whose files in training, alone have a word of this location's last part."""

    def last_words(path: str) -> set[str]:
        parts = Path(path).parts
        if not parts:
            return set()
        # A pattern such as `*.tif` says little without its folder.
        last = parts[-2:] if "*" in parts[-1] else parts[-1:]
        return set(words_of(" ".join(last)))

    paths = data.images if isinstance(data.images, dict) else {}
    words_by_raster = {}
    for name in data.raster_names:
        words_by_raster[name] = set(words_of(name))
        for path in paths.get(name, ()):
            words_by_raster[name] |= last_words(path)

    suggested = []
    for name, words in words_by_raster.items():
        words_of_others = [words_by_raster[other_name] for other_name in words_by_raster if other_name != name]
        telling = words.difference(*words_of_others)
        if telling & last_words(location):
            suggested.append(name)
    return suggested


def options_for(plan: Plan, data: DataConfig) -> ReadOptions:
    """A model of volumes settles what the pages of a stack are."""
    options = read_options(data)
    return replace(options, pages="depth") if plan.has_volumes else options


def check_rank(raster: Raster, plan: Plan) -> None:
    if raster.is_volume != plan.has_volumes:
        reason = "it is a volume, and the model takes planes" if raster.is_volume else "the model takes volumes"
        raise BadFile(reason, "size-mismatch", "give images like those of the training data")


def check_fits(sample: Sample, rasters: Sequence[Raster], plan: Plan) -> None:
    for pixels, raster, layer in zip(sample.images, rasters, plan.bands.layers, strict=True):
        with naming(pixels):
            check_rank(raster, plan)
            check_depth(raster.dtype, layer)


def rasters_of(image: np.ndarray | Mapping[str, np.ndarray], plan: Plan, names: Sequence[str]) -> list[Raster]:
    """One image: all its bands as one array, or each raster by the job's name for it."""
    layers = plan.bands.layers
    if isinstance(image, Mapping):
        if set(image) != set(names):
            message = f"the job's rasters are {', '.join(names) or 'not named'}, and these are {', '.join(image)}"
            raise refusal("predict-option", message, "give each by the job's name, or all bands as one array")
        parts = [image[name] for name in names]
    else:
        ends = np.cumsum([layer.channels for layer in layers])
        parts = np.split(image[..., None] if image.ndim == plan.geometry.rank else image, ends[:-1], axis=-1)
    rasters = [Raster.of(part, plan.geometry.rank).as_intensities() for part in parts]
    if len({raster.whole for raster in rasters}) > 1:
        raise BadFile("its rasters differ in size", "size-mismatch", "give them at one size")

    is_stacked = len(layers) > 1 and not isinstance(image, Mapping)
    for raster, layer in zip(rasters, layers, strict=True):
        raster.nodata = layer.nodata
        if raster.bands != layer.channels:
            _take_as_picture(raster, layer)
        if _has_lost_its_type(raster.dtype, layer, is_stacked):
            _check_values(np.nan_to_num(raster.read()), layer, plan)
        else:
            check_depth(raster.dtype, layer)
    return rasters


def _take_as_picture(raster: Raster, layer: Layer) -> None:
    """An array has no colour mode. One that looks like a PNG's pixels is converted as that file would be."""
    last_band = raster.read()[..., -1]
    raster.alpha = raster.bands in (2, 4) and is_opacity(last_band, layer.dtype)
    raster.photo = raster.plain_format = raster.bands == 1 or raster.alpha


def _has_lost_its_type(dtype: np.dtype[Any], layer: Layer, is_stacked: bool) -> bool:
    """Arithmetic and stacking widen an array's type, which then says nothing of the scale of its values."""
    is_wider = dtype.itemsize >= 4 or (is_stacked and np.can_cast(layer.dtype, dtype))
    return np.dtype(layer.dtype).kind != "f" and depth_of(dtype) != layer.value_depth and is_wider


def _check_values(values: np.ndarray, layer: Layer, plan: Plan) -> None:
    if layer.dtype == "bool":
        low = 0
        high = 1
    else:
        low = np.iinfo(layer.dtype).min
        high = np.iinfo(layer.dtype).max
    fix = "give raw pixels: normalisation is inside the model"
    if (values % 1).any() or values.min() < low or values.max() > high:
        raise BadFile(f"the model was trained on {layer.dtype}, and its values are on another scale", "bit-depth", fix)
    if 0 < values.max() <= _LARGEST_BYTE < high and _was_trained_above_a_byte(plan):
        reason = f"the model was trained on {layer.value_depth} values, and these look like 8-bit ones"
        raise BadFile(reason, "bit-depth", f"{fix}; if they are only dark, convert them with astype('{layer.dtype}')")


def _was_trained_above_a_byte(plan: Plan) -> bool:
    scaling = plan.scaling
    if plan.transforms:
        return True  # the statistics are not those of the raw values
    raw_means = np.add(scaling.offset, np.multiply(scaling.mean, scaling.scale))
    return bool((raw_means > _LARGEST_BYTE).all())
