"""The classes of a classification job."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from runner.config.schema import DataConfig
from runner.data.labels import Labels
from runner.data.survey import Surveyed
from runner.findings import Findings, refusal
from runner.text import counted, natural_order


def plan_label_classes(
    samples: Sequence[Surveyed], train: Sequence[Surveyed], data: DataConfig, findings: Findings
) -> Labels:
    found = sorted({each.sample.label or "" for each in samples}, key=natural_order)
    classes = _classes(data, found)
    labels = Labels(
        names=list(classes),
        encoding="text",
        texts={text: index for index, texts in enumerate(classes.values()) for text in texts},
    )
    check_known(labels, samples)
    if len({labels.texts[text] for text in found}) < 2:
        message = f"every sample has the class {found[0]}, so there is nothing to tell apart"
        raise refusal("one-class", message, "check that the data has a folder or a label for each class")
    _warn_of_twins(found, labels, findings)
    counts = Counter(labels.texts[each.sample.label or ""] for each in train)
    return labels.model_copy(update={"counts": tuple(counts[index] for index in range(len(classes)))})


def check_known(labels: Labels, samples: Sequence[Surveyed]) -> None:
    if strays := [each.sample for each in samples if each.sample.label not in labels.texts]:
        counts = Counter(sample.label for sample in strays)
        listed = ", ".join(f"{label!r} ({counted(count, 'sample')})" for label, count in counts.most_common(8))
        fix = "add them to data.classes, or set data.classes=auto"
        raise refusal("class-unknown", f"labels outside the classes: {listed}", fix, [each.name for each in strays])


def _classes(data: DataConfig, found: list[str]) -> dict[str, list[str]]:
    """Each class's name, and the labels that mean it."""
    declared = data.classes
    if isinstance(declared, dict):
        if all(isinstance(key, int) for key in declared):
            return {str(name): [str(label)] for label, name in declared.items()}
        return {str(name): list(map(str, e if isinstance(e, tuple) else (e,))) for name, e in declared.items()}
    if declared == "auto" or declared == len(found):
        return {label: [label] for label in found}
    names = [str(each) for each in (range(declared) if isinstance(declared, int) else declared)]
    if len(set(names)) < len(names):
        raise refusal("class-declaration", "data.classes names a class twice", "list each once")
    if not set(names) & set(found) and all(label.isdecimal() for label in found):
        numbers = found if len(found) == len(names) else list(map(str, range(len(names))))
        return {name: [number] for name, number in zip(names, numbers, strict=True)}
    return {name: [name] for name in names}


def _warn_of_twins(found: list[str], labels: Labels, findings: Findings) -> None:
    spellings = defaultdict(list)
    for label in found:
        spellings[re.sub(r"^0+(?=\d)|[.,]0+$|[\s_-]", "", label.casefold())].append(label)
    for twins in spellings.values():
        if len({labels.texts[label] for label in twins}) > 1:
            message = f"the labels {' and '.join(map(repr, twins))} are different classes, and look like one"
            findings.warn("class-twins", message, "spell them alike, or map both to one name in data.classes")
