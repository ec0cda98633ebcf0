"""What crosses from the host to the step, and what is left to do there, by the plan's `device.preprocess`.

| Placement | The host                               | The step       | Images cross            |
|-----------|----------------------------------------|----------------|-------------------------|
| host      | moves, transforms and finishes a batch |                | finished, in float32    |
| split     | moves and transforms it                | finishes it    | as stored, if they can  |
| step      |                                        | does all of it | as stored               |

`batches.py` is the host's side.
"""

from runner.data.spec import IMAGE, TOKENS, ArraySpec, Batch
from runner.pipeline.augment import geometric
from runner.pipeline.augment.draw_table import draw_shapes
from runner.pipeline.finish import IS_REAL, finished
from runner.pipeline.ops import Ops
from runner.plan.schema import Plan


def finished_in_step(batch: Batch, plan: Plan, training: bool, ops: Ops) -> Batch:
    placement = plan.device.preprocess
    if placement == "host":
        return batch
    if placement == "step" and training:
        batch = geometric.moved(batch, plan, ops)
    return finished(batch, plan, training, ops)


def crossing_layout(plan: Plan, count: int, training: bool) -> dict[str, ArraySpec]:
    """Of the batches that a source gives. The types are the likely ones, and a trainer takes those that it gets."""
    placement = plan.device.preprocess
    if placement == "host":
        return plan.batch_layout(count, training)

    geometry = plan.geometry
    size = geometry.size
    if training:
        size = geometry.record if placement == "step" else geometry.trained_size
    layout = {IS_REAL: ArraySpec((count,), "bool")}
    for name, field in plan.example.fields.items():
        dtype = field.stored_dtype
        if name == IMAGE:
            dtype = _image_dtype(plan, is_moved=training and placement == "split")
        elif name == TOKENS:
            dtype = "float16"
        layout[name] = ArraySpec((count, *field.shape(size)), dtype)

    if training:
        layout[geometric.CORNERS] = ArraySpec((count, 3, geometry.rank), "int32")
        for name, shape in draw_shapes(plan).items():
            layout[name] = ArraySpec((count, *shape), "float32")
    return layout


def _image_dtype(plan: Plan, is_moved: bool) -> str:
    has_gaps = plan.bands.has_missing or plan.geometry.fit in ("pad", "letterbox")
    is_interpolated = is_moved and (plan.augment.warps or plan.augment.elastic)
    if has_gaps or is_interpolated or plan.transforms:
        return "float32"
    if plan.bands.intensities:
        return "float16"
    return plan.bands.dtype.name
