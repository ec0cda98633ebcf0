"""What the survey has found amiss with the labelled objects."""

from collections import Counter
from collections.abc import Sequence

from runner.data.labels.formats.objects import ObjectFacts
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, refusal
from runner.objects.overlap import SAME_OBJECT
from runner.support.text import counted

_MOST_ODD = 0.1  # of the objects; more are not slips of the hand
_MOST_PARTS = 2  # for each mask, on average
_CONVENTIONS = (
    "COCO has left, top, width and height in pixels; Pascal VOC has two corners in pixels; "
    "YOLO has the middle, width and height as shares of the sides"
)


def facts_of(surveyed: Surveyed) -> ObjectFacts:
    assert isinstance(surveyed.target, ObjectFacts)
    return surveyed.target


def check_objects(samples: Sequence[Surveyed], findings: Findings) -> None:
    counts: Counter[str] = Counter()
    for surveyed in samples:
        counts.update(facts_of(surveyed).counts)

    def files_with(kind: str) -> list[str]:
        targets = [surveyed.sample.rasters[-1] for surveyed in samples if kind in facts_of(surveyed).counts]
        return list(dict.fromkeys(target.name for target in targets))

    if kind := _wrong_convention(counts):
        problem = {
            "reversed": "end before they begin, as if their sides had been given for their far corner",
            "shares": "are no larger than a pixel, as if they were shares of the image's sides",
            "beyond": "reach beyond the right or lower edge, as if written in another way, or on larger images",
            "before": "reach beyond the left or upper edge, as if their corner had been given for their middle",
        }[kind]
        message = f"{counts[kind]:,} of {counted(counts['labelled'], 'box')} {problem}"
        raise refusal("box-convention", message, f"convert them: {_CONVENTIONS}", files_with(kind))
    if counts["parts"] > _MOST_PARTS * counts["masks"]:
        message = (
            f"{counted(counts['masks'], 'mask')} fall into {counts['parts']:,} separate parts, so they are no objects"
        )
        fix = "set data.threshold=1 to take each part as an object, though touching ones then merge"
        raise refusal("mask-objects", message, f"{fix}; or use task=segmentation", files_with("parts"))

    for kind, problem in (("empty", "no area"), ("reversed", "swapped edges"), ("outside", "no part in the image")):
        if counts[kind]:
            message = f"left out {counted(counts[kind], 'object')} with {problem}"
            findings.warn("annotation", message, "correct or remove them", files_with(kind))
    if counts["twins"]:
        message = (
            f"{counted(counts['twins'], 'object', 'have')} a box that overlaps another's by over {SAME_OBJECT:.0%} "
            "of their union, and only one of each pair can be found"
        )
        findings.warn("objects-alike", message, "if they were labelled twice, remove one", files_with("twins"))


def _wrong_convention(counts: Counter[str]) -> str | None:
    """The boxes of tiles reach beyond all four edges alike."""
    most = max(2, _MOST_ODD * counts["labelled"])
    for kind, opposite in (("shares", ""), ("reversed", ""), ("beyond", "before"), ("before", "beyond")):
        if counts[kind] > max(most, 4 * counts[opposite]):
            return kind
    return None
