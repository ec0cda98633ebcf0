"""Pictures of samples, their targets and their predictions, drawn without a screen."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from runner.data.spec import IGNORED
from runner.grid import nearest
from runner.objects import COUNTED, Objects
from runner.reporting import views
from runner.reporting.titles import as_label, sample_titles
from runner.support import local_files
from runner.tasks.objects.writer import ObjectWriter
from runner.tasks.writer import RasterWriter, RowWriter, Writer

MOST_CLASSES = 40
_LONGEST_SIDE = 384


class Pictured(NamedTuple):
    name: str
    image: np.ndarray
    target: Any  # an array with its gaps marked, or objects
    predicted: Any = None

    def as_plane(self, spacing: Sequence[float] | None = None) -> "Pictured":
        """Of a volume, the three planes through the middle of what is labelled."""
        if self.image.ndim < 4:
            return self
        centre = np.array(self.image.shape[:3]) // 2
        is_mask = self.target.shape == self.image.shape[:3]
        if is_mask and (self.target > 0).any():
            centre = _most_labelled(self.target > 0)

        def shown(values: Any) -> Any:
            return _three_planes(values, centre.tolist(), spacing or (1, 1, 1)) if np.ndim(values) >= 3 else values

        return Pictured(self.name, shown(self.image), shown(self.target), shown(self.predicted))


def _most_labelled(is_labelled: np.ndarray) -> np.ndarray:
    return np.array([is_labelled.sum(axis=others).argmax() for others in ((1, 2), (0, 2), (0, 1))])


def _three_planes(values: np.ndarray, centre: list[int], spacing: Sequence[float]) -> np.ndarray:
    """In their true proportions: a slice at the top left, the side view beside it, and the front view below."""
    extent = np.multiply(values.shape[:3], spacing)
    depth, height, width = np.maximum(1, np.round(extent * _LONGEST_SIDE / 2 / extent.max())).astype(int).tolist()
    sheet = np.zeros((height + depth, width + depth, *values.shape[3:]), values.dtype)
    if values.dtype.kind == "f":
        sheet[:] = np.nan
    sheet[:height, :width] = nearest(values[centre[0]], (height, width))
    sheet[:height, width:] = nearest(values[:, :, centre[2]].swapaxes(0, 1), (height, depth))
    sheet[height:, :width] = nearest(values[::-1, centre[1]], (depth, width))
    return sheet


class Balance(NamedTuple):
    shares: np.ndarray  # of each class in training
    unit: str


def predictions_shown(writer: Writer) -> int:
    return 12 if isinstance(writer, RowWriter) else 3


def examples_previewed(writer: Writer) -> int:
    return 18 if isinstance(writer, RowWriter) else 9


def is_drawn_like_target(image: np.ndarray, target: np.ndarray, restores: bool) -> bool:
    """An input that the target restores is drawn on the target's scale, or the two would differ in contrast."""
    return restores and image.shape[-1] in (target.shape[-1], 3)  # three bands may have been chosen to show


def save(figure: Figure, path: Path) -> None:
    with local_files.replacing(path) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        figure.savefig(scratch, dpi=100, format=path.suffix[1:] or "png")


def _small(pixels: np.ndarray) -> np.ndarray:
    step = math.ceil(max(pixels.shape[:2]) / _LONGEST_SIDE)
    return pixels[::step, ::step]


def _viewable(pixels: np.ndarray) -> np.ndarray:
    small = _small(pixels)
    return views.as_colours(small, views.limits_of(small))


def _input(example: Pictured, writer: Writer, restores: bool) -> np.ndarray:
    small = _small(example.image)
    if not isinstance(writer, RasterWriter):
        return _viewable(example.image)
    if is_drawn_like_target(example.image, example.target, restores) and writer.can_paint(small):
        painted = writer.paint(small)
        return painted if painted.ndim == 3 else np.stack([painted] * 3, axis=-1)
    return _viewable(example.image)


def _show(axes: Any, image: np.ndarray, title: str, **style: Any) -> Any:
    axes.set_title(title, fontsize=8)
    axes.set_axis_off()
    return axes.imshow(image, **{"interpolation": "nearest", **style})


def _show_target(axes: Any, painted: np.ndarray, title: str, restores: bool) -> None:
    colour_map = "gray" if restores else None  # grey, as the input is
    _show(axes, painted, title, vmin=0, vmax=1, cmap=colour_map)


def _show_objects(axes: Any, example: Pictured, objects: Objects, writer: ObjectWriter, what: str) -> None:
    image = _viewable(example.image)
    painted = writer.paint(objects.resized(example.image.shape[:2], image.shape[:2]), image)
    title = f"{np.count_nonzero(objects.roles == COUNTED):,} {what}"
    _show(axes, painted, title, interpolation="antialiased")  # or thin outlines would vanish


