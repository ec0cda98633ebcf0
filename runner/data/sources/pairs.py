"""`data=pairs`: images and their targets, matched by name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from runner.config.schema import DataConfig
from runner.data.labels.drawn.class_values import values_for
from runner.data.labels.drawn.unannotated import EmptyMask, unlisted_as_background
from runner.data.listing import Listed, Request, list_files
from runner.data.sample import File, RasterSource, Sample
from runner.data.sources import annotations, file_sets, vectors
from runner.data.splits import lists
from runner.discovery import pairing
from runner.discovery.split_names import split_named
from runner.findings import Findings, JobError, refusal
from runner.io.annotations.kinds import is_annotation_name, kind_of
from runner.support.filetypes import is_image_name
from runner.support.text import counted, listed

Targets = dict[int, tuple[RasterSource, str | None]]  # by the image's position; each with its split
_BACKGROUND = "background"


def layers_of(data: DataConfig) -> dict[str, tuple[str, ...]]:
    """The locations of each raster that is stacked into a sample, by its key."""
    if isinstance(data.images, dict):
        return {f"data.images.{name}": paths for name, paths in data.images.items()} or {"data.images": ()}
    return {"data.images": data.images}


def list_samples(request: Request) -> list[Sample]:
    data = request.data
    if request.labels:
        message = f"task={request.task.name} needs labels, and data=pairs gives images"
        raise refusal("task-source", message, "set data=folders data.root=FOLDER, or use data.manifest")

    layers = {key: list_files(paths, key, request) for key, paths in layers_of(data).items()}
    image_paths = {file.path for layer in layers.values() for file in layer}
    kind, files = _target_files(image_paths, request)
    if kind == "rasters":
        for key in layers:
            layers[key], files = _apart(layers[key], files, request)

    first_key, *other_keys = layers
    images = layers[first_key]
    other_layers = {key: layers[key] for key in other_keys}
    channels = None if other_layers or kind != "rasters" else _channels(images, files)
    images = list(channels or images)
    if kind == "rasters" and _test_is_unlabelled(images, files):
        count = sum(file.split == "test" for file in images)
        request.findings.note("test-unlabelled", f"left out {counted(count, 'test image')} without targets")
        images = _without_test(images)
        other_layers = {key: _without_test(layer) or layer for key, layer in other_layers.items()}

    partners = [partners_of(images, layer, key, request) for key, layer in other_layers.items()]
    targets: Targets
    if kind == "rasters":
        targets = _raster_targets(images, files, request)
    elif kind == "vector":
        targets = {**vectors.drawings_for(images, files, request)}
    else:
        targets = {**annotations.drawings_for(images, kind, files, request)}

    samples = []
    for position, image in enumerate(images):
        if position not in targets or any(position not in layer for layer in partners):
            continue
        stacked = channels[image] if channels else [image] + [layer[position] for layer in partners]
        target, split = targets[position]
        samples.append(Sample(image.relative, tuple(File(file.path) for file in stacked), target, split=split))
    return samples


def _target_files(image_paths: set[str], request: Request) -> tuple[str, list[Listed]]:
    """`rasters`, or the kind of annotation; and the files. Annotations count where there are no masks."""
    locations = request.data.targets
    if request.rasters and request.rasters.takes_annotations:
        quiet = replace(request, findings=Findings())
        try:
            files = list_files(
                locations, "data.targets", quiet, lambda name: is_image_name(name) or is_annotation_name(name)
            )
        except JobError:
            files = []
        has_masks = any(is_image_name(file.path) and file.path not in image_paths for file in files)
        if not has_masks and (annotation_files := _annotations_among(files, locations, image_paths)):
            return annotation_files
    return "rasters", list_files(locations, "data.targets", request)


def _annotations_among(
    files: Sequence[Listed], locations: Sequence[str], images: set[str]
) -> tuple[str, list[Listed]] | None:
    kinds = {file: kind_of(file.path) for file in files if is_annotation_name(file.path)}
    # An empty text file is a YOLO label only among others.
    kind_names = sorted({kind for file, kind in kinds.items() if kind and os.path.getsize(file.path)})
    if len(kind_names) > 1 and "table" in kind_names:  # a summary of the others
        kind_names.remove("table")
    if len(kind_names) > 1:
        examples = [_first_of_kind(kinds, kind) for kind in kind_names]
        message = f"data.targets holds annotations of several kinds: {listed(kind_names)}"
        raise refusal("annotation", message, "name the files of one kind, as with a glob", examples)
    if not kind_names and (named := [file.path for file in kinds if file.path in locations]):
        fix = "export the annotations as masks, or in a format of docs/data.md, such as COCO"
        raise refusal("format-unread", "data.targets names annotations in a format that is not read", fix, named)
    if not kind_names:
        return None

    # A file that cannot be told by its content is still one of them if it is named like them, and then damaged.
    endings = {os.path.splitext(file.path)[1] for file, kind in kinds.items() if kind}
    stems = set(map(pairing.stem_of, images))
    damaged = {file for file in kinds if file.path.endswith(tuple(endings)) and pairing.stem_of(file.path) in stems}
    kind = kind_names[0]
    return kind, [file for file in kinds if kinds[file] == kind or file in damaged or file.path in locations]


def _first_of_kind(kinds: dict[Listed, str | None], kind: str) -> str:
    return next(file.path for file in kinds if kinds[file] == kind)


def _channels(images: list[Listed], targets: list[Listed]) -> dict[Listed, list[Listed]] | None:
    """Numbered files are channels if the targets are named after their cases, and not after each of them."""
    cases = file_sets.numbered_channels(images)
    names = {pairing.stem_of(file.relative) for file in targets}
    if not cases:
        return None
    matching = sum(pairing.stem_of(case.relative) in names for case in cases)
    if 2 * matching <= len(names):
        return None
    if len({len(channels) for channels in cases.values()}) > 1:
        most = max(map(len, cases.values()))
        short = [case.relative for case, channels in cases.items() if len(channels) < most]
        raise refusal("pair-missing", f"{counted(len(short), 'case', 'lack')} a channel", "add what is missing", short)
    return cases


def _raster_targets(images: list[Listed], files: list[Listed], request: Request) -> Targets:
    entries = lists.entries_for([image.path for image in images], request)
    paired = _listed_pairs(images, files, entries) or _pair(images, files)
    may_merge = request.rasters and request.rasters.takes_annotations
    if may_merge and (paired.ambiguous or paired.lone_right) and (sets := file_sets.mask_sets(images, files)):
        return _merged(images, files, sets, request)
    if entries:
        paired.lone_left = _needing_targets(paired.lone_left, images, entries, request)

    maskless = []
    if may_merge and request.data.unannotated != "auto":
        maskless = paired.lone_left
        paired.lone_left = []
    empty = set(unlisted_as_background([images[position] for position in maskless], len(images), request))

    _check_same_split([(images[ours], files[theirs]) for ours, theirs in paired.pairs.items()])
    targets: Targets = {}
    for position, file in _reported(paired, images, files, "data.targets", request).items():
        targets[position] = File(file.path), images[position].split or file.split
    for position in maskless:
        image = images[position]
        if image in empty:
            targets[position] = EmptyMask(File(image.path)), image.split
    return targets


def _needing_targets(lone: list[int], images: list[Listed], entries: list[lists.Entry], request: Request) -> list[int]:
    """Of the positions of images without a target, those that a list names for training or validation."""
    index = lists.PathIndex([image.path for image in images])
    named = set[int]()
    for entry in entries:
        if entry.split != "test":
            named.update(index.named_in(entry))
    if spare := set(lone) - named:
        message = f"left out {counted(len(spare), 'image')} without targets that no list names for training"
        request.findings.note("split-lists", message)
    return [position for position in lone if position in named]


def _listed_pairs(images: list[Listed], files: list[Listed], entries: list[lists.Entry]) -> pairing.Pairing | None:
    """Lists that name each image with its target settle the pairs, whatever the names are."""
    named = [(entry.words[1], entry.words[2]) for entry in entries if len(entry.words) > 2]
    if not any(is_image_name(target_name) for _, target_name in named):
        return None

    image_index = lists.PathIndex([image.path for image in images])
    target_index = lists.PathIndex([file.path for file in files])
    pairs = {}
    for image_name, target_name in named:
        image_positions = image_index.find(image_name)
        target_positions = target_index.find(target_name)
        if len(image_positions) == len(target_positions) == 1:
            pairs[image_positions[0]] = target_positions[0]
    if 2 * len(pairs) <= len(named):
        return None
    return pairing.Pairing(pairs, lone_left=[position for position in range(len(images)) if position not in pairs])


def _merged(images: list[Listed], files: list[Listed], sets: file_sets.MaskSets, request: Request) -> Targets:
    every_mask = list(chain.from_iterable(sets.values()))
    used = {mask for mask, _ in every_mask}
    lone = pairing.Pairing(
        lone_left=[position for position in range(len(images)) if position not in sets],
        lone_right=[position for position, file in enumerate(files) if file not in used],
    )
    _report_lone(lone, images, files, "data.targets", request)

    names = {name for _, name in every_mask} - {_BACKGROUND}
    classes = values_for({name: {None} for name in names}, request)
    fullest = max(sets.values(), key=len)
    how = "each is an object" if request.takes_objects else "they are merged"
    if len(classes) > 1:
        how = f"each is the class that its path names: {listed(list(classes))}"
    message = f"an image has up to {len(fullest)} masks, and {how}"
    request.findings.note("mask-sets", message, files=[mask.relative for mask, _ in fullest])

    targets: Targets = {}
    for position, mask_set in sets.items():
        parts = [(File(mask.path), classes[name]) for mask, name in mask_set if name in classes]
        first_mask, _ = mask_set[0]
        name = first_mask.path
        if len(mask_set) > 1:
            name += f" and {len(mask_set) - 1} more"
        targets[position] = file_sets.MergedMask(name, parts, classes), images[position].split or first_mask.split
    return targets


def _check_same_split(pairs: list[tuple[Listed, Listed]]) -> None:
    """Names such as 1.png repeat from split to split, and say nothing across them."""

    def split_of(path: str, shared: str) -> str | None:
        folders = os.path.dirname(path)[len(shared) :].split(os.sep)
        for folder in reversed(folders):
            if split := split_named(folder):
                return split
        return None

    crossed = []
    for image, target in pairs:
        shared = os.path.commonpath([image.path, target.path])
        image_split = split_of(image.path, shared)
        target_split = split_of(target.path, shared)
        if image_split and target_split and image_split != target_split:
            crossed.append(f"{image.path} with {target.path}")
    if crossed:
        message = (
            f"{counted(len(crossed), 'image')} would get the target of another split, only because the names agree"
        )
        raise refusal("pairing", message, "point data.images at the folder that these targets belong to", crossed)


def _apart(images: list[Listed], targets: list[Listed], request: Request) -> tuple[list[Listed], list[Listed]]:
    """Tells images from targets where both keys reach the same files."""
    image_paths = {file.path for file in images}
    target_paths = {file.path for file in targets}
    if image_paths < target_paths:
        return images, [file for file in targets if file.path not in image_paths]
    if image_paths != target_paths:
        return [file for file in images if file.path not in target_paths], targets

    is_target = pairing.separate([file.relative for file in images])
    if is_target is not None:
        flagged = list(zip(images, is_target, strict=True))
        return [file for file, flag in flagged if not flag], [file for file, flag in flagged if flag]
    if request.rasters and request.rasters.may_be_input:
        request.findings.note("pairing", "each image is its own target")
        return images, targets
    message = "data.images and data.targets are the same files, and their names do not say which are masks"
    raise refusal("pairing", message, "give each a glob, such as data.targets='FOLDER/*_mask.png'")


def _test_is_unlabelled(images: list[Listed], targets: list[Listed]) -> bool:
    if not 0 < len(_without_test(images)) < len(images) or any(file.split == "test" for file in targets):
        return False
    paired = pairing.pair([file.relative for file in images], [file.relative for file in targets])
    return not any(images[index].split == "test" for index in paired.pairs)


def _without_test(files: list[Listed]) -> list[Listed]:
    return [file for file in files if file.split != "test"]


def _pair(images: Sequence[Listed], others: Sequence[Listed]) -> pairing.Pairing:
    if len(images) == len(others) == 1:
        return pairing.Pairing({0: 0})
    best = pairing.pair([file.relative for file in images], [file.relative for file in others])
    if len(best.pairs) < len(images) and any(file.origin for file in images):
        # Two lists of folders with unrelated names: the first goes with the first.
        by_origin = pairing.pair(_names_by_origin(images), _names_by_origin(others))
        if len(by_origin.pairs) > len(best.pairs):
            return by_origin
    return best


def _names_by_origin(files: Sequence[Listed]) -> list[str]:
    return [f"{file.origin}/{file.relative.rpartition('/')[2]}" for file in files]


def partners_of(images: list[Listed], others: list[Listed], key: str, request: Request) -> dict[int, Listed]:
    return _reported(_pair(images, others), images, others, key, request)


def _report_lone(
    paired: pairing.Pairing, images: list[Listed], others: list[Listed], key: str, request: Request
) -> None:
    if paired.lone_left:
        paths = sorted(images[position].path for position in paired.lone_left)
        message = f"{counted(len(paths), 'file')} of data.images with no partner in {key}"
        fix = "add what is missing"
        if key == "data.targets" and request.rasters and request.rasters.takes_annotations:
            fix += "; if they show nothing but background, set data.unannotated=background"
        request.leave_out("pair-missing", message, fix, paths)
    if paired.lone_right:
        paths = sorted(others[position].path for position in paired.lone_right)
        message = f"{counted(len(paths), 'file')} of {key} with no image"
        request.leave_out("pair-missing", message, "add what is missing", paths)


def _reported(
    paired: pairing.Pairing, images: list[Listed], others: list[Listed], key: str, request: Request
) -> dict[int, Listed]:
    if paired.ambiguous:
        groups = []
        for image_positions, other_positions in paired.ambiguous:
            image_paths = [images[position].path for position in image_positions]
            other_paths = [others[position].path for position in other_positions]
            groups.append(image_paths + other_paths)
        message = f"{counted(len(groups), 'name', 'match')} more than one file of data.images or {key}"
        fix = f"remove the extra files, or select one kind with a glob, such as {key}='FOLDER/*.png'"
        request.findings.error("pair-ambiguous", message, fix, [", ".join(group) for group in groups])
    if not paired.matched:
        message = f"no name in data.images (such as {images[0].relative}) matches one in {key} ({others[0].relative})"
        raise refusal("pairing", message, "rename the files, or list the pairs in a table for data.manifest")

    _report_lone(paired, images, others, key, request)
    for ours, theirs in paired.pairs.items():
        if len(images) > 1 and pairing.stem_of(images[ours].relative) != pairing.stem_of(others[theirs].relative):
            example = f"{images[ours].relative} with {others[theirs].relative}"
            request.findings.note("pairing", f"paired by the part of the name they share: {example}")
            break
    return {ours: others[theirs] for ours, theirs in paired.pairs.items()}
