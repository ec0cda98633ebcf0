"""What `predict` makes of each sample: a row of the table, or image files. `object_files.py` has objects."""

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.schema import DataConfig
from runner.data.labels.drawn import run_length
from runner.data.sample import Sample
from runner.inference.ensemble import Ensemble
from runner.inference.outputs import signature
from runner.inference.outputs.names import output_paths, polygons_path, probabilities_path
from runner.inference.outputs.polygons import Outlining, PolygonWriter, placement_for
from runner.inference.outputs.tables import write_table
from runner.inference.outputs.volume_files import VolumeWriter
from runner.inference.outputs.writers import ImageWriter, Style, png_can_hold
from runner.io.raster import Raster
from runner.tasks.writer import ImageFormat, RasterWriter, RowWriter

TABLE = "predictions.csv"
Row = Sequence[object]
See = Callable[[Any], None]  # is shown a label's values, each strip of a grid's, or all objects that were found


@dataclass(frozen=True)
class OutputOptions:
    probabilities: bool = False
    run_lengths: bool = False
    force: bool = False  # replace files that no prediction wrote
    polygons: Outlining | None = None
    any_pixel_size: bool = False
    exact: bool = False  # never in 8 bits
    threshold: float | None = None  # in place of those that were chosen on validation
    overlay: bool = False
    confidence: bool = False


class PredictionWriter(abc.ABC):
    files: list[Path]  # all that it will write
    unplaced: Sequence[str] = ()  # each input whose polygons are not where a GIS expects them, with the reason
    unsimplified: Sequence[str] = ()  # each input that has a polygon with too many holes to be simplified

    @abc.abstractmethod
    def write(self, sample: Sample, rasters: Sequence[Raster], see: See) -> Any:
        """Predicts, writes the sample's own files, and returns what `finish` needs of it. That has to pickle."""

    @abc.abstractmethod
    def finish(self, results: Sequence[tuple[Sample, Any]]) -> None:
        """Writes the files that are about all samples."""


def writer_for(
    ensemble: Ensemble, samples: Sequence[Sample], out: Path, wanted: OutputOptions, data: DataConfig
) -> PredictionWriter:
    if isinstance(ensemble.writer, RasterWriter):
        if ensemble.plan.has_volumes:
            return _Volumes(ensemble, samples, out, wanted)
        return _Images(ensemble, ensemble.writer.image_format, samples, out, wanted, data)
    assert isinstance(ensemble.writer, RowWriter)
    return _Rows(ensemble, ensemble.writer, out)


def write_rows(path: Path, header: Sequence[str], results: Iterable[tuple[Sample, Iterable[Row]]]) -> None:
    rows: list[Row] = [("image", *header)]
    for sample, of_sample in results:
        rows += [(sample.id, *row) for row in of_sample]
    write_table(path, rows)
    signature.sign_beside(path)


class _Rows(PredictionWriter):
    def __init__(self, ensemble: Ensemble, writer: RowWriter, out: Path) -> None:
        self._ensemble = ensemble
        self._writer = writer
        self.files = [out / TABLE]

    def write(self, sample: Sample, rasters: Sequence[Raster], see: See) -> Sequence[Row]:
        values = self._ensemble.whole(rasters)
        see(values)
        return [self._writer.row(values)]

    def finish(self, results: Sequence[tuple[Sample, Any]]) -> None:
        write_rows(self.files[0], self._writer.header, results)