def _grid(figure: Any, rows: int, columns: int, **margins: float) -> np.ndarray:
    spacing = {"left": 0.02, "right": 0.98, "top": 1 - 0.12 / rows, "bottom": 0.02, "wspace": 0.06, "hspace": 0.2}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing | margins)
    for panel in axes.flat:
        panel.set_axis_off()
    return np.asarray(axes)


def _legend(figure: Figure, writer: Writer, examples: Sequence[Pictured]) -> None:
    colours = list(writer.legend().items())
    if not 1 < len(colours) <= MOST_CLASSES:
        return
    if isinstance(writer, RasterWriter) and any((example.target == IGNORED).any() for example in examples):
        colours.append(("ignored", writer.paint(np.array(IGNORED))))
    patches = [Patch(facecolor=tuple(colour), edgecolor="grey") for _, colour in colours]
    names = [f" {as_label(name, 20)}" for name, _ in colours]
    figure.legend(
        patches, names, loc="lower center", ncols=int(figure.bbox.width / figure.dpi / 1.5), fontsize=8, frameon=False
    )


def _titled(examples: Sequence[Pictured], most: int) -> list[Pictured]:
    titles = sample_titles([example.name for example in examples], most)
    return [example._replace(name=title) for example, title in zip(examples, titles, strict=True)]


def predictions(examples: Sequence[Pictured], writer: Writer, restores: bool = False) -> Figure:
    if isinstance(writer, RowWriter):
        return _captioned_grid(Figure((10, 2.1 * math.ceil(len(examples) / 6))), examples, writer)
    examples = _titled(examples, 40)
    figure = Figure((9, 3 * len(examples) + 0.4))
    grid = _grid(figure, len(examples), 3, bottom=0.14 / len(examples))
    for axes, example in zip(grid, examples, strict=True):
        assert example.predicted is not None
        _show(axes[0], _input(example, writer, restores), example.name)
        if isinstance(writer, ObjectWriter):
            _show_objects(axes[1], example, example.target, writer, "labelled")
            _show_objects(axes[2], example, example.predicted, writer, "found")
            continue
        assert isinstance(writer, RasterWriter)
        _show_target(axes[1], writer.paint(_small(example.target)), "target", restores)
        _show_target(axes[2], writer.paint(_small(example.predicted)), "prediction", restores)
    _legend(figure, writer, examples)
    return figure


def _captioned_grid(figure: Any, examples: Sequence[Pictured], writer: RowWriter) -> Any:
    rows = math.ceil(len(examples) / 6)
    examples = _titled(examples, 24)
    grid = _grid(figure, rows, 6, top=1 - 0.2 / rows, hspace=0.35)
    for axes, example in zip(grid.flat, examples, strict=False):
        second_line = example.name
        if example.predicted is not None:
            second_line = f"→ {as_label(writer.caption_of_prediction(example.predicted), 24)}"
        first_line = as_label(writer.caption(example.target), 26)
        _show(axes, _viewable(example.image), f"{first_line}\n{second_line}")
    return figure


def preview(examples: Sequence[Pictured], writer: Writer, balance: Balance, restores: bool = False) -> Figure:
    """Inputs as the model gets them, their targets, and the balance of any classes."""
    examples_per_row = 6 if isinstance(writer, RowWriter) else 3
    rows = math.ceil(len(examples) / examples_per_row)
    if len(balance.shares):
        figure = Figure((13, 2.3 * rows + 2.8))
        top, bottom = figure.subfigures(2, height_ratios=(2.3 * rows, 2.8))
        axes = bottom.subplots(gridspec_kw={"bottom": 0.34, "top": 0.86, "left": 0.06, "right": 0.98})
        _balance(axes, balance, writer.legend())
    else:
        figure = top = Figure((13, 2.3 * rows))

    if isinstance(writer, RowWriter):
        _captioned_grid(top, examples, writer)
        return figure
    examples = _titled(examples, 30)
    pairs = _grid(top, rows, 6, bottom=0.2 / rows).reshape(-1, 2)
    for (left, right), example in zip(pairs, examples, strict=False):
        _show(left, _input(example, writer, restores), example.name)
        if isinstance(writer, ObjectWriter):
            _show_objects(right, example, example.target, writer, "labelled")
            continue
        assert isinstance(writer, RasterWriter)
        painted = writer.paint(_small(example.target), _viewable(example.image))
        _show_target(right, painted, "target", restores)
    _legend(top, writer, examples)
    return figure


def _balance(axes: Any, balance: Balance, legend: dict[str, np.ndarray]) -> None:
    shares = 100 * balance.shares
    bars = axes.bar(range(len(shares)), shares, color=list(legend.values()), edgecolor="grey")
    if len(shares) <= MOST_CLASSES:
        axes.bar_label(bars, [f"{share:.3g}%" for share in shares], fontsize=8)
        slanted = {"rotation": 30, "ha": "right"} if len(shares) > 10 else {}
        axes.set_xticks(range(len(shares)), map(as_label, legend), fontsize=8, **slanted)
    axes.set_title(f"Share of the training {balance.unit}, %", fontsize=9)
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
