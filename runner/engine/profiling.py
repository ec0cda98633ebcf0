"""Records a TensorFlow profile of chosen steps."""

import contextlib
from pathlib import Path

import tensorflow as tf


class Profiler(contextlib.AbstractContextManager["Profiler"]):
    def __init__(self, steps: tuple[int, int] | None, folder: Path) -> None:
        self._steps, self._folder, self._running = steps, folder, False

    def before(self, first: int, last: int) -> None:
        """Steps `first` to `last` are about to run."""
        if self._steps is None or first > self._steps[1]:
            self.__exit__()
        elif last >= self._steps[0] and not self._running:
            tf.profiler.experimental.start(str(self._folder))
            self._running = True

    def __exit__(self, *_: object) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
