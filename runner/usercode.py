"""Finds and imports the user's own objects: `file.py:name`, `package.module:name` or `package.name`."""

import ast
import functools
import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from runner.findings import JobError, cause, choose_from, refusal
from runner.storage import digest


def is_reference(name: str) -> bool:
    return ":" in name or "." in name


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the object's name in it."""
    where, _, name = reference.rpartition(":" if ":" in reference else ".")
    return where, name


def find_module(module: str, folders: list[str]) -> Path | None:
    """The source of `module`, found without importing anything."""
    origin = None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders) if part.isidentifier() else None
        if spec is None:
            return None
        origin, folders = spec.origin, list(spec.submodule_search_locations or [])
    return Path(origin) if origin and origin.endswith(".py") else None


def source_files(reference: str) -> list[Path]:
    """The file that defines the object, then the user's modules that it imports."""
    where, _ = split_reference(reference)
    first = Path(where) if where.endswith(".py") else find_module(where, [os.getcwd(), *sys.path])
    if first is None or not first.is_file() or "site-packages" in first.parts:
        return []
    root = import_root(first)
    files = [first]
    for file in files:  # grows while it is walked
        for module, folder in _imports(file):
            found = find_module(module, [str(folder)] if folder else [str(root), str(first.parent)])
            if found and found not in files and not found.is_relative_to(Path(__file__).parent):
                files.append(found)
    return files


def import_root(file: Path) -> Path:
    """The folder from which `file` is importable: the first above it that is not a package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _imports(file: Path) -> list[tuple[str, Path | None]]:
    """The modules a file may import, each with the folder a relative import starts from."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return []  # reported when the file is imported
    found: list[tuple[str, Path | None]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            folder = file.parents[node.level - 1] if node.level else None
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
            found += [(name.strip("."), folder) for name in names]
    return found


def fingerprint(reference: str) -> str:
    """Names the object by its code rather than by where the code lies."""
    files = source_files(reference)
    if not files:
        return reference
    sources = [file.read_bytes().replace(b"\r\n", b"\n").hex() for file in files]
    return f"{split_reference(reference)[1]}@{digest(sources)[:12]}"


def check_exists(reference: str, key: str) -> None:
    where, name = split_reference(reference)
    if not where or not name.isidentifier() or reference.endswith(".py"):
        raise refusal("code-missing", f"{key}={reference} names no object", "write it as file.py:function")
    if where.endswith(".py") and not Path(where).is_file():
        raise refusal("code-missing", f"{key}: there is no file {where}", f"correct the path in {key}")


def load(reference: str, key: str) -> Any:
    check_exists(reference, key)
    where, name = split_reference(reference)
    try:
        if where.endswith(".py"):
            module = _import_file(Path(where), fingerprint(reference).partition("@")[2])
        else:
            _make_importable(Path.cwd())
            module = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise failure(key, f"importing {where}", error) from error
    if not hasattr(module, name):
        names = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
        raise refusal("code-missing", f"{key}: {where} defines no {name}", choose_from(name, names))
    return getattr(module, name)


def failure(key: str, doing: str, error: BaseException) -> JobError:
    return refusal("code-fails", f"{key}: {doing} raised {cause(error)}", f"correct the code that {key} names")


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@functools.cache
def _import_file(path: Path, version: str) -> Any:
    """`version` is part of the cache key, so that a file edited in a notebook session is read again."""
    root = import_root(path)
    _make_importable(root)
    _make_importable(path.parent)
    package = ".".join(path.parent.relative_to(root).parts)
    name = f"{package}.{path.stem}" if package else f"{path.stem}_{version}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module
