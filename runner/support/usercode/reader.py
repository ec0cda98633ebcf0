"""Finds and reads the files behind `file.py:name`, `package.module:name` or `package.name`, without running them."""

import ast
import os
import sys
import sysconfig
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from runner.support.digests import digest
from runner.support.environment import PACKAGE

INSTALLED_FOLDERS = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class Code:
    """One of the user's objects, with its files as they were at one moment. An installed package has no files."""

    reference: str
    sources: dict[Path, bytes]  # the file that defines it, then the user's modules that it imports
    modules: dict[str, Path]  # the file behind each name that it imports

    @property
    def version(self) -> str:
        return digest([source.replace(b"\r\n", b"\n").hex() for source in self.sources.values()])[:12]

    @property
    def fingerprint(self) -> str:
        """Names the object by its code rather than by where the code lies."""
        return f"{split_reference(self.reference)[1]}@{self.version}" if self.sources else self.reference


def is_reference(name: str) -> bool:
    return ":" in name or "." in name


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the object's name in it."""
    separator = ":" if ":" in reference else "."
    where, _, name = reference.rpartition(separator)
    return where, name


def find_module(module: str, folders: list[str]) -> Path | None:
    """The source of `module`, found without importing anything."""
    origin = None
    for part in module.split("."):
        if not part.isidentifier():
            return None
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        origin = spec.origin
        folders = list(spec.submodule_search_locations or [])
    return Path(origin) if origin and origin.endswith(".py") else None


def import_root(file: Path) -> Path:
    """The folder from which `file` is importable: the first above it that is not a package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def is_installed(file: Path, folders: tuple[str, ...] = INSTALLED_FOLDERS) -> bool:
    return any(name in file.parts for name in folders) or file.is_relative_to(sysconfig.get_path("stdlib"))


def read(reference: str, installed_folders: tuple[str, ...] = INSTALLED_FOLDERS) -> Code:
    PathFinder.invalidate_caches()  # Python remembers what each folder held
    where, _ = split_reference(reference)
    first = Path(where) if where.endswith(".py") else find_module(where, [os.getcwd(), *sys.path])
    if first is None or not first.is_file() or is_installed(first, installed_folders):
        return Code(reference, {}, {})

    root = import_root(first)
    sources = {}
    files = [first]
    modules = {} if where.endswith(".py") else {where: first}
    for file in files:  # grows while it is walked
        sources[file] = file.read_bytes()
        for module, folder in _imports(file, sources[file]):
            search_path = [str(folder)] if folder else [str(root), str(first.parent)]
            imported = find_module(module, search_path)
            if imported is None or imported.resolve().is_relative_to(PACKAGE):
                continue
            if imported not in files:
                files.append(imported)
            name = _dotted_name(imported, root) if folder else module
            modules[name] = imported
    for file in files:
        modules |= _packages_above(file, root)
    return Code(reference, sources, modules)


def _dotted_name(file: Path, root: Path) -> str:
    module = file.parent if file.name == "__init__.py" else file.with_suffix("")
    return os.path.relpath(module, root).replace(os.sep, ".")


def _packages_above(file: Path, root: Path) -> dict[str, Path]:
    markers = (folder / "__init__.py" for folder in file.parents if root in folder.parents)
    return {_dotted_name(marker, root): marker for marker in markers if marker.is_file()}


def _imports(file: Path, source: bytes) -> list[tuple[str, Path | None]]:
    """The modules a file may import, each with the folder a relative import starts from."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []  # reported when the file is imported
    imports: list[tuple[str, Path | None]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            folder = file.parents[node.level - 1] if node.level else None
            package = node.module or ""
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
            imports += [(name.strip("."), folder) for name in names]
    return imports
