"""The slice of every batch that one worker takes."""

from typing import NamedTuple

from runner.support.tensor import Tensor


class Share(NamedTuple):
    worker: int = 0
    of: int = 1

    def take(self, batches: Tensor) -> Tensor:
        """From steps × batch."""
        size = batches.shape[1] // self.of
        return batches[:, self.worker * size : (self.worker + 1) * size]


WHOLE = Share()
