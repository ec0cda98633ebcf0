"""`runner predict`: from input files to prediction files."""

import os
import posixpath
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from runner import storage
from runner.config.schema import DataConfig
from runner.data import run_length, subdividing
from runner.data.bands import depth_of
from runner.data.images.raster import BadFile, Raster
from runner.data.listing import Request, list_files
from runner.data.opening import Opener, naming
from runner.data.sample import File, Sample
from runner.data.sources import source_for
from runner.data.sources.pairs import layers_of, partners_of
from runner.data.survey import read_options
from runner.environment import default_cache_dir
from runner.findings import Findings, JobError, refusal
from runner.inference.ensemble import Ensemble
from runner.inference.writing import ImageWriter, Style, png_can_hold, write_table
from runner.plan.types import Plan
from runner.progress import Progress
from runner.text import counted

TABLE = "predictions.csv"


@dataclass(frozen=True)
class Wanted:
    probabilities: bool = False
    run_lengths: bool = False


def predict_files(
    ensemble: Ensemble, data: DataConfig, inputs: Sequence[str], out: str, wanted: Wanted, progress: Progress
) -> tuple[int, Findings]:
    """Returns how many samples were done, and findings about the rest."""
    if storage.is_remote(out):
        with tempfile.TemporaryDirectory() as scratch:
            result = predict_files(ensemble, data, inputs, scratch, wanted, progress)
            storage.upload(Path(scratch), out)
        return result
    plan, folder, findings = ensemble.plan, Path(out).resolve(), Findings()
    if (wanted.run_lengths and plan.task != "segmentation") or (wanted.probabilities and plan.target):
        raise refusal("predict-option", f"task={plan.task} has no such output", "leave out --rle and --probabilities")
    request = Request(data, plan.task, Path(default_cache_dir()), findings)
    samples = _list_inputs(inputs, folder, plan, request)
    paths = _output_paths(samples, folder, plan) if plan.dense else {}
    _check_nothing_is_overwritten(samples, [*paths.values(), folder / TABLE], folder, request)

    rows: list[Sequence[object]] = []
    bad = []
    with Opener(read_options(data)) as opener:
        for sample in progress.track("predict", samples, len(samples)):
            try:
                rasters, _ = opener.open(sample)
                with naming(sample.images[0]):
                    _check_depth(rasters, plan)
                    if plan.dense:
                        runs = _write_image(ensemble, rasters, paths[sample.id], wanted, data)
                        rows += [(sample.id, *row) for row in runs]
                    else:
                        chances = ensemble.classify(rasters)
                        rows.append((sample.id, str(ensemble.decode(chances)), *np.round(chances.tolist(), 6).tolist()))
            except BadFile as error:
                bad.append(str(error))
    if not plan.dense or wanted.run_lengths:
        header = ("image", "class", *(("rle",) if plan.dense else plan.classes or ()))
        write_table(folder / TABLE, [header, *rows])
    if bad:
        message = f"{counted(len(bad), 'file')} could not be predicted; the rest are done"
        findings.error("bad-file", message, "give whole files with the bands and bit depth of the training data", bad)
    return len(samples) - len(bad), findings


def _list_inputs(inputs: Sequence[str], out: Path, plan: Plan, request: Request) -> list[Sample]:
    inputs = [each if storage.is_remote(each) else os.path.abspath(each) for each in inputs]
    layers = len(plan.bands.layers)
    if layers > 1 and len(inputs) != layers:
        message = (
            f"the model stacks {layers} rasters ({', '.join(layers_of(request.data))}), and got {len(inputs)} inputs"
        )
        raise refusal("predict-option", message, "give one input for each, in that order")
    first, *others = (
        list_files(each, "INPUT", request) for each in ([[i] for i in inputs] if layers > 1 else [inputs])
    )
    # Where `out` lies within an input, what is in it are earlier predictions.
    is_around = [not Path(each).resolve().is_relative_to(out) for each in inputs]
    earlier = {file for file in first if is_around[file.origin] and Path(file.path).resolve().is_relative_to(out)}
    if 0 < len(earlier) < len(first):
        request.findings.note("files-skipped", f"skipped {counted(len(earlier), 'file')} in --out")
        first = [file for file in first if file not in earlier]
    partners = [partners_of(first, files, "INPUT", request) for files in others]
    samples = [
        Sample(file.relative, (File(file.path), *(File(found[index].path) for found in partners)))
        for index, file in enumerate(first)
        if all(index in found for found in partners)
    ]
    return subdividing.by_page(samples, request) if request.data.pages == "samples" else samples


