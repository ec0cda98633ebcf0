"""`runner evaluate`: a finished run on a stored split, or on other labelled data."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import storage
from runner.config import keys
from runner.config.compose import load_config
from runner.config.overrides import split
from runner.config.schema import JobConfig
from runner.config.validate import cache_dir
from runner.data.bands import channel_map, depth_of
from runner.data.facts import ImageFacts
from runner.data.inventory import take_inventory
from runner.data.listing import Request
from runner.data.survey import Surveyed, read_options
from runner.environment import import_tensorflow
from runner.findings import Findings, JobError, refusal
from runner.plan import label_classes, mask_classes
from runner.plan.mask_census import Census, masks_of
from runner.plan.types import Plan
from runner.progress import Progress
from runner.runs.folder import CONFIG, RunFolder
from runner.text import counted

_LOCATIONS = ("data.images", "data.targets", "data.root", "data.manifest", "data.files", "data.dataset")
_READING = ("data.columns", "data.rle", "data.features", "data.shape", "data.dtype", "data.target_dtype")
_ALLOWED = (
    *_LOCATIONS,
    *_READING,
    "data.kind",
    "data.channels_first",
    "data.pages",
    "data.skip_bad",
    "data.max_pixels",
)


def stored_config(folder: RunFolder, overrides: Sequence[str] = ()) -> JobConfig:
    return load_config(folder.path / CONFIG, overrides)


def evaluate(
    folder: RunFolder, overrides: Sequence[str], name: str | None, out: str | None, flips: bool, progress: Progress
) -> dict[str, Any]:
    """Without a split's `name`: the test split, or every sample if the overrides name other data."""
    changed = [split(text)[1] for text in overrides]
    for key in changed:
        if key != "data" and not key.startswith((*_ALLOWED, "cache.")):
            message = f"{key} cannot change how a finished run is scored, which follows its stored plan"
            raise refusal("key-unused", message, "override only where the data lies and how it is read")
    plan, findings, config = folder.plan(), Findings(), stored_config(folder, overrides)
    is_other_data = name is None and any(keys.leaf_of(key) in _LOCATIONS for key in changed)
    if is_other_data:
        _check_all_is_other(config, changed, findings)
    name = name or ("test" if is_other_data or plan.splits["test"] else "val")
    cutting = config.data.split.model_copy(update={"block": 0 if is_other_data else plan.block})
    data = config.data.model_copy(update={"split": cutting, "threshold": plan.labels and plan.labels.threshold})
    request = Request(data, plan.task, storage.local_cache(cache_dir(config)), findings)
    samples = take_inventory(request, progress).samples
    with findings.collecting():
        samples = (
            _warn_of_leaks(samples, folder, findings) if is_other_data else _stored(samples, folder, name, findings)
        )
        _check_fit(samples, plan)
    findings.raise_if_refused()

    import_tensorflow()
    from runner.engine.tally import objective_for
    from runner.inference.assessment import Assessment
    from runner.inference.predictor import Predictor

    assessment = Assessment(Predictor.load(folder, flips), read_options(data))
    try:
        objective = objective_for(plan)
    except JobError as error:
        objective = None
        findings.warn("code-missing", f"the loss and your own metrics are left out: {error.findings[0].message}")
    assessment.add(name, samples, objective, progress)
    place = f"evaluations/{f'data-{storage.digest(overrides)[:8]}' if is_other_data else name}{'-flips' * flips}"
    target = Path(out).absolute() if out else folder.path / place
    assessment.write(target, f"{folder.path.name} on {'other data' if is_other_data else name}", findings, {})
    if not out:
        folder.publish(place)
    return assessment.as_json() | {"dir": str(target), "findings": [finding.as_json() for finding in findings]}


def _check_all_is_other(config: JobConfig, changed: list[str], findings: Findings) -> None:
    """Files pair by name, and names such as 1.png repeat from one data set to the next."""
    given = set(map(keys.leaf_of, changed))
    for key in _LOCATIONS:
        if key not in given and operator.attrgetter(key)(config):
            report = findings.error if key == "data.targets" and "data.images" in given else findings.warn
            report("pairing", f"{key} is still that of the training data", f"set {key} too, even if it is the same")


def _stored(samples: list[Surveyed], folder: RunFolder, name: str, findings: Findings) -> list[Surveyed]:
    wanted, found = folder.split(name), {each.sample.id: each for each in samples}
    if not wanted:
        raise refusal("split-small", f"the run has no {name} split", "give other data with data.… overrides")
    if gone := [sample for sample in wanted if sample not in found]:
        message = f"the data lacks {counted(len(gone), 'sample')} of the stored {name} split"
        raise refusal("data-changed", message, "restore them, or score other data with data.… overrides", gone)
    if changed := [sample for sample, digest in wanted.items() if found[sample].image_digest != digest]:
        findings.warn("data-changed", f"{counted(len(changed), 'image')} changed after training", files=changed)
    return [found[sample] for sample in wanted]


def _warn_of_leaks(samples: list[Surveyed], folder: RunFolder, findings: Findings) -> list[Surveyed]:
    trained_on = set(folder.split("train").values())
    if seen := [each.sample.name for each in samples if each.image_digest in trained_on]:
        message = f"the model was trained on {len(seen):,} of these {counted(len(samples), 'sample')}"
        findings.warn("split-leak", message, "for moved data, add --split test", seen)
    return samples


def _check_fit(samples: list[Surveyed], plan: Plan) -> None:
    layers = plan.bands.layers + (plan.target.bands.layers if plan.target else ())

    def fits(each: Surveyed) -> bool:
        found = [facts for facts in (*each.images, each.target) if isinstance(facts, ImageFacts)]
        return len(found) == len(layers) and all(
            channel_map(facts.bands, facts.alpha, facts.photo, layer) and depth_of(facts.dtype) == depth_of(layer.dtype)
            for facts, layer in zip(found, layers, strict=True)
        )

    if odd := [each.sample.name for each in samples if not fits(each)]:
        trained = " and ".join(f"{counted(layer.channels, 'band')} of {layer.dtype}" for layer in layers)
        message = f"{counted(len(odd), 'sample', 'do')} not have the {trained} that the model was trained on"
        raise refusal("band-count", message, "give files like the training data", odd)
    if plan.labels and plan.dense:
        mask_classes.check_known(plan.labels, Census(plan.labels.encoding, masks_of(samples), {}))
    elif plan.labels:
        label_classes.check_known(plan.labels, samples)
