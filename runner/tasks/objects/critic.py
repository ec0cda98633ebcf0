"""Suspects objects of being missing, extra, misplaced or misnamed, as ObjectLab does (Tkachenko et al., 2023)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.grid import Size, Window
from runner.objects import COUNTED, Objects
from runner.objects.overlap import box_ious, overlapping_pairs, shared_areas
from runner.support.text import counted
from runner.tasks.critic import Critic, Judgement
from runner.tasks.shared.shifts import Shift

_MATCH = 0.5  # the IoU of two boxes of one object
_NEAR = 0.2
_WORTH_SAYING = 0.3
_OFTEN_SEEN = 0.5  # what one missing or misplaced object counts, as even careful labels have some
_MOST_SHIFTS = 200
_MOST_SHIFTED = 100
_PLAIN = 0.7  # few objects get a sureness above this
_NONE = -1


class _Slip(NamedTuple):
    kind: str
    labelled: int  # rows, or _NONE
    found: int
    evidence: float  # from 0 to 1


@dataclass(frozen=True)
class ObjectCritic(Critic):
    score_name = "f1"
    has_confidence = True

    names: tuple[str, ...]
    thresholds: tuple[float, ...]

    @property
    def confusion_names(self) -> Sequence[str]:
        return (*self.names, "(none)")

    def judge(self, target: Objects, predicted: Objects) -> Judgement:
        right, slips = self._compared(target, predicted)
        none = len(self.names)
        confusion = Counter((class_id, class_id) for class_id in target.classes[right].tolist())
        for slip in slips:
            labelled = none if slip.labelled == _NONE else int(target.classes[slip.labelled])
            found = none if slip.found == _NONE else int(predicted.classes[slip.found])
            confusion.update([(labelled, none), (none, found)] if slip.kind == "shifted" else [(labelled, found)])
        classes = np.unique(target.classes[target.roles == COUNTED]).tolist()
        if not slips:
            return Judgement(0, "", "", 1, classes, confusion)

        # One plain slip is suspect, and more so are many among few objects that are right.
        strongest = max(slips, key=lambda slip: slip.evidence)
        share = sum(slip.evidence for slip in slips) / (len(right) + len(slips))
        alone = strongest.evidence * (1 if strongest.kind == "another class" else _OFTEN_SEEN)
        shift = self._shift(target[target.roles == COUNTED], predicted[self._sureness(predicted) >= 0])
        suspicion = 1 - (1 - alone) * (1 - share) * (1 - shift.explained)
        unmatched = sum((slip.labelled != _NONE) + (slip.found != _NONE) for slip in slips)
        f1 = 2 * len(right) / (2 * len(right) + unmatched)
        if suspicion < _WORTH_SAYING:
            return Judgement(suspicion, "", "", f1, classes, confusion)
        if shift.explained > 1 / 3:
            return Judgement(suspicion, "shifted", str(shift), f1, classes, confusion)
        kind = strongest.kind if len(target) else "empty"
        return Judgement(suspicion, kind, self._in_words(strongest, slips, target, predicted), f1, classes, confusion)

    def _sureness(self, found: Objects) -> np.ndarray:
        """From 0 at its class's threshold up to 1. Below the threshold it goes down to -1."""
        thresholds = np.array(self.thresholds)[found.classes.astype(int)]
        room = np.where(found.scores >= thresholds, 1 - thresholds, thresholds)
        return np.asarray((found.scores - thresholds) / np.maximum(room, 1e-6))

    def _shift(self, labelled: Objects, found: Objects) -> Shift:
        """Of all labels together. Each pair of boxes that overlap proposes one."""
        boxes = labelled.boxes[:_MOST_SHIFTED]
        ours, theirs = overlapping_pairs(boxes, found.boxes)
        if not len(ours):
            return Shift((0, 0), 0)
        nearby = found.boxes[np.unique(theirs)]
        differences = (boxes[ours] - found.boxes[theirs])[:_MOST_SHIFTS]
        offsets = (differences[:, :2] + differences[:, 2:]) / 2

        def misfit(offset: np.ndarray) -> float:
            return float((1 - box_ious((boxes - np.tile(offset, 2))[:, None], nearby).max(axis=1)).sum())

        best = min(offsets, key=misfit)
        before = misfit(np.zeros(2))
        # One box can always be moved to fit, so that much says nothing.
        explained = (before - misfit(best)) / (before + 1)
        return Shift(tuple(best[::-1].round().astype(int).tolist()), max(0.0, explained))

    def _compared(self, labelled: Objects, found: Objects) -> tuple[list[int], list[_Slip]]:
        """The rows of the labelled objects that were found, and what is left over."""
        sureness = np.minimum(self._sureness(found) / _PLAIN, 1).clip(min=-1)
        ours, theirs = overlapping_pairs(labelled.boxes, found.boxes)
        ious = box_ious(labelled.boxes[ours], found.boxes[theirs])
        is_counted = labelled.roles[ours] == COUNTED
        is_covered = shared_areas(labelled.boxes[ours], found.boxes[theirs]) > found.sides[theirs].prod(axis=1) / 2
        open_labels = set(np.flatnonzero(labelled.roles == COUNTED).tolist())
        open_finds = set(np.flatnonzero(sureness >= 0).tolist())
        # What the model sees at a label, however faintly, speaks for it.
        support = np.full(len(labelled), -1.0)
        np.maximum.at(support, ours[ious >= _NEAR], sureness[theirs[ious >= _NEAR]])

        right = []
        slips = []
        for pair in np.argsort(-ious).tolist():
            own = int(ours[pair])
            other = int(theirs[pair])
            is_same_class = labelled.classes[own] == found.classes[other]
            if own not in open_labels or other not in open_finds or ious[pair] < (_NEAR if is_same_class else _MATCH):
                continue
            open_labels.remove(own)
            open_finds.remove(other)
            if not is_same_class:
                slips.append(_Slip("another class", own, other, 0.8 + 0.2 * sureness[other]))
            elif ious[pair] < _MATCH:
                slips.append(_Slip("shifted", own, other, (1 - ious[pair]) * sureness[other]))
            else:
                right.append(own)

        open_finds -= set(theirs[~is_counted & is_covered].tolist())
        slips += [_Slip("missing object", _NONE, row, sureness[row]) for row in sorted(open_finds)]
        slips += [_Slip("extra object", row, _NONE, max(0, -support[row]) / 2) for row in sorted(open_labels)]
        return right, slips

    def _in_words(self, slip: _Slip, slips: Sequence[_Slip], labelled: Objects, found: Objects) -> str:
        objects, row = (found, slip.found) if slip.labelled == _NONE else (labelled, slip.labelled)
        x, y = objects[[row]].centres[0]
        what = f"the {self.names[objects.classes[row]]} at {x:.0f}, {y:.0f}"
        if slip.kind == "another class":
            text = f"{what} looks like {self.names[found.classes[slip.found]]}"
        else:
            problems = {"shifted": "seems misplaced", "missing object": "has no label", "extra object": "is not found"}
            text = f"{what} {problems[slip.kind]}"
        others = sum(other.kind == slip.kind for other in slips) - 1
        return f"{text}, as with {counted(others, 'other')}" if others else text

    def confidence(self, predicted: Objects) -> float:
        """A half if all that is nearly or just reported lies at its threshold."""
        sureness = self._sureness(predicted)
        margins = np.where(sureness >= 0, sureness, -2 * sureness)[sureness > -0.5]
        return (1 + float(margins.mean())) / 2 if len(margins) else 1.0

    def errors(self, target: Objects, predicted: Objects, size: Size) -> np.ndarray:
        errors = np.zeros(size, np.float32)
        for slip in sorted(self._compared(target, predicted)[1], key=lambda slip: slip.evidence):
            for objects, row in ((target, slip.labelled), (predicted, slip.found)):
                if row != _NONE:
                    objects.pixels_of(row).paint(errors, Window.whole(size), 0.3 + 0.5 * slip.evidence)
        return errors
