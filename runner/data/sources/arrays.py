"""`data=arrays`: NPZ, NPY or IDX files, or one of Keras's sets."""

import math
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from runner.config.schema.data import DataConfig
from runner.data.labels.formats import BadLabel, LabelFormat
from runner.data.listing import Listed, Request, list_files
from runner.data.sample import SPLITS, Label, Sample
from runner.discovery.array_names import ArrayKey, array_key
from runner.findings import Findings, refusal
from runner.io.arrays import open_arrays
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.support.cache_parts import cache_folder
from runner.support.filetypes import is_array_name
from runner.support.local_files import replacing
from runner.support.storage import file_stamp
from runner.support.text import counted

# A process of its own keeps TensorFlow out of this one.
_DOWNLOAD = """
import sys, keras, numpy
(x_train, y_train), (x_test, y_test) = getattr(keras.datasets, sys.argv[1]).load_data()
numpy.savez(sys.argv[2], x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
"""


@dataclass(frozen=True, eq=False)
class _Array:
    name: str
    values: np.ndarray
    path: str  # a mapped array follows its file, so the file is looked at for each stamp
    reading: str  # which member it is, and how it was reshaped


@dataclass(frozen=True, slots=True)
class _Row:
    array: _Array
    index: int

    @property
    def name(self) -> str:
        return f"{self.array.name}[{self.index}]"

    def stamp(self) -> str:
        return f"{file_stamp(self.array.path)}:{self.array.reading}:{self.index}"

    def open(self, options: ReadOptions) -> Raster:
        return Raster.of(self.array.values[self.index])


def list_samples(request: Request) -> list[Sample]:
    data = request.data
    if isinstance(data.features.image, tuple):
        return _stacked(data.features.image, request)
    if data.dataset and data.files:
        raise refusal("key-unused", "data.dataset and data.files both name the data", "remove one, as with ~data.files")
    if data.dataset:
        files = [Listed(str(_keras_set(data.dataset, request.cache.local)), data.dataset, None, 0)]
    else:
        files = list_files(data.files, "data.files", request, is_array_name)
        paths = {file.path for file in files}  # some tools keep the archive beside what they unpacked
        files = [file for file in files if not (file.path.endswith(".gz") and file.path[:-3] in paths)]

    arrays = _by_role(files, request)
    samples: list[Sample] = []
    for (role, part, split), images in arrays.items():
        if role != "image":
            continue
        targets = arrays.get(ArrayKey("target", part, split))
        if targets is None and split == "test":
            request.findings.note("test-unlabelled", f"left out {images.name}, which has no targets")
        else:
            one_of_many = len(arrays) > 2 * len(SPLITS)
            samples += _samples(images, targets, split, one_of_many, request)
    return samples


def _stacked(names: tuple[str, ...], request: Request) -> list[Sample]:
    layers = []
    for name in names:
        features = request.data.features.model_copy(update={"image": name})
        data = request.data.model_copy(update={"features": features})
        layers.append(list_samples(replace(request, data=data, findings=Findings())))
    if len({_targets_of(layer) for layer in layers}) > 1:
        raise refusal("array-shape", f"the arrays {', '.join(names)} do not hold the same samples", "save each for all")

    stacked = []
    for samples in zip(*layers, strict=True):
        images = tuple(sample.images[0] for sample in samples)
        stacked.append(replace(samples[0], images=images))
    return stacked


def _targets_of(samples: list[Sample]) -> tuple[tuple[str | None, Label | None], ...]:
    targets = []
    for sample in samples:
        target_name = sample.target.name if sample.target else None
        targets.append((target_name, sample.label))
    return tuple(targets)


def _by_role(files: list[Listed], request: Request) -> dict[ArrayKey, _Array]:
    candidates = defaultdict(list)
    unused = []
    for file in files:
        try:
            members = open_arrays(file.path, request.cache.local)
        except BadFile as error:
            raise refusal("bad-file", f"{file.path}: {error}", "write it again", [file.path]) from error
        for member, values in members.items():
            array = _Array(f"{file.relative}:{member}".rstrip(":"), values, file.path, member)
            if key := array_key(file, member, request.data.features):
                candidates[key].append(array)
            else:
                unused.append(f"{array.name} {values.shape}")

    if not any(role == "image" for role, _, _ in candidates):
        seen = list(unused)
        for arrays in candidates.values():
            seen += [f"{array.name} {array.values.shape}" for array in arrays]
        fix = "name them with data.features.image and data.features.target"
        raise refusal("array-names", "no array is named like images (x, images)", fix, seen)
    if unused:
        message = f"{counted(len(unused), 'array')} not named like images or targets, and not used"
        request.findings.note("array-names", message, files=unused)
    return {key: _only(key.role, arrays, request) for key, arrays in candidates.items()}


def _only(role: str, candidates: list[_Array], request: Request) -> _Array:
    """Of `labels` and `masks`, the one that the task can learn from."""
    wants_images = role == "image" or request.labels is None
    fitting = [array for array in candidates if (array.values.ndim >= 3) == wants_images] or candidates
    if len(fitting) > 1:
        names = [array.name for array in fitting]
        fix = f"choose, as with data.features.{role}={re.split('[:/]', names[0])[-1]}"
        raise refusal("array-names", f"{' and '.join(names)} may each be the {role}s", fix)
    return fitting[0]


