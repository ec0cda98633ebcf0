"""Which of a shard's fields with images in them is the input, and which the target."""

from collections.abc import Sequence

from runner.discovery import pairing
from runner.discovery.columns import Columns
from runner.findings import Reading, choose_from, override, question, refusal
from runner.support.text import listed

# In WebDataset a field is often only a file's extension.
_IMAGE_FIELDS = ("image", "img", "pixel_values", "input", "input_image", "jpg", "jpeg", "webp")


def raster_fields(names: Sequence[str], columns: Columns) -> tuple[list[str], str | None]:
    """Those that are stacked into the image, and the target if that is an image. The others are marked as unused."""
    request = columns.request
    keys = request.data.columns
    target = None
    if request.rasters and keys.target:
        if not isinstance(keys.target, str) or keys.target in columns.table.header[len(names) :]:
            message = f"task={request.task.name} needs target images, and data.columns.target names labels"
            raise refusal("task-source", message, "set task=classification")
        target = _declared("target", keys.target, names)

    images = image_fields(names, columns)
    if request.rasters and not target:
        target = _target_among([name for name in names if name not in (*images, *keys.unused)], columns)
    for index, name in enumerate(names):
        if name not in (*images, target):
            columns.unused[index] = "other images"
    return images, target


def image_fields(names: Sequence[str], columns: Columns) -> list[str]:
    """Those that are stacked into the image."""
    keys = columns.request.data.columns
    free = [name for name in names if name != keys.target and name not in keys.unused]
    return [_declared("image", name, names) for name in keys.image] or [_image_among(free, columns)]


def _declared(role: str, name: str, names: Sequence[str]) -> str:
    if name not in names:
        message = f"data.columns.{role}={name} is not a field that holds images"
        raise refusal("table-columns", message, choose_from(name, names))
    return name


def _image_among(names: Sequence[str], columns: Columns) -> str:
    if not names:
        message = f"no field of {columns.path} holds the bytes of images; it has {listed(columns.table.header, 20)}"
        raise refusal("table-columns", message, "if it only names the files, save it as CSV for data.manifest")
    for usual in _IMAGE_FIELDS:
        for name in names:
            if name.lower() == usual or name.startswith(f"{usual}."):
                return name
    return _only("image", [name for name in names if not pairing.names_a_target(name)] or names, columns)


def _target_among(names: Sequence[str], columns: Columns) -> str:
    if not names:
        message = f"task={columns.request.task.name} needs target images, and {columns.path} has no field with them"
        raise refusal("task-source", message, "set task=classification")
    return _only("target", [name for name in names if pairing.names_a_target(name)] or names, columns)


def _only(role: str, names: Sequence[str], columns: Columns) -> str:
    if len(names) > 1:
        readings = [Reading(f"it is {name}", (override(f"data.columns.{role}", name),)) for name in names]
        raise question("table-columns", f"{len(names)} fields of {columns.path} may hold the {role}", readings)
    return names[0]
