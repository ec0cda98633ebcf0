"""Words a drafted job as a short, commented file."""

import copy
import os
import textwrap
from pathlib import Path

from runner.config import jobfile, keys, locations
from runner.support.credentials import scrub
from runner.support.storage import is_remote
from runner.support.text import counted
from runner.workflow.init.proposal import Proposal

_DATA_ORDER = ("kind", "manifest", "root", "files", "images", "targets", "classes")


def job_text(draft: Proposal, path: Path) -> str:
    """Paths are relative to `path` if the data lies near it, so that the two can move together."""
    tree = copy.deepcopy(draft.tree)
    locations.rewrite(tree, "path", lambda location: _relative(location, path.parent))
    locations.rewrite(tree, "code", lambda name: _relative(name, path.parent))
    data = tree.pop("data")
    if not data.get("files"):
        data.pop("kind", None)  # the other keys imply it

    comments = _comments(draft)
    lines = [
        f"# {_summary(draft)}",
        f"# `runner check {path.name}` shows the plan, and with `--cfg job` every key. `runner train` runs it.",
        f"task: {tree.pop('task')}",
        "data:",
    ]
    first_names = [name for name in _DATA_ORDER if name in data]
    for name in dict.fromkeys([*first_names, *data]):
        if name in comments:
            lines.append(f"  # {comments[name]}")
        lines.append(textwrap.indent(jobfile.dump({name: data[name]}).rstrip(), "  "))
    if draft.group_hint and "split" not in data:
        lines.append("  # If each folder is one scene or subject, keep it within one split:")
        lines.append(f"  # split: {{group: '{draft.group_hint}'}}")
    if tree:
        lines.append(jobfile.dump(tree).rstrip())
    return "\n".join(lines) + "\n"


def _relative(location: str, base: Path) -> str:
    if is_remote(location) or not os.path.isabs(location):
        return scrub(location)
    relative = Path(os.path.relpath(location, base)).as_posix()
    if relative.startswith("../../../") or os.path.commonpath([location, base]) == os.sep:
        return location
    return f"./{relative}" if relative.startswith("~") else relative


def _summary(draft: Proposal) -> str:
    plan = draft.job.plan
    has_own_splits = any(surveyed.sample.split for surveyed in (*draft.job.splits["val"], *draft.job.splits["test"]))
    splits = ", ".join(f"{count:,} {name}" for name, count in plan.splits.items() if count)
    samples = counted(sum(plan.splits.values()), "block" if plan.block else "sample")
    origin = ", from the data's own splits" if has_own_splits else ""
    return f"{samples} of {counted(len(plan.bands.selected), 'band')}: {splits}{origin}."


def _comments(draft: Proposal) -> dict[str, str]:
    comments = {}
    plan = draft.job.plan
    if "data.ignore" in plan.definition.own_keys and not plan.finds_objects and draft.job.config.data.classes == "auto":
        classes = keys.get(draft.tree, "data.classes") or (0, 1)
        first, second = classes[:2]
        example = f"{{name: {first!r}, other: {second!r}, …}}"
        comments["classes"] = f"To name them write {example}; `ignore: […]` leaves some out."
    if keys.get(draft.tree, "data.split.group"):
        comments["split"] = "Samples with the same match stay in one split, as neighbours would flatter the scores."
    return comments
