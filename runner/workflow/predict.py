"""`runner predict`: from input files to prediction files."""

import contextlib
import functools
import itertools
import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runner.data.listing import Request
from runner.data.opener import Opener, naming
from runner.data.sample import Sample
from runner.data.survey.layers import other_pixel_size, unlike_training
from runner.findings import Findings, Severity, refusal
from runner.inference.ensemble import Ensemble
from runner.inference.inputs import check_fits, list_inputs, options_for
from runner.inference.outputs import signature
from runner.inference.outputs.extras import Extras
from runner.inference.outputs.object_files import ObjectFiles
from runner.inference.outputs.polygons import outlined_classes
from runner.inference.outputs.predictions import OutputOptions, PredictionWriter, writer_for
from runner.io.raster import BadFile, ReadOptions
from runner.plan.schema import Plan
from runner.support import storage
from runner.support.cache import Cache
from runner.support.environment import default_cache_dir
from runner.support.parallel import in_threads
from runner.support.progress import Progress
from runner.support.text import counted
from runner.tasks.writer import RasterWriter
from runner.workflow.models import OnnxModel, Runs, Work
from runner.workflow.protection import check_outputs


class _Outcome(NamedTuple):
    """Of one sample."""

    result: Any = None  # for `PredictionWriter.finish`; None if it was not predicted
    bad_file: str = ""
    other_scale: str = ""
    confidence: float = math.nan


def predict_files(
    model: Runs | OnnxModel, inputs: Sequence[str], out: str, wanted: OutputOptions, flips: bool, progress: Progress
) -> tuple[int, Findings]:
    """Returns how many samples were done, and findings about the rest."""
    if os.path.isfile(out):
        raise refusal("predict-overwrite", f"--out {out} is a file", "give a folder")
    folders = model.folders
    plan = model.plan
    is_remote = storage.is_remote(out)
    _check_options(wanted, plan)
    request = Request(model.data, plan.definition, Cache(default_cache_dir()), Findings())
    options = options_for(plan, model.data)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if is_remote else out).resolve()
        samples = list_inputs(inputs, folder, plan, request)
        work = Work(samples, model_inputs(samples, plan, options) if model.device else 0, options, flips, wanted.exact)
        predictors, group = stack.enter_context(model.loaded(work, request.findings))
        ensemble = Ensemble(predictors, wanted.threshold)
        writer: PredictionWriter
        if plan.finds_objects:
            writer = ObjectFiles(ensemble, samples, folder, wanted)
        else:
            writer = writer_for(ensemble, samples, folder, wanted, model.data)
        extras = Extras(ensemble.plan, samples, folder, wanted)

        names = [path.relative_to(folder) for path in (*writer.files, *extras.files)]
        destinations = [f"{out.rstrip('/')}/{name}" for name in names]
        check_outputs(destinations, [run.config() for run in folders], folders, samples, "predict-overwrite")
        if not wanted.force:  # no host writes before all have looked
            group.gather(lambda: _check_only_predictions_are_replaced(names, out))

        def predict_share() -> tuple[list[_Outcome], Sequence[str], Sequence[str]]:
            own = samples[group.share_of(samples)]
            predict = functools.partial(_predict, plan, writer, extras, wanted, options)
            # Threads fill the devices' batches. The export takes all cores by itself.
            outcomes = in_threads(predict, own) if predictors[0].is_on_devices else map(predict, own)
            return list(progress.track("predict", outcomes, len(own))), writer.unplaced, writer.unsimplified

        outcomes, unplaced, unsimplified = map(_joined, zip(*group.gather(predict_share), strict=True))
        done = [pair for pair in zip(samples, outcomes, strict=True) if pair[1].result is not None]
        if group.is_chief:
            writer.finish([(sample, outcome.result) for sample, outcome in done])
            extras.finish([(sample, outcome.confidence) for sample, outcome in done])
        if is_remote:
            storage.upload(folder, out)

    _report(outcomes, sorted(unplaced), sorted(unsimplified), plan, wanted, request.findings)
    return len(done), request.findings


