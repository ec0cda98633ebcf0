"""Goes through the samples once, and gives a row for each in the order in which they deserve a look."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.data.opener import Opener, naming
from runner.data.sample import Sample
from runner.inference.ensemble import Ensemble
from runner.inference.inputs import check_fits
from runner.io.raster import BadFile, ReadOptions
from runner.plan.schema import Plan
from runner.review import seen, variety
from runner.review.features import Features
from runner.review.gallery import Gallery
from runner.review.second_opinion import SecondOpinion
from runner.support.parallel import in_threads
from runner.support.progress import Progress
from runner.tasks.critic import Critic, Judgement
from runner.tasks.writer import RowWriter

HELD_OUT = "held-out run"
PROBE = "held-out probe"
TRAINED = "trained on it"


class Case(NamedTuple):
    sample: Sample
    split: str
    judges: Ensemble
    is_held_out: bool


class Entry(NamedTuple):
    number: int  # of its pictures
    sample: str
    split: str
    judgement: Judgement
    judged_by: str
    label: str = ""  # in words, where it describes the whole image
    predicted: str = ""


@dataclass(frozen=True)
class Ranker:
    plan: Plan
    critic: Critic
    options: ReadOptions
    gallery: Gallery
    progress: Progress
    is_on_devices: bool

    def labelled(self, cases: Sequence[Case], second_opinion: SecondOpinion | None) -> list[Entry]:
        def entry_for(number: int) -> Entry:
            sample, split, judges, is_held_out = cases[number]
            judged_by = HELD_OUT if is_held_out else TRAINED
            with Opener(self.options) as opener:
                rasters = opener.open(sample)
                own = seen.read(sample, rasters, self.plan, is_labelled=True)
                opinions = [seen.predict(sample, rasters[0], judges)]
                if second_opinion:
                    opinions = second_opinion.corrected(sample, rasters[0], own.image, opinions[0], is_held_out)
                    judged_by = HELD_OUT if is_held_out else PROBE
            judged = [(self.critic.judge(own.target, opinion), opinion) for opinion in opinions]
            judgement, predicted = max(judged, key=lambda pair: pair[0].suspicion)
            judgement = judgement._replace(suspicion=statistics.fmean(each.suspicion for each, _ in judged))
            return self._entry(number, sample.id, split, judgement, judged_by, own._replace(predicted=predicted))

        entries = in_threads(entry_for, range(len(cases)), self.is_on_devices)
        return sorted(self.progress.track("review", entries, len(cases)), key=lambda entry: -entry.judgement.suspicion)

    def unlabelled(
        self, samples: Sequence[Sample], judges: Ensemble, features: Features | None
    ) -> tuple[list[Entry], list[str]]:
        """An entry's suspicion is the doubt, and its score the confidence. Also gives the files that are bad."""
        projection: dict[int, np.ndarray] = {}
        bad_files = []

        def entry_for(number: int) -> tuple[Entry, np.ndarray] | None:
            sample = samples[number]
            try:
                with Opener(self.options) as opener:
                    images, _ = opener.open(sample)
                    check_fits(sample, images, self.plan)
                    with naming(sample.images[0]):
                        own = seen.read(sample, (images, None), self.plan, is_labelled=False)
                        own = own._replace(predicted=seen.predict(sample, images, judges))
                        looks = features.mean(images, images[0].whole) if features else variety.sketch_of(own.image)
            except BadFile as error:
                bad_files.append(str(error))
                return None
            confidence = self.critic.confidence(own.predicted)
            judgement = Judgement(1 if math.isnan(confidence) else 1 - confidence, "", "", confidence)
            return self._entry(number, sample.id, "", judgement, "", own), variety.point_for(looks, projection)

        results = in_threads(entry_for, range(len(samples)), self.is_on_devices)
        done = list(filter(None, self.progress.track("review", results, len(samples))))
        if not done:
            return [], sorted(bad_files)
        entries, points = zip(*done, strict=True)
        order = variety.varied_order(np.array([entry.judgement.suspicion for entry in entries]), np.array(points))
        return [entries[position] for position in order], sorted(bad_files)

    def _entry(self, number: int, name: str, split: str, judgement: Judgement, judged_by: str, own: seen.Seen) -> Entry:
        self.gallery.add(number, judgement.suspicion, own)
        entry = Entry(number, name, split, judgement, judged_by)
        writer = self.plan.main.writer
        if not isinstance(writer, RowWriter):
            return entry
        label = "" if own.target is None else writer.caption(own.target)
        return entry._replace(label=label, predicted=writer.in_words(own.predicted))
