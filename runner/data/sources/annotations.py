"""`data=pairs` with annotation files for targets."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from runner.data.labels.drawn.class_values import values_for
from runner.data.labels.drawn.polygons import PolygonMask
from runner.data.labels.drawn.unannotated import empty_as_background, unlisted_as_background
from runner.data.listing import Listed, Request
from runner.data.sample import DrawnMask
from runner.discovery import class_names, pairing
from runner.discovery.split_names import split_in, split_named
from runner.findings import refusal
from runner.io.annotations import IGNORE, Annotated, Shape
from runner.io.annotations.box_tables import read_box_table
from runner.io.annotations.coco import read_coco
from runner.io.annotations.cvat import read_cvat
from runner.io.annotations.imagej import read_imagej
from runner.io.annotations.label_studio import read_label_studio
from runner.io.annotations.labelme import read_labelme
from runner.io.annotations.voc import read_voc
from runner.io.annotations.yolo import read_yolo
from runner.io.raster import BadFile
from runner.support.text import counted, folded, read_text

Parsed = TypeVar("Parsed")
Matches = dict[int, tuple[Listed, Annotated]]  # by the image's position
Drawings = dict[int, tuple[DrawnMask, str | None]]  # likewise; each with its split
_OF_MANY_IMAGES = ("coco", "cvat", "label_studio", "table")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's, which its exports of the images keep
_MOST_OUTSIDE = 0.1  # of the polygons


def drawings_for(images: Sequence[Listed], kind: str, files: Sequence[Listed], request: Request) -> Drawings:
    is_shared = kind in _OF_MANY_IMAGES
    if is_shared:
        matches = _by_listed_name(images, kind, files, request)
    else:
        matches = _by_file_name(images, kind, files, request)
    entries = [annotated for _, annotated in matches.values()]
    _report_unusable_shapes(entries, request)
    if not request.takes_objects:  # whose survey looks at every box
        _check_scale(entries, files)

    numbers = defaultdict(set)
    for annotated in entries:
        annotated.shapes[:] = filter(_has_area, annotated.shapes)
        for shape in annotated.shapes:
            if (request.takes_objects or not shape.is_box) and shape.name != IGNORE:
                numbers[shape.name].add(shape.number)
    classes = values_for(numbers, request)

    drawings: Drawings = {}
    for position, (file, annotated) in matches.items():
        name = f"{file.path}, image {annotated.image}" if is_shared else file.path
        # One folder named `train` often holds the images of both train.json and val.json.
        named = split_in(file.relative) if is_shared and len(files) > 1 else None
        split = split_named(annotated.subset) or named or images[position].split or file.split
        drawings[position] = PolygonMask(name, (file.path,), annotated, classes), split
    return drawings


def _has_area(shape: Shape) -> bool:
    return bool(shape.polygons or shape.runs or shape.patch)


def _report_unusable_shapes(entries: Sequence[Annotated], request: Request) -> None:
    shapes = [shape for entry in entries for shape in entry.shapes]
    if shapes and request.rasters and request.rasters.needs_outlines:
        _report_boxes(shapes, request)
    if empty := sum(not _has_area(shape) for shape in shapes):
        request.findings.warn("annotation", f"{counted(empty, 'object', 'are')} a point or a line, and left out")


def _report_boxes(shapes: Sequence[Shape], request: Request) -> None:
    boxes = sum(shape.is_box for shape in shapes)
    if boxes == len(shapes):
        message = f"the annotations hold only boxes, and task={request.task.name} needs each object's pixels"
        raise refusal("task-source", message, "set task=detection")
    if boxes:
        message = f"{counted(boxes, 'object', 'have')} only a box, whose pixels count as neither object nor background"
        request.findings.warn("annotation", message, "draw their outlines")
    if all(shape.may_be_box for shape in shapes):
        request.findings.note("task-source", "every shape was drawn as a rectangle, as boxes are", "set task=detection")
    elif all(map(_is_rectangle, shapes)):
        message = "every outline is an upright rectangle"
        request.findings.note("task-source", message, "if they are meant as boxes, use task=detection")


def _is_rectangle(shape: Shape) -> bool:
    if len(shape.polygons) != 1 or len(shape.polygons[0]) not in (4, 5):
        return False
    x, y = shape.polygons[0].T
    return len(set(x)) <= 2 and len(set(y)) <= 2


def _check_scale(entries: Sequence[Annotated], files: Sequence[Listed]) -> None:
    """Outlines for larger images lie beyond the right and lower edges. Those of tiles overhang all four."""
    middles = []
    for entry in entries:
        if not entry.size or min(entry.size) <= 0:
            continue
        for shape in entry.shapes:
            if shape.polygons:
                points = shape.polygons[0]
                middles.append((points.min(axis=0) + points.max(axis=0)) / 2 / entry.size[::-1])

    before = sum((middle < 0).any() for middle in middles)
    beyond = sum((middle > 1).any() for middle in middles)
    if beyond > max(2, _MOST_OUTSIDE * len(middles), 4 * before):
        message = f"{beyond:,} of {counted(len(middles), 'polygon')} lie outside their images"
        fix = "they were drawn on larger images: scale them as the images were, or use the images that were annotated"
        raise refusal("annotation", message, fix, [file.path for file in files])


def parsed(files: Sequence[Listed], read: Callable[[str], Parsed], request: Request) -> Iterator[tuple[Listed, Parsed]]:
    """Those that can be read. The others become findings."""
    bad = defaultdict(list)
    for file in files:
        try:
            yield file, read(file.path)
        except (OSError, UnicodeError) as error:
            bad["annotation", "save them again"].append(f"{file.path}: {error}")
        except BadFile as error:
            bad[error.code, error.fix].append(f"{file.path}: {error}")
    for (code, fix), names in bad.items():
        request.leave_out(code, f"{counted(len(names), 'annotation file')} cannot be used", fix, names)
    request.findings.raise_if_refused()


def _by_listed_name(images: Sequence[Listed], kind: str, files: Sequence[Listed], request: Request) -> Matches:
    def read(path: str) -> list[Annotated]:
        if kind == "table":
            return read_box_table(Path(path), request.data.encoding)
        return {"coco": read_coco, "cvat": read_cvat, "label_studio": read_label_studio}[kind](Path(path).read_bytes())

    by_name = _positions_by_stem(images, kind)
    matches: Matches = {}
    lost = []
    repeated = []
    split_folders = {image.split for image in images} - {None}
    for file, entries in parsed(files, read, request):
        for entry in entries:
            name = entry.image.replace("\\", "/")
            same_stem = by_name.get(folded(pairing.stem_of(name)), [])
            positions = _narrowed(same_stem, images, name, file)
            if "/" not in name and (split := split_in(file.relative)) in split_folders:
                positions = [position for position in positions if images[position].split in (split, None)]
            if len(positions) != 1:
                lost.append(f"{file.relative}: {entry.image} matches {counted(len(positions), 'image')}")
            elif positions[0] in matches:
                earlier_file, _ = matches[positions[0]]
                repeated.append(f"{entry.image}, in {earlier_file.relative} and {file.relative}")
            else:
                matches[positions[0]] = file, entry

    if repeated:
        message = f"{counted(len(repeated), 'image', 'are')} annotated twice"
        raise refusal("pair-ambiguous", message, "list only the files that belong together in data.targets", repeated)
    if lost:
        message = f"{counted(len(lost), 'annotated image')} cannot be found in data.images"
        request.leave_out("pair-missing", message, "correct data.images", lost)
    unlisted = [position for position in range(len(images)) if position not in matches]
    empty = [position for position, (_, entry) in matches.items() if not entry.shapes]
    return _with_unannotated(images, matches, unlisted, request, empty)


def _positions_by_stem(images: Sequence[Listed], kind: str) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, image in enumerate(images):
        stem = folded(pairing.stem_of(image.path))
        names = {stem}
        if kind == "label_studio":
            names.add(_UPLOAD_PREFIX.sub("", stem))
        for name in names:
            positions[name].append(position)
    return positions


def _narrowed(positions: list[int], images: Sequence[Listed], name: str, file: Listed) -> list[int]:
    """Names repeat from folder to folder. Each test is applied only if some image passes it."""
    tests: list[Callable[[Listed], bool]] = [
        lambda image: folded(image.path).endswith(folded(f"/{name.removeprefix('./')}")),
        lambda image: image.path.startswith(os.path.dirname(file.path) + os.sep),
        lambda image: image.split is not None and image.split == split_in(file.relative),
    ]
    for test in tests:
        positions = [position for position in positions if test(images[position])] or positions
    return positions


def _by_file_name(images: Sequence[Listed], kind: str, files: Sequence[Listed], request: Request) -> Matches:
    names_in = functools.cache(class_names.for_yolo)  # each batch of labels may number the classes in its own way

    def read(path: str) -> Annotated:
        file = Path(path)
        if kind == "imagej":
            return read_imagej(file)
        if kind == "yolo":
            return read_yolo(read_text(file), names_in(file.parent))
        return {"labelme": read_labelme, "voc": read_voc}[kind](file.read_bytes())

    paired = pairing.pair([image.relative for image in images], [file.relative for file in files])
    if paired.ambiguous or not paired.pairs:
        examples = []
        for _, file_positions in paired.ambiguous:
            examples += [files[position].path for position in file_positions]
        message = f"the images and the annotation files, such as {files[0].relative}, do not pair up by name"
        raise refusal("pairing", message, "give each image one file of its name", examples)
    report_imageless([files[position] for position in paired.lone_right], request)

    sound = dict(parsed([files[position] for position in paired.pairs.values()], read, request))
    matches: Matches = {}
    for image_position, file_position in paired.pairs.items():
        file = files[file_position]
        if file in sound:
            matches[image_position] = file, sound[file]
    if kind != "yolo":
        return _with_unannotated(images, matches, paired.lone_left, request)

    # To YOLO an image without a file shows nothing. A whole folder without any was never labelled.
    labelled_folders = {os.path.dirname(images[position].path) for position in matches}
    empty = {position for position in paired.lone_left if os.path.dirname(images[position].path) in labelled_folders}
    return _with_unannotated(images, matches, sorted(set(paired.lone_left) - empty), request, sorted(empty))


def _with_unannotated(
    images: Sequence[Listed], matches: Matches, unlisted: Sequence[int], request: Request, empty: Sequence[int] = ()
) -> Matches:
    """Settles which images without objects are samples. `unlisted` and `empty` are their positions."""
    kept = {
        *unlisted_as_background([images[position] for position in unlisted], len(images), request),
        *empty_as_background([images[position] for position in empty], len(images), request),
    }
    blank = {position: (images[position], Annotated("", None, [])) for position in (*unlisted, *empty)}
    return {
        position: entry
        for position, entry in (blank | matches).items()
        if position not in blank or images[position] in kept
    }


def report_imageless(files: Sequence[Listed], request: Request) -> None:
    if files:
        message = f"{counted(len(files), 'annotation file')} with no image"
        request.leave_out("pair-missing", message, "add what is missing", [file.path for file in files])
