"""The folders at the top of a local cache, tagged as ours and marked when they are used."""

import contextlib
import os
from pathlib import Path
from typing import IO

CACHE_TAG = "CACHEDIR.TAG"
_held: dict[Path, IO[bytes]] = {}


def cache_folder(cache: Path, name: str, hold: bool = False) -> Path:
    """A part of the cache. With `hold`, it counts as in use until this process ends.

    Only a folder that is made here gets the tag without which `runner cache` leaves it alone, as the user may
    have one of the same name.
    """
    folder = cache / name
    tag = cache / name / CACHE_TAG
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True)
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")  # which backup tools know too
    with contextlib.suppress(OSError):
        if hold and folder not in _held:
            _held[folder] = tag.open("rb")
        os.utime(tag)
    return folder
