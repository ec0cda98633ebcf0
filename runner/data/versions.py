"""Tells whether a job's data has changed, from what the stores say of its files. It reads none of the samples."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import xxhash

from runner.config.schema import DataConfig
from runner.data.listing import Request, files_at
from runner.data.sample import File, Sample
from runner.data.splits import lists
from runner.discovery import class_names
from runner.discovery.account.usage import data_locations
from runner.io import mirror
from runner.io.geo.sidecars import is_sidecar_name
from runner.support import digests, storage
from runner.support.filetypes import is_image_name
from runner.support.mirror_names import MIRROR


class Surroundings(NamedTuple):
    """Local places that a check has looked at, though the job does not name them."""

    folders: list[str]  # of the samples' files, which a table may have put anywhere
    tops: list[str]  # near which split lists are looked for


def named_locations(data: DataConfig) -> list[str]:
    locations = [*data_locations(data), *data.manifest, *data.metadata, *data.exclude]
    declared = data.split.lists or ()
    if isinstance(declared, dict):
        for paths in declared.values():
            locations += paths
    else:
        locations += declared
    if not data.images:  # the files then come with their table's folder
        locations += [posixpath.dirname(table) for table in data.manifest if storage.is_remote(table)]
    return locations


def version_of_named(request: Request) -> str:
    """Of all files under the job's locations."""
    digest = xxhash.xxh3_128()
    for location in named_locations(request.data):
        if storage.is_remote(location):
            objects = mirror.listing(location, request.cache)
            stamps: Iterable[str] = (f"{name} {objects[name].version}" for name in sorted(objects))
        else:
            stamps = map(storage.file_stamp, sorted(files_at(location, request)))
        for stamp in stamps:
            digest.update(ascii(stamp).encode())
    return digest.hexdigest()


def surroundings_of(samples: Sequence[Sample], request: Request) -> Surroundings:
    folders: set[str] = set()
    image_folders: dict[str, set[str]] = {"all": set(), "not test": set()}
    for sample in samples:
        paths = [raster.path for raster in sample.rasters if isinstance(raster, File)]
        paths = [path for path in paths if f"/{MIRROR}/" not in path]  # a mirror holds only what is named
        if paths:
            folders.update(map(os.path.dirname, paths))
            image_folders["all"].add(os.path.dirname(paths[0]))
            if sample.split != "test":
                image_folders["not test"].add(os.path.dirname(paths[0]))
    if request.rasters:  # annotation files have the names of their classes nearby
        for location in request.data.targets:
            if not storage.is_remote(location):
                folders.update(map(os.path.dirname, files_at(location, request)))
    tops = {os.path.commonpath(list(group)) for group in image_folders.values() if group}
    return Surroundings(sorted(folders), sorted(tops))


def version_of_surroundings(surroundings: Surroundings, request: Request) -> str:
    named = tuple(os.path.join(os.path.abspath(location), "") for location in named_locations(request.data))
    paths = set()
    for folder in surroundings.folders:
        if not f"{folder}/".startswith(named):
            paths.update(_rasters_in(folder))
    if request.rasters:
        paths.update(class_names.files_near(surroundings.folders))
    for top in surroundings.tops:
        paths.update(lists.files_near(top, request.data.targets))
    return digests.digest([storage.file_stamp(path) for path in sorted(paths)])


def _rasters_in(folder: str) -> list[str]:
    """With their sidecars. The folder may be a whole project's, in which much else changes."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [os.path.join(folder, name) for name in names if is_image_name(name) or is_sidecar_name(name)]
