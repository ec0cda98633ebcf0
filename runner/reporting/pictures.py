"""Figures, drawn without a screen."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from runner import storage
from runner.data.labels import IGNORED, Labels, unpack_colours
from runner.plan.types import Plan

MOST_CLASSES = 40
_LONGEST_SIDE = 384
_IGNORED_COLOUR = (1.0, 1.0, 1.0)


class Example(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray  # class ids with IGNORED, or values with NaN
    predicted: np.ndarray | None = None


def save(figure: Figure, path: Path) -> None:
    with storage.replacing(path) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        figure.savefig(scratch, dpi=100, format=path.suffix[1:] or "png")


def _text(name: str, most: int = 30) -> str:
    """Dollar signs would start mathematics."""
    name = name.encode(errors="replace").decode()
    return (name if len(name) <= most else "…" + name[1 - most :]).replace("$", r"\$")


def _class_colours(labels: Labels) -> np.ndarray:
    """The masks' own colours where they have any. The last row is for ignored pixels."""
    firsts = [codes[0] for codes in labels.codes]
    own = firsts if labels.encoding == "colour" else [labels.palette.get(code) for code in firsts]
    if own and None not in own:
        colours = unpack_colours(np.array(own)) / 255
    else:
        usual = matplotlib.colormaps["tab10" if len(labels.names) <= 10 else "tab20"].colors
        colours = np.array([usual[index % len(usual)] for index in range(len(labels.names))])
        colours = np.vstack([(0.15, 0.15, 0.15), colours[1:]]) if labels.codes else colours
    return np.vstack([colours, _IGNORED_COLOUR])


def _small(pixels: np.ndarray) -> np.ndarray:
    step = math.ceil(max(pixels.shape[:2]) / _LONGEST_SIDE)
    return pixels[::step, ::step]


def _viewable(pixels: np.ndarray) -> np.ndarray:
    """The first three bands, or the first as grey, stretched to the range that they use."""
    shown = _small(pixels)[..., [0, 1, 2] if pixels.shape[-1] >= 3 else [0, 0, 0]].astype(np.float32)
    present = shown[np.isfinite(shown)]
    low, high = np.percentile(present, (0.5, 99.5)) if present.size else (0, 1)
    return np.clip(np.nan_to_num((shown - low) / ((high - low) or 1)), 0, 1)


def _show(axes: Any, image: np.ndarray, title: str, **style: Any) -> Any:
    axes.set_title(title, fontsize=8)
    axes.set_axis_off()
    return axes.imshow(image, interpolation="nearest", **style)


def _show_target(axes: Any, values: np.ndarray, title: str, plan: Plan, over: np.ndarray | None = None) -> None:
    if plan.labels:
        colours = _class_colours(plan.labels)[_small(values)]
        _show(axes, colours if over is None else 0.45 * colours + 0.55 * over, title)
        return
    assert plan.target
    scaled = np.clip((_small(values) - plan.target.low) / (plan.target.high - plan.target.low), 0, 1)
    shown = np.nan_to_num(scaled[..., :3], nan=1) if plan.outputs >= 3 else scaled[..., 0]
    _show(axes, shown, title, vmin=0, vmax=1)


def _grid(figure: Any, rows: int, columns: int, **margins: float) -> np.ndarray:
    spacing = {"left": 0.02, "right": 0.98, "top": 1 - 0.12 / rows, "bottom": 0.02, "wspace": 0.06, "hspace": 0.2}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing | margins)
    for each in axes.flat:
        each.set_axis_off()
    return np.asarray(axes)


def _legend(figure: Figure, plan: Plan, examples: Sequence[Example]) -> None:
    if plan.labels and plan.dense and len(plan.labels.names) <= MOST_CLASSES:
        names = [*plan.labels.names, *["ignored"] * any((each.y == IGNORED).any() for each in examples)]
        patches = [Patch(facecolor=colour, edgecolor="grey") for colour in _class_colours(plan.labels)[: len(names)]]
        figure.legend(
            patches, [f" {_text(name, 20)}" for name in names], loc="lower center", ncols=8, fontsize=8, frameon=False
        )


def predictions(examples: Sequence[Example], plan: Plan) -> Figure:
    if not plan.dense:
        return _labelled_grid(Figure((10, 2.1 * math.ceil(len(examples) / 6))), examples, plan)
    figure = Figure((9, 3 * len(examples) + 0.4))
    for axes, each in zip(_grid(figure, len(examples), 3, bottom=0.14 / len(examples)), examples, strict=True):
        assert each.predicted is not None
        _show(axes[0], _viewable(each.x), _text(each.name, 40))
        _show_target(axes[1], each.y, "target", plan)
        _show_target(axes[2], each.predicted, "prediction", plan)
    _legend(figure, plan, examples)
    return figure


