"""The keys of a job on images and their targets, or the question that stands in their way."""

import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from runner.data.listing import Listed, Request, files_reached
from runner.discovery.account.leftover import Leftover, doubt
from runner.discovery.job import annotations, name_clues, pixel_clues, roles
from runner.discovery.job.class_folders import class_folder_names
from runner.discovery.job.roles import FileGroup, Roles
from runner.discovery.job.series import files_of, series_of
from runner.discovery.patterns import locations_of, shared_start
from runner.findings import Reading, override, question, refusal
from runner.io.annotations.kinds import BOX_KINDS, is_annotation_name
from runner.support.filetypes import is_image_name

Block = dict[str, Any]  # keys of the `data` section
Location = str | list[str]
_FEW_DRAWINGS = 4  # a legend or a logo looks like a mask
_MAYBE_LABELS = doubt("they look like masks. To use them, name them in data.targets, and their images in data.images")
_MOST_LOCATIONS = 32  # more is a list of files, which is out of date with the next one


class PairFinder:
    """Looks at once, and asks only in `keys`: a table of samples may yet make its question needless."""

    def __init__(self, folder: str, files: Sequence[Listed], given: Block, request: Request) -> None:
        self._folder = folder
        self._files = files
        self._given = given
        self._request = request
        self._images = [file for file in files if is_image_name(file.relative)]
        self._series = series_of(self._images)
        self._annotations = annotations.annotation_files(files, self._images)
        self._reading = None if self._annotations and self._prefers_annotations else self._with_masks()
        self._sides = None
        self._pictures = []
        if not (self._reading or self._annotations):
            originals = [file for file in self._images if not name_clues.names_a_copy(file.relative)]
            self._pictures = roles.without_masks(series_of(originals))
            if not self._pictures:
                self._sides = name_clues.find_sides(_relative(self._images))

    @property
    def _prefers_annotations(self) -> bool:
        """Masks beside them mostly hold classes, in which objects have merged."""
        is_outlined = bool(self._annotations.keys() - set(BOX_KINDS))
        rasters = self._request.rasters
        is_enough = rasters is not None and rasters.takes_objects and (is_outlined or not rasters.needs_outlines)
        return is_enough and "targets" not in self._given

    @property
    def has_found(self) -> bool:
        return bool(self._reading or self._annotations or self._sides or self._pictures)

    def keys(self) -> Block:
        """Those that the user has not set."""
        if self._reading:
            block = self._of_masks(self._reading)
        elif self._annotations:
            block = self._of_annotations()
        elif self._sides:
            block = self._of_sides(self._sides)
        else:
            block = self._of_pictures(self._pictures)
        return {key: value for key, value in block.items() if key not in self._given}

    @property
    def has_masks(self) -> bool:
        return bool(self._reading)

    @property
    def has_outlines(self) -> bool:
        return bool(self._annotations)

    @property
    def has_only_boxes(self) -> bool:
        return not self._reading and self._annotations.keys() <= set(BOX_KINDS)

    def mask_files(self) -> set[str]:
        if not self._reading:
            return set()
        return set(_relative(files_of(self._reading.targets)))

    def mask_locations(self) -> Location:
        if not self._reading:
            return []
        return self._place(files_of(self._reading.targets))

    def labelled_folders(self) -> list[str]:
        """The images, if their masks or outlines take no notice of the folders that they lie in."""
        if self._reading and len(self._reading.images) > 1:
            return []  # the folders are bands, or rival inputs
        if self._reading:
            images = files_of(self._reading.images)
            labels = files_of(self._reading.targets)
        else:
            images = self._images
            labels = list(itertools.chain.from_iterable(self._annotations.values()))

        tops = set()
        for image in images:
            if names := class_folder_names(image.relative):
                tops.add(names[0])
        labels_follow_folders = any(tops.intersection(path.split("/")) for path in _relative(labels))
        if not labels or labels_follow_folders:
            return []
        return _relative(images)

    def leftovers(self, is_used: bool) -> dict[str, Leftover]:
        """What their pixels say of the images, for any that the job leaves out. It `is_used` if the job is of pairs."""
        reasons = self._reading.passed_over if self._reading and is_used else {}
        masks = [series for series in self._series if series.is_masks]
        leftovers: dict[str, Leftover] = {}
        for series in self._series:
            leftover = None
            if series in reasons:
                leftover = Leftover(reasons[series])
            elif series in masks and "targets" in self._given:
                leftover = Leftover("masks that data.targets does not name")
            elif series in masks and len(series.files) > _FEW_DRAWINGS and len(masks) < len(self._series):
                is_beside_outlines = is_used and not self._reading and self._annotations
                leftover = Leftover("masks beside the outlines") if is_beside_outlines else _MAYBE_LABELS
            if leftover:
                leftovers |= dict.fromkeys(series.paths, leftover)
        return leftovers

    def _with_masks(self) -> Roles | None:
        images = self._reached("images")
        targets = self._reached("targets")
        if any(map(is_annotation_name, targets)) and not any(map(is_image_name, targets)):
            return None

        candidates = self._series
        for_objects = self._request.takes_objects
        if targets:
            declared = targets | images
            candidates = [series for series in candidates if series.files[0].path in declared or not series.is_masks]
            return roles.with_masks(candidates, lambda series: series.files[0].path in targets, for_objects)
        if images:
            candidates = [series for series in candidates if series.files[0].path in images or series.is_masks]
        return roles.with_masks(
            candidates, lambda series: series.is_masks and series.files[0].path not in images, for_objects
        )

    def _reached(self, key: str) -> set[str]:
        """The files that the user's own value of a key names."""
        value = self._given.get(key) or []
        parts = value.values() if isinstance(value, dict) else [value]
        return files_reached(_flattened(parts), self._request)

    def _of_sides(self, sides: name_clues.Sides) -> Block:
        images = [below(self._folder, paths) for paths in sides.images.values()]
        targets = [below(self._folder, paths) for paths in sides.targets.values()]
        return {"images": self._only(images, "images"), "targets": self._only(targets, "targets")}

    def _of_masks(self, reading: Roles) -> Block:
        masks = files_of(reading.targets)
        if reading.are_classes:
            targets = self._place(masks)
        else:
            targets = self._only([self._place(kind.files) for kind in reading.targets], "targets")

        places = [self._place(kind.files, masks) for kind in reading.images]
        stack = dict(zip(roles.band_names(reading.images), places, strict=True))
        images: Any = stack
        if reading.are_bands:
            self._warn_of_stacking(stack)
        else:
            images = self._only(list(stack.values()), "images", stack)

        if "targets" not in self._given:
            self._note_twins(reading.images[0])
        if "ignore" not in self._given:
            _ask_about_black(reading.images[0])
        return {"images": images, "targets": targets}

    def _of_annotations(self) -> Block:
        targets = self._only([self._place(files) for files in self._annotations.values()], "targets")
        pictures = [series for series in self._series if not series.is_masks] or self._series
        if bands := annotations.bands_of_one_scene(pictures):
            stack = self._stack_of(bands)
            self._warn_of_stacking(stack)
            return {"images": stack, "targets": targets}

        pictures = [series for series in pictures if not name_clues.names_a_view(" ".join(series.words))] or pictures
        if "images" not in self._given and (rivals := roles.without_masks(pictures)):
            places = [self._place(kind.files) for kind in rivals]
            self._only(places, "images", dict(zip(roles.band_names(rivals), places, strict=True)))
        return {"images": self._place(files_of(pictures)), "targets": targets}

    def _stack_of(self, bands: list[Listed]) -> Block:
        """Each file is named by what follows the words that all paths start with."""
        shared_words = re.sub(r"[^\W_]*$", "", shared_start(_relative(bands)))
        stack = {}
        for file in bands:
            name = posixpath.splitext(file.relative[len(shared_words) :])[0]
            stack["band_" + re.sub(r"\W+", "_", name)] = self._place([file])
        return stack

    def _of_pictures(self, kinds: list[FileGroup]) -> Block:
        given = self._reached("images") | self._reached("targets")
        kinds = [kind for kind in kinds if kind.files[0].path not in given]
        kinds.sort(key=lambda kind: name_clues.likeness_to_input(kind.name))
        if given:
            like_inputs = [kind for kind in kinds if name_clues.likeness_to_input(kind.name) > 0]
            like_targets = [kind for kind in kinds if name_clues.likeness_to_input(kind.name) < 0]
            return {
                "images": self._only([self._place(kind.files) for kind in like_inputs or kinds], "images"),
                "targets": self._only([self._place(kind.files) for kind in like_targets or kinds], "targets"),
            }

        places = [self._place(kind.files) for kind in kinds]
        if name_clues.likeness_to_input(kinds[0].name) < name_clues.likeness_to_input(kinds[1].name):
            return {"images": self._only(places[1:], "images"), "targets": places[0]}

        readings = []
        for images, targets in itertools.permutations(places, 2):
            keys = (override("data.images", images), override("data.targets", targets))
            readings.append(Reading(f"{self._short(images)} is the input", keys))
        message = "these folders show the same scenes, so they are not classes, and nothing says which is the input"
        raise question("init-unclear", message, readings)

    def _note_twins(self, images: FileGroup) -> None:
        if twins := roles.without_masks(images.series):
            message = "these show the same scenes, and each is a sample of its own"
            fix = "to stack them as bands, map names to them in data.images, and name one kind of mask in data.targets"
            places = (_as_value(self._place(twin.files)) for twin in twins)
            self._request.findings.warn("init-guess", message, fix, places)

    def _warn_of_stacking(self, stack: Block) -> None:
        if "images" not in self._given:
            message = f"{', '.join(stack)} show the same scenes, and are stacked as bands"
            self._request.findings.warn("init-guess", message, "remove from data.images any that is not an input")

    def _only(self, choices: list[Location], key: str, stack: Block | None = None) -> Location:
        if key in self._given or not choices:
            return []
        if len(choices) == 1:
            return choices[0]
        readings = [Reading(f"it is {self._short(choice)}", (override(f"data.{key}", choice),)) for choice in choices]
        if stack:
            bands = tuple(override(f"data.images.{name}", place) for name, place in stack.items())
            readings.append(Reading("they are bands of one input", bands))
        else:
            readings.append(Reading("it is all of them", (override(f"data.{key}", _flattened(choices)),)))
        raise question("init-unclear", f"{len(choices)} folders may hold the {key}", readings, map(_as_value, choices))

    def _short(self, location: Location) -> str:
        return _as_value(location).replace(f"{self._folder.rstrip('/')}/", "")

    def _place(self, files: Iterable[Listed], may_reach: Collection[Listed] = ()) -> Location:
        """The source takes the targets out of the images, so a folder of images `may_reach` those."""
        paths = set(_relative(files))
        others = set(_relative(self._images)) - paths
        if not is_image_name(next(iter(paths))):
            others |= set(filter(is_annotation_name, _relative(self._files))) - paths

        locations = locations_of(paths, others)
        if may_reach and is_image_name(locations[0]):
            wider = locations_of(paths, others - set(_relative(may_reach)))
            locations = min(locations, wider, key=_unwieldiness)
        if len(locations) > _MOST_LOCATIONS:
            message = f"no pattern tells these {len(paths):,} files from the others in their folders"
            fix = "move them to a folder of their own, or list the pairs in a table for data.manifest"
            raise refusal("init-unclear", message, fix, locations)
        return below(self._folder, locations)


def _unwieldiness(locations: list[str]) -> tuple[int, bool]:
    """Fewer locations are better, and then folders are better than files."""
    return len(locations), is_image_name(locations[0])


def _flattened(locations: Iterable[Location]) -> list[str]:
    paths = []
    for location in locations:
        if isinstance(location, str):
            paths.append(location)
        else:
            paths.extend(location)
    return paths


def _relative(files: Iterable[Listed]) -> list[str]:
    return [file.relative for file in files]


def below(folder: str, paths: Sequence[str]) -> Location:
    joined = [posixpath.join(folder, path).rstrip("/") for path in paths]
    return joined[0] if len(joined) == 1 else joined


def _as_value(location: Location) -> str:
    return location if isinstance(location, str) else f"[{','.join(location)}]"


def _ask_about_black(images: FileGroup) -> None:
    """A class that is learnt at once would flatter the mean of the scores."""
    pairs = [(image.path, mask.path) for mask, image in images.partners.items()]
    value = pixel_clues.value_on_black(pairs)
    if value is not None:
        readings = [
            Reading("it means no data", (f"data.ignore=[{value}]",)),
            Reading("it is a class", ("data.ignore=[]",)),
        ]
        raise question("init-unclear", f"mask value {value} lies just where the images are black", readings)
