"""`data=pairs` with polygons on the map for targets: one file for many scenes, or one for each."""

from collections.abc import Sequence

from runner.data.labels.drawn.map_polygons import MapMask, PolygonSet
from runner.data.labels.drawn.unannotated import empty_as_background, unlisted_as_background
from runner.data.listing import Listed, Request
from runner.data.sources.annotations import Drawings, parsed, report_imageless
from runner.data.survey.samples import read_options
from runner.discovery import pairing
from runner.discovery.polygon_classes import classes_and_values
from runner.discovery.split_names import split_in
from runner.findings import refusal
from runner.io.annotations.vectors import read_vectors
from runner.io.geo.placement import WGS84, crs_name
from runner.io.images import open_file
from runner.io.raster import BadFile
from runner.support.text import counted, listed


def drawings_for(images: Sequence[Listed], files: Sequence[Listed], request: Request) -> Drawings:
    layers = dict(parsed(files, read_vectors, request))
    every_layer = [layer for file_layers in layers.values() for layer in file_layers]
    if not any(len(layer.polygons) for layer in every_layer):
        message = f"{listed([file.relative for file in files])}: there is no polygon"
        raise refusal("annotation", message, "buffer points or lines first")
    if skipped := sum(layer.skipped for layer in every_layer):
        message = f"{counted(skipped, 'feature', 'are')} a point or a line, and left out"
        request.findings.warn("annotation", message, "to use them, buffer them into polygons")
    if request.rasters and request.rasters.needs_outlines and all(layer.holds_boxes for layer in every_layer):
        message = "every polygon is an upright rectangle, which is how a map holds boxes"
        request.findings.note("task-source", message, "set task=detection")

    paired = pairing.pair([image.relative for image in images], [file.relative for file in files])
    mostly_pair = 2 * len(paired.pairs) > len(files) and not paired.ambiguous
    has_one_each = mostly_pair and (len(files) > 1 or len(images) == 1)
    classes, values = classes_and_values(layers, images, has_one_each, request)

    def polygons_of(chosen_files: Sequence[Listed]) -> PolygonSet:
        chosen_layers = [layer for file in chosen_files for layer in layers[file]]
        return PolygonSet(
            [file.path for file in chosen_files], chosen_layers, [values[id(layer)] for layer in chosen_layers]
        )

    if has_one_each:
        report_imageless([files[position] for position in paired.lone_right], request)
        blank = set(unlisted_as_background([images[position] for position in paired.lone_left], len(images), request))
        sets = {ours: polygons_of([files[theirs]]) for ours, theirs in paired.pairs.items() if files[theirs] in layers}
        sets |= {position: polygons_of([]) for position in paired.lone_left if images[position] in blank}
    else:
        sets = dict.fromkeys(range(len(images)), polygons_of(list(layers)))
        _check_split_names(images, files, request)

    bare = _bare_images(images, sets, has_one_each, request)
    skipped_images = set(bare) - set(empty_as_background(bare, len(images), request))
    drawings: Drawings = {}
    for position, polygons in sets.items():
        if images[position] not in skipped_images:
            mask = MapMask(listed(polygons.files, 2), polygons, classes)
            drawings[position] = mask, images[position].split
    return drawings


def _check_split_names(images: Sequence[Listed], files: Sequence[Listed], request: Request) -> None:
    are_split = any(image.split for image in images) or request.data.split.lists is not None or request.is_scoring
    if len({split_in(file.relative) for file in files} - {None}) > 1 and not are_split:
        message = "the polygon files are named after splits, but scenes are split, and not polygons"
        fix = "to keep those splits, list the scenes in data.split.lists; to pool them, set data.split.lists=[]"
        raise refusal("split-own", message, fix)


def _bare_images(
    images: Sequence[Listed], sets: dict[int, PolygonSet], has_one_each: bool, request: Request
) -> list[Listed]:
    """Those that no polygon meets. Where that is all of them, a coordinate system is wrong."""
    bare = []
    unplaced = []
    image_systems = set()
    met: dict[PolygonSet, set[int]] = {polygons: set() for polygons in sets.values()}
    for position, polygons in sets.items():
        try:
            with open_file(images[position].path, read_options(request.data), 0) as raster:
                placement = raster.placement
                whole = raster.whole
        except BadFile:
            continue  # the survey says what is wrong with it
        image_systems.add(crs_name(placement.crs if placement else ""))
        is_projected = any(layer.crs not in ("", WGS84) for layer in polygons.layers)
        if placement is None and (is_projected or not has_one_each):
            unplaced.append(images[position].path)
        elif len(polygons.values):
            meeting = polygons.meeting(placement, whole).tolist()
            met[polygons].update(meeting)
            if not meeting:
                bare.append(images[position])

    if unplaced:
        message = f"{counted(len(unplaced), 'image', 'are')} not on the map, so the polygons cannot be laid over them"
        fix = "georeference them, or give each a GeoJSON of its name in pixels"
        raise refusal("geo-mismatch", message, fix, unplaced)

    polygon_systems = set[str]()
    for polygons in sets.values():
        polygon_systems.update(crs_name(layer.crs) for layer in polygons.layers)
    where = f"the polygons are in {listed(sorted(polygon_systems))}, and the images in {listed(sorted(image_systems))}"
    if bare and (has_one_each or len(bare) == len(sets)):
        message = f"no polygon meets {counted(len(bare), 'image')}: {where}"
        fix = "check that both name their true coordinate system"
        raise refusal("geo-mismatch", message, fix, [image.path for image in bare])

    total = sum(len(polygons.values) for polygons in met)
    if outside := total - sum(map(len, met.values())):
        verb = "meets" if outside == 1 else "meet"
        message = f"{outside:,} of {counted(total, 'polygon')} {verb} no image"
        request.findings.note("annotation", message)
    return bare
