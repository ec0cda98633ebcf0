"""Writes tables that are safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.support import local_files


def as_table(rows: Sequence[Mapping[str, object]], first_columns: Sequence[str]) -> list[list[object]]:
    """Under a header of all their keys. Numbers keep six digits, and NaN leaves a cell empty."""
    header = dict.fromkeys(first_columns)
    for row in rows:
        header |= dict.fromkeys(row)
    return [list(header), *([_rounded(row.get(name, "")) for name in header] for row in rows)]


def _rounded(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    return "" if math.isnan(cell) else float(f"{cell:.6g}")


def write_table(path: Path, rows: Sequence[Sequence[object]]) -> None:
    text = "".join(_as_line(row) for row in rows)
    if not text.isascii():
        text = "\ufeff" + text  # without the mark, Excel misreads everything beyond ASCII
    local_files.write_text(path, text)


def _as_line(row: Sequence[object]) -> str:
    """The writer quotes only the line breaks that it ends its own rows with, so it is left to use both."""
    line = io.StringIO()
    csv.writer(line).writerow(map(_as_text, row))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if is_formula else cell
