"""The area under the ROC curve: how often a sample with a class is ranked above one without."""

import numpy as np


class Auc:
    """Each class against the rest, and the plain mean of those. Ties count half."""

    def __init__(self, actual: np.ndarray, chances: np.ndarray) -> None:
        """Both are samples × classes. A probability of NaN leaves the sample out for that class."""
        is_known = ~np.isnan(chances)
        self._present = (actual & is_known).T
        self._absent = (~actual & is_known).T
        self._ranks = [np.unique(column, return_inverse=True)[1] for column in chances.T]

    def metrics(self, times: np.ndarray) -> dict[str, float]:
        """With each sample counted so many times. A class that all or none have is left out."""
        areas = []
        for ranks, present, absent in zip(self._ranks, self._present, self._absent, strict=True):
            with_class = np.bincount(ranks, times * present)
            without = np.bincount(ranks, times * absent)
            if pairs := with_class.sum() * without.sum():
                areas.append(with_class @ (np.cumsum(without) - without / 2) / pairs)
        return {"auc": float(np.mean(areas))} if areas else {}
