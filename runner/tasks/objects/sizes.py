"""How large the objects of a data set are. The input's scale follows from that."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from runner.data.survey.samples import Surveyed
from runner.support.frozen import Frozen
from runner.tasks.objects.checks import facts_of

_FEWEST_OF_A_CLASS = 10  # a rarer one has no say in the scale
_LEAST_SPREAD = 0.1  # of the logarithms of the images' sides


class ObjectSizes(Frozen):
    """In the files' pixels. A side is the square root of a box's area."""

    typical: float
    small: float  # the lower quartile of the class with the smallest
    large: float  # the longer side of the largest tenth, in the class with the largest
    follow_image: bool  # they grow with their image, as in photos from different cameras
    most: int  # in one sample


def sizes_of(samples: Sequence[Surveyed], labels: Collection[str]) -> ObjectSizes:
    by_class = defaultdict(list)
    for surveyed in samples:
        facts = facts_of(surveyed)
        for name, sides in zip(facts.names, np.reshape(facts.sides, (-1, 2)).tolist(), strict=True):
            if name in labels:
                by_class[name].append((*sides, max(surveyed.size)))

    groups = [np.array(rows).clip(min=1) for rows in by_class.values()]
    every = np.concatenate(groups)
    groups = [group for group in groups if len(group) >= _FEWEST_OF_A_CLASS] or [every]
    of_objects = np.log(_sides(every))
    of_images = np.log(every[:, 2])
    return ObjectSizes(
        typical=float(np.median(_sides(every))),
        small=min(float(np.quantile(_sides(group), 0.25)) for group in groups),
        large=max(float(np.quantile(group[:, :2].max(axis=1), 0.9)) for group in groups),
        follow_image=bool(of_images.std() > _LEAST_SPREAD and (of_objects - of_images).std() < of_objects.std()),
        most=max(len(facts_of(surveyed).names) for surveyed in samples),
    )


def _sides(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(rows[:, 0] * rows[:, 1]))
