"""How far a score could be from that on other data of the same kind: an expanded percentile bootstrap."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from runner.tasks.scores import Resampler, Scores

CONFIDENCE = 0.95
_Z = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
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
    count = max(units) + 1
    ends = {}
    for name, values in _drawn(metrics_of, units, max(len(units) * outputs, scores.values_per_draw)).items():
        low, high = _middle(values, count)
        if name in scores.shares_of_samples:
            least, most = _wilson(values, count)
            ends[name] = (min(low, least), max(high, most))
        elif low < high:  # draws cannot show a mistake that no sample has, so equal ends would claim certainty
            ends[name] = (low, high)
    return ends


def of_statistic(statistic: Resampler, units: Sequence[int], values_per_draw: int) -> Intervals:
    drawn = _drawn(statistic, units, values_per_draw)
    return {name: _middle(values, max(units) + 1) for name, values in drawn.items()}


def _drawn(statistic: Resampler, units: Sequence[int], values_per_draw: int) -> dict[str, list[float]]:
    """Each metric's value in each draw, for those that always have one."""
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
    return {name: values for name, values in values_by_metric.items() if np.isfinite(values).all()}


def _middle(values: Sequence[float], units: int) -> tuple[float, float]:
    tail = _tail(units)
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)


def _wilson(shares: Sequence[float], units: int) -> tuple[float, float]:
    """Wilson's interval, which also holds near 0 and 1, for as many independent samples as would vary like these."""
    share = statistics.fmean(shares)
    variance = statistics.pvariance(shares)
    samples = share * (1 - share) / variance if variance else units
    pull = _Z**2 / samples
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def _tail(units: int) -> float:
    """The share of the draws that lies beyond each end. With few units, plain percentiles are too narrow.

    Hesterberg (2015) widens them as Student's t does. Its quantile is from Fisher's expansion.
    """
    freedom = units - 1
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return statistics.NormalDist().cdf(-t * math.sqrt(units / freedom))
