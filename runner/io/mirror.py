"""Makes data in a bucket or a zip file look like a local folder, without downloading or unpacking it.

Tables, lists and annotations are copied. In place of each image or shard stands a small pointer file, so whatever reads
one goes through `open_source` or `read_range`. A file's time stands for the version of its object.
"""

import io
import json
import os
import posixpath
import re
import threading
from collections.abc import Collection
from pathlib import Path
from typing import IO, NamedTuple

import xxhash
from filelock import FileLock

from runner.findings import refusal
from runner.io import zips
from runner.io.raster import BadFile
from runner.support import disks, local_files, storage
from runner.support.bucket_reads import ObjectReader, read_object
from runner.support.cache import Cache
from runner.support.cache_parts import cache_folder
from runner.support.filetypes import is_image_name, is_shard_name
from runner.support.mirror_names import MIRROR
from runner.support.parallel import in_threads
from runner.support.storage import StoredObject

_POINTER_START = b"runner pointer "
_LONGEST_POINTER = 1 << 14
_MOST_KEPT = 1 << 30  # bytes. Of so little data, a file stays once it has been fetched
_MOST_FETCHED_WHOLE = 16 << 20
_BLOCK = 4096  # bytes, which even a pointer takes
_READ_AHEAD = 1 << 20
_RUN_MARK = "/identity.json"
_ZIP_ENDING = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_fetching: dict[str, threading.Lock] = {}


class _Pointer(NamedTuple):
    url: str  # or the path of a zip file
    size: int
    is_kept: bool
    member: list[int] | None = None  # the `zips.Member` there


def fixed_part(location: str) -> str:
    """The folder or file above any pattern, or the zip file that the location lies in."""
    fixed = re.split(r"/[^/]*[*?\[]", location, maxsplit=1)[0].rstrip("/")
    ending = _ZIP_ENDING.search(fixed)
    return fixed[: ending.end()] if ending else fixed


def listing(location: str, cache: Cache) -> dict[str, StoredObject]:
    """The objects below a remote location's fixed part, but for the cache and any runs that lie among them."""
    prefix = fixed_part(location)
    if prefix not in cache.listings:
        objects = storage.objects_in(prefix)
        ours = [name.removesuffix(_RUN_MARK[1:]) for name in objects if name.endswith(_RUN_MARK)]
        ours = [folder for folder in ours if f"{folder}config.yaml" in objects or f"{folder}submit/job.yaml" in objects]
        if cache.location.startswith(f"{prefix}/"):
            ours.append(cache.location.removeprefix(f"{prefix}/") + "/")
        passed_over = tuple(ours)
        cache.listings[prefix] = {name: stored for name, stored in objects.items() if not name.startswith(passed_over)}
    return cache.listings[prefix]


def localize(location: str, cache: Cache, enters_zip: bool = True) -> str:
    """A local path or glob with the same files as `location`. With `enters_zip`, a zip file itself is a folder."""
    path = _of_bucket(location, cache) if storage.is_remote(location) else location
    for ending in _ZIP_ENDING.finditer(path):
        archive = path[: ending.end()]
        inner = path[ending.end() :]
        if os.path.isfile(archive) and (inner or enters_zip) and (folder := _of_zip(os.path.abspath(archive), cache)):
            return localize(folder + inner, cache, enters_zip)
    return path


def _top(cache: Cache) -> Path:
    return cache_folder(cache.local, "remote", hold=True) / MIRROR


def _of_bucket(location: str, cache: Cache) -> str:
    top = _top(cache)
    prefix = fixed_part(location)
    if prefix not in cache.mirrored:
        with disks.writing(top), FileLock(top.with_suffix(".lock")):
            _update(prefix, top / _as_path(prefix), cache)
        cache.mirrored.add(prefix)
    return str(top / _as_path(location))


def refresh(cache: Cache) -> None:
    """Lists the buckets again, for a command that has run for so long that they may have changed."""
    mirrored = sorted(cache.mirrored)
    cache.listings.clear()
    cache.mirrored.clear()
    for prefix in mirrored:
        localize(prefix, cache)


def bytes_on_disk(cache: Cache) -> int:
    """The most that a mirror of all that the command has listed takes."""
    total = kept_bytes(cache)
    is_kept = total > 0
    for prefix, objects in cache.listings.items():
        for name, stored in objects.items():
            total += _BLOCK
            if not (is_kept or is_fetched_late(name or prefix)):
                total += stored.size
    return total


def _as_path(url: str) -> str:
    """The bucket's layout is kept, so names and splits are too."""
    return url.replace("://", "/", 1).rstrip("/")


def is_fetched_late(name: str) -> bool:
    return is_image_name(name) or is_shard_name(name) or name.lower().endswith(".zip")


