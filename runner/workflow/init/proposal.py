"""Turns a guess about a data folder into a job that has passed its check."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from runner.config import jobfile, keys
from runner.config.compose import compose, load_config
from runner.config.overrides import split
from runner.config.schema import JobConfig
from runner.config.validate import cache_of
from runner.data.listing import Request
from runner.data.sample import FEWEST_GROUPS
from runner.data.splits.leaks import ties
from runner.discovery.account import account_for
from runner.discovery.job.guess import guess_source
from runner.discovery.job.name_clues import names_a_mask
from runner.discovery.split_names import split_named
from runner.findings import Finding, Findings, JobError, Reading, refusal
from runner.support import storage
from runner.support.machine import Machine, inspect_machine
from runner.support.progress import Progress
from runner.tasks import task_named
from runner.workflow.check import Checked, check_quickly
from runner.workflow.init.merging import note_merging

Ask = Callable[[Finding], Reading | None]
_READING_KEYS = ("columns", "encoding", "unused")  # of `data`; those that bear on the guess
_MOST_CLASSES_WRITTEN = 32
_NOT_A_MASK = ("mask-continuous", "mask-bands", "mask-blurred")


@dataclass(frozen=True)
class Proposal:
    tree: keys.Tree  # what the job sets, with absolute paths
    job: Checked
    findings: Findings
    group_hint: str | None  # a `data.split.group` that the user may want


def draft_job(folder: str, overrides: Sequence[str], progress: Progress, ask: Ask | None = None) -> Proposal:
    """Raises JobError, with what was seen, if the folder and the overrides do not make a job.

    A question that `ask` answers adds its keys to the overrides, and the folder is read again.
    """
    if not storage.is_remote(folder):
        folder = os.path.abspath(os.path.expanduser(folder))
        if os.path.isfile(folder) and not folder.lower().endswith(".zip"):
            raise refusal("usage", f"{folder} is a file", f"give its folder: runner init {os.path.dirname(folder)}")
    overrides = list(overrides)
    while True:
        try:
            return _draft(folder, overrides, progress)
        except JobError as error:
            answer = _answer(error.findings, ask)
            if answer is None or set(answer.overrides) <= set(overrides):
                raise
            overrides += answer.overrides


def _answer(findings: Sequence[Finding], ask: Ask | None) -> Reading | None:
    errors = [finding for finding in findings if finding.severity == "error"]
    if len(errors) != 1:
        return None
    error = errors[0]
    if not error.readings:
        return None
    if error.code == "files-describe":  # tables and lists beside the data belong to it
        return error.readings[0]
    return ask(error) if ask else None


def _draft(folder: str, overrides: Sequence[str], progress: Progress) -> Proposal:
    findings = Findings()
    with findings.refusing():
        given = _declared(compose(None, overrides))
        config = load_config({name: given[name] for name in given.keys() & {"task", "cache"}})
        reading_keys = {name: value for name, value in given.get("data", {}).items() if name in _READING_KEYS}
        data = load_config({"data": {"kind": "manifest", **reading_keys}}).data
        request = Request(data, task_named(config.task), cache_of(config), findings)
        guess = guess_source(folder, given.get("data", {}), request, has_task=_names_task(overrides))
        tree: keys.Tree = {"data": guess.keys}
        account = functools.partial(account_for, folder=folder, known=guess.leftovers)

        def check() -> Checked:
            return check_quickly(_config(tree, overrides), progress, _machine(), account=account)

        try:
            if _names_task(overrides):
                job = check()
            else:
                job = _find_task(tree, overrides, check, guess.has_masks)
        except JobError:
            guessed = " ".join(f"{key}={value}" for key, value in keys.flatten(tree).items() if value)
            if guessed:
                findings.note("init-guess", f"tried {guessed}", "add key=value after DATA_DIR to change it")
            raise

        group, is_certain = _group(job)
        if group and is_certain:
            keys.put(tree, "data.split.group", group)
            job = check()

    findings.extend(job.findings)
    note_merging(job.plan, job.splits["train"], job.config.data, findings)
    if group and not is_certain:
        message = "the samples lie in several folders, and are split without regard to them"
        findings.note("init-guess", message, f"if each is one scene or subject, set data.split.group='{group}'")
    if classes := _classes(job):
        tree["data"]["classes"] = classes
    tree = {"task": job.config.task} | _declared(compose(jobfile.escaped(tree), overrides))
    group_hint = None if is_certain else group
    return Proposal(tree, job, findings, group_hint)


def _machine() -> Machine:
    """A GPU's broken driver does not keep a job from being written."""
    return replace(inspect_machine(), gpu_fault=None)


