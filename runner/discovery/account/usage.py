"""Which files a job reads, or has already said why it leaves out."""

import os
from collections.abc import Sequence
from itertools import chain

from runner.config.schema import DataConfig
from runner.data.labels.drawn.polygons import PolygonMask
from runner.data.listing import Request, files_reached
from runner.data.sample import DrawnMask, File, Sample
from runner.data.sources.pairs import layers_of
from runner.data.sources.shards import files_to_read
from runner.data.splits import lists
from runner.discovery import class_names
from runner.io.annotations.kinds import is_annotation_name
from runner.io.geo import sidecars
from runner.io.shards import tfds
from runner.support.filetypes import FILE_KINDS, is_array_name, is_image_name, is_record_name

_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg")


def data_locations(data: DataConfig) -> list[str]:
    return [*_image_locations(data), *data.targets, *data.root, *data.files]


def _image_locations(data: DataConfig) -> list[str]:
    return list(chain.from_iterable(layers_of(data).values()))


def used_files(files: Sequence[str], samples: Sequence[Sample], request: Request) -> set[str]:
    data = request.data
    used: set[str] = set()
    for sample in samples:
        used.update(raster.path for raster in sample.rasters if isinstance(raster, File))
    used |= files_reached([*data.manifest, *data.metadata, *data.exclude], request)
    if data.files and data.kind in FILE_KINDS:
        kind, is_read = files_to_read(request)
        used |= files_reached(data.files, request, is_read)
        if kind == "tfrecord":
            used.update(path for path in files if tfds.is_description_name(os.path.basename(path)))
    else:
        used |= files_reached(data.files, request, lambda name: is_record_name(name) or is_array_name(name))
    if data.kind != "manifest":  # the other sources report each image that they leave out
        used |= files_reached([*_image_locations(data), *data.targets, *data.root], request, is_image_name)
    if any(isinstance(sample.target, DrawnMask) and sample.target.has_polygons for sample in samples):
        for sample in samples:
            if isinstance(sample.target, PolygonMask):
                used.update(sample.target.files)
        if not isinstance(samples[0].target, PolygonMask):
            used |= files_reached(data.targets, request, is_annotation_name)

    images = sorted({sample.images[0].path for sample in samples if isinstance(sample.images[0], File)})
    if images and data.split.lists != ():
        used |= {os.path.abspath(entry.file) for entry in lists.entries_for(images, request)}

    stems = {os.path.splitext(path)[0] for path in used}
    for path in files:
        is_part = sidecars.is_sidecar_name(path) or path.lower().endswith(_SHAPEFILE_PARTS)
        stem = os.path.splitext(path.removesuffix(".xml"))[0]
        is_part_of_used = is_part and (stem in stems or stem in used)
        names_classes = request.rasters and class_names.is_names_file(path)
        if is_part_of_used or names_classes:
            used.add(path)
    return used