def kept_bytes(cache: Cache) -> int:
    """The most that fetched files take on this disk: all that the command has listed if that is little, or none."""
    total = 0
    for objects in cache.listings.values():
        total += sum(stored.size for stored in objects.values())
    limit = _MOST_KEPT if cache.disk is None else min(_MOST_KEPT, cache.disk // 2)
    return total if total <= limit else 0


def _update(prefix: str, folder: Path, cache: Cache) -> None:
    objects = listing(prefix, cache)
    _remove_others(folder, objects)
    is_kept = kept_bytes(cache) > 0

    copies = []
    for name, stored in objects.items():
        path = f"{folder}/{name}".rstrip("/")
        url = f"{prefix}/{name}".rstrip("/")
        time = _time_for(stored.version)
        if os.path.isfile(path) and os.stat(path).st_mtime == time:
            continue
        if stored.size and is_fetched_late(posixpath.basename(url)):
            _write_pointer(path, _Pointer(url, stored.size, is_kept), time)
        else:
            copies.append((url, path, time))
    list(in_threads(lambda copy: _download(*copy), copies, mostly_waits=True))


def _time_for(version: str) -> int:
    return xxhash.xxh32_intdigest(version.encode()) >> 1  # whole seconds, which every file system keeps


def _write_pointer(path: str, pointer: _Pointer, time: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(_POINTER_START + json.dumps(pointer).encode())
    os.utime(path, (time, time))


def _of_zip(archive: str, cache: Cache) -> str | None:
    """The folder that stands for it. None for ImageJ's outlines of one image, which are read as a file."""
    top = _top(cache)
    _, is_mirrored, below = archive.partition(f"/{MIRROR}/")
    folder = top / (f"zip+{below}" if is_mirrored else f"zip{archive}")
    if archive in cache.mirrored:
        return str(folder)
    if archive.lower().endswith("roiset.zip"):
        return None
    try:
        with open_source(archive) as file:
            members = zips.members_of(file)
        if members and all(name.lower().endswith(".roi") for name in members):
            return None
        with disks.writing(top), FileLock(top.with_suffix(".lock")):
            _update_zip(archive, members, folder)
    except (BadFile, OSError) as error:
        message = f"{archive} cannot be read: {error}"
        raise refusal("bad-file", message, "fetch it again, or unpack it with another tool") from error
    cache.mirrored.add(archive)
    return str(folder)


def _update_zip(archive: str, members: dict[str, zips.Member], folder: Path) -> None:
    _remove_others(folder, members)
    folder.mkdir(parents=True, exist_ok=True)
    time = _time_for(storage.file_stamp(archive))
    for name, member in members.items():
        path = f"{folder}/{name}"
        if os.path.isfile(path) and os.stat(path).st_mtime == time:
            continue
        if member.size and is_fetched_late(name):
            # Shards and large scenes are read in parts, which takes an unpacked file.
            is_kept = member.size > _MOST_FETCHED_WHOLE or not is_image_name(name)
            _write_pointer(path, _Pointer(archive, member.size, is_kept, list(member)), time)
            continue
        try:
            _unpack(archive, member, path, time)
        except OSError as error:
            raise BadFile(f"{name}: {error.strerror or error}") from error


def _unpack(archive: str, member: zips.Member, path: str, time: float) -> None:
    with local_files.replacing(Path(path)) as scratch:
        with _open_member(archive, member) as source, scratch.open("wb") as target:
            zips.unpack(member, source, target)
        os.utime(scratch, (time, time))


def _open_member(archive: str, member: zips.Member) -> IO[bytes]:
    """At its header."""
    if member.length <= _MOST_FETCHED_WHOLE:
        return io.BytesIO(read_range(archive, member.offset, member.length))
    file = open_source(archive)
    file.seek(member.offset)
    return file


def _remove_others(folder: Path, objects: Collection[str]) -> None:
    if folder.is_file() and "" not in objects:
        folder.unlink()
    for parent, _, names in os.walk(folder):
        for name in names:
            path = f"{parent}/{name}"
            if path.removeprefix(f"{folder}/") not in objects and not name.startswith(".partial-"):
                os.unlink(path)


def _download(url: str, path: str, time: float) -> None:
    with local_files.replacing(Path(path)) as scratch:
        with storage.bucket(url) as (filesystem, name):
            filesystem.get_file(name, str(scratch))
        os.utime(scratch, (time, time))


def _pointer_at(path: str) -> _Pointer | None:
    if f"/{MIRROR}/" not in path:
        return None
    with open(path, "rb") as file:
        if file.read(len(_POINTER_START)) != _POINTER_START:
            return None
        return _Pointer(*json.loads(file.read(_LONGEST_POINTER)))


def _elsewhere(path: str) -> _Pointer | None:
    """None if `path` holds the content, or does now."""
    pointer = _pointer_at(path)
    if not (pointer and pointer.is_kept):
        return pointer
    with _fetching.setdefault(path, threading.Lock()):  # many threads may want one shard
        if _pointer_at(path) and pointer.member:
            _unpack(pointer.url, zips.Member(*pointer.member), path, os.stat(path).st_mtime)
        elif _pointer_at(path):
            _download(pointer.url, path, os.stat(path).st_mtime)
    _fetching.pop(path, None)
    return None


def size_of(path: str) -> int:
    pointer = _pointer_at(path)
    return pointer.size if pointer else os.path.getsize(path)


def open_source(path: str) -> IO[bytes]:
    """Opens a file of the data, wherever its content is."""
    pointer = _elsewhere(path)
    if pointer is None:
        return open(path, "rb")
    if pointer.member:
        member = zips.Member(*pointer.member)
        content = io.BytesIO()
        with _open_member(pointer.url, member) as source:
            zips.unpack(member, source, content)
        content.seek(0)
        return content
    if pointer.size <= _MOST_FETCHED_WHOLE:
        return io.BytesIO(read_object(pointer.url))
    return io.BufferedReader(ObjectReader(pointer.url, pointer.size), _READ_AHEAD)


def read_range(path: str, offset: int, length: int) -> bytes:
    """One member of a shard, which from a bucket takes one request."""
    if not length:
        return b""
    pointer = _elsewhere(path)
    if pointer and not pointer.member:
        return read_object(pointer.url, (offset, offset + length))
    with open_source(path) as file:
        file.seek(offset)
        return file.read(length)
