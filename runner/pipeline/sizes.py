"""How large a split will be once it is prepared. It needs no TensorFlow, and none of the samples."""

import math

from runner.pipeline.records import columns_for
from runner.pipeline.stream import photo_files
from runner.plan.schema import Draft
from runner.plan.summary import DataSummary

PREPARED_SPLITS = ("train", "val")  # the test split is read once, from its source


def prepared_bytes(data: DataSummary, split: str, plan: Draft) -> int:
    """It is less in the end where tiles hold no label, and a guess for photos that stay encoded."""
    sizes = data.sizes_by_split[split]
    if plan.stream and plan.stream.keeps_encoded:
        return photo_files.expected_bytes(sizes, plan)
    geometry = plan.geometry
    count = geometry.pieces_of(sizes)
    record = geometry.size
    if split == "train":
        count = round(count / (1 - geometry.favor_rare))
        record = geometry.record
    columns = columns_for([size for size, _ in sizes], record, plan)
    return count * sum(column.bytes for column in columns.values())


def all_prepared_bytes(data: DataSummary, plan: Draft) -> int:
    return sum(prepared_bytes(data, split, plan) for split in PREPARED_SPLITS)


def cached_token_bytes(data: DataSummary, plan: Draft) -> int:
    """Of the copy that a CPU keeps of each input's tokens, in all splits."""
    if not (plan.model.stores_tokens and plan.device.kind == "cpu"):
        return 0
    inputs = sum(plan.geometry.pieces_of(sizes) for sizes in data.sizes_by_split.values())
    values = math.prod(plan.tokens.shape(plan.model.enlarged or plan.geometry.size))
    return inputs * values * (2 if plan.model.encoder_bits == 8 else 4)