def _labelled_grid(figure: Any, examples: Sequence[Example], plan: Plan) -> Any:
    names, rows = plan.classes or (), math.ceil(len(examples) / 6)
    for axes, each in zip(_grid(figure, rows, 6, top=1 - 0.2 / rows, hspace=0.35).flat, examples, strict=False):
        second = _text(each.name, 24) if each.predicted is None else f"predicted: {_text(names[each.predicted], 14)}"
        _show(axes, _viewable(each.x), f"{_text(names[each.y], 24)}\n{second}")
    return figure


def preview(examples: Sequence[Example], plan: Plan) -> Figure:
    """Inputs as the model gets them, their targets, and the class balance."""
    rows = math.ceil(len(examples) / (3 if plan.dense else 6))
    figure = Figure((13, 2.3 * rows + 2.8 * bool(plan.labels)))
    top, bottom = figure.subfigures(2, height_ratios=(2.3 * rows, 2.8)) if plan.labels else (figure, None)
    if plan.dense:
        for (left, right), each in zip(_grid(top, rows, 6).reshape(-1, 2), examples, strict=False):
            _show(left, _viewable(each.x), _text(each.name))
            _show_target(right, each.y, "target", plan, over=_viewable(each.x))
    else:
        _labelled_grid(top, examples, plan)
    if plan.labels and bottom:
        _balance(bottom.subplots(gridspec_kw={"bottom": 0.34, "top": 0.86, "left": 0.06, "right": 0.98}), plan)
        _legend(figure, plan, examples)
    return figure


def _balance(axes: Any, plan: Plan) -> None:
    assert plan.labels
    shares = 100 * np.array(plan.labels.counts) / sum(plan.labels.counts)
    bars = axes.bar(range(len(shares)), shares, color=_class_colours(plan.labels)[:-1], edgecolor="grey")
    if len(shares) <= MOST_CLASSES:
        axes.bar_label(bars, [f"{share:.3g}%" for share in shares], fontsize=8)
        axes.set_xticks(range(len(shares)), map(_text, plan.labels.names), fontsize=8, rotation=30 * (len(shares) > 10))
    axes.set_title(f"Share of the training {'pixels' if plan.dense else 'samples'}, %", fontsize=9)
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)


def curves(history: dict[str, dict[int, float]], plan: Plan) -> Figure:
    figure = Figure((10, 3.4))
    panels = (("train/epoch_loss", "val/loss"), (plan.objective.monitor,))
    spacing = {"bottom": 0.15, "top": 0.95, "left": 0.07, "right": 0.98}
    for axes, keys in zip(figure.subplots(1, 2, gridspec_kw=spacing), panels, strict=True):
        for key in filter(history.get, keys):
            axes.plot(list(history[key]), list(history[key].values()), marker=".", label=_text(key))
            axes.legend(frameon=False)
        axes.set_xlabel("step")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def trials(rows: Sequence[tuple[int, str, float, dict[str, str]]], metric: str) -> Figure:
    """Each trial's score against its number, and against each swept key. A row is number, state, score, values."""
    panels = ["trial", *list(rows[0][3])[:7]]
    figure = Figure((3.4 * min(len(panels), 4), 3.2 * math.ceil(len(panels) / 4)), layout="tight")
    for position, key in enumerate(panels, 1):
        axes = figure.add_subplot(math.ceil(len(panels) / 4), min(len(panels), 4), position)
        texts = [values.get(key, str(number)) for number, _, _, values in rows]
        try:
            places: list[Any] = [float(text) for text in texts]
            axes.set_xscale("log" if key != "trial" and 0 < 20 * min(places) < max(places) else "linear")
        except ValueError:
            places = [_text(text, 14) for text in texts]
        for state, marker in (("finished", "o"), ("pruned", "x")):
            if points := [(place, row[2]) for place, row in zip(places, rows, strict=True) if row[1] == state]:
                axes.scatter(*zip(*points, strict=True), marker=marker, label=state)
        axes.set(xlabel=_text(key), ylabel=_text(metric) if position % 4 == 1 else "")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(fontsize=8)
    return figure


def confusion(matrix: list[list[int]], names: Sequence[str], split: str) -> Figure:
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(4 + 0.3 * len(names), 11)
    figure = Figure((side, side), layout="tight")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    labels = [_text(name, 18) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", fontsize=8)
    axes.set_yticks(range(len(names)), labels, fontsize=8)
    axes.set(xlabel="predicted", ylabel="actual", title=f"{split}: share of each actual class")
    for row, column in np.argwhere(shares >= 0.005) if len(names) <= 16 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{shares[row, column]:.0%}", ha="center", va="center", fontsize=8, color=colour)
    return figure