class _Volumes(PredictionWriter):
    def __init__(self, ensemble: Ensemble, samples: Sequence[Sample], out: Path, options: OutputOptions) -> None:
        self._ensemble = ensemble
        self._with_probabilities = options.probabilities
        self._paths = output_paths(samples, out, fits_png=False, by_stem=False, are_volumes=True)
        self.files = list(self._paths.values())
        if options.probabilities:
            self.files += map(probabilities_path, self._paths.values())

    def write(self, sample: Sample, rasters: Sequence[Raster], see: See) -> Sequence[Row]:
        path = self._paths[sample.id]
        volume = VolumeWriter(path, rasters[0])
        chances = VolumeWriter(probabilities_path(path), rasters[0]) if self._with_probabilities else None
        for values, absent in self._ensemble.strips(rasters):
            see(values)
            volume.add(self._ensemble.decode(values, absent))
            if chances:
                chances.add(values)
        volume.finish()
        if chances:
            chances.finish()
        return []

    def finish(self, results: Sequence[tuple[Sample, Any]]) -> None:
        """There is no table."""


class _Images(PredictionWriter):
    def __init__(
        self,
        ensemble: Ensemble,
        image_format: ImageFormat,
        samples: Sequence[Sample],
        out: Path,
        options: OutputOptions,
        data: DataConfig,
    ) -> None:
        self._ensemble = ensemble
        self._format = image_format
        self._options = options
        self._data = data
        fits_png = png_can_hold(image_format.dtype, image_format.channels)
        self._paths = output_paths(samples, out, fits_png, by_stem=bool(options.polygons or options.probabilities))
        self._table = out / TABLE
        self.files = list(self._paths.values())
        self.unplaced: list[str] = []
        self.unsimplified: list[str] = []
        if options.run_lengths:
            self.files.append(self._table)
        if options.probabilities:
            self.files += map(probabilities_path, self._paths.values())
        if options.polygons:
            self.files += map(polygons_path, self._paths.values())

    def write(self, sample: Sample, rasters: Sequence[Raster], see: See) -> Sequence[Row]:
        """The rows are the run lengths of each class but the first, if they are wanted."""
        ensemble = self._ensemble
        image_format = self._format
        path = self._paths[sample.id]
        has_gaps = any(raster.nodata is not None for raster in rasters)
        image = ImageWriter(path)
        chances = ImageWriter(probabilities_path(path)) if self._options.probabilities else None
        ids = []
        outlines = None
        if self._options.polygons:
            outlines = PolygonWriter(polygons_path(path), rasters[0].size, ensemble.writer, self._options.polygons)

        for values, absent in ensemble.strips(rasters):
            see(values)
            unmarked_gaps = absent if image_format.nodata is None else None
            image.add(ensemble.decode(values, absent), unmarked_gaps)
            if outlines:
                outlines.add(values.argmax(axis=-1), absent)
            if absent is not None and absent.any():
                has_gaps = True
                values[absent] = np.nan
            if chances:
                chances.add(values)
            if self._options.run_lengths:
                ids.append(values.argmax(axis=-1).astype(np.uint16))

        is_rgb = image_format.is_colour or (image_format.channels == 3 and path.suffix == ".png")
        nodata = image_format.nodata if has_gaps else None
        image.finish(Style(rasters[0], nodata, image_format.palette, is_rgb))
        if chances:
            chances_nodata = np.nan if has_gaps else None
            chances.finish(Style(rasters[0], chances_nodata, band_names=ensemble.plan.targets.output_names))
        if outlines:
            self._finish_polygons(outlines, sample, rasters[0])
        if not ids:
            return []
        return self._run_lengths(np.concatenate(ids))

    def finish(self, results: Sequence[tuple[Sample, Any]]) -> None:
        if self._options.run_lengths:
            write_rows(self._table, ("class", "rle"), results)

    def _finish_polygons(self, outlines: PolygonWriter, sample: Sample, source: Raster) -> None:
        placement, reason = placement_for(source)
        if reason:
            self.unplaced.append(f"{sample.name}: {reason}")
        if outlines.finish(placement):
            self.unsimplified.append(sample.name)
        signature.sign_beside(outlines.path)

    def _run_lengths(self, mask: np.ndarray) -> Sequence[Row]:
        rows = []
        for index, name in enumerate(self._ensemble.plan.targets.output_names[1:], start=1):
            rows.append((name, run_length.encode(mask == index, self._data.rle)))
        return rows
