"""`runner evaluate`: a finished run, or the average of several, on a stored split, or on other labelled data."""

import contextlib
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.config import keys
from runner.config.overrides import split
from runner.config.schema import Component, JobConfig
from runner.data.inventory import take_inventory
from runner.data.survey.samples import Surveyed, read_options
from runner.discovery.account.usage import data_locations
from runner.findings import Findings, JobError, refusal
from runner.inference.ensemble import Ensemble
from runner.plan.schema import Plan
from runner.plan.sections import at_spacing
from runner.runs import relocation
from runner.runs.folder import ASSESSMENT, EVALUATIONS, IDENTITY, PICTURES, REPORT, SCORES, RunFolder
from runner.runs.overlap import copies_among, related_to_training, same_images
from runner.support import local_files, storage, usercode
from runner.support.digests import digest
from runner.support.progress import Progress
from runner.support.text import counted
from runner.workflow.models import Runs, Work
from runner.workflow.protection import check_outputs
from runner.workflow.stored_data import as_stored, fitted_to, scoring_request, stored_config

if TYPE_CHECKING:
    from runner.engine.criterion import Criterion

_LOCATIONS = ("data.images", "data.targets", "data.root", "data.manifest", "data.files", "data.dataset")
_READING = ("data.columns", "data.rle", "data.features", "data.shape", "data.dtype", "data.target_dtype")
_ALLOWED = (
    *_LOCATIONS,
    *_READING,
    "data.kind",
    "data.channels_first",
    "data.pages",
    "data.skip_bad",
    "data.unused",
    "data.unannotated",
    "data.metadata",
    "data.encoding",
    "data.max_pixels",
    "data.label_field",
    "data.mask_band",
)


def evaluate_runs(
    folders: Sequence[RunFolder],
    overrides: Sequence[str],
    name: str | None,
    out: str | None,
    flips: bool,
    progress: Progress,
    all_hosts: bool = False,
) -> dict[str, Any]:
    """Without a split's `name`: the test split, or every sample if the overrides name other data.

    The data and the splits are those of the first run.
    """
    folder = folders[0]
    changed = [split(text)[1] for text in overrides]
    _check_may_change(changed)
    plan = folder.finished_plan()
    findings = Findings()
    config = stored_config(folder, overrides)
    if out:
        _check_out(out, folders, config)

    is_other_data = name is None and any(keys.leaf_of(key) in _LOCATIONS for key in changed)
    if is_other_data:
        _check_all_is_other(config, changed, findings)
    if not name:
        name = "test" if is_other_data or plan.splits["test"] else "val"
    request = scoring_request(config, plan, findings, is_other_data)
    samples = take_inventory(request, progress).samples
    with findings.collecting():
        all_samples = samples
        if not is_other_data:
            samples = as_stored(samples, folder, name, findings)
        for member in folders:
            if is_other_data:
                seen = same_images(samples, member) | copies_among(samples, _trained_on(member, progress))
                samples = _without_leaks(samples, member, seen, "for moved data, add --split test", findings)
            elif len(folders) > 1 and name != "train":
                seen = related_to_training(all_samples, plan.block, config.data.split, member)
                samples = _without_leaks(samples, member, seen, "score a test split that all the runs share", findings)
        plan = fitted_to(samples, plan, findings)
    findings.raise_if_refused()

    runs = Runs(folders, all_hosts, config.device)
    inputs = sum(
        plan.geometry.pieces(at_spacing(surveyed.size, surveyed.spacing, plan.geometry.spacing)) for surveyed in samples
    )
    work = Work([surveyed.sample for surveyed in samples], inputs, read_options(request.data), flips)
    place = _place(name, overrides if is_other_data else None, folders, flips)
    target = Path(out).absolute() if out else folder.path / place
    with runs.loaded(work, findings) as (predictors, group):
        from runner.inference.assessment import Assessment

        predictors[0].plan = plan
        predictor = Ensemble(predictors) if len(folders) > 1 else predictors[0]
        assessment = Assessment(predictor, work.options, group)
        assessment.add(name, samples, _criterion(plan, folder, findings), progress, config.data.split)
        if group.is_chief:
            run_names = " + ".join(member.path.name for member in folders)
            data_name = "other data" if is_other_data else name
            assessment.write(target, f"{run_names} on {data_name}", findings, {})
            if not out:
                folder.publish(place)
    return assessment.as_json() | {
        "dir": str(target),
        "runs": list(map(str, folders)),
        "findings": [finding.as_json() for finding in findings],
    }


