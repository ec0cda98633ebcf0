"""Local and remote locations: atomic writes, and local mirrors of what lives in a bucket."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import xxhash

from runner.environment import default_cache_dir
from runner.findings import cause, refusal

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}
_TRANSFERS = 16
CACHE_TAG = "CACHEDIR.TAG"
_held: dict[Path, IO[bytes]] = {}


def is_remote(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", location) is not None


def digest(*parts: object) -> str:
    """A name for any JSON-like content."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())


def local_cache(cache_dir: str) -> Path:
    """Where this machine keeps cached files, also when the shared cache is a bucket."""
    return Path(default_cache_dir() if is_remote(cache_dir) else cache_dir)


def cache_folder(cache: Path, name: str, hold: bool = False) -> Path:
    """A part of the cache. With `hold`, it counts as in use until this process ends.

    Only a folder that is made here gets the tag without which `runner cache` leaves it alone, as the user may
    have one of the same name.
    """
    folder, tag = cache / name, cache / name / CACHE_TAG
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True)
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")  # which backup tools know too
    with contextlib.suppress(OSError):
        if hold and folder not in _held:
            _held[folder] = tag.open("rb")
        os.utime(tag)
    return folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or folder, which takes the place of `path` only once complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        if path.is_dir():
            shutil.rmtree(path)
        os.replace(scratch, path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


@contextlib.contextmanager
def bucket(url: str) -> Iterator[tuple[Any, str]]:
    """Yields the fsspec file system of `url` and the path within it. Failures become refusals."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        filesystem, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        fix = f'run pip install ".[{_EXTRAS[scheme]}]"' if scheme in _EXTRAS else "use a path, gs:// or s3://"
        raise refusal("storage-unreachable", f"{url} cannot be opened: {cause(error)}", fix) from error
    filesystem.invalidate_cache()
    try:
        yield filesystem, path.rstrip("/")
    except Exception as error:  # every back end has its own exception types
        fix = "check the bucket's name and this machine's credentials"
        raise refusal("storage-unreachable", f"{url} cannot be reached: {cause(error)}", fix) from error


def download(url: str, target: Path) -> None:
    """Makes `target` a copy of the file or folder at `url`. Files that did not change are not fetched."""
    record = target.with_name(f".{target.name}.versions.json")
    known = read_json(record) if record.exists() else {}
    with bucket(url) as (filesystem, root):
        found = filesystem.find(root, detail=True)
        versions = {
            name[len(root) :].lstrip("/"): _version(info)
            for name, info in found.items()
            if not name.endswith("/") and info["type"] == "file" and ".." not in name.split("/")
        }

        def fetch(name: str) -> None:
            if known.get(name) != versions[name] or not (target / name).exists():
                with replacing(target / name) as scratch:
                    filesystem.get_file(f"{root}/{name}".rstrip("/"), str(scratch))

        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(fetch, versions))
    for name in known.keys() - versions.keys():
        (target / name).unlink(missing_ok=True)
    write_json(record, versions)


def _version(info: dict[str, Any]) -> str:
    keys = ("size", "ETag", "md5Hash", "generation", "mtime", "created")
    return str([info.get(key) for key in keys])


def upload(source: Path, url: str, last: str | None = None) -> None:
    """Copies a file, or every file below a folder, to `url`. The file named `last` marks the copy as complete."""
    files = [source] if source.is_file() else [path for path in source.rglob("*") if path.is_file()]
    with bucket(url) as (filesystem, root), ThreadPoolExecutor(_TRANSFERS) as pool:

        def put(path: Path) -> None:
            filesystem.put_file(str(path), root if path == source else f"{root}/{path.relative_to(source).as_posix()}")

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


def exists(url: str) -> bool:
    with bucket(url) as (filesystem, path):
        return bool(filesystem.exists(path))


def delete(url: str) -> None:
    with bucket(url) as (filesystem, path), contextlib.suppress(FileNotFoundError):
        filesystem.rm_file(path)


def mirror_path(url: str, cache: Path) -> Path:
    """Where the local copy of `url` lives. The bucket's layout is kept, so names and splits are too."""
    return cache_folder(cache, "remote", hold=True) / url.replace("://", "/", 1).rstrip("/")


def localize(location: str, cache: Path) -> str:
    """A local path or glob with the same content as `location`."""
    if not is_remote(location):
        return location
    fixed_part = re.split(r"/[^/]*[*?\[]", location, maxsplit=1)[0]
    download(fixed_part, mirror_path(fixed_part, cache))
    return str(mirror_path(location, cache))
