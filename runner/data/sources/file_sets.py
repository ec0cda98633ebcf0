"""Several files that belong to one sample: numbered channels, and a mask for each class or object."""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.data.labels.drawn.polygons import mask_type
from runner.data.listing import Listed
from runner.data.sample import DrawnMask, File
from runner.discovery.pairing import is_role_word, stem_of
from runner.discovery.split_names import split_named
from runner.grid import Window
from runner.io.geo.warp import on_grid
from runner.io.raster import BadFile, Raster, ReadOptions
from runner.objects import Objects, Patch
from runner.support.digests import digest
from runner.support.filetypes import split_ending
from runner.support.text import folded

OBJECT = "object"
_CHANNEL = re.compile(r"(.+)_(\d{4})(\.nii\.gz|\.\w+)")
_MOST_CLASSES = 64
_SAME_OUTLINE = 0.6  # of their union; two masks that share more are two versions of one
MaskSets = dict[int, list[tuple[Listed, str]]]  # by the image's position: its masks, each with its class


def numbered_channels(files: Sequence[Listed]) -> dict[Listed, list[Listed]] | None:
    """nnU-Net's `case_0000.png` and `case_0001.png`, by a file `case.png` that stands for both."""
    cases: dict[str, list[Listed]] = defaultdict(list)
    for file in files:
        match = _CHANNEL.fullmatch(file.relative)
        if not match:
            return None
        case, number, extension = match.groups()
        channels = cases[case + extension]
        if int(number) != len(channels):
            return None
        channels.append(file)
    if all(len(channels) == 1 for channels in cases.values()):
        return None
    return {channels[0]._replace(relative=name): channels for name, channels in cases.items()}


def _tokens(name: str) -> tuple[str, ...]:
    words = re.findall(r"[^\W_]+", folded(name))
    return tuple(word.lstrip("0") or "0" for word in words if not is_role_word(word))


def mask_sets(images: Sequence[Listed], masks: Sequence[Listed]) -> MaskSets | None:
    """None unless most masks are named after an image, or lie in a folder that is, and some image has several."""
    by_tokens = defaultdict(list)
    for position, image in enumerate(images):
        # A file that is only called image.png goes by its folder.
        tokens = _tokens(stem_of(image.relative)) or _tokens(posixpath.basename(posixpath.dirname(image.relative)))
        by_tokens[tokens].append(position)
    by_tokens.pop((), None)

    sets: MaskSets = defaultdict(list)
    for mask in masks:
        if owner := _owner(mask, images, by_tokens):
            position, name = owner
            sets[position].append((mask, name))

    counts = [len(mask_set) for mask_set in sets.values()]
    if 2 * sum(counts) <= len(masks) or max(counts) == 1:
        return None
    if any(_has_one_mask_in_two_formats(mask_set) for mask_set in sets.values()):
        return None
    return _named_by_class(sets)


def _named_by_class(sets: MaskSets) -> MaskSets:
    """Names are classes if they are few, and recur from image to image. Otherwise each mask is an object."""
    images_with = Counter[str]()
    for mask_set in sets.values():
        images_with.update({name for _, name in mask_set})
    are_classes = 1 < len(images_with) <= _MOST_CLASSES and sum(images_with.values()) >= 2 * len(images_with)

    named: MaskSets = {}
    for position, mask_set in sets.items():
        named[position] = []
        for mask, name in mask_set:
            class_name = name if are_classes and name else OBJECT
            named[position].append((mask, class_name))
    return named


def _has_one_mask_in_two_formats(mask_set: Sequence[tuple[Listed, str]]) -> bool:
    places = {stem_of(mask.relative) + mask.relative.rpartition("/")[0] for mask, _ in mask_set}
    return len(places) < len(mask_set)