def _place(split_name: str, other_data: Sequence[str] | None, folders: Sequence[RunFolder], flips: bool) -> str:
    """Within the run folder."""
    place = f"{EVALUATIONS}/{split_name}"
    if other_data:
        place = f"{EVALUATIONS}/data-{digest(other_data)[:8]}"
    if len(folders) > 1:
        place += f"-ensemble-{digest(sorted(map(str, folders)))[:8]}"
    if flips:
        place += "-flips"
    return place


def _criterion(plan: Plan, folder: RunFolder, findings: Findings) -> "Criterion | None":
    from runner.engine.criterion import Criterion

    try:
        return Criterion.of(_with_own_code(plan, folder, findings))
    except JobError as error:
        findings.warn("code-missing", f"the loss and your own metrics are left out: {error.findings[0].message}")
        return None


def _check_may_change(changed: Sequence[str]) -> None:
    for key in changed:
        if key not in ("data", "device") and not key.startswith((*_ALLOWED, "cache.")):
            message = f"{key} cannot change how a finished run is scored, which follows its stored plan"
            raise refusal("key-unused", message, "override only where the data lies and how it is read")


def _check_out(out: str, folders: Sequence[RunFolder], config: JobConfig) -> None:
    """An evaluation replaces only an earlier one."""
    if storage.is_remote(out):
        raise refusal("usage", f"--out {out} is not on this machine", "give a local folder, and copy it afterwards")
    outputs = [str(Path(out, name)) for name in (SCORES, REPORT, f"{PICTURES}/predictions.png")]
    check_outputs(outputs, [config, *(folder.config() for folder in folders)], folders[:1])
    with contextlib.suppress(OSError, ValueError, TypeError):
        if "evaluated" in local_files.read_json(Path(out, SCORES)):
            return
    if foreign := [name for name in ASSESSMENT if Path(out, name).exists()]:
        raise refusal("overwrite", f"--out {out} holds files that no evaluation wrote", "choose another --out", foreign)


def _with_own_code(plan: Plan, folder: RunFolder, findings: Findings) -> Plan:
    """With the user's own losses and metrics where they lie now, which become the code in use."""

    def relocated(component: Component) -> Component:
        return component.model_copy(update={"name": relocation.code_found_again(component.name, folder.path)})

    losses = [relocated(loss) for loss in plan.objective.losses]
    metrics = [relocated(metric) for metric in plan.objective.metrics]
    names = [component.name for component in (*losses, *metrics)]
    referenced = [usercode.read(name) for name in names if usercode.is_reference(name)]
    with_sources = [code for code in referenced if code.sources]
    usercode.use(with_sources)

    recorded = str(folder.read_if_sound(IDENTITY))
    if edited := [code.reference for code in with_sources if code.fingerprint not in recorded]:
        findings.warn("code-changed", "your own loss or metrics changed after training", files=edited)
    return plan.replace(objective=plan.objective.replace(losses=tuple(losses), metrics=tuple(metrics)))


def _check_all_is_other(config: JobConfig, changed: list[str], findings: Findings) -> None:
    """Files pair by name, and names such as 1.png repeat from one data set to the next."""
    given = set(map(keys.leaf_of, changed))
    for key in _LOCATIONS:
        if key in given or not operator.attrgetter(key)(config):
            continue
        message = f"{key} is still that of the training data"
        fix = f"set {key} too, even if it is the same"
        if key == "data.targets" and "data.images" in given:
            findings.error("pairing", message, fix)
        else:
            findings.warn("pairing", message, fix)


def _trained_on(run: RunFolder, progress: Progress) -> list[Surveyed]:
    """Its training samples, if they still lie on this machine. A bucket is not fetched for this."""
    config = stored_config(run)
    plan = run.finished_plan()
    locations = [*data_locations(config.data), *config.data.manifest]
    if not config.data.split.leak_search or not locations or any(map(storage.is_remote, locations)):
        return []
    try:
        samples = take_inventory(scoring_request(config, plan, Findings()), progress).samples
    except JobError:
        return []
    digests = set(run.split("train").values())
    return [sample for sample in samples if sample.image_digest in digests]


def _without_leaks(
    samples: list[Surveyed], folder: RunFolder, seen: set[str], fix: str, findings: Findings
) -> list[Surveyed]:
    """Scores on what a run was trained on would be too good."""
    unseen = [sample for sample in samples if sample.id not in seen]
    if names := [sample.name for sample in samples if sample.id in seen]:
        count = f"{len(names):,} of these {counted(len(samples), 'sample')}"
        message = f"{folder} was trained on {count}, or on related pixels"
        if not unseen:
            raise refusal("split-leak", f"{message}, so none is left to score", fix, names)
        findings.warn("split-leak", f"{message}, so only the other {len(unseen):,} are scored", fix, names)
    return unseen
