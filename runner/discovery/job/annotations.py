"""Finds annotation files in a data folder, and the images that they describe."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from runner.data.listing import Listed
from runner.discovery import pairing
from runner.discovery.job import pixel_clues
from runner.discovery.job.series import Series, files_of
from runner.discovery.split_names import split_in
from runner.io.annotations.kinds import BOX_KINDS, is_annotation_name, kind_of

_MOST_OPENED = 24  # more files of one type in a folder are one for each image, and a few stand for all
_OTHER_COCO_TASKS = ("caption", "keypoint", "panoptic", "image_info", "stuff")


def annotation_files(files: Sequence[Listed], images: Sequence[Listed]) -> dict[str, list[Listed]]:
    """By kind."""
    by_place = defaultdict(list)
    for file in files:
        if is_annotation_name(file.relative):
            by_place[posixpath.dirname(file.relative), posixpath.splitext(file.relative)[1]].append(file)

    by_kind = defaultdict(list)
    for together in by_place.values():
        if len(together) <= _MOST_OPENED:
            for file in together:
                by_kind[kind_of(file.path)].append(file)
        else:
            kinds = [kind_of(file.path) for file in pixel_clues.some_of(together)]
            by_kind[max(kinds, key=kinds.count)] += together

    if not _name_images(by_kind["yolo"], images):  # any file of numbers looks like YOLO's
        del by_kind["yolo"]
    if any(by_kind[kind] for kind in by_kind.keys() - {None, *BOX_KINDS}):  # the same objects in a poorer form
        by_kind["voc"] = []
    if any(by_kind[kind] for kind in by_kind.keys() - {None, "table"}):
        by_kind["table"] = []
    by_kind["coco"] = _for_segmentation(by_kind["coco"])
    return {kind: of_kind for kind, of_kind in by_kind.items() if kind and of_kind}


def _name_images(files: Sequence[Listed], images: Sequence[Listed]) -> bool:
    stems = {pairing.stem_of(image.relative) for image in images}
    return 2 * sum(pairing.stem_of(file.relative) in stems for file in files) > len(files)


def _for_segmentation(files: list[Listed]) -> list[Listed]:
    """COCO keeps files for other tasks beside those of objects, and many sets one for all splits together."""
    files = [file for file in files if not _is_for_other_task(file)] or files
    by_split = [file for file in files if split_in(file.relative)]
    splits = {split_in(file.relative) for file in by_split}
    return by_split if len(splits) > 1 else files


def _is_for_other_task(file: Listed) -> bool:
    return any(word in file.relative.lower() for word in _OTHER_COCO_TASKS)


def bands_of_one_scene(pictures: Sequence[Series]) -> list[Listed]:
    """All files, if each is one band and they cover the same ground."""
    files = files_of(pictures)
    if not 1 < len(files) <= _MOST_OPENED:
        return []
    clues = []
    for file in files:
        if clue := pixel_clues.clues_of_file(file.path):
            clues.append(clue)
    if len(clues) < len(files):
        return []
    are_bands = all(clue.bands == 1 and pixel_clues.lie_together(clues[0], clue) for clue in clues)
    return files if are_bands else []
