"""Locations on a disk or in a bucket, and local mirrors of the latter."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from runner.findings import JobError, cause, refusal
from runner.support import disks, local_files
from runner.support.cache_parts import cache_folder
from runner.support.environment import default_cache_dir
from runner.support.mirror_names import MIRROR

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}
_TRANSFERS = 16


def is_remote(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", location) is not None


def local_cache(cache_dir: str) -> Path:
    """Where this machine keeps cached files, also when the shared cache is a bucket."""
    return Path(default_cache_dir() if is_remote(cache_dir) else cache_dir)


def file_stamp(path: str) -> str:
    """Changes whenever the file may have, without reading it."""
    try:
        status = os.stat(path)
    except OSError:
        return f"{path}:missing"
    _, is_mirrored, in_bucket = path.partition(f"/{MIRROR}/")
    if is_mirrored:  # its time stands for the object's version, so all machines agree
        return f"{in_bucket}:{int(status.st_mtime)}"
    # The change time also moves when a copy restores the modification time.
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def filesystem_of(url: str) -> tuple[Any, str]:
    """The fsspec file system of `url`, and the path within it."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        filesystem, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        fix = f'run pip install ".[{_EXTRAS[scheme]}]"' if scheme in _EXTRAS else "use a path, gs:// or s3://"
        raise refusal("storage-unreachable", f"{url} cannot be opened: {cause(error)}", fix) from error
    return filesystem, path.rstrip("/")


@contextlib.contextmanager
def bucket(url: str) -> Iterator[tuple[Any, str]]:
    """Yields `filesystem_of`, which remembers no earlier listing. Failures become refusals."""
    filesystem, path = filesystem_of(url)
    filesystem.invalidate_cache()
    try:
        yield filesystem, path
    except JobError:
        raise
    except Exception as error:  # every back end has its own exception types
        fix = "check the bucket's name and this machine's credentials"
        raise refusal("storage-unreachable", f"{url} cannot be reached: {cause(error)}", fix) from error


class StoredObject(NamedTuple):
    size: int
    version: str  # what the store says of it, which changes with its content


def objects_in(url: str) -> dict[str, StoredObject]:
    """All below `url`, by their path from there. If `url` is an object itself, that path is empty."""
    objects = {}
    with bucket(url) as (filesystem, root):
        for path, info in filesystem.find(root, detail=True).items():
            is_file = not path.endswith("/") and info["type"] == "file"
            if is_file and ".." not in path.split("/"):
                objects[path[len(root) :].lstrip("/")] = StoredObject(int(info["size"]), _version(info))
        filesystem.invalidate_cache()  # which would hold on to the whole listing
    return objects


def download(url: str, target: Path, leave_out: Collection[str] = ()) -> None:
    """Makes `target` a copy of the file or folder at `url`. Files that did not change are not fetched.

    Neither is what lies in a folder with a name in `leave_out`.
    """
    record = target.with_name(f".{target.name}.versions.json")
    fetched: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        fetched = dict(local_files.read_json(record))

    versions = {name: stored.version for name, stored in objects_in(url).items()}
    wanted = [name for name in versions if set(name.split("/")[:-1]).isdisjoint(leave_out)]
    with bucket(url) as (filesystem, root):

        def fetch(name: str) -> None:
            if fetched.get(name) != _with_copy(versions[name], target / name):
                with local_files.replacing(target / name) as scratch:
                    filesystem.get_file(f"{root}/{name}".rstrip("/"), str(scratch))

        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(fetch, wanted))

    for name in fetched.keys() - versions.keys():
        (target / name).unlink(missing_ok=True)
    kept = {name: version for name, version in fetched.items() if name in versions}
    local_files.write_json(record, kept | {name: _with_copy(versions[name], target / name) for name in wanted})


def download_some(url: str, target: Path, paths: Sequence[Path]) -> None:
    """Fetches those of `paths`, which lie below `target`, that the folder at `url` has."""
    with bucket(url) as (filesystem, root):
        present = set(filesystem.find(root))
        for path in paths:
            name = f"{root}/{path.relative_to(target).as_posix()}"
            if name in present:
                with local_files.replacing(path) as scratch:
                    filesystem.get_file(name, str(scratch))


