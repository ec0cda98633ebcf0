"""Whether the data shows that up, or left and right, matter."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from runner.data.labels.formats.objects import ObjectFacts
from runner.data.survey.centroids import Centroids
from runner.data.survey.samples import Surveyed
from runner.plan.recipe import Orientation

_FEWEST_SAMPLES = 8
# A trait's offset from the centre counts if chance cannot explain it, and if it is large beside its own spread.
_LEAST_T = 4.0
_LEAST_EFFECT = 0.5


def orientation_of(samples: Sequence[Surveyed]) -> Orientation:
    """Whether some colour, texture or class keeps to the top or to one side, from sample to sample."""
    if all(sample.images[0].header.pixel_metres for sample in samples):
        return Orientation()  # seen from above

    of_images = _keep_to_a_side([sample.images[0].centroids for sample in samples])
    of_targets = _keep_to_a_side([sample.target.centroids for sample in samples if sample.target])
    if samples[0].images[0].header.is_scan:  # a body has a front, and its two sides are alike unless an organ is not
        return Orientation(up_matters=True, sides_matter=bool(of_targets[1]))
    if isinstance(samples[0].target, ObjectFacts) and of_images[1]:
        of_images[:] = False  # no view is lopsided, so this is the lighting, which says nothing about the objects
    return Orientation(*(of_images | of_targets).tolist())


def _keep_to_a_side(by_sample: Sequence[Centroids]) -> np.ndarray:
    """Whether some trait does, downward and to the right."""
    by_trait = defaultdict(list)
    for centroids in by_sample:
        for trait, *centroid in centroids:
            by_trait[trait].append(centroid)

    matters = np.zeros(2, bool)
    for offsets in by_trait.values():
        if len(offsets) >= _FEWEST_SAMPLES:
            effect = np.abs(np.mean(offsets, axis=0)) / (np.std(offsets, axis=0, ddof=1) + 1e-3)
            matters |= effect >= max(_LEAST_EFFECT, _LEAST_T / len(offsets) ** 0.5)
    return matters