def _samples(
    images: _Array, targets: _Array | None, split: str | None, one_of_many: bool, request: Request
) -> list[Sample]:
    if targets is None:
        raise refusal("array-names", f"{images.name} has no array of targets", "name it with data.features.target")
    if request.rasters and _is_one_sample(images, targets.values.shape, one_of_many, request.data):
        images = replace(images, values=images.values[None])
        targets = replace(targets, values=targets.values[None])
    images = _as_images(images, request)
    count = len(images.values)
    if targets.values.shape[:1] != (count,):
        message = f"{images.name} has {counted(count, 'image')}, and {targets.name} has shape {targets.values.shape}"
        raise refusal("array-shape", message, "save one target for each image")

    if request.labels:
        labels = _labels(targets, request.labels, request)
        return [Sample(f"{images.name}#{i}", (_Row(images, i),), label=labels[i], split=split) for i in range(count)]

    if targets.values.ndim < 3:
        message = f"task={request.task.name} needs target images, and {targets.name} has shape {targets.values.shape}"
        raise refusal("task-source", message, "set task=classification")
    targets = _as_images(targets, request)
    return [Sample(f"{images.name}#{i}", (_Row(images, i),), _Row(targets, i), split=split) for i in range(count)]


def _is_one_sample(array: _Array, target: tuple[int, ...], one_of_many: bool, data: DataConfig) -> bool:
    """Height × width looks like a set of flattened images, and height × width × bands like one of thin grey ones."""
    shape = array.values.shape
    declared = data.shape[:2] if data.shape else None
    if len(shape) == 2:
        if target[:2] != shape:
            return False
        return declared == shape if declared else one_of_many
    if len(shape) != 3:
        return False
    if data.channels_first:
        return target[-2:] == shape[1:]

    is_declared_as_set = declared == shape[1:] and data.shape != shape
    if target[:2] != shape[:2] or is_declared_as_set:
        return False
    has_few_bands = shape[2] <= 4 < shape[1]
    if declared == shape[:2] or target[2:] != shape[2:] or has_few_bands:
        return True
    if shape[0] == shape[1] > shape[2] or 4 * shape[2] <= shape[1]:
        message = f"{array.name} has shape {shape}: one image of {shape[2]} bands, or {shape[0]} grey images"
        fix = f"for one image set data.shape=[{','.join(map(str, shape))}]; otherwise set it to [{shape[1]},{shape[2]}]"
        raise refusal("array-shape", message, fix)
    return False


def _as_images(array: _Array, request: Request) -> _Array:
    values = array.values
    shape = request.data.shape
    channels_first = request.data.channels_first
    if values.ndim == 2 and shape and math.prod(shape) == values.shape[1]:
        image_shape = shape[2:] + shape[:2] if channels_first else shape
        values = values.reshape(len(values), *image_shape)
    if values.ndim not in (3, 4):
        message = f"{array.name} has shape {values.shape}, not samples × height × width (× channels)"
        raise refusal("array-shape", message, "for flattened images set data.shape=[HEIGHT,WIDTH,CHANNELS]")
    if values.ndim == 4 and channels_first:
        values = np.moveaxis(values, 1, -1)
    elif values.ndim == 4 and values.shape[1] <= 4 < values.shape[3] and shape != values.shape[1:]:
        message = f"{array.name} has shape {values.shape}: images only {values.shape[1]} pixels high"
        declared = ",".join(map(str, values.shape[1:]))
        raise refusal("array-shape", message, f"set data.channels_first=true, or confirm data.shape=[{declared}]")
    return replace(array, values=values, reading=f"{array.reading}:{values.shape}:{channels_first}")


def _labels(array: _Array, target_format: LabelFormat, request: Request) -> list[Label]:
    values = array.values[:, None] if array.values.ndim == 1 else array.values
    try:
        if values.ndim != 2 or values.dtype.kind not in "biufSU":
            raise BadLabel("it is not one row for each image")
        if values.dtype.kind == "S":
            values = np.char.decode(values, errors="backslashreplace")
        rows = values.tolist()
        read = target_format.reader((), rows, request)
        return [read(row) for row in rows]
    except BadLabel as error:
        held = f"{array.name} ({array.values.dtype}, shape {array.values.shape})"
        message = f"{held} does not hold targets of task={request.task.name}: {error}"
        raise refusal("array-shape", message, "correct the array, or choose another task") from error


def _keras_set(name: str, cache: Path) -> Path:
    path = cache_folder(cache, "datasets", hold=True) / f"{name}.npz"
    if not path.exists():
        with replacing(path) as scratch:
            done = subprocess.run([sys.executable, "-c", _DOWNLOAD, name, scratch], capture_output=True, text=True)
            if done.returncode:
                message = f"Keras could not fetch {name}: {done.stderr.strip().splitlines()[-1]}"
                raise refusal("data-missing", message, "download it elsewhere and set data.files instead")
    return path
