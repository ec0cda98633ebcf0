"""`tasks/objects/decoding.py` as a graph, for an image that fits in memory, from ops that ONNX and LiteRT have."""

import numpy as np
import tensorflow as tf

from runner.data.spec import CLASS_LOGITS, CORE, EDGES, INSIDE
from runner.objects.overlap import SAME_OBJECT
from runner.support.tensor import Tensor
from runner.tasks.objects.decoding import (
    LARGEST_EXPONENT,
    LEAST_LIKENESS,
    LEAST_SCORE,
    LEFT_OF_SCORE,
    MARGIN,
    NEIGHBOURS,
    OUTWARD,
    pull,
)
from runner.tasks.objects.writer import ObjectWriter

OBJECTS = "objects"  # a row for each: left, top, right, bottom, score and class id
LABELS = "labels"  # each pixel's row plus one, and 0 for the background


def decoded(maps: Tensor, image_size: Tensor, writer: ObjectWriter) -> dict[str, Tensor]:
    """From one image's raw maps to the objects that are reported, best first."""
    logits = maps[..., CLASS_LOGITS]
    below_best = logits - tf.reduce_max(logits, axis=-1, keepdims=True)
    ids = np.arange(len(writer.names), dtype=np.float32)
    classes = tf.reduce_max(tf.cast(below_best >= 0, tf.float32) * ids, axis=-1)
    scores = tf.sigmoid(maps[..., CORE]) / tf.reduce_sum(tf.exp(below_best), axis=-1)
    edges = tf.exp(tf.clip_by_value(maps[..., EDGES], -LARGEST_EXPONENT, LARGEST_EXPONENT))
    size = tf.shape(maps)[:2]
    boxes = _middles(size) + edges * OUTWARD

    by_pixel = tf.reshape(tf.concat([boxes, tf.stack([scores, classes], axis=-1)], axis=-1), (-1, 6))
    # The first row is a dummy that is never reported, as runtimes dislike empty tensors.
    dummy = tf.constant([[-2.0, -2.0, -1.0, -1.0, 2.0, 0.0]])
    found = _where(tf.reshape(_are_peaks(scores, edges * OUTWARD), [-1]), by_pixel, dummy)
    found = tf.gather(found, tf.image.non_max_suppression(found[:, :4], found[:, 4], tf.shape(found)[0], SAME_OBJECT))
    found = _decayed(found)
    is_sure = found[:, 4] >= tf.gather(np.array(writer.thresholds, np.float32), tf.cast(found[:, 5], tf.int32))

    if writer.has_masks:
        owners = _owners(found, boxes, maps[..., INSIDE] > 0)
        for axis in (0, 1):
            middles = 2 * tf.range(image_size[axis]) + 1
            owners = tf.gather(owners, middles * size[axis] // (2 * image_size[axis]), axis=axis)
        boxes = _boxes_of_masks(owners, tf.shape(found)[0])
    else:
        limits = tf.cast(tf.stack([image_size[1], image_size[0]] * 2), tf.float32)
        ratios = limits / tf.cast(tf.stack([size[1], size[0]] * 2), tf.float32)
        boxes = tf.minimum(tf.maximum(found[:, :4] * ratios, 0.0), limits)

    is_reported = is_sure & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    outputs = {OBJECTS: _where(is_reported, tf.concat([boxes, found[:, 4:]], axis=1), dummy)[1:]}
    if writer.has_masks:
        flags = tf.cast(is_reported, tf.int32)
        outputs[LABELS] = tf.gather(tf.cumsum(flags) * flags, owners)
    return outputs


def _where(flags: Tensor, rows: Tensor, first: Tensor) -> Tensor:
    """The rows that are flagged, after `first`."""
    positions = tf.where(tf.concat([[True], flags], axis=0))[:, 0]
    return tf.gather(tf.concat([first, rows], axis=0), positions)


def _middles(size: Tensor) -> Tensor:
    """The x, y, x and y of each pixel."""
    y = tf.reshape(tf.cast(tf.range(size[0]), tf.float32), (-1, 1, 1))
    x = tf.reshape(tf.cast(tf.range(size[1]), tf.float32), (1, -1, 1))
    return x * np.array([1, 0, 1, 0], np.float32) + y * np.array([0, 1, 0, 1], np.float32) + 0.5


def _are_peaks(scores: Tensor, offsets: Tensor) -> Tensor:
    """`offsets` are the boxes, each from its own pixel."""
    framed = tf.pad(tf.concat([offsets, tf.expand_dims(scores, -1)], axis=-1), [[1, 1], [1, 1], [0, 0]])
    height, width = tf.unstack(tf.shape(scores))
    is_peak = scores >= LEAST_SCORE
    for number, (down, across) in enumerate(NEIGHBOURS):
        other = tf.slice(framed, [1 + down, 1 + across, 0], [height, width, 5])
        is_beaten = other[..., 4] >= scores if number < len(NEIGHBOURS) // 2 else other[..., 4] > scores
        is_alike = _iou(offsets, other[..., :4] + np.array([across, down] * 2, np.float32)) > SAME_OBJECT
        is_peak &= ~(is_beaten & is_alike)
    return is_peak


def _decayed(found: Tensor) -> Tensor:
    """Row by row, as a table of all pairs could outgrow the image."""
    count = tf.shape(found)[0]
    boxes = found[:, :4]

    def overlap(row: Tensor, most: Tensor) -> tuple[Tensor, Tensor]:
        own = tf.gather(found, row)
        shares = _shared_area(boxes, own[:4]) / tf.minimum(_area(boxes), _area(own[:4]))
        is_rival = (tf.range(count) > row) & tf.equal(found[:, 5], own[5])
        return row + 1, tf.maximum(most, shares * tf.cast(is_rival, tf.float32))

    shapes = (tf.TensorShape(()), tf.TensorShape((None,)))
    _, most = tf.while_loop(lambda row, _: row < count, overlap, (1, tf.zeros([count])), shapes)
    scores = found[:, 4] * tf.pow(LEFT_OF_SCORE, tf.square(most))
    rows = tf.concat([boxes, tf.expand_dims(scores, 1), found[:, 5:]], axis=1)
    return tf.gather(rows, tf.math.top_k(scores, count).indices)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    near = tf.maximum(first[..., :2], second[..., :2])
    far = tf.minimum(first[..., 2:], second[..., 2:])
    return _area(tf.concat([near, far], axis=-1))


def _iou(first: Tensor, second: Tensor) -> Tensor:
    shared = _shared_area(first, second)
    return shared / (_area(first) + _area(second) - shared)


def _area(boxes: Tensor) -> Tensor:
    return tf.maximum(boxes[..., 2] - boxes[..., 0], 0.0) * tf.maximum(boxes[..., 3] - boxes[..., 1], 0.0)


def _owners(found: Tensor, boxes: Tensor, is_on_object: Tensor) -> Tensor:
    """For each pixel, the row of the object that it joins, or 0."""
    size = tf.shape(is_on_object)

    def claim(row: Tensor, owners: Tensor, best: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own = tf.gather(found, row)
        near = tf.stack([own[1], own[0]])
        far = tf.stack([own[3], own[2]])
        start = tf.maximum(tf.cast(tf.floor(near - MARGIN * (far - near)), tf.int32), 0)
        stop = tf.cast(tf.minimum(tf.math.ceil(far + MARGIN * (far - near)), tf.cast(size, tf.float32)), tf.int32)
        nearby = tf.slice(boxes, tf.pad(start, [[0, 1]]), tf.concat([stop - start, [4]], axis=0))
        likeness = _iou(nearby, own[:4])
        claims = likeness * tf.cast(likeness > LEAST_LIKENESS, tf.float32) * pull(own[4], tf)
        claims = tf.pad(claims, tf.stack([start, size - stop], axis=1))
        wins = tf.cast(claims > best, tf.int32)
        return row + 1, owners + wins * (row - owners), tf.maximum(claims, best)

    start = (1, tf.zeros(size, tf.int32), tf.zeros(size))
    shapes = (tf.TensorShape(()), tf.TensorShape((None, None)), tf.TensorShape((None, None)))
    _, owners, _ = tf.while_loop(lambda row, *_: row < tf.shape(found)[0], claim, start, shapes)
    return owners * tf.cast(is_on_object, tf.int32)


def _boxes_of_masks(owners: Tensor, count: Tensor) -> Tensor:
    """That of an object without a pixel ends before it begins."""

    def ends(is_set: Tensor) -> tuple[Tensor, Tensor]:
        length = tf.cast(tf.shape(is_set)[0], tf.float32)
        places = tf.cast(tf.range(tf.shape(is_set)[0]), tf.float32)
        return length - tf.reduce_max(is_set * (length - places)), tf.reduce_max(is_set * (places + 1))

    def add(row: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        mask = tf.cast(tf.equal(owners, row), tf.float32)
        left, right = ends(tf.reduce_max(mask, axis=0))
        top, bottom = ends(tf.reduce_max(mask, axis=1))
        return row + 1, tf.concat([boxes, tf.reshape(tf.stack([left, top, right, bottom]), (1, 4))], axis=0)

    shapes = (tf.TensorShape(()), tf.TensorShape((None, 4)))
    return tf.while_loop(lambda row, _: row < count, add, (1, tf.zeros((1, 4))), shapes)[1]
