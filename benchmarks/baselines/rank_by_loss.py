"""python rank_by_loss.py RUN_DIR: prints the run's training samples, from the highest loss down."""

import sys

import numpy as np

from runner.config.validate import cache_of
from runner.data.survey.samples import read_options
from runner.runs.folder import RunFolder
from runner.support.environment import import_frameworks
from runner.support.progress import Progress
from runner.workflow.stored_data import stored_split


def losses(folder):
    from runner.engine.criterion import Criterion
    from runner.inference.predictor import Predictor
    from runner.inference.scorer import score

    plan, samples, data = stored_split(folder, "train", Progress())
    predictor = Predictor.load(folder, cache=cache_of(folder.config()))
    if plan.task == "classification":  # which is far quicker in batches
        rows = score(predictor, None, samples, read_options(data), Progress()).model.scores.rows()
        return {samples[number].id: -np.log(row["label_probability"]) for number, row in rows.items()}
    criterion = Criterion.of(plan)
    scored = {sample.id: score(predictor, criterion, [sample], read_options(data), Progress()) for sample in samples}
    return {sample: own.model.metrics("train")["train/loss"] for sample, own in scored.items()}


import_frameworks()
by_sample = losses(RunFolder.existing(sys.argv[1]))
print("\n".join(sorted(by_sample, key=by_sample.get, reverse=True)))