def _names_task(overrides: Sequence[str]) -> bool:
    return any(split(override)[1] == "task" for override in overrides)


def _config(tree: keys.Tree, overrides: Sequence[str]) -> JobConfig:
    """Without the default encoder: `init` is about the data, and downloads nothing."""
    config = load_config(jobfile.escaped(tree), overrides)
    sets_model = config.model.model_fields_set - {"kind"} or config.model.kind != "auto"
    if sets_model or config.optimizer.encoder_lr != "auto":
        return config
    return config.model_copy(update={"model": config.model.model_copy(update={"encoder": None})})


def _declared(tree: keys.Tree) -> keys.Tree:
    """The part of a composed job that an empty job does not have."""
    return _beyond_defaults(tree, compose(None))


def _beyond_defaults(tree: keys.Tree, defaults: keys.Tree) -> keys.Tree:
    changed = {}
    for name, value in tree.items():
        if value == defaults.get(name):
            continue
        if isinstance(value, dict) and name in defaults:
            changed[name] = _beyond_defaults(value, defaults[name])
        else:
            changed[name] = value
    return changed


def _find_task(tree: keys.Tree, overrides: Sequence[str], check: Callable[[], Checked], has_masks: bool) -> Checked:
    """Tries the source's usual task, and then each that the targets point to. Sets it in `tree`."""
    tried: list[str] = []
    while True:
        config = _config(tree, overrides)
        tried.append(config.task)
        try:
            job = check()
        except JobError as error:
            task = _task_suggested(error.findings, config, None, has_masks)
            if task is None or task in tried:
                raise
        else:
            task = _task_suggested(job.findings, config, job, has_masks)
            if task is None or task in tried:
                break
        tree["task"] = task
    if tree.get("task") == "image_to_image":
        message = "the targets hold too many values for classes, so the task is image_to_image"
        job.findings.warn("init-guess", message, "if they are masks, set task=segmentation")
    return job


def _task_suggested(findings: Sequence[Finding], config: JobConfig, job: Checked | None, has_masks: bool) -> str | None:
    for finding in findings:
        if match := re.match(r"set task=(\w+)(;|$)", finding.fix):
            return match[1]
    data = config.data
    if any(names_a_mask(os.path.basename(path)) for path in data.targets):
        return None

    error_codes = [finding.code for finding in findings if finding.severity == "error"]
    is_refused_as_mask = not has_masks and any(code in _NOT_A_MASK for code in error_codes)
    has_many_values = job and job.plan.task == "segmentation" and len(job.plan.classes or ()) > _MOST_CLASSES_WRITTEN
    if is_refused_as_mask or (has_many_values and data.classes == "auto"):
        return "image_to_image"
    return None


def _group(job: Checked) -> tuple[str | None, bool]:
    """A pattern for the folders that the samples lie in, and whether those are evidently scenes or subjects."""
    samples = [surveyed.sample for surveyed in itertools.chain.from_iterable(job.splits.values())]
    is_settled = job.config.data.split.group or any(sample.group or sample.split == "val" for sample in samples)
    if is_settled or not job.plan.dense or job.plan.block:
        return None, False
    folders = {_first_folder(sample.id) for sample in samples}
    if "" in folders or not 3 <= len(folders) <= len(samples) / 2:
        return None, False

    # Folders that differ only in a number, such as scene1 and scene2.
    stems = {re.sub(r"\d+$", "", folder) for folder in folders}
    if len(stems) == 1 and not stems & folders:
        stem = stems.pop()
        if re.fullmatch(r"[\w -]*", stem):
            pattern = stem + r"\d+" if stem else r"(?:^|/)(\d+)/"
            return pattern, len(folders) >= FEWEST_GROUPS

    are_apart = any(sample.split for sample in samples) or ties.FOLDER.words in job.plan.reasons["splits"]
    if are_apart:
        return None, False
    return "^[^/]+", False


def _first_folder(sample_id: str) -> str:
    """The outermost that does not name a split. Empty if there is none."""
    for folder in sample_id.split("/")[:-1]:
        if not split_named(folder):
            return folder
    return ""


def _classes(job: Checked) -> list[int | str]:
    """The classes as found, so that a stray value in later data is refused and does not become one."""
    classes = job.plan.targets.as_declared()
    if job.config.data.classes == "auto" and len(classes) <= _MOST_CLASSES_WRITTEN:
        return classes
    return []
