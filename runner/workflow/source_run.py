"""`train.init_from`: starting from the weights of one of our own runs."""

from collections.abc import Callable
from typing import Any

from runner.config import kinds
from runner.config.schema import JobConfig, ModelConfig
from runner.data.inventory import Inventory
from runner.data.splits.assignment import Splits
from runner.findings import Findings, refusal
from runner.plan.schema import Draft
from runner.runs import relocation
from runner.runs.folder import RunFolder
from runner.runs.overlap import related_to_training
from runner.support.tensor import Arrays
from runner.support.text import counted
from runner.tasks import task_named


def find(config: JobConfig) -> RunFolder | None:
    if not config.train.init_from:
        return None
    folder = RunFolder.existing(config.train.init_from)
    folder.require_finished()
    return folder


def origin(source: RunFolder | None) -> dict[str, str]:
    return {"train.init_from": source.finished_result()["weights_sha256"]} if source else {}


def with_inherited_model(config: JobConfig, source: RunFolder | None) -> JobConfig:
    """Model keys that the job does not set come from the run that it starts from."""
    if source is None:
        return config
    before = source.plan()
    if before.dense != task_named(config.task).dense:
        if not before.model.encoder:
            message = f"train.init_from={source} has no encoder, and no other layer of it suits task={config.task}"
            raise refusal("init-from", message, "remove it with ~train.init_from")
        names = {"encoder", "pretrained"}
    elif config.model.kind in ("auto", before.model.kind):
        names = {name for name in ModelConfig.model_fields if kinds.applies(f"model.{name}", before.model.kind)}
        names -= {"freeze_epochs", "fine_tune", "encoder_bits", "band_sets", "drop_path", "sync_batch_norm"}
    else:
        return config
    if config.task != before.task:
        names.discard("residual")

    inherited = before.model.model_dump(include=names)
    if inherited.get("builder"):
        inherited["builder"] = relocation.code_found_again(inherited["builder"], source.path)
    if inherited.get("encoder"):
        inherited["encoder"] = relocation.found_again(inherited["encoder"], source.path)
    declared = {key: value for key, value in config.model.model_dump(exclude_unset=True).items() if value != "auto"}
    if before.model.encoder and declared.get("pretrained", before.model.pretrained) != before.model.pretrained:
        message = f"model.pretrained differs from that of train.init_from={source}, whose encoder is taken as it is"
        raise refusal("init-from", message, "remove it with ~model.pretrained")
    return config.model_copy(update={"model": ModelConfig(**inherited | declared)})


def without_leaks(
    splits: Splits, inventory: Inventory, config: JobConfig, source: RunFolder | None, findings: Findings
) -> Splits:
    """What the source was trained on cannot be scored. It joins training, unless the data itself holds it out."""
    if source is None:
        return splits
    seen = related_to_training(inventory.samples, inventory.block, config.data.split, source)
    leaked = [sample for sample in splits["val"] + splits["test"] if sample.id in seen]
    if not leaked:
        return splits

    kept = {}
    for name in ("val", "test"):
        kept[name] = [sample for sample in splits[name] if sample.id not in seen]
        if splits[name] and not kept[name]:
            message = f"train.init_from was trained on every sample of the {name} split, or on related ones"
            raise refusal("split-leak", message, f"use that run's data.split keys, or set data.split.{name}=0")
    message = f"train.init_from was trained on {counted(len(leaked), 'validation or test sample')}, which do not count"
    fix = "with that run's data.split keys, more samples may be left to score"
    findings.warn("split-leak", message, fix, [sample.name for sample in leaked])

    joining = []
    for surveyed in leaked:
        declared_split = surveyed.sample.split or inventory.listed_splits.get(surveyed.id)
        if declared_split not in ("val", "test"):
            joining.append(surveyed)
    return {"train": splits["train"] + joining, **kept}


def initializer(source: RunFolder | None, plan: Draft) -> Callable[[Any], None] | None:
    """Gives a network the source's weights. A head for other outputs starts afresh."""
    if source is None:
        return None

    def initialize(network: Any) -> None:
        from runner.models.weights import load_weights, matched, named_weights

        before = source.plan()
        fresh = named_weights(network)
        stored = source.weights()
        has_other_branches = plan.model.has_tokens and _branches(plan) != _branches(before)
        if plan.model.encoder and before.model.encoder and (has_other_branches or plan.dense != before.dense):
            stored = _with_encoder_of(stored, fresh)
        weights = matched(stored, fresh)
        if weights:
            weights = _with_fitting_input(weights, fresh, plan)
            weights = _with_fitting_head(weights, fresh, before, plan)
        if not (weights and load_weights(network, weights)):
            message = f"the model of train.init_from={source} has other layers than this job's"
            raise refusal("init-from", message, "remove this job's model keys, so that it takes that run's")

    return initialize


def _branches(plan: Draft) -> tuple[bool, int, bool]:
    return plan.model.sees_pixels, plan.model.band_sets, bool(plan.model.enlarged)


def _with_encoder_of(stored: Arrays, fresh: Arrays) -> Arrays:
    """A pyramid has fewer levels for masks than for labels. An encoder that shares no weight is another one."""
    shared = {name: values for name, values in stored.items() if name.startswith("encoder/") and name in fresh}
    if not shared:
        return stored
    return fresh | shared


def _with_fitting_input(weights: Arrays, fresh: Arrays, plan: Draft) -> Arrays:
    """Fits the first layers to this job's bands and size. `fresh` are the weights of the new network."""
    from runner.models.encoders.stem import adapt_stem

    weights = dict(weights)
    spec = plan.model.encoder_spec
    if spec:
        stem = f"encoder/{spec.stem}/kernel"
    else:
        stem = next(iter(fresh))
    if plan.model.has_tokens:  # for other bands or another size, the encoder has adapted its published weights
        for name, values in fresh.items():
            if name.startswith("encoder/") and weights[name].shape != values.shape:
                if not plan.model.pretrained:
                    message = (
                        f"train.init_from has a transformer that was trained from scratch, and {name} does not fit"
                    )
                    raise refusal("init-from", message, "keep that run's task, data.size and number of bands")
                weights[name] = values
        stem = next((name for name in fresh if "pixels" in name), stem)
    if weights[stem].ndim == fresh[stem].ndim == 4:
        weights[stem] = adapt_stem(weights[stem], fresh[stem].shape[2])
    return weights


def _with_fitting_head(weights: Arrays, fresh: Arrays, before: Draft, plan: Draft) -> Arrays:
    last_layer = next(reversed(fresh)).rpartition("/")[0]
    heads = {"decoder/head", "decoder/head_of_tokens"} if plan.model.dilations else {last_layer}
    head = [name for name in fresh if name.rpartition("/")[0] in heads]
    has_other_outputs = before.task != plan.task or before.targets.output_names != plan.targets.output_names
    if has_other_outputs or any(weights[name].shape != fresh[name].shape for name in head):
        return weights | {name: fresh[name] for name in head}
    return weights
