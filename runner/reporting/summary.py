"""The plan as rows of name, value and reason."""

from runner.grid import size_text
from runner.plan.objective import built_in_metrics
from runner.plan.schema import Draft
from runner.support.text import counted, listed

_FIXED_REASONS = {
    "crop": "the decoder trains on parts of what the encoder saw",
    "encoder_runtime": "computes the stored tokens",
    "head": "follows the task",
    "ema": "the averaged weights are scored and exported",
    "eval_steps": "the last batch is padded and masked",
}


def _model(plan: Draft) -> str:
    model = plan.model
    if model.builder:
        return model.builder.rpartition("/")[2]
    if not model.sees_pixels:
        return "a linear head"
    residual = ", residual" if model.residual else ""
    return f"{model.kind}, {model.filters} filters, depth {model.depth}{residual}{_of_volumes(plan)}"


def _of_volumes(plan: Draft) -> str:
    if plan.model.by_slices:
        return ", on each slice with its neighbours"
    return f", strides {' '.join(map(size_text, plan.model.strides))}" if plan.model.strides else ""


def _encoder(plan: Draft) -> str:
    model = plan.model
    if not model.encoder:
        return "none" if "encoder" in plan.reasons else ""
    skipping = f", drop path {model.drop_path:g}" if model.drop_path else ""
    if not model.pretrained:
        return f"the layers of {model.encoder}{skipping}"
    name = model.encoder
    if model.rgb and model.second_rgb:
        name += f" on channels {list(model.rgb)} and {list(model.second_rgb)}"
    if model.enlarged:
        name += f" at {size_text(model.enlarged)}"
    if not model.fine_tune:
        run_once = " and run once" if model.stores_tokens else ""
        return f"{name}, frozen{run_once}"
    frozen = f" after {counted(model.freeze_epochs, 'epoch')}" if model.freeze_epochs else ""
    optimizer = plan.optimizer
    decay = f", layer decay {optimizer.layer_decay:g}" if optimizer.layer_decay != 1 else ""
    return f"{name}, fine-tuned at lr {optimizer.encoder_lr or optimizer.lr:g}{decay}{frozen}{skipping}"


def _augment(plan: Draft) -> str:
    parts = []
    for name, value in plan.augment.model_dump(exclude_defaults=True).items():
        if value is True:
            parts.append(name)
        else:
            parts.append(f"{name} {value}")
    return ", ".join(parts) or "none"


def _loss(plan: Draft) -> str:
    terms = []
    for loss in plan.objective.losses:
        if loss.weight == 1:
            terms.append(loss.label)
        else:
            terms.append(f"{loss.weight:g} × {loss.label}")
    return " + ".join(terms)


def _metrics(plan: Draft) -> str:
    declared = [metric.label for metric in plan.objective.metrics]
    return ", ".join(dict.fromkeys([*built_in_metrics(plan.definition, plan.targets), *declared]))


def _monitor(plan: Draft) -> str:
    objective = plan.objective
    if objective.patience:
        return f"{objective.monitor}, patience {objective.patience}"
    return objective.monitor


def _device(plan: Draft) -> str:
    words: list[str] = [plan.device.kind]
    if plan.device.type:
        words.append(plan.device.type)
    if plan.device.jit:
        words.append("with XLA")
    return " ".join(words)


def _placement(plan: Draft) -> str:
    """On a CPU, the host goes without saying."""
    if plan.device.kind == "cpu" and plan.device.preprocess == "host":
        return ""
    return plan.device.preprocess


def _spacing(plan: Draft) -> str:
    steps = [f"{step:.3g}" for step in plan.geometry.spacing or ()]
    return f"{size_text(steps)} mm" if steps else ""


def _stream(plan: Draft) -> str:
    if plan.stream is None:
        return ""
    content = "encoded photos" if plan.stream.keeps_encoded else "raw records"
    return f"{content}, in {plan.stream.lanes} lanes"


def plan_rows(plan: Draft) -> list[tuple[str, str, str]]:
    optimizer = plan.optimizer
    device = plan.device
    rows = {
        "task": plan.task,
        "splits": ", ".join(f"{name} {count:,}" for name, count in plan.splits.items()),
        "bands": f"{listed(plan.bands.selected)} of {plan.bands.channels}, {plan.bands.dtype}",
        "input_shape": size_text((*plan.geometry.size, plan.channels or "?")),
        "fit": plan.geometry.fit,
        "zoom": f"{plan.geometry.zoom:g}" if plan.geometry.zoom != 1 else "",
        "spacing": _spacing(plan),
        "stream": _stream(plan),
        "transforms": ", ".join(step.label for step in plan.transforms),
        "normalize": plan.normalize,
        **plan.targets.summary(),
        "augment": _augment(plan),
        "crop": size_text(plan.geometry.crop or ()),
        "preset": plan.preset,
        "encoder": _encoder(plan),
        "encoder_runtime": plan.encoder_runtime,
        "model": _model(plan),
        "head": plan.head,
        "loss": _loss(plan),
        "metrics": _metrics(plan),
        "monitor": _monitor(plan),
        "optimizer": f"{optimizer.kind}, lr {optimizer.lr:g}, {optimizer.schedule}, warm-up {optimizer.warmup}",
        "ema": optimizer.ema,
        "device": _device(plan),
        "engine": device.engine,
        "replicas": f"{plan.replicas} on {device.workers} workers" if device.workers > 1 else plan.replicas,
        "layout": plan.layout,
        "precision": plan.precision,
        "preprocess": _placement(plan),
        "attention": device.attention if plan.model.has_tokens and device.kind == "gpu" else "",
        "batch_size": f"{plan.batch_size} in {plan.accumulate} passes" if plan.accumulate > 1 else plan.batch_size,
        "drop_remainder": str(plan.drop_remainder).lower(),
        "steps_per_epoch": f"{plan.steps_per_epoch:,}",
        "eval_steps": ", ".join(f"{name} {steps:,}" for name, steps in plan.eval_steps.items()),
        "epochs": f"{plan.epochs:,}",
    }
    reasons = plan.reasons | _FIXED_REASONS
    return [(name, str(value), reasons.get(name, "")) for name, value in rows.items() if value]
