"""A ridge regression on features, fitted once for each fold without that fold's labels."""

from collections.abc import Callable

import numpy as np

from runner.inference.activations import logit, sigmoid, softmax

FOLDS = 5
_PENALTIES = (1e-3, 1e-2, 0.1, 0.3, 1, 3, 10)  # for each row, on standardised features
_MOST_CALIBRATED = 2_000_000  # values


class Probe:
    def __init__(self, features: np.ndarray, targets: np.ndarray, folds: np.ndarray, activation: str) -> None:
        """Each has a row for each sample or token. `targets` are probabilities, unless `activation` is linear."""
        self._mean = features.mean(axis=0, dtype=np.float32)
        self._std = features.std(axis=0, dtype=np.float32) + 1e-6
        self._usual = targets.mean(axis=0)
        x = [self._standardized(features[folds == fold]) for fold in range(FOLDS)]
        y = [targets[folds == fold] - self._usual for fold in range(FOLDS)]
        squares = [part.T @ part for part in x]
        products = [part.T @ values for part, values in zip(x, y, strict=True)]

        # With the eigenvectors at hand, each penalty costs only a product.
        by_penalty: dict[float, list[np.ndarray]] = {penalty: [] for penalty in _PENALTIES}
        for fold in range(FOLDS):
            scales, directions = np.linalg.eigh(sum(squares) - squares[fold])
            along = directions.T @ (sum(products) - products[fold])
            for penalty, weights in by_penalty.items():
                weights.append(directions @ (along / (scales[:, None] + penalty * len(features))))

        def held_out(weights: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([part @ of_fold for part, of_fold in zip(x, weights, strict=True)])

        actual = np.concatenate(y)
        self._weights = min(by_penalty.values(), key=lambda weights: np.square(held_out(weights) - actual).sum())
        unexplained = np.square(held_out(self._weights) - actual).sum() / max(np.square(actual).sum(), 1e-12)
        self.skill = max(0.0, 1 - float(unexplained))  # the share of the variance that it explains, held out
        step = 1 + actual.size // _MOST_CALIBRATED
        self._activated = self._calibrated(held_out(self._weights)[::step], actual[::step] + self._usual, activation)

    def __call__(self, features: np.ndarray, fold: int) -> np.ndarray:
        return self._activated(self._standardized(features) @ self._weights[fold])

    def _standardized(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((features.astype(np.float32) - self._mean) / self._std)

    def _calibrated(
        self, outputs: np.ndarray, targets: np.ndarray, activation: str
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Least squares ranks the classes well, and gives no probabilities. Two numbers make them (Platt, 1999)."""
        from scipy import optimize

        if activation == "linear":
            return lambda values: values + self._usual
        usual = self._usual.clip(1e-4, 1 - 1e-4)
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
