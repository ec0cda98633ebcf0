"""Decodes a split once into the cache, keyed by content, so that it is never stale or partial."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.opener import Opener
from runner.data.splits.split import Split
from runner.data.survey.samples import Surveyed
from runner.findings import Finding, refusal
from runner.grid import smaller_sides
from runner.io.raster import ReadOptions
from runner.pipeline import crops as tiling
from runner.pipeline.examples import as_surveyed
from runner.pipeline.record_maker import RecordMaker
from runner.pipeline.records import (
    CHECKSUMS,
    INDEX,
    MANIFEST,
    RecordLayout,
    Records,
    check_room,
    columns_for,
    empty_index,
    is_sound,
    key_of,
    lock_of,
    seal,
    stored_ids,
    write_record,
)
from runner.pipeline.tokens import Tokenizer, add_tokens
from runner.plan.schema import Plan
from runner.support import lease, local_files, storage
from runner.support.cache_parts import cache_folder
from runner.support.parallel import chunks, in_threads
from runner.support.progress import Progress
from runner.support.text import counted


def prepare(
    samples: Sequence[Surveyed],
    split: str,
    plan: Plan,
    options: ReadOptions,
    cache_dir: str,
    progress: Progress,
    tokens_of: Tokenizer | None = None,
) -> Records:
    """A plan that stores tokens needs `tokens_of`."""
    key = key_of(Split.of(samples), split, plan)
    folder = cache_folder(storage.local_cache(cache_dir), "prepared") / key
    remote = None
    if storage.is_remote(cache_dir):
        remote = f"{cache_dir.rstrip('/')}/prepared/{key}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock_of(folder), _turn_to_share(remote) as is_shared:
            is_ready = is_sound(folder)
            if remote and is_shared and not is_ready:
                local_files.remove(folder)
                storage.download(remote, folder, [lease.FOLDER])
                is_ready = is_sound(folder)
            if not is_ready:
                if folder.exists():
                    message = f"the prepared {split} data is damaged, and is rebuilt"
                    progress.report(Finding("cache", "warning", message))
                for leftover in folder.parent.glob(f".partial-*-{key}"):
                    local_files.remove(leftover)
                with local_files.replacing(folder) as scratch:
                    _Writer(samples, split, plan, options, progress).write(scratch, tokens_of)
                is_shared = False
            if remote and not is_shared:
                storage.upload(folder, remote, last=CHECKSUMS)
            os.utime(folder)  # `runner cache` shows the last use
            return Records(folder, remote)
    except OSError as error:
        message = f"the cache {folder.parent} cannot be written: {error.strerror or error}"
        raise refusal("cache", message, "make room with `runner cache --clear`, or set cache.dir") from error


@contextlib.contextmanager
def _turn_to_share(remote: str | None) -> Iterator[bool]:
    """Yields whether the bucket has the records. If not, other machines wait until this one has made them."""
    if remote and not storage.exists(f"{remote}/{CHECKSUMS}"):
        with lease.turn_at(remote):
            if not storage.exists(f"{remote}/{CHECKSUMS}"):
                yield False
                return
    yield bool(remote)


class _Writer:
    def __init__(
        self, samples: Sequence[Surveyed], split: str, plan: Plan, options: ReadOptions, progress: Progress
    ) -> None:
        self.samples = samples
        self.split = split
        self.plan = plan
        self.options = options
        self.progress = progress
        self.training = split == "train"

    def write(self, folder: Path, tokens_of: Tokenizer | None) -> None:
        geometry = self.plan.geometry
        crops = None
        starts = np.arange(len(self.samples) + 1)  # of each sample's records
        if geometry.fit == "tile":
            crops = tiling.crops_of(self.samples, self.training, self.plan, self._search)
            starts = np.cumsum([0, *map(len, crops)])
        size = geometry.record if self.training else geometry.size
        columns = columns_for([sample.size for sample in self.samples], size, self.plan)
        layout = RecordLayout(description=self._description(), count=starts[-1], columns=columns)
        check_room(layout.bytes, folder.parent)
        folder.mkdir()

        slots = np.arange(layout.count)
        if self.training:
            # Shuffled here, so that reading shards in sequence still mixes data that is sorted by class.
            slots = np.random.default_rng(0).permutation(layout.count)
        centres = tiling.centres_per_record(geometry) if self.training else 0
        shares = self.plan.targets.shares
        main = self.plan.example.main
        index = empty_index(layout.count, geometry.rank, centres)
        maker = RecordMaker(self.plan, columns)

        def write_sample(position: int, opener: Opener) -> None:
            surveyed = self.samples[position]
            its_crops = crops[position] if crops else None
            for number, record in enumerate(maker.records(surveyed, its_crops, opener)):
                slot = int(slots[starts[position] + number])
                write_record(folder, layout, slot, record)
                index["sample"][slot] = position
                corners = its_crops[number].corners if its_crops else self._corners_of_whole(surveyed)
                if corners:
                    index["corners"][slot] = corners
                if centres:
                    ids = stored_ids(record[main], self.plan.example.targets[main])
                    index["centres"][slot] = tiling.centres_in(ids, shares, seed=slot)

        list(self._for_each(f"prepare {self.split}", write_sample))
        if self.plan.model.stores_tokens:
            assert tokens_of
            add_tokens(folder, layout, tokens_of, self.plan, self.split, self.progress)
        np.save(folder / INDEX, index)
        local_files.write_text(folder / MANIFEST, layout.model_dump_json())
        seal(folder)

    def _description(self) -> str:
        first = self.samples[0]
        place = os.path.dirname(first.name) or first.id
        description = f"{self.split}: {counted(len(self.samples), 'sample')} from {place}"
        return description.encode(errors="replace").decode()

    def _corners_of_whole(self, surveyed: Surveyed) -> tiling.CornerRange | None:
        """Of a sample that is one record. Only a decoder on stored tokens trains on parts of that."""
        geometry = self.plan.geometry
        if not geometry.crop:
            return None
        extent = smaller_sides(geometry.scaled(surveyed.size), geometry.size)
        return tiling.corners_of_parts(extent, geometry.crop, self.plan.model.token_stride)

    def _search(self) -> Iterator[tiling.Searched]:
        def search(position: int, opener: Opener) -> tiling.Searched:
            return tiling.search_sample(self.samples[position], opener, self.plan)

        return self._for_each("find labels", search)

    def _for_each(self, activity: str, work: Callable[[int, Opener], Any]) -> Iterator[Any]:
        def work_once(position: int, opener: Opener) -> Any:
            with as_surveyed(self.samples[position]):
                return work(position, opener)

        def work_on(positions: list[int]) -> list[Any]:
            with Opener(self.options) as opener:
                return [work_once(position, opener) for position in positions]

        count = len(self.samples)
        parts = in_threads(work_on, chunks(range(count), min(64, 1 + count // 64)))
        return self.progress.track(activity, itertools.chain.from_iterable(parts), count)
