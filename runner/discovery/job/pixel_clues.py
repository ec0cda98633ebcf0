"""What a look at a file's pixels says: whether it is a mask, and whether it goes with another file."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from runner.data.labels.masks.bands import has_band_per_class
from runner.data.labels.masks.facts import has_colour
from runner.findings import JobError
from runner.grid import Window
from runner.io.geo.placement import Placement
from runner.io.images import open_file
from runner.io.raster import BadFile, Raster, ReadOptions

Item = TypeVar("Item")
_LARGEST_WINDOW = 2048  # pixels a side, from the middle of the raster
_PLANES_SEEN = 5  # of a volume
_THUMBNAIL = 64
_FEW_VALUES = 8
_FLAT_SHARE = 0.6  # of a mask's pixels, apart from its commonest value, equal their neighbour
_JPEG_NOISE = 8  # levels of 255
_FEWEST_PAIRS = 4  # with fewer, pairs agree by chance too often
_MOSTLY = 0.8


class PixelClues(NamedTuple):
    size: tuple[int, int]
    bands: int
    dtype: str
    is_colour: bool
    placement: Placement | None
    is_mask: bool
    values: int  # how many different ones it holds
    grey: np.ndarray  # a thumbnail
    codes: np.ndarray  # the same thumbnail, with a number for each value or colour; 0 is zero or black


@functools.lru_cache(4096)
def clues_of_file(path: str) -> PixelClues | None:
    """None for a file that cannot be read. The check will say why."""
    try:
        with open_file(path, ReadOptions(), _first_page(path)) as opened:
            raster = opened.as_sheet(_PLANES_SEEN) if opened.is_volume else opened
            raster = raster.as_intensities() if raster.palette is None else raster
            return _clues_of_raster(raster)
    except (BadFile, JobError):
        return None


def _first_page(path: str) -> int | None:
    """A stack that does not say what its pages are is judged by the first."""
    try:
        open_file(path, ReadOptions()).close()
    except BadFile:
        return 0
    return None


def _clues_of_raster(raster: Raster) -> PixelClues:
    height = min(raster.height, _LARGEST_WINDOW)
    width = min(raster.width, _LARGEST_WINDOW)
    window = Window(((raster.height - height) // 2, (raster.width - width) // 2), (height, width))
    pixels = raster.read_colours(window)
    if raster.alpha and raster.plain_format:
        pixels = pixels[..., :-1]

    rows = np.linspace(0, height - 1, _THUMBNAIL).round().astype(int)
    columns = np.linspace(0, width - 1, _THUMBNAIL).round().astype(int)
    lines = _codes(pixels[np.unique(rows)], raster.lossy)
    is_set = lines != _commonest(lines)
    flat = (lines[:, 1:] == lines[:, :-1])[is_set[:, 1:]]
    values = len(np.unique(lines))
    is_flat = flat.size > 0 and flat.mean() >= _FLAT_SHARE
    if raster.lossy:  # rounding makes any smooth photo flat, so a few values must also cover nearly all of it
        _, counts = np.unique(lines[is_set], return_counts=True)
        few_cover_most = np.sort(counts)[-_FEW_VALUES:].sum() >= _MOSTLY * counts.sum()
        is_flat = is_flat and few_cover_most and _has_sharp_edges(pixels[rows])
    most_values = 2 if raster.lossy else _FEW_VALUES

    small = pixels[np.ix_(rows, columns)]
    return PixelClues(
        size=(raster.height, raster.width),
        bands=raster.bands - raster.alpha,
        dtype=raster.dtype.name,
        is_colour=has_colour(small) and not has_band_per_class(raster),
        placement=raster.placement,
        is_mask=bool(values <= most_values or is_flat),
        values=values,
        grey=np.nan_to_num(small.astype(np.float64), posinf=0, neginf=0).clip(-1e30, 1e30).mean(axis=-1),
        codes=_codes(small, raster.lossy),
    )


def _codes(pixels: np.ndarray, lossy: bool) -> np.ndarray:
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    if lossy:
        values = np.round(values / (2 * _JPEG_NOISE))
    weights = np.pi ** np.arange(values.shape[-1]).clip(0, 16)  # no two colours have the same sum
    return np.asarray(values @ weights)


def _commonest(codes: np.ndarray) -> float:
    values, counts = np.unique(codes, return_counts=True)
    return float(values[counts.argmax()])


def _has_sharp_edges(lines: np.ndarray) -> bool:
    """Whether values change mostly in jumps, as between classes, and not by degrees."""
    steps = np.abs(np.diff(lines.astype(np.float64), axis=1)).max(axis=-1)
    return bool(2 * steps[steps > 4 * _JPEG_NOISE].sum() >= steps.sum())


def some_of(items: Sequence[Item], count: int = 8) -> list[Item]:
    """Spread evenly from first to last."""
    positions = np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)
    return [items[position] for position in sorted(set(positions))]


def clues_of_files(paths: Sequence[str]) -> list[PixelClues]:
    clues = [clues_of_file(path) for path in some_of(paths)]
    return [clue for clue in clues if clue]


def pairs_of(paths: Sequence[tuple[str, str]], count: int = 8) -> list[tuple[PixelClues, PixelClues]]:
    pairs = []
    for first_path, second_path in some_of(paths, count):
        first = clues_of_file(first_path)
        second = clues_of_file(second_path)
        if first and second:
            pairs.append((first, second))
    return pairs


def are_masks(paths: Sequence[str]) -> bool:
    middle = clues_of_file(paths[len(paths) // 2])
    if middle and not middle.is_mask:  # photos are slow to read, and one is enough
        return False
    clues = clues_of_files(paths)
    return bool(clues) and sum(clue.is_mask for clue in clues) >= _MOSTLY * len(clues)


def have_one_shape(pairs: Sequence[tuple[PixelClues, PixelClues]]) -> bool:
    """Not one size: the check has a message for masks that were resized or turned."""

    def ratio(clue: PixelClues) -> float:
        return max(clue.size) / min(clue.size)

    def agree(first: PixelClues, second: PixelClues) -> bool:
        are_on_map = bool(first.placement and second.placement)
        return abs(ratio(first) / ratio(second) - 1) < 0.02 or are_on_map

    return 2 * sum(agree(first, second) for first, second in pairs) > len(pairs)


def are_all_alike(masks: Sequence[PixelClues]) -> bool:
    """As the outline of a camera's field of view is. Such masks say nothing about their images."""
    if len(masks) < _FEWEST_PAIRS:
        return False
    return all(overlap(masks[0], mask) >= 0.95 and mask.values == 2 for mask in masks[1:])


