"""`runner review`: which labels may be wrong, or which images to label next."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.config.validate import cache_of
from runner.data.listing import Request
from runner.data.splits.assignment import unit_numbers
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, refusal
from runner.inference.ensemble import Ensemble
from runner.inference.inputs import list_inputs, options_for
from runner.inference.outputs import signature
from runner.inference.predictor import Predictor
from runner.review import gallery, page, ranking
from runner.review.features import Features
from runner.review.ranking import Case
from runner.review.second_opinion import SecondOpinion
from runner.runs.folder import RunFolder
from runner.runs.overlap import related_to_training
from runner.support import local_files, storage
from runner.support.progress import Progress
from runner.support.text import counted
from runner.workflow.models import Runs, Work
from runner.workflow.predict import model_inputs
from runner.workflow.protection import check_outputs
from runner.workflow.stored_data import stored_splits


class Reviewed(NamedTuple):
    samples: int
    suspected: dict[str, int]  # how many samples, by what is suspected
    findings: Findings


def review_runs(
    folders: Sequence[RunFolder], unlabelled: Sequence[str], out: str, pictures: int, force: bool, progress: Progress
) -> Reviewed:
    """The samples are those of the first run, or `unlabelled` as `predict` takes its inputs."""
    runs = Runs(folders)
    plan = runs.plan
    config = folders[0].config()
    if plan.main.evaluator.critic() is None:
        raise refusal("predict-option", f"task={plan.task} has no review", "give its evaluator a critic")
    findings = Findings()
    cache = cache_of(config)
    options = options_for(plan, config.data)
    folder = Path(out).absolute()
    _check_out(out, folders, force)

    splits: dict[str, list[Surveyed]] = {}
    if unlabelled:
        samples = list_inputs(unlabelled, folder, plan, Request(config.data, plan.definition, cache, findings))
    else:
        plan, splits = stored_splits(folders[0], findings, progress)
        samples = [surveyed.sample for surveyed in itertools.chain(*splits.values())]

    work = Work(samples, model_inputs(samples, plan, options), options, cache=cache)
    folder.mkdir(parents=True, exist_ok=True)
    with runs.loaded(work, findings) as (predictors, _), local_files.staging(folder) as stage:
        predictors[0].plan = plan
        everyone = Ensemble(predictors)
        plan = everyone.plan
        critic = plan.main.evaluator.critic()
        assert critic
        drawn = gallery.Gallery(stage, pictures, plan, critic, is_labelled=not unlabelled)
        ranker = ranking.Ranker(plan, critic, options, drawn, progress, predictors[0].is_on_devices)
        features = Features.of_run(folders[0], cache, predictors[0].module)

        if unlabelled:
            entries, bad_files = ranker.unlabelled(samples, everyone, features)
            _report_bad_files(bad_files, findings)
        else:
            cases = _cases(splits, folders, predictors)
            second_opinion = None
            if features and not plan.finds_objects and not all(case.is_held_out for case in cases):
                units = unit_numbers(list(itertools.chain(*splits.values())), config.data.split)
                second_opinion = SecondOpinion.fitted(features, samples, units, plan, critic, options, progress)
            entries = ranker.labelled(cases, second_opinion)
            _report_unheld(sum(entry.judged_by == ranking.TRAINED for entry in entries), findings)

        about = page.About(
            title=" + ".join(member.path.name for member in folders),
            is_labelled=not unlabelled,
            score_name="confidence" if unlabelled else critic.score_name,
            classes=() if unlabelled else plan.classes or (),
            confusion_names=() if unlabelled else critic.confusion_names,
            legend=plan.main.writer.legend() if plan.dense else {},
            views=drawn.views,
        )
        page.write_rows(stage / page.TABLE, entries, about)
        signature.sign_beside(stage / page.TABLE)
        page.write_page(stage / page.PAGE, entries, drawn.numbers, about)
    suspected = Counter(entry.judgement.kind for entry in entries if entry.judgement.kind)
    return Reviewed(len(entries), dict(suspected.most_common()), findings)


def _check_out(out: str, folders: Sequence[RunFolder], force: bool) -> None:
    if storage.is_remote(out) or os.path.isfile(out):
        raise refusal("usage", f"--out {out} is not a folder on this machine", "give one, and copy it afterwards")
    outputs = [str(Path(out, name)) for name in (page.TABLE, page.PAGE, gallery.FOLDER)]
    check_outputs(outputs, [folder.config() for folder in folders], folders)
    taken = list(filter(os.path.lexists, outputs))
    if taken and not force and not signature.is_signed(Path(out, page.TABLE)):
        message = f"--out {out} holds files that no review wrote, or a table that has been edited since"
        raise refusal("overwrite", message, "choose another folder, or add --force", taken)


def _cases(
    splits: dict[str, list[Surveyed]], folders: Sequence[RunFolder], predictors: Sequence[Predictor]
) -> list[Case]:
    """Each sample is judged by the runs that have not seen it, or by all if there is none."""
    samples = list(itertools.chain(*splits.values()))
    seen_by_run = [set(folders[0].split("train"))]
    block = folders[0].plan().block
    for folder in folders[1:]:
        seen_by_run.append(related_to_training(samples, block, folders[0].config().data.split, folder))
    ensemble_of = functools.cache(lambda runs: Ensemble([predictors[run] for run in runs or range(len(folders))]))

    cases = []
    for split, own in splits.items():
        for surveyed in own:
            runs = tuple(run for run, seen in enumerate(seen_by_run) if surveyed.id not in seen)
            cases.append(Case(surveyed.sample, split, ensemble_of(runs), is_held_out=bool(runs)))
    return cases


def _report_unheld(count: int, findings: Findings) -> None:
    if count:
        message = f"{counted(count, 'sample', 'are')} judged by a model that may have learnt their labels by heart"
        fix = "to find more, train folds with -m data.split.folds=3 'data.split.fold=range(3)', and review those"
        findings.note("review-unheld", message, fix)


def _report_bad_files(bad_files: Sequence[str], findings: Findings) -> None:
    if bad_files:
        message = f"{counted(len(bad_files), 'file')} could not be read; the rest are ranked"
        findings.error("bad-file", message, "give whole files with the bands and bit depth of training", bad_files)
