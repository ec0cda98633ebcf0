"""Whether a job's data is streamed, and whether its photos stay encoded."""

import math
import statistics

from runner.config.schema import JobConfig
from runner.findings import Findings
from runner.plan.recipe import Recipe
from runner.plan.schema import Reasons
from runner.plan.sections import Augment, Geometry, Stream
from runner.plan.summary import DataSummary
from runner.support import storage
from runner.support.text import readable_bytes

LARGE = 1 << 30  # bytes of decoded training records
_FEWEST_LANES = 16
_SMALLEST_ENCODED = 96**2  # pixels. Smaller pictures are hardly larger raw, and many times faster


def record_bytes(data: DataSummary, geometry: Geometry) -> int:
    """Of the images of the training split, decoded."""
    if data.bands is None:
        return 0
    per_record = math.prod(geometry.record) * len(data.bands.selected) * data.bands.dtype.itemsize
    return geometry.pieces_of(data.sizes_by_split["train"]) * per_record


def why_not_streamed(recipe: Recipe) -> str | None:
    if recipe.stores_tokens:
        return "the encoder's tokens are stored"
    if recipe.device.has_remote_hosts:
        return "the hosts of a TensorFlow pod slice run no Python"
    return None


def why_not_encoded(data: DataSummary, geometry: Geometry, recipe: Recipe) -> str | None:
    if recipe.can_tile:
        return "the targets are images"
    if not data.are_plain_photos:
        return "the images are not 8-bit grey or colour pictures, with all their colours and no gaps"
    if geometry.fit not in ("none", "resize", "crop"):
        return "the images are padded"
    if statistics.median(map(math.prod, data.every_size)) < _SMALLEST_ENCODED:
        return "the images are too small"
    return why_not_streamed(recipe)


def plan_stream(
    config: JobConfig,
    data: DataSummary,
    geometry: Geometry,
    augment: Augment,
    recipe: Recipe,
    reasons: Reasons,
    findings: Findings,
) -> Stream | None:
    size = record_bytes(data, geometry)
    keeps_encoded = why_not_encoded(data, geometry, recipe) is None
    disk = config.cache.disk_bytes
    is_in_bucket = storage.is_remote(config.cache.dir or "")

    reason = None
    if augment.area < 1:
        reason = "crops are drawn from the whole photo"
    elif size > LARGE:
        reason = f"decoded, the training split would take {readable_bytes(size)}"
    elif is_in_bucket and (keeps_encoded or size > config.cache.memory << 20 or (disk is not None and size > disk)):
        reason = "cache.dir is a bucket"
    if reason is None:
        reasons["stream"] = "the data is small"
        return None

    if obstacle := why_not_streamed(recipe):
        reasons["stream"] = obstacle
        if is_in_bucket and disk is not None and size > disk:
            message = f"the prepared data takes over cache.disk={config.cache.disk}, and is not streamed, as {obstacle}"
            fix = "set model.fine_tune=true" if recipe.stores_tokens else "set device.engine=jax"
            findings.error("disk-space", message, f"raise cache.disk, or {fix}")
        return None
    reasons["stream"] = reason
    return Stream(lanes=max(_FEWEST_LANES, recipe.device.workers), keeps_encoded=keeps_encoded)
