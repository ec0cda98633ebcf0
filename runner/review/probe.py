"""A ridge regression on features, which can forget the labels of any group of rows at little cost."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from runner.inference.activations import logit
from runner.tasks.chances import sigmoid, softmax

_PENALTIES = (1e-3, 1e-2, 0.1, 0.3, 1, 3, 10)  # for each row, on standardised features
_MOST_TRIED_GROUPS = 1000  # that choose the penalty
_MOST_TRIED_ROWS = 10_000
_FEWEST_TRIED_GROUPS = 5
_ROUNDING = 1e-3
_NO_ROWS = np.zeros(0, int)


class Design:
    """Features, standardised and turned to their principal axes. On those, each penalty costs only a product."""

    def __init__(self, features: np.ndarray) -> None:
        mean = features.mean(axis=0, dtype=np.float32)
        std = features.std(axis=0, dtype=np.float32)
        std[std <= _ROUNDING * np.abs(mean)] = np.inf  # a constant would be blown up to noise
        x = (features - mean) / std
        scales, axes = np.linalg.eigh(x.T @ x)
        # Without a constant, the other rows would give away a forgotten one, as all of them add up to zero.
        self.scales = np.append(scales.clip(min=0), len(x))
        self.basis = np.pad(axes / std[:, None], ((0, 0), (0, 1)))
        self.origin = np.append(-mean @ self.basis[:, :-1], np.float32(1))
        self.rows = features @ self.basis + self.origin


class Fit(NamedTuple):
    design: Design
    weights: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Of the first features alone, if they are not all. What it gives goes through `Probe.activated`."""
        return np.asarray(self._product(features, self.design.basis[: features.shape[-1]]) + self._bias)

    def of_last(self, features: np.ndarray) -> np.ndarray:
        """What the remaining features add."""
        return self._product(features, self.design.basis[-features.shape[-1] :])

    @property
    def _bias(self) -> np.ndarray:
        return np.asarray(self.design.origin @ self.weights)

    def _product(self, features: np.ndarray, basis: np.ndarray) -> np.ndarray:
        outputs = np.linalg.multi_dot([features.reshape(-1, len(basis)), basis, self.weights])
        return np.asarray(outputs.reshape(*features.shape[:-1], -1))


class Probe:
    def __init__(self, design: Design, targets: np.ndarray, groups: np.ndarray, activation: str) -> None:
        """`targets` are probabilities, unless `activation` is linear. `groups` has a number for each row."""
        usual = targets.mean(axis=0)
        self._design = design
        self._y = targets - usual
        self._products = design.rows.T @ self._y
        self._of_group = _positions(groups)

        step = max(len(self._of_group) / _MOST_TRIED_GROUPS, len(targets) / _MOST_TRIED_ROWS)
        step = min(step, len(self._of_group) / _FEWEST_TRIED_GROUPS)
        tried = list(self._of_group.values())[:: math.ceil(step)]
        actual = self._y[np.concatenate(tried)]
        held_out = {
            penalty: np.concatenate([design.rows[rows] @ self._weights_without(rows, penalty) for rows in tried])
            for penalty in _PENALTIES
        }
        errors = {penalty: float(np.square(outputs - actual).sum()) for penalty, outputs in held_out.items()}
        self._penalty = min(_PENALTIES, key=errors.__getitem__)

        variance = max(float(np.square(actual).sum()), 1e-12)
        self.skill = max(0.0, 1 - errors[self._penalty] / variance)  # the share of it that is explained, held out
        self.activated = _calibrated(held_out[self._penalty], actual + usual, usual, activation)
        self.without = functools.lru_cache(16)(self._without)

    def _without(self, group: int) -> Fit:
        return Fit(self._design, self._weights_without(self._of_group.get(group, _NO_ROWS), self._penalty))

    def _weights_without(self, rows: np.ndarray, penalty: float) -> np.ndarray:
        """Exactly those of a fit to the other rows. Of the two ways to them, it takes the smaller system."""
        squares = self._design.scales + penalty * len(self._y)
        squares[-1] = len(self._y)  # the constant has no penalty
        x = self._design.rows[rows].astype(np.float64)
        weights = self._products / squares[:, None]
        residuals = self._y[rows] - x @ weights
        if len(rows) > len(squares):
            change = np.linalg.solve(np.diag(squares) - x.T @ x, x.T @ residuals)
        else:  # by the Woodbury identity
            pull = (x / squares).T
            change = pull @ np.linalg.solve(np.eye(len(rows)) - x @ pull, residuals)
        return np.asarray(weights - change, np.float32)


def _positions(numbers: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def _calibrated(
    outputs: np.ndarray, targets: np.ndarray, usual: np.ndarray, activation: str
) -> Callable[[np.ndarray], np.ndarray]:
    """Least squares ranks the classes well, and gives no probabilities. Two numbers make them (Platt, 1999)."""
    from scipy import optimize

    if activation == "linear":
        return lambda values: values + usual
    usual = usual.clip(1e-4, 1 - 1e-4)
    spread = outputs.std(axis=0) + 1e-6

    def chances(values: np.ndarray, slope: float, offset: float) -> np.ndarray:
        if activation == "softmax":
            return softmax(5 * slope * (values + offset * usual))
        return sigmoid(logit(usual) + slope * values / spread + offset - 1)

    def loss(numbers: np.ndarray) -> float:
        given = chances(outputs, *numbers).clip(1e-9, 1 - 1e-9)
        absent = (1 - targets) * np.log1p(-given) if activation == "sigmoid" else 0
        return -float(np.mean(targets * np.log(given) + absent))

    slope, offset = optimize.minimize(loss, [1.0, 1.0], method="Nelder-Mead", tol=1e-3).x.tolist()
    return lambda values: chances(values, slope, offset).astype(np.float32)