def _with_copy(version: str, copy: Path) -> str:
    """A copy that was changed here has to be fetched again too."""
    if not copy.exists():
        return ""
    return f"{version} {copy.stat().st_size} {copy.stat().st_mtime_ns}"


def _version(info: dict[str, Any]) -> str:
    keys = ("size", "ETag", "md5Hash", "generation", "mtime", "created")
    return str([info.get(key) for key in keys])


def upload(source: Path, url: str, last: str | None = None) -> None:
    """Copies a file, or every file below a folder, to `url`. The file named `last` marks the copy as complete."""
    if source.is_file():
        files = [source]
    else:
        files = [path for path in source.rglob("*") if path.is_file()]
    with bucket(url) as (filesystem, root), ThreadPoolExecutor(_TRANSFERS) as pool:

        def put(path: Path) -> None:
            destination = root if path == source else f"{root}/{path.relative_to(source).as_posix()}"
            filesystem.put_file(str(path), destination)

        list(pool.map(put, [path for path in files if path.name != last]))
        if last:
            put(source / last)


def fetch_text(location: str) -> str:
    """The text of a file on disk or in a bucket; empty if there is no such file."""
    content = b""
    if is_remote(location):
        with bucket(location) as (filesystem, path), contextlib.suppress(FileNotFoundError):
            content = filesystem.cat_file(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            content = Path(location).read_bytes()
    return content.decode(errors="replace")


def fetch_json(location: str) -> dict[str, Any]:
    try:
        return dict(json.loads(fetch_text(location) or "{}"))
    except (ValueError, TypeError) as error:
        raise refusal("run-damaged", f"{location} is damaged: {error}", "restore or remove it") from error


def put_text(location: str, text: str) -> None:
    """Writes a file on disk or in a bucket, so that a reader gets the old text or the new."""
    if not is_remote(location):
        local_files.write_text(Path(location), text)
        return
    with bucket(location) as (filesystem, path):
        filesystem.pipe_file(path, text.encode(errors="backslashreplace"))


def create(location: str, text: str) -> bool:
    """Writes a file only if there is none. Of all that try at once, each with a text of its own, one gets True."""
    if not is_remote(location):
        return _create_on_disk(Path(location), text)
    with bucket(location) as (filesystem, path):
        try:
            filesystem.pipe_file(path, text.encode(), mode="create")
        except OSError as error:
            # S3 has an error of its own for a tie. And a request that was sent again may have met its own first try.
            try:
                return bool(filesystem.cat_file(path) == text.encode())
            except FileNotFoundError:
                if not (isinstance(error, FileExistsError) or "conflicting" in str(error).lower()):
                    raise error from None
                return False
    return True


def _create_on_disk(path: Path, text: str) -> bool:
    with disks.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            return False
    return True


def exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.exists(location)
    with bucket(location) as (filesystem, path):
        return bool(filesystem.exists(path))


def names_in(location: str) -> list[str]:
    """Of what lies directly in a folder, on disk or in a bucket."""
    if not is_remote(location):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(location))
        return []
    with bucket(location) as (filesystem, path), contextlib.suppress(FileNotFoundError):
        return sorted(name.rstrip("/").rpartition("/")[2] for name in filesystem.ls(path, detail=False))
    return []


def delete(location: str) -> None:
    """A file, if it is there."""
    if not is_remote(location):
        Path(location).unlink(missing_ok=True)
        return
    with bucket(location) as (filesystem, path), contextlib.suppress(FileNotFoundError):
        filesystem.rm_file(path)


def absolute(location: str) -> str:
    """The one spelling of a folder."""
    return location.rstrip("/") if is_remote(location) else os.path.abspath(location)


def mirror_path(url: str, cache: Path) -> Path:
    """Where the local copy of `url` lives. The bucket's layout is kept, so names and splits are too."""
    return cache_folder(cache, "remote", hold=True) / url.replace("://", "/", 1).rstrip("/")


def local_folder(location: str, cache: Path) -> str:
    """The folder itself, or a whole copy of one that is in a bucket."""
    if not is_remote(location):
        return location
    download(location, mirror_path(location, cache))
    return str(mirror_path(location, cache))
