"""Crops, flips, turns and warps. Every field on the grid moves by the same draw.

A volume is cropped along all its axes. The other changes keep to its planes.
"""

import functools
import itertools
import math

import numpy as np

from runner.data.spec import Batch
from runner.grid import Size, rounded_up
from runner.pipeline.augment import box_edges, warps
from runner.pipeline.augment.draw_table import BENDING_DRAWS, Draws
from runner.pipeline.augment.planes import in_each_plane
from runner.pipeline.ops import Ops
from runner.plan.schema import Plan
from runner.plan.sections import Augment
from runner.support.tensor import Tensor

CORNERS = "corners"  # in a training batch: batch × a `CornerRange`


def moved(batch: Batch, plan: Plan, ops: Ops) -> Batch:
    """At the size that is trained on."""
    augment = plan.augment
    geometry = plan.geometry
    fields = plan.example.spatial_fields
    draws = Draws.of(batch, ops)
    spatial = {name: batch[name] for name in fields}
    if geometry.crop:
        spatial = _padded_to_whole_tokens(spatial, plan, ops)
    if geometry.record != geometry.trained_size or augment.flip != "none" or augment.turns:
        spatial = _rearranged(spatial, batch[CORNERS], draws, plan, ops)

    operations = []
    plane = geometry.trained_size[-2:]
    if augment.warps:
        matrices = warps.affine_matrices(draws, augment, plane, ops)
        operations.append(functools.partial(warps.warped, matrices=matrices))
    if augment.elastic:
        places = warps.bent_places(batch[BENDING_DRAWS], augment.elastic, plane, ops)
        operations.append(functools.partial(warps.sampled, places=places))
    for operation in operations:
        for name, field in fields.items():
            if not field.holds_ids:
                spatial[name] = ops.cast(spatial[name], "float32")
            of_field = functools.partial(operation, interpolate=field.interpolates, ops=ops)
            spatial[name] = in_each_plane(of_field, spatial[name], geometry.rank, ops)
            if field.kind == "objects":  # which are neither rotated nor bent
                spatial[name] = box_edges.zoomed(spatial[name], matrices, ops)
    return batch | spatial


def _record_size(plan: Plan) -> Size:
    if plan.geometry.crop:
        return rounded_up(plan.geometry.record, plan.model.token_stride)
    return plan.geometry.record


def _padded_to_whole_tokens(spatial: Batch, plan: Plan, ops: Ops) -> Batch:
    """With missing pixels and targets that do not count, so that crops can reach the last rows and columns."""
    padded = {}
    for name, field in plan.example.spatial_fields.items():
        values = spatial[name]
        margins = np.subtract(field.shape(_record_size(plan)), values.shape[1:]).tolist()
        if any(margins):
            padding = [[0, margin] for margin in (0, *margins)]
            if field.holds_ids:
                values = ops.pad(values, padding)
            else:
                values = ops.pad(ops.cast(values, "float32"), padding, constant_values=math.nan)
        padded[name] = values
    return padded


def _rearranged(spatial: Batch, corners: Tensor, draws: Draws, plan: Plan, ops: Ops) -> Batch:
    """One gather for each field crops, flips and turns it."""
    fields = plan.example.spatial_fields
    strides = {name: field.stride for name, field in fields.items()}

    def gather(spatial: Batch, corners: Tensor, draws: Draws) -> Batch:
        places = {}
        for stride in sorted(set(strides.values())):
            places[stride] = _source_places(corners, draws, plan, stride, ops)
        gathered = {}
        for name, values in spatial.items():
            flat = ops.reshape(values, (-1, *values.shape[1 + plan.geometry.rank :]))
            gathered[name] = ops.take(flat, places[strides[name]], axis=0)
            if fields[name].kind == "objects":
                compasses, choice = _views(box_edges.COMPASS, draws, plan.augment, ops)
                orders = ops.take(np.array(list(map(box_edges.edge_order, compasses))), choice, axis=0)
                gathered[name] = box_edges.reordered(gathered[name], orders, ops)
        return gathered

    return dict(ops.compiled(gather, plan.device)(spatial, corners, draws))


def _source_places(corners: Tensor, draws: Draws, plan: Plan, stride: int, ops: Ops) -> Tensor:
    """For each element of a field with this stride, its place in the flattened batch of records."""
    rank = plan.geometry.rank
    size = [side // stride for side in plan.geometry.trained_size]
    record = [side // stride for side in _record_size(plan)]
    low, high, limit = ops.unstack(corners, axis=1)
    drawn = low + ops.cast(draws.corner(rank, ops) * ops.cast(high - low + 1, "float32"), "int32")
    corner = ops.clip(drawn, 0, limit)
    if plan.geometry.crop:  # on the tokens' grid
        corner = corner // plan.model.token_stride * (plan.model.token_stride // stride)

    # Where each plane of the crop starts: batch × the axes before the rows.
    starts: Tensor = np.arange(corners.shape[0], dtype=np.int32)
    for axis in range(rank - 2):
        before = (1,) * axis
        starts = starts * record[axis] + ops.reshape(corner[:, axis], (-1, *before))
        starts = starts[..., None] + np.arange(size[axis], dtype=np.int32)
    per_sample = (-1, *(1,) * (rank - 2))
    starts = (starts * record[-2] + ops.reshape(corner[:, -2], per_sample)) * record[-1]
    starts += ops.reshape(corner[:, -1], per_sample)

    rows, columns = _view_patterns(size[-2], size[-1], record[-1], draws, plan.augment, ops)
    rows = ops.reshape(rows, (*per_sample, size[-2], 1))
    columns = ops.reshape(columns, (*per_sample, 1, size[-1]))
    return (starts[..., None, None] + rows) + columns


def _view_patterns(
    height: int, width: int, row_length: int, draws: Draws, augment: Augment, ops: Ops
) -> tuple[Tensor, Tensor]:
    """Each sample's flip and turn, as a pattern of rows plus one of columns, which keeps the tables small."""
    upright = np.arange(height)[:, None] * row_length + np.arange(width)
    views, choice = _views(upright, draws, augment, ops)
    rows = np.array([view[:, 0] for view in views], np.int32)
    columns = np.array([view[0] - view[0, 0] for view in views], np.int32)
    return ops.take(rows, choice, axis=0), ops.take(columns, choice, axis=0)


def _views(upright: np.ndarray, draws: Draws, augment: Augment, ops: Ops) -> tuple[list[np.ndarray], Tensor]:
    """An array under every flip and turn that the plan has, and which of them each sample gets."""
    mirrors = (1, -1) if augment.flip in ("horizontal", "both") else (1,)
    upends = (1, -1) if augment.flip in ("vertical", "both") else (1,)
    turns = range(4 if augment.turns else 1)
    views = []
    for mirror, upend, turn in itertools.product(mirrors, upends, turns):
        views.append(np.rot90(upright[::upend, ::mirror], turn))

    choice = 0
    for draw, options in ((draws.mirror, mirrors), (draws.upend, upends), (draws.turn, turns)):
        choice = choice * len(options) + ops.cast(draw * len(options), "int32")
    return views, choice
