"""How far a score could be from that on other data of the same kind: an expanded percentile bootstrap."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from runner.tasks.scores import Resampler, Scores

CONFIDENCE = 0.95
FEWEST_UNITS = 5  # with fewer, the interval would be far too narrow
_MOST_DRAWS = 1000
_FEWEST_DRAWS = 200
_MOST_VALUES_DRAWN = 50_000_000  # keeps a large split to seconds
Intervals = dict[str, tuple[float, float]]  # by metric


def intervals(scores: Scores, units: Sequence[int], outputs: int) -> Intervals:
    """`units` numbers each sample's unit from 0, and a unit's samples are drawn together."""
    metrics_of = scores.resampler()
    if metrics_of is None:
        return {}
    return of_statistic(metrics_of, units, max(len(units) * outputs, scores.values_per_draw))


def of_statistic(statistic: Resampler, units: Sequence[int], values_per_draw: int) -> Intervals:
    count = max(units) + 1
    if count < FEWEST_UNITS:
        return {}

    rng = np.random.default_rng(0)
    unit_of = np.array(units)
    values_by_metric = defaultdict(list)
    for _ in range(np.clip(_MOST_VALUES_DRAWN // values_per_draw, _FEWEST_DRAWS, _MOST_DRAWS)):
        drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        for name, value in statistic(drawn[unit_of]).items():
            values_by_metric[name].append(value)

    tail = _tail(count)
    ends = {}
    for name, values in values_by_metric.items():
        low, high = np.quantile(values, [tail, 1 - tail])
        if np.isfinite([low, high]).all():
            ends[name] = (float(low), float(high))
    return ends


def _tail(units: int) -> float:
    """The share of the draws that lies beyond each end. With few units, plain percentiles are too narrow.

    Hesterberg (2015) widens them as Student's t does. Its quantile is from Fisher's expansion.
    """
    normal = statistics.NormalDist()
    z = normal.inv_cdf((1 + CONFIDENCE) / 2)
    freedom = units - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return normal.cdf(-t * math.sqrt(units / freedom))