def _owner(
    mask: Listed, images: Sequence[Listed], by_tokens: Mapping[tuple[str, ...], list[int]]
) -> tuple[int, str] | None:
    """The mask's image, and the words of its path that are not the image's."""
    *folders, _ = mask.relative.split("/")
    tokens = _tokens(stem_of(mask.relative))
    keys = [_tokens(folder) for folder in reversed(folders)]
    for size in range(len(tokens), 0, -1):
        keys += [tokens[:size], tokens[-size:]]

    for key in keys:
        candidates = by_tokens.get(key, [])
        shared = [len(set(images[position].relative.split("/")[:-1]) & set(folders)) for position in candidates]
        if shared and shared.count(max(shared)) == 1:
            position = candidates[shared.index(max(shared))]
            return position, _words_beyond(images[position], folders, tokens)
    return None


def _words_beyond(image: Listed, folders: Sequence[str], tokens: Sequence[str]) -> str:
    """Of a mask's folders and of the tokens of its name, those that the image's path lacks."""
    words: list[str] = []
    for folder in folders:
        if not split_named(folder):
            words += _tokens(folder)
    words += tokens
    taken = set(_tokens(split_ending(image.relative)[0]))
    return " ".join(word for word in dict.fromkeys(words) if word not in taken and not word.isdecimal())


@dataclass(eq=False)
class MergedMask(DrawnMask):
    """Masks that are each on or off. Where classes overlap, the smaller lies on top."""

    name: str
    parts: Sequence[tuple[File, int]]  # each with its value
    classes: Mapping[str, int]
    has_polygons = False

    def stamp(self) -> str:
        return digest([(file.stamp(), value) for file, value in self.parts], list(self.classes))

    def draw_on(self, grid: Raster, options: ReadOptions) -> Raster:
        dtype = mask_type(list(self.classes.values()))

        def covered(value: int, window: Window) -> np.ndarray:
            files = (file for file, its_value in self.parts if its_value == value)
            masks = (_read_on(file, grid, window, options) for file in files)
            return np.asarray(functools.reduce(np.logical_or, masks))

        @functools.cache
        def largest_first() -> list[int]:
            values = list(dict.fromkeys(value for _, value in self.parts))
            if len(values) == 1:
                return values
            shared = np.zeros((len(values), len(values)))
            for strip in grid.strips():
                flat = np.stack([covered(value, strip).ravel() for value in values])
                for row, mask in enumerate(flat):
                    shared[row] += [np.count_nonzero(mask & other_mask) for other_mask in flat]
            areas = shared.diagonal()
            unions = areas + areas[:, None] - shared
            if (np.triu(shared, 1) > _SAME_OUTLINE * unions).any():
                fix = "select one kind with a glob, such as data.targets='FOLDER/*_mask.png'"
                raise BadFile("two of its masks cover the same pixels, so they are not classes", "pair-ambiguous", fix)
            return [values[index] for index in np.argsort(-areas, kind="stable")]

        def decode(window: Window) -> np.ndarray:
            mask = np.zeros(window.size, dtype)
            for value in largest_first():
                mask[covered(value, window)] = value
            return mask[..., None]

        def objects(window: Window, with_masks: bool) -> Objects:
            """A file is an object."""
            names = {value: name for name, value in self.classes.items()}
            masks = [
                Patch(window.top, window.left, _read_on(file, grid, window, options)).tight() for file, _ in self.parts
            ]
            found = Objects.of_masks(masks, [names[value] for _, value in self.parts])
            return found[found.areas > 0]

        return Raster(grid.size, 1, dtype, decode, objects=objects)


def _read_on(file: File, grid: Raster, window: Window, options: ReadOptions) -> np.ndarray:
    with file.open(options) as opened:
        raster = on_grid(opened, grid)
        if raster.whole != grid.whole:
            raise BadFile(f"{file.name} has another size than its image", "size-mismatch", "save each at that size")
        colour_bands = 3 if raster.bands >= 3 else 1
        values = raster.read_colours(window)[..., :colour_bands].max(axis=-1)
    if raster.lossy:
        return np.asarray(values >= 128)
    is_set = values != 0
    if is_set.any() and values[is_set].min() != values.max():
        reason = f"its image has several masks, and {file.name} is not just on and off, so they cannot be merged"
        raise BadFile(reason, "pair-ambiguous", "select one kind with a glob, such as data.targets='FOLDER/*_mask.png'")
    return np.asarray(is_set)
