"""Says what segmentation loses of labels that keep each object apart."""

import math
from collections.abc import Sequence

from runner.config.schema import DataConfig
from runner.data.labels.formats.objects import Outlines
from runner.data.opener import Opener
from runner.data.sample import DrawnMask
from runner.data.survey.samples import Surveyed, read_options
from runner.findings import Findings
from runner.objects import COUNTED
from runner.objects.overlap import count_touching
from runner.plan.schema import Draft
from runner.support.text import counted

_MOST_SAMPLES = 200


def note_merging(plan: Draft, train: Sequence[Surveyed], data: DataConfig, findings: Findings) -> None:
    if plan.finds_objects or not isinstance(train[0].sample.target, DrawnMask):
        return
    chosen = train[:: math.ceil(len(train) / _MOST_SAMPLES)]
    total = 0
    touching = 0
    with Opener(read_options(data)) as opener:
        for surveyed in chosen:
            _, target = opener.open(surveyed.sample)
            assert target
            objects = Outlines().read(target, surveyed.sample.window or target.whole, None)
            objects = objects[objects.roles == COUNTED]
            total += len(objects)
            touching += count_touching(objects)
    if touching:
        where = f"in {counted(len(chosen), 'training sample')}"
        message = f"{where}, {touching:,} of {counted(total, 'object')} touch another of their class, and would merge"
        findings.note("init-guess", message, "to count and measure them one by one, set task=instances")