def _output_paths(samples: Sequence[Sample], out: Path, plan: Plan) -> dict[str, Path]:
    """A TIFF gives a TIFF; anything else gives a PNG if that can hold the values."""
    if plan.labels:
        fits_png = png_can_hold(plan.labels.dtype, 1)
    else:
        assert plan.target
        fits_png = png_can_hold(plan.target.decode(np.zeros(1)).dtype, plan.outputs)
    names = {}
    for sample in samples:
        page = getattr(sample.images[0], "page", None)
        stem, extension = posixpath.splitext(sample.id if page is None else sample.id.rpartition("#")[0])
        suffix = ".png" if fits_png and extension.lower() not in (".tif", ".tiff") else ".tif"
        names[sample.id] = stem + ("" if page is None else f"_page{page}") + suffix
    taken = Counter(name.casefold() for name in names.values())
    return {key: out / (name if taken[name.casefold()] == 1 else key + name[-4:]) for key, name in names.items()}


def _probabilities_path(path: Path) -> Path:
    return path.with_suffix(".probabilities.tif")


def _check_nothing_is_overwritten(samples: Sequence[Sample], outputs: list[Path], out: Path, request: Request) -> None:
    existing = [path for output in outputs for path in (output, _probabilities_path(output)) if path.exists()]
    clashes = []
    if existing:
        files = [each for sample in (*samples, *_job_samples(request)) for each in sample.rasters]
        kept = {Path(each.path).resolve() for each in files if isinstance(each, File)}
        kept |= {Path(table).resolve() for table in request.data.manifest}
        clashes = [str(path) for path in existing if path.resolve() in kept]
    if clashes or out.is_file():
        message = f"--out {out} would overwrite inputs or the run's own data"
        raise refusal("predict-overwrite", message, "choose another folder", clashes)


def _job_samples(request: Request) -> list[Sample]:
    """The samples that the run was trained and scored on, if they are image files on this machine."""
    data = request.data
    if data.files or data.dataset or any(map(storage.is_remote, (*data.targets, *data.manifest, *data.root))):
        return []
    try:
        return source_for(data.kind)(replace(request, findings=Findings()))
    except JobError:
        return []


def _check_depth(rasters: Sequence[Raster], plan: Plan) -> None:
    for raster, layer in zip(rasters, plan.bands.layers, strict=True):
        if depth_of(raster.dtype) != depth_of(layer.dtype):
            raise BadFile(
                f"it has {depth_of(raster.dtype)} values, and the model was trained on {depth_of(layer.dtype)}"
            )


def _write_image(
    ensemble: Ensemble, rasters: Sequence[Raster], path: Path, wanted: Wanted, data: DataConfig
) -> list[tuple[str, str]]:
    """Returns the run lengths of each class but the first, if they are wanted."""
    plan, labels, geo_tags = ensemble.plan, ensemble.plan.labels, rasters[0].geo_tags
    is_rgb = labels.encoding == "colour" if labels else plan.outputs == 3 and path.suffix == ".png"
    nodata, has_gaps = ensemble.nodata, any(raster.nodata is not None for raster in rasters)
    image = ImageWriter(path)
    chances = ImageWriter(_probabilities_path(path)) if wanted.probabilities else None
    ids = []
    for values, absent in ensemble.strips(rasters):
        has_gaps = has_gaps or (absent is not None and bool(absent.any()))
        image.add(ensemble.decode(values, absent))
        if absent is not None:
            values[absent] = np.nan
        if chances:
            chances.add(values)
        if wanted.run_lengths:
            ids.append(values.argmax(axis=-1).astype(np.uint16))
    image.finish(Style(geo_tags, nodata if has_gaps else None, labels.palette if labels else None, is_rgb))
    if chances:
        chances.finish(Style(geo_tags, np.nan if has_gaps else None))
    if not ids or not labels:
        return []
    mask = np.concatenate(ids)
    return [(name, run_length.encode(mask == index, data.rle)) for index, name in enumerate(labels.names) if index]
