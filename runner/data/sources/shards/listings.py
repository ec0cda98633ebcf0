"""Scans each shard once, on whichever machine comes first, and keeps its listing in the cache."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from runner.data.listing import Listed, Request
from runner.discovery.split_names import split_in
from runner.io.raster import BadFile
from runner.io.shards import Listing
from runner.support.digests import digest
from runner.support.shared_work import SharedWork
from runner.support.storage import file_stamp
from runner.support.text import counted

_FORMAT = 1
Scan = Callable[[str, Collection[str]], Listing]


class Shard(NamedTuple):
    path: str
    relative: str
    split: str | None  # that its name or folder gives
    listing: Listing


def scan_shards(
    files: Sequence[Listed], scan: Scan, request: Request, wanted: Collection[str] = ()
) -> tuple[list[Shard], list[str]]:
    """Those with samples, and what is wrong with the damaged ones. `wanted` fields are kept even if they are bulky.

    Without those, a listing is the same for every task.
    """

    def listing_at(position: int) -> Listing | BadFile:
        try:
            return scan(files[position].path, wanted)
        except BadFile as error:
            return error
        except OSError as error:
            return BadFile(f"it cannot be opened: {error.strerror or error}")

    work = SharedWork(
        request.cache,
        f"surveys/{digest('shards', _FORMAT, scan.__name__, sorted(wanted), request.data.files)}",
        [file_stamp(file.path) for file in files],
        compute=lambda positions: map(listing_at, positions),
        restore=lambda row: Listing(*row),
        chunk_size=1,
    )
    shards = []
    bad = []
    for file, listing in zip(files, work.results("list", request.progress), strict=True):
        if isinstance(listing, BadFile):
            bad.append(f"{file.path}: {listing}")
        elif listing.length:
            split = file.split or split_in(os.path.basename(file.path))
            shards.append(Shard(file.path, file.relative, split, listing))
    return shards, bad


def report_bad(bad: Sequence[str], request: Request) -> None:
    if bad:
        message = f"{counted(len(bad), 'file')} cannot be read"
        request.leave_out("bad-file", message, "fetch or write them again", bad)
