"""What `predict` makes of objects: tables, COCO's JSON, label images and GeoJSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.data.sample import Sample
from runner.grid import Size
from runner.inference.ensemble import Ensemble
from runner.inference.object_finder import find_objects, targets_and_writer
from runner.inference.outputs import signature
from runner.inference.outputs.measurements import HEADER, measurements
from runner.inference.outputs.names import output_paths, polygons_path
from runner.inference.outputs.polygons import Outlining, outlined_classes, placement_for
from runner.inference.outputs.predictions import OutputOptions, PredictionWriter, Row, See, write_rows
from runner.inference.outputs.writers import ImageWriter, Style
from runner.io.raster import BadFile, Raster
from runner.objects import Objects, Patch
from runner.objects.numbered import numbered_strips
from runner.support import local_files

OBJECTS = "objects.csv"
COUNTS = "counts.csv"
COCO = "objects.json"
_MOST_IN_A_PNG = 2**16 - 1


class _Result(NamedTuple):
    size: Size
    rows: list[Row]
    counts: list[int]  # by class
    annotations: list[dict[str, Any]]  # COCO's, without their ids


class ObjectFiles(PredictionWriter):
    def __init__(self, ensemble: Ensemble, samples: Sequence[Sample], out: Path, options: OutputOptions) -> None:
        self._ensemble = ensemble
        _, self._writer = targets_and_writer(ensemble.plan)
        self._out = out
        self._outlining = options.polygons
        self._paths = output_paths(samples, out, fits_png=True, by_stem=bool(options.polygons))
        self.unplaced: list[str] = []
        self.files = [out / name for name in (OBJECTS, COUNTS, COCO)]
        if self._writer.has_masks:
            self.files += self._paths.values()
        if options.polygons:
            self.files += map(polygons_path, self._paths.values())

    def write(self, sample: Sample, rasters: Sequence[Raster], see: See) -> _Result:
        source = rasters[0]
        found = find_objects(self._ensemble.predictors, rasters, source.whole)
        see(found)
        objects = self._writer.reported(found)
        rows = measurements(self._writer.table(objects), source)
        if self._writer.has_masks:
            _write_label_image(self._paths[sample.id], objects, source)
        if self._outlining:
            self._write_polygons(sample, objects, rows, source, self._outlining)
        counts = np.bincount(objects.classes.astype(int), minlength=len(self._writer.names))
        return _Result(source.size, rows, counts.tolist(), self._annotations(objects, source.size))

    def finish(self, results: Sequence[tuple[Sample, _Result]]) -> None:
        names = self._writer.names
        write_rows(self._out / OBJECTS, HEADER, [(sample, result.rows) for sample, result in results])
        counts = [(sample, [(sum(result.counts), *result.counts)]) for sample, result in results]
        write_rows(self._out / COUNTS, ("count", *names), counts)

        images = []
        annotations: list[dict[str, Any]] = []
        for number, (sample, result) in enumerate(results, 1):
            images.append({"id": number, "file_name": sample.id, "height": result.size[0], "width": result.size[1]})
            for annotation in result.annotations:
                annotations.append({"id": len(annotations) + 1, "image_id": number, **annotation})
        categories = [
            {"id": number, "name": name} for number, name in zip(self._writer.category_ids, names, strict=True)
        ]
        content = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        local_files.write_text(self._out / COCO, json.dumps(content))
        signature.sign_beside(self._out / COCO)

    def _annotations(self, objects: Objects, size: Size) -> list[dict[str, Any]]:
        boxes = np.concatenate([objects.boxes[:, :2], objects.sides], axis=1).round(2).tolist()
        annotations = []
        for row, (box, area, mask) in enumerate(zip(boxes, objects.areas.tolist(), objects.masks, strict=True)):
            annotation = {
                "category_id": self._writer.category_ids[objects.classes[row]],
                "score": round(float(objects.scores[row]), 6),
                "bbox": box,
                "area": round(area, 2),
                "iscrowd": 0,
            }
            annotations.append(annotation | {"segmentation": _run_lengths(mask, size)} if mask else annotation)
        return annotations

    def _write_polygons(
        self, sample: Sample, objects: Objects, rows: list[Row], source: Raster, outlining: Outlining
    ) -> None:
        import shapely

        from runner.inference.outputs.geojson import as_geojson

        placement, reason = placement_for(source)
        if reason:
            self.unplaced.append(f"{sample.name}: {reason}")
        is_wanted = np.isin(objects.classes, outlined_classes(self._writer, outlining)) if outlining.only else True
        chosen = np.flatnonzero(is_wanted & (objects.areas >= outlining.min_area)).tolist()
        outlines = np.array([_outline(objects, row) for row in chosen], object)
        if outlining.simplify:
            outlines = shapely.simplify(outlines, outlining.simplify)

        features = []
        for row, geometry in zip(chosen, as_geojson(outlines, placement), strict=True):
            properties = {name: value for name, value in zip(HEADER, rows[row], strict=True) if value != ""}
            features.append(f'{{"type": "Feature", "properties": {json.dumps(properties)}, "geometry": {geometry}}}')
        path = polygons_path(self._paths[sample.id])
        local_files.write_text(path, '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n")
        signature.sign_beside(path)


def _write_label_image(path: Path, objects: Objects, source: Raster) -> None:
    if path.suffix == ".png" and len(objects) > _MOST_IN_A_PNG:
        raise BadFile(f"it has {len(objects):,} objects, more than a PNG can number: give it as a TIFF")
    image = ImageWriter(path)
    for strip in numbered_strips(objects, source.size):
        image.add(strip)
    image.finish(Style(source))


def _outline(objects: Objects, row: int) -> Any:
    import shapely
    from rasterio import Affine, features

    mask = objects.masks[row]
    if mask is None:
        return shapely.box(*objects.boxes[row])
    shapes = features.shapes(mask.where.astype(np.uint8), mask.where, transform=Affine.translation(mask.left, mask.top))
    parts = [shapely.geometry.shape(shape) for shape, _ in shapes]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def _run_lengths(mask: Patch, size: Size) -> dict[str, Any]:
    """As COCO packs them, down the columns of the whole image."""
    from pycocotools import mask as coco

    height, width = size
    columns, rows = np.nonzero(np.diff(mask.where.T, axis=1, prepend=False, append=False))
    changes, times = np.unique((columns + mask.left) * height + rows + mask.top, return_counts=True)
    changes = changes[(times == 1) & (changes < height * width)]  # a run may go on in the next column
    counts = np.diff(changes, prepend=0, append=height * width).tolist()
    packed = coco.frPyObjects({"counts": counts, "size": [height, width]}, height, width)
    return {"size": [height, width], "counts": packed["counts"].decode()}
