"""Orders unlabelled images so that the first are in doubt, and unlike each other."""

import numpy as np

from runner.grid import nearest

_WIDTH = 128  # of the points that are compared
_MOST_PICKED = 2000
_MOST_CANDIDATES = 50_000
_SKETCH = 8  # pixels a side


def point_for(features: np.ndarray, projection: dict[int, np.ndarray]) -> np.ndarray:
    """Fewer numbers, at about the same distances from each other. `projection` is kept between calls."""
    if len(features) not in projection:
        projection[len(features)] = np.random.default_rng(0).standard_normal((len(features), _WIDTH), np.float32)
    return np.asarray(np.nan_to_num(features) @ projection[len(features)])


def sketch_of(image: np.ndarray) -> np.ndarray:
    """What stands for the features where a run has none."""
    rank = image.ndim - 1
    small = nearest(image, (4 * _SKETCH,) * rank).astype(np.float32)
    return np.asarray(small.reshape(*(_SKETCH, 4) * rank, -1).mean(axis=tuple(range(1, 2 * rank, 2))).ravel())


def varied_order(doubts: np.ndarray, points: np.ndarray) -> list[int]:
    """Each next one has the most doubt times distance from those before it. After many, the rest follow by doubt."""
    by_doubt = np.argsort(-doubts, kind="stable")
    candidates = by_doubt[:_MOST_CANDIDATES]
    own = points[candidates]
    weights = doubts[candidates] + 1e-3
    distances = np.full(len(candidates), np.inf)
    picked = [0]
    while len(picked) < min(_MOST_PICKED, len(candidates)):
        distances = np.minimum(distances, np.linalg.norm(own - own[picked[-1]], axis=1))
        distances[picked[-1]] = -1
        picked.append(int((weights * distances).argmax()))
    first = candidates[picked]
    return [*first.tolist(), *by_doubt[~np.isin(by_doubt, first)].tolist()]
