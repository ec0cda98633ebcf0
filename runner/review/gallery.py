"""The pictures of the samples that rank highest. They are drawn in passing, before the ranking is known."""

import heapq
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from runner.plan.schema import Plan
from runner.reporting import views
from runner.reporting.pictures import Pictured
from runner.review.seen import Seen
from runner.tasks.critic import Critic
from runner.tasks.objects.writer import ObjectWriter

FOLDER = "review-pictures"
PER_FOLDER = 1000
_ERROR_COLOUR = np.array([1, 0, 0.55], np.float32)
_ERROR_OPACITY = 0.75


def view_names(plan: Plan, is_labelled: bool) -> tuple[str, ...]:
    if not plan.dense:
        return ("image",)
    return ("image", "label", "prediction", "errors") if is_labelled else ("image", "prediction")


class Gallery:
    """Several threads may add to it."""

    def __init__(self, out: Path, most: int, plan: Plan, critic: Critic, is_labelled: bool) -> None:
        self.views = view_names(plan, is_labelled)
        self._folder = out / FOLDER
        self._most = most
        self._plan = plan
        self._critic = critic
        self._kept: list[tuple[float, int]] = []  # a heap of priorities and negated numbers
        self._lock = threading.Lock()
        self._folder.mkdir()

    @property
    def numbers(self) -> set[int]:
        return {-negated for _, negated in self._kept}

    def add(self, number: int, priority: float, seen: Seen) -> None:
        entry = priority, -number
        if not self._most or (len(self._kept) >= self._most and entry < self._kept[0]):
            return
        self._path(number, "").parent.mkdir(exist_ok=True)
        for view, colours in self._drawn(seen).items():
            Image.fromarray(views.as_bytes(colours)).save(self._path(number, view), quality=90, subsampling=0)
        with self._lock:
            heapq.heappush(self._kept, entry)
            if len(self._kept) > self._most:
                _, negated = heapq.heappop(self._kept)
                for view in self.views:
                    self._path(-negated, view).unlink()

    def _path(self, number: int, view: str) -> Path:
        """By number, so that no name of the user's becomes part of an address."""
        return self._folder / str(number // PER_FOLDER) / f"{number}-{view}.jpg"

    def _drawn(self, seen: Seen) -> dict[str, np.ndarray]:
        plan = self._plan
        writer = plan.main.writer
        image, target, predicted = seen.image, seen.target, seen.predicted
        if plan.has_volumes:
            centred_on = plan.main.evaluator.predicted(predicted) if target is None else target
            _, image, target, predicted = Pictured("", image, centred_on, predicted).as_plane(seen.spacing)
        colours = views.as_colours(image, views.limits_of(image, plan.bands), plan.bands)
        drawn = {"image": colours}
        if not plan.dense:
            return drawn

        size = colours.shape[:2]
        if isinstance(writer, ObjectWriter):
            predicted = predicted.resized(seen.size, size)
            target = target and target.resized(seen.size, size)
            drawn["prediction"] = views.painted(writer, writer.reported(predicted), colours)
        else:
            drawn["prediction"] = views.painted(writer, plan.main.evaluator.predicted(predicted), colours)
        if "label" in self.views:
            drawn["label"] = views.painted(writer, target, colours)
            grey = colours.mean(axis=-1, keepdims=True)
            errors = self._critic.errors(target, predicted, size)[..., None]
            drawn["errors"] = grey + _ERROR_OPACITY * errors * (_ERROR_COLOUR - grey)
        return drawn