def overlap(first: PixelClues, second: PixelClues) -> float:
    """Of the two foregrounds, as a share of their union."""
    ours = first.codes != 0
    theirs = second.codes != 0
    return float((ours & theirs).sum() / max(1, (ours | theirs).sum()))


def determines(pairs: Sequence[tuple[PixelClues, PixelClues]]) -> bool:
    """Whether each value of the first masks always lies on the same value of the second."""
    code_pairs: set[tuple[float, float]] = set()
    for first, second in pairs:
        code_pairs.update(zip(first.codes.flat, second.codes.flat, strict=True))
    return len(code_pairs) == len({code for code, _ in code_pairs})


def value_on_black(paths: Sequence[tuple[str, str]]) -> int | None:
    """Among several classes, the mask value that marks the black margins of the images and nothing else."""
    pairs = [(image, mask) for image, mask in pairs_of(paths, 32) if not mask.is_colour]
    if not pairs:
        return None
    is_black = np.stack([image.grey == 0 for image, _ in pairs])
    values = np.stack([mask.grey for _, mask in pairs])
    on_black = np.unique(values[is_black])
    is_only_there = len(on_black) == 1 and np.array_equal(values == on_black[0], is_black)
    if is_only_there and len(np.unique(values)) > 2:
        return int(on_black[0])
    return None


def lie_together(first: PixelClues, second: PixelClues) -> bool:
    """Whether both are on the map and cover the same ground."""
    if not (first.placement and second.placement):
        return False
    ours = first.placement.to_map(_corners(first))
    theirs = second.placement.to_map(_corners(second))
    offset = np.abs(np.sort(ours, axis=0) - np.sort(theirs, axis=0)).max()
    extent = np.ptp(ours, axis=0).max()
    return bool(offset <= 0.02 * extent)


def _corners(clue: PixelClues) -> np.ndarray:
    return np.array([[0, 0], clue.size[::-1]], np.float64)


def show_the_same(pairs: Sequence[tuple[PixelClues, PixelClues]]) -> bool:
    """Whether the two pictures of each pair are of one scene."""
    if pairs and all(lie_together(*pair) for pair in pairs):
        return True
    return _beat_other_pairings(pairs, _likeness, least=0.25)


def masks_follow(pairs: Sequence[tuple[PixelClues, PixelClues]]) -> bool:
    """Whether each mask outlines something in its own image, more than in the others."""
    with_outlines = [(image, mask) for image, mask in pairs if mask.values > 1]
    return _beat_other_pairings(with_outlines, _explained, least=0.02)


def _beat_other_pairings(
    pairs: Sequence[tuple[PixelClues, PixelClues]], score: Callable[[PixelClues, PixelClues], float], least: float
) -> bool:
    if len(pairs) < _FEWEST_PAIRS:
        return False
    rows = []
    for _, second in pairs:
        rows.append([score(first, second) for first, _ in pairs])
    scores = np.array(rows)
    as_paired = scores.diagonal()
    best_mismatched = np.where(np.eye(len(pairs), dtype=bool), -1, scores).max(axis=1)
    return bool((as_paired > best_mismatched).mean() >= _MOSTLY and as_paired.mean() >= least)


def _likeness(first: PixelClues, second: PixelClues) -> float:
    """Edges agree between sensors and seasons, where brightness does not."""
    edges = [np.hypot(*np.gradient(clue.grey)) for clue in (first, second)]
    return max(abs(_correlation(first.grey, second.grey)), _correlation(*edges))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first = first - first.mean()
    second = second - second.mean()
    return float((first * second).sum() / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))


def _explained(image: PixelClues, mask: PixelClues) -> float:
    """The share of the image's variance that lies between the mask's regions."""
    _, regions, sizes = np.unique(mask.codes.ravel(), return_inverse=True, return_counts=True)
    deviations = image.grey.ravel() - image.grey.mean()
    between_regions = (np.bincount(regions, deviations) ** 2 / sizes).sum()
    total = (deviations**2).sum()
    return float(between_regions / max(total, 1e-30))
