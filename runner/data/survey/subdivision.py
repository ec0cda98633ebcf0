"""Turns stacks into one sample per page, and scenes into one sample per block."""

import contextlib
import math
import re
from dataclasses import replace

from runner.data.listing import Request
from runner.data.opener import Opener
from runner.data.sample import File, RasterSource, Sample
from runner.data.survey.samples import read_options
from runner.findings import refusal
from runner.grid import Size, cell_counts, cells
from runner.io.images import is_tiff
from runner.io.images.tiff import count_pages
from runner.io.mirror import open_source
from runner.io.raster import BadFile
from runner.support.text import counted

_FEWEST_SCENES = 3  # one for each split
_BLOCKS_WANTED = 32
_SMALLEST_BLOCK = {2: 64, 3: 32}  # by the number of axes
_LARGEST_BLOCK = {2: 2048, 3: 256}
_MOST_BLOCKS = 1_000_000


def by_page(samples: list[Sample], request: Request) -> list[Sample]:
    result = []
    uneven = []
    for sample in samples:
        counts = [_pages(source) for source in sample.rasters]
        if len(set(counts)) > 1:
            uneven.append(f"{sample.name}: {' and '.join(map(str, counts))} pages")
        elif counts[0] == 1:
            result.append(sample)
        else:
            # Pages of a stack are neighbours, so they stay together where there are stacks enough.
            group = sample.group or None
            if group is None and len(samples) >= _FEWEST_SCENES:
                group = sample.id
            for page in range(counts[0]):
                files = [replace(source, page=page) for source in sample.rasters if isinstance(source, File)]
                images = tuple(files[: len(sample.images)])
                target = files[-1] if sample.target else None
                result.append(replace(sample, id=f"{sample.id}#{page}", images=images, target=target, group=group))
    if uneven:
        message = f"{counted(len(uneven), 'stack')} with another number of pages than the target"
        request.findings.error("size-mismatch", message, "save one target page for each image page", uneven)
    return result


def _pages(pixels: RasterSource) -> int:
    with contextlib.suppress(Exception):  # the survey says what is wrong with the file
        if isinstance(pixels, File):
            with open_source(pixels.path) as file:
                if is_tiff(file.read(4)):
                    file.seek(0)
                    return count_pages(file)
    return 1


def _size(sample: Sample, request: Request) -> Size | None:
    try:
        with Opener(read_options(request.data)) as opener:
            images, _ = opener.open(replace(sample, target=None))
            return images[0].size
    except BadFile:
        return None


def block_side(samples: list[Sample], request: Request) -> int:
    """The side of the blocks, or 0 to keep scenes whole."""
    data = request.data
    if request.labels:
        if data.split.block not in ("auto", 0):
            message = "data.split.block cuts scenes apart, and a label describes a whole image"
            request.findings.error("key-unused", message, "remove data.split.block")
        return 0
    if data.split.block != "auto":
        return data.split.block

    scenes = [sample for sample in samples if sample.split != "test"] or samples
    has_own_val = any(sample.split == "val" for sample in samples)
    holds_out = data.split.val or data.split.test or data.split.folds
    if len(scenes) >= _FEWEST_SCENES or has_own_val or not holds_out:
        return 0

    sizes = [size for sample in scenes if (size := _size(sample, request))]
    rank = max(map(len, sizes), default=2)
    area = sum(map(math.prod, sizes))
    side = min(_LARGEST_BLOCK[rank], 2 ** int(math.log2(max(1, area / _BLOCKS_WANTED)) / rank))
    side = max(side, _SMALLEST_BLOCK[rank] if data.size == "auto" else max(data.size))
    if sum(math.prod(max(1, length / side) for length in size) for size in sizes) < 6 or area < 6 * side**2:
        return 0
    message = f"{counted(len(scenes), 'scene')} cannot be split three ways, so blocks of {side} pixels are the samples"
    request.findings.note("split-blocks", message, "set data.split.block for another size")
    return side


def by_block(samples: list[Sample], side: int, request: Request) -> list[Sample]:
    sizes = [_size(sample, request) for sample in samples]
    blocks = sum(math.prod(cell_counts(size, (side,) * len(size))) for size in sizes if size)
    if blocks > max(_MOST_BLOCKS, len(samples)):
        message = f"data.split.block={side} makes {blocks:,} blocks, over the limit of {_MOST_BLOCKS:,}"
        raise refusal("split-blocks", message, "set data.split.block=auto")
    result = []
    for sample, size in zip(samples, sizes, strict=True):
        if size is None:
            result.append(sample)
            continue
        for block in cells(size, (side,) * len(size)):
            corner = ",".join(map(str, block.start))
            result.append(replace(sample, id=f"{sample.id}#{corner}", window=block))
    return result


def scene_and_corner(sample_id: str, side: int) -> tuple[str, tuple[int, ...]]:
    """Reads an id that `by_block` gave. With a side of 0, the sample is a whole scene."""
    block = re.fullmatch(r"(.*)#([0-9]+(?:,[0-9]+)+)", sample_id, re.DOTALL)
    if side and block:
        return block[1], tuple(map(int, block[2].split(",")))
    return sample_id, (0, 0)
