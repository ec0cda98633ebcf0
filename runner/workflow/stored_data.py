"""The data of a finished run, read as that run read it."""

import itertools
from collections.abc import Sequence
from typing import Any

from runner.config import jobfile
from runner.config.compose import load_config
from runner.config.schema import DataConfig, JobConfig
from runner.config.validate import cache_of
from runner.data.inventory import fingerprint, take_inventory
from runner.data.listing import Request
from runner.data.sample import SPLITS
from runner.data.survey.layers import check_like_training, check_mask_bands, other_pixel_size, unlike_training
from runner.data.survey.samples import Surveyed
from runner.findings import Findings, refusal
from runner.plan.schema import Plan
from runner.runs.folder import RunFolder
from runner.support.progress import Progress
from runner.support.text import counted


def stored_config(folder: RunFolder, overrides: Sequence[str] = ()) -> JobConfig:
    return load_config(jobfile.escaped(folder.config_tree()), overrides)


def stored_split(folder: RunFolder, name: str, progress: Progress) -> tuple[Plan, list[Surveyed], DataConfig]:
    """The samples of a finished run's split, with the plan and the settings that read them."""
    plan = folder.finished_plan()
    findings = Findings()
    request = scoring_request(stored_config(folder), plan, findings)
    samples = take_inventory(request, progress).samples
    with findings.collecting():
        samples = as_stored(samples, folder, name, findings)
        plan = fitted_to(samples, plan, findings)
    findings.raise_if_refused()
    return plan, samples, request.data


def stored_splits(folder: RunFolder, findings: Findings, progress: Progress) -> tuple[Plan, dict[str, list[Surveyed]]]:
    """All that are still there, as they are now: labels may have been mended, and samples deleted."""
    plan = folder.finished_plan()
    of_reading = Findings()
    listed = take_inventory(scoring_request(stored_config(folder), plan, of_reading), progress).samples
    findings.extend(finding for finding in of_reading if finding.severity == "error")  # the check has said the rest
    by_id = {sample.id: sample for sample in listed}
    ids = {name: list(folder.split(name)) for name in SPLITS}
    splits = {name: [by_id[sample_id] for sample_id in own if sample_id in by_id] for name, own in ids.items()}
    samples = list(itertools.chain(*splits.values()))
    if not samples:
        raise refusal("data-changed", "the data has none of the run's samples", "restore them")
    if gone := [sample_id for sample_id in itertools.chain(*ids.values()) if sample_id not in by_id]:
        findings.warn("data-changed", f"the data no longer has {counted(len(gone), 'sample')} of the run", files=gone)
    with findings.collecting():
        plan = fitted_to(samples, plan, findings)
    findings.raise_if_refused()
    return plan, splits


def scoring_request(config: JobConfig, plan: Plan, findings: Findings, is_other_data: bool = False) -> Request:
    """The run's own data is cut into its blocks again. Other data stays whole, and has none of its tables.

    The stored splits say which samples were left out, whatever `data.exclude` lists by now.
    """
    block = 0 if is_other_data else plan.block
    changes: dict[str, Any] = {"split": config.data.split.model_copy(update={"block": block}), "exclude": ()}
    if is_other_data:
        changes["metadata"] = ()
    data, known_classes = plan.targets.for_other_data(config.data.model_copy(update=changes))
    return Request(data, plan.definition, cache_of(config), findings, known_classes, is_scoring=True)


def as_stored(samples: list[Surveyed], folder: RunFolder, name: str, findings: Findings) -> list[Surveyed]:
    image_digests = folder.split(name)
    by_id = {sample.id: sample for sample in samples}
    if not image_digests:
        raise refusal("split-small", f"the run has no {name} split", "give other data with data.… overrides")
    if gone := [sample_id for sample_id in image_digests if sample_id not in by_id]:
        message = f"the data lacks {counted(len(gone), 'sample')} of the stored {name} split"
        raise refusal("data-changed", message, "restore them, or score other data with data.… overrides", gone)

    target_digests = folder.target_digests(name)
    changed = [sample_id for sample_id, digest in image_digests.items() if by_id[sample_id].image_digest != digest]
    if changed:
        findings.warn("data-changed", f"{counted(len(changed), 'image')} changed after training", files=changed)
    relabelled = [sample_id for sample_id, digest in target_digests.items() if by_id[sample_id].target_digest != digest]
    if relabelled:
        findings.warn("data-changed", f"{counted(len(relabelled), 'target')} changed after training", files=relabelled)
    if not target_digests and not changed and not _has_fingerprint(samples, folder.plan().fingerprint):
        findings.warn("data-changed", "the data is not all as it was in training, so these targets may have changed")
    return [by_id[sample_id] for sample_id in image_digests]


def _has_fingerprint(samples: list[Surveyed], expected: str) -> bool:
    """An older run may have overlooked the data's splits."""
    return expected == fingerprint(samples, with_splits=True) or expected == fingerprint(samples, with_splits=False)


def fitted_to(samples: list[Surveyed], plan: Plan, findings: Findings) -> Plan:
    """The plan that reads these samples by the run's own classes. Refuses those that the model cannot take."""
    check_like_training(samples, [sample.images for sample in samples], plan.bands)
    check_mask_bands(samples, plan.classes or ())
    sizes = {sample.name: unlike_training(sample.images[0].header.pixel_metres, plan.bands) for sample in samples}
    if other_scale := [f"{name}: {metres:.3g} m" for name, metres in sizes.items() if metres]:
        findings.append(other_pixel_size(other_scale, plan.bands, "warning"))  # the scores show what that costs
    return plan.replace(targets=plan.targets.fitted_to(samples, findings))
