"""Fills in the templates. Every value passes a filter that keeps it text in that file's language."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import Any

import jinja2

from runner.submit.record import FORMAT
from runner.support import local_files
from runner.support.yaml_text import as_yaml


def _sbatch(option: str) -> str:
    """A `#SBATCH` line has quotes and backslashes of its own, and no expansion."""
    name, equals, value = option.partition("=")
    if re.fullmatch(r"[\w.,:/@%+=-]*", value):
        return option
    return name + equals + '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _yaml(value: object) -> str:
    """Always in quotes: YAML readers disagree on what `y` or `1e3` is."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return as_yaml(text, always_quoted=True).rstrip("\n")


def _yaml_block(text: str, indent: int) -> str:
    """A file's content, line by line where YAML gives that back unchanged."""
    lines = text.split("\n")
    is_plain = all(line.replace("\t", "").isprintable() for line in lines)
    starts_with_text = text[:1].strip()
    ends_with_one_newline = text.endswith("\n") and lines[-2].strip()
    if not (is_plain and starts_with_text and ends_with_one_newline):
        return _yaml(text)
    return "|\n" + textwrap.indent(text.removesuffix("\n"), " " * indent, lambda line: line != "\n")


def write(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        shell=lambda value: shlex.quote(str(value)), sbatch=_sbatch, yaml=_yaml, yaml_block=_yaml_block
    )
    local_files.write_text(path, environment.get_template(template).render(format=FORMAT, **values))
