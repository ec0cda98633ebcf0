"""A predicted class, by its name and with the probability of each."""

from dataclasses import dataclass

import numpy as np

from runner.support.tensor import Arrays
from runner.tasks.shared.colours import usual_legend
from runner.tasks.writer import RowWriter, rounded


@dataclass(frozen=True)
class LabelWriter(RowWriter):
    names: tuple[str, ...]

    def decode(self, activated: np.ndarray) -> np.ndarray:
        return np.asarray(np.array(self.names)[activated.argmax(axis=-1)])

    def constants(self) -> Arrays:
        return {"class_names": np.array(self.names)}

    def legend(self) -> dict[str, np.ndarray]:
        return usual_legend(self.names)

    @property
    def header(self) -> tuple[str, ...]:
        return ("class", *self.names)

    def row(self, activated: np.ndarray) -> tuple[object, ...]:
        return (str(self.decode(activated)), *rounded(activated))

    def caption(self, target: np.ndarray) -> str:
        return self.names[int(target)]

    def caption_of_prediction(self, predicted: np.ndarray) -> str:
        return str(self.decode(predicted))

    def in_words(self, activated: np.ndarray) -> str:
        return f"{self.decode(activated)} ({activated.max():.0%})"
