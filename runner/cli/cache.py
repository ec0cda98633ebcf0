"""`runner cache`."""

import datetime
import time
from argparse import Namespace
from pathlib import Path

from runner import storage
from runner.cli.jobs import read_config
from runner.cli.output import Console
from runner.config.validate import cache_dir
from runner.pipeline.records import MANIFEST, is_in_use
from runner.text import readable_bytes

_KINDS = {
    "prepared": "prepared data, incomplete",
    "surveys": "surveys",
    "unpacked": "unpacked arrays and records",
    "remote": "copies of remote files",
    "compiled": "TPU compiler results",
}


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def _entries(root: Path) -> list[tuple[Path, str]]:
    found = [(root / kind, name) for kind, name in _KINDS.items() if kind != "prepared" and (root / kind).exists()]
    for folder in filter(Path.is_dir, sorted((root / "prepared").glob("*"))):
        manifest = folder / MANIFEST
        found.append((folder, storage.read_json(manifest)["description"] if manifest.exists() else _KINDS["prepared"]))
    return found


def cache(arguments: Namespace, console: Console) -> None:
    root = storage.local_cache(cache_dir(read_config(arguments, console)))
    cutoff, total, rows = time.time() - 86400 * arguments.older_than, 0, []
    for path, description in _entries(root):
        used, size = path.stat().st_mtime, _size(path)
        if used > cutoff:
            continue
        if arguments.clear and is_in_use(path):
            description, size = f"kept, as a job is using it: {description}", 0
        elif arguments.clear:
            storage.remove(path)
        total += size
        rows.append((readable_bytes(size), f"{datetime.datetime.fromtimestamp(used):%Y-%m-%d}", description))
    console.table(rows)
    console.say(f"{'freed' if arguments.clear else 'in all'} {readable_bytes(total)} in {root}")