def _check_options(options: OutputOptions, plan: Plan) -> None:
    has_masks = isinstance(plan.main.writer, RasterWriter) and plan.classes and not plan.has_volumes
    critic = plan.main.evaluator.critic()
    can_be_drawn = (plan.classes or not plan.dense) and not plan.has_volumes
    has_output = {
        "--rle": has_masks or not options.run_lengths,
        "--polygons": has_masks or plan.finds_objects or not options.polygons,
        "--probabilities": (plan.classes and not plan.finds_objects) or not options.probabilities,
        "--overlay": can_be_drawn or not options.overlay,
        "--confidence": (critic and critic.has_confidence) or not options.confidence,
        "--threshold": plan.main.evaluator.needs_calibration or options.threshold is None,
    }
    if lacking := [flag for flag, has in has_output.items() if not has]:
        subject = f"task={plan.task}" + (" on volumes" if plan.has_volumes else "")
        raise refusal("predict-option", f"{subject} has no such output", f"leave out {' and '.join(lacking)}")
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise refusal("predict-option", f"--threshold {options.threshold:g} is no score", "give one from 0 to 1")
    if options.polygons:
        outlined_classes(plan.main.writer, options.polygons)


def model_inputs(samples: Sequence[Sample], plan: Plan, options: ReadOptions) -> int:
    """As if all had the size of the first."""
    with contextlib.suppress(BadFile), Opener(options) as opener:
        rasters, _ = opener.open(samples[0])
        return len(samples) * plan.geometry.pieces(rasters[0].size) if rasters[0].is_volume == plan.has_volumes else 0
    return len(samples)


def _predict(
    plan: Plan, writer: PredictionWriter, extras: Extras, wanted: OutputOptions, options: ReadOptions, sample: Sample
) -> _Outcome:
    other_scale = ""
    try:
        with Opener(options) as opener:
            rasters, _ = opener.open(sample)
            check_fits(sample, rasters, plan)
            placement = rasters[0].placement
            if metres := unlike_training(placement and placement.pixel_metres, plan.bands):
                other_scale = f"{sample.name}: {metres:.3g} m"
                if not wanted.any_pixel_size:
                    return _Outcome(other_scale=other_scale)
            with naming(sample.images[0]):
                own = extras.of(sample, rasters)
                result = writer.write(sample, rasters, own.see)
                return _Outcome(result, other_scale=other_scale, confidence=own.finish())
    except BadFile as error:
        return _Outcome(bad_file=str(error), other_scale=other_scale)


def _joined(shares: Sequence[Sequence[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(shares))


def _report(
    outcomes: Sequence[_Outcome],
    unplaced: Sequence[str],
    unsimplified: Sequence[str],
    plan: Plan,
    wanted: OutputOptions,
    findings: Findings,
) -> None:
    if other_scale := [outcome.other_scale for outcome in outcomes if outcome.other_scale]:
        severity: Severity = "warning" if wanted.any_pixel_size else "error"
        findings.append(other_pixel_size(other_scale, plan.bands, severity))
    if unplaced:
        message = f"the polygons of {counted(len(unplaced), 'image')} are not in longitude and latitude"
        fix = "warp the inputs onto a map grid first, for instance with gdalwarp"
        findings.warn("polygons-unplaced", message, fix, unplaced)
    if unsimplified:
        message = f"{counted(len(unsimplified), 'image', 'have')} polygons with too many holes to be simplified"
        fix = "they are written exactly; a larger --min-area fills small holes"
        findings.warn("polygons-unsimplified", message, fix, unsimplified)
    if bad_files := [outcome.bad_file for outcome in outcomes if outcome.bad_file]:
        message = f"{counted(len(bad_files), 'file')} could not be predicted; the rest are done"
        fix = "give whole files with the bands and bit depth of the training data"
        findings.error("bad-file", message, fix, bad_files)


def _check_only_predictions_are_replaced(names: list[Path], out: str) -> None:
    with tempfile.TemporaryDirectory() as copies:
        folder = Path(copies if storage.is_remote(out) else out)
        outputs = [folder / name for name in names]
        if storage.is_remote(out):
            marks = [signature.mark_beside(path) for path in outputs if path.suffix in signature.MARKED_BESIDE]
            storage.download_some(out, folder, [*outputs, *marks])
        foreign = [path.name for path in outputs if os.path.lexists(path) and not signature.is_signed(path)]
    if foreign:
        message = f"--out {out} holds {counted(len(foreign), 'file')} that no prediction wrote, or that changed since"
        raise refusal("predict-overwrite", message, "choose another folder, or add --force to replace them", foreign)
