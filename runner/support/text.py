"""Text as editors and spreadsheets save it."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import chardet

NOT_TEXT = "is not text in an encoding that can be told"
_DOS_END_OF_FILE = b"\x1a"
_IRREGULAR_VERBS = {"are": "is", "were": "was", "have": "has", "do": "does"}


def read_text(path: Path, encoding: str = "auto") -> str:
    """With any line endings. Raises UnicodeError rather than replace a byte."""
    return read_with_encoding(path, encoding)[0]


def read_with_encoding(path: Path, encoding: str) -> tuple[str, str]:
    raw = path.read_bytes().removesuffix(_DOS_END_OF_FILE)
    if encoding == "auto":
        detected = chardet.detect(raw, max_bytes=len(raw) + 1)["encoding"]
        if detected is None:
            raise UnicodeError("it is not text")
        encoding = detected
    text = raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    return text, encoding


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts `tile_2` before `tile_10`."""
    parts = re.split(r"([0-9]{1,18})", text)  # every second one is a number
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def composed(text: str) -> str:
    """macOS writes `é` as two characters, and everything else as one."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """For comparing names as a case-blind file system does."""
    return composed(text).casefold()


def words_of(name: str) -> list[str]:
    """The runs of letters and of digits, in lower case: `trainImages_2` is train, images and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def counted(number: int, noun: str, verb: str = "") -> str:
    """`1 file is` or `2 files are`, from the singular noun and the plural verb."""
    if number != 1:
        noun = _with_s(noun)
    elif verb:
        verb = _IRREGULAR_VERBS.get(verb, _with_s(verb))
    return f"{number:,} {noun} {verb}".rstrip()


def _with_s(word: str) -> str:
    ending = "es" if word.endswith(("s", "x", "tch")) else "s"
    return word + ending


def readable_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def readable_duration(seconds: float) -> str:
    if seconds < 5400:
        return counted(max(1, round(seconds / 60)), "minute")
    return counted(round(seconds / 3600), "hour")


def listed(items: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(map(str, items[:most]))
    return f"{shown}, … ({len(items)})" if len(items) > most else shown


def bytes_in(size: str) -> int | None:
    """Of a size with a unit, such as `20G` or `1.5 TiB`. None for any other text."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MGT])i?B?", size, re.IGNORECASE)
    if not match:
        return None
    return round(float(match[1]) * 1024 ** (2 + "MGT".index(match[2].upper())))
