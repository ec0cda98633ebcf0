"""The classes whose probability reaches their threshold."""

from dataclasses import dataclass

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.chances import sigmoid
from runner.tasks.multi_label.scores import UNKNOWN
from runner.tasks.shared.colours import usual_legend
from runner.tasks.writer import RowWriter, rounded


@dataclass(frozen=True)
class LabelSetWriter(RowWriter):
    names: tuple[str, ...]
    thresholds: tuple[float, ...]

    def decode(self, activated: np.ndarray) -> np.ndarray:
        return np.asarray(np.array(self.names)[activated >= np.array(self.thresholds)])

    def constants(self) -> Arrays:
        return {"class_names": np.array(self.names), "thresholds": np.array(self.thresholds, np.float32)}

    def legend(self) -> dict[str, np.ndarray]:
        return usual_legend(self.names)

    @property
    def header(self) -> tuple[str, ...]:
        return ("classes", *self.names)

    def row(self, activated: np.ndarray) -> tuple[object, ...]:
        separator = "|" if any(";" in name for name in self.names) else ";"
        return (separator.join(self.decode(activated)), *rounded(activated))

    def caption(self, target: np.ndarray) -> str:
        names = np.array(self.names)
        unknown = [f"{name}?" for name in names[target == UNKNOWN]]
        return ", ".join([*names[target > 0.5], *unknown]) or "none"

    def caption_of_prediction(self, predicted: np.ndarray) -> str:
        return self.in_words(sigmoid(predicted.astype(np.float64)))

    def in_words(self, activated: np.ndarray) -> str:
        return ", ".join(self.decode(activated)) or "none"
