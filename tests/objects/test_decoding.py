"""Perfect outputs decode to exactly the labelled objects, however the image was moved and tiled."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from runner.data.spec import CLASS, CORE, EDGES, IMAGE
from runner.grid import Window
from runner.inference import tiles
from runner.inference.export import object_graph
from runner.objects import CROWD, Objects
from runner.objects.numbered import masks_in
from runner.objects.overlap import box_ious, overlapping_pairs, shared_areas, suppressed
from runner.pipeline.augment import geometric
from runner.pipeline.augment.draw_table import DRAWS, Draws
from runner.pipeline.ops import host, step
from runner.resampling import resampled, resampled_strips
from runner.tasks.objects import decoding
from runner.tasks.objects.maps import field_of
from runner.tasks.objects.writer import ObjectWriter
from tests.objects.scenes import as_numbers, awkward, write_numbered
from tests.support import TINY, quick

SIZE = (70, 90)
WHOLE = Window.whole(SIZE)


def perfect(field):
    field = np.nan_to_num(field, nan=0.0)
    core = field[..., CORE, None].clip(1e-6, 1 - 1e-6)
    classes = 30.0 * (field[..., CLASS, None] == np.arange(3))
    edges = np.log(field[..., EDGES].clip(min=1e-3))
    return np.concatenate([np.sign(core - 1e-4), np.log(core / (1 - core)), edges, classes], -1, dtype=np.float32)


def in_order(objects):
    return objects[np.lexsort(objects.boxes.round(2).T)]


def assert_same(found, labelled, size=SIZE, tolerance=1e-2):
    found, labelled = in_order(found), in_order(labelled)
    assert found.classes.tolist() == labelled.classes.tolist()
    np.testing.assert_allclose(found.boxes, labelled.boxes, atol=tolerance)
    np.testing.assert_array_equal(as_numbers(found, size), as_numbers(labelled, size))


def labelled_for(seed, with_masks, size=SIZE):
    objects = awkward(seed, size)
    return objects if with_masks else objects.without_masks()


@pytest.mark.parametrize("with_masks", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_any_tiling_gives_exactly_the_labelled_objects(seed, with_masks):
    labelled = labelled_for(seed, with_masks)
    window = tuple(np.random.default_rng(seed).integers(8, 100, 2).tolist())
    strips = tiles.blend(lambda part: field_of(labelled, SIZE, SIZE, part), SIZE, window, perfect)
    found = decoding.decoded((decoding.condensed(strip) for _, strip in strips), SIZE, SIZE, with_masks)
    assert len(labelled) > 15
    assert_same(found, labelled)


@pytest.mark.parametrize("with_masks", [True, False])
@pytest.mark.parametrize("zoom", [2, 3])
def test_an_enlarged_image_gives_them_in_its_own_pixels(zoom, with_masks):
    labelled = labelled_for(zoom, with_masks)
    size = (70 * zoom, 90 * zoom)
    maps = decoding.condensed(perfect(field_of(labelled, SIZE, size, Window.whole(size))))
    assert_same(decoding.decoded(np.array_split(maps, 7), size, SIZE, with_masks), labelled)


def test_shrinking_leaves_every_object_a_pixel():
    speck = Objects.of_masks(list(masks_in([np.pad([[1]], 40)]).values()), 2)
    field = field_of(speck, (81, 81), (10, 10), Window.whole((10, 10)))
    assert field[field[..., CORE] > 0][:, :2].tolist() == [[2, 1]]


def moved(field, plan, ops, corner=(0, 0), **draws):
    batch = {
        IMAGE: np.zeros((1, *field.shape[:2], 3), np.float32),
        "objects": field[None].astype(np.float16),
        DRAWS: np.array([[draws.get(name, 0.5) for name in Draws._fields]], np.float32),
        geometric.CORNERS: np.array([[corner] * 3], np.int32),
    }
    return np.asarray(geometric.moved({name: tf.constant(part) for name, part in batch.items()}, plan, ops)["objects"])[
        0
    ]


def plan_for(side, record, *overrides):
    plan = quick("task=instances", *write_numbered(images=8), *TINY, *overrides).plan
    return plan.replace(geometry=plan.geometry.replace(size=(side, side), record=record, zoom=1.0))


@pytest.mark.parametrize("ops", [host, step], ids=["host", "step"])
@pytest.mark.parametrize("with_masks", [True, False])
def test_every_flip_and_turn_of_a_crop_keeps_each_whole_box(with_masks, ops):
    plan = plan_for(48, SIZE, "augment.flip=both", "augment.turns=true")
    plan = plan.replace(device=plan.device.replace(kind="tpu"))  # for which the host compiles nothing
    for seed, (mirror, upend, turn) in enumerate(itertools.product((0, 1), (0, 1), range(4))):
        labelled = labelled_for(seed, with_masks)
        top, left = np.random.default_rng(seed).integers([22, 42]).tolist()
        field = field_of(labelled, SIZE, SIZE, WHOLE)
        result = moved(field, plan, ops, (top, left), mirror=mirror / 2, upend=upend / 2, turn=turn / 4)

        # The same moves of a canvas that holds the whole image, with the crop in its middle.
        def move(array, mirror=mirror, upend=upend, turn=turn, top=top, left=left):
            canvas = np.zeros((248, 248), array.dtype)
            canvas[100 - top : 170 - top, 100 - left : 190 - left] = array
            return np.rot90(canvas[:: 1 - 2 * upend, :: 1 - 2 * mirror], turn)

        expected = []
        for box, class_id in zip(labelled.boxes.astype(int), labelled.classes, strict=True):
            filled = np.zeros(SIZE, np.uint8)
            filled[box[1] : box[3], box[0] : box[2]] = 1
            expected.append((*np.subtract(masks_in([move(filled)])[1].box, 100), class_id))
        rows, columns = np.nonzero(result[..., CORE] > 0)
        middles = np.stack([columns, rows] * 2, axis=1) + 0.5
        boxes = middles + result[rows, columns, EDGES] * np.array([-1, -1, 1, 1])
        assert set(map(tuple, np.column_stack([boxes, result[rows, columns, CLASS]]))) <= set(expected)
        assert boxes.min() < 0 and boxes.max() > 48

        if with_masks:
            seen = list(masks_in([move(as_numbers(labelled, SIZE))[100:148, 100:148]]).items())
            found = decoding.objects_in_field(result.astype(np.float32), True)
            classes = [labelled.classes[number - 1] for number, _ in seen]
            assert_same(found, Objects.of_masks([mask for _, mask in seen], classes), (48, 48))


@pytest.mark.parametrize("ops", [host, step], ids=["host", "step"])
@pytest.mark.parametrize("draw", [0.0, 0.9])
def test_zooming_and_shifting_move_the_boxes_and_invent_none(draw, ops):
    plan = plan_for(64, (64, 64), "augment=none", "augment.scale=0.25", "augment.shift=0.1")
    labelled = Objects.of([[20, 22, 31, 40], [30.5, 10, 44, 25.25], [4, 40, 16, 52]], [0, 1, 2])
    result = moved(field_of(labelled, (64, 64), (64, 64), Window.whole((64, 64))), plan, ops, zoom=draw, shift_x=0.75)
    zoom = 1 + 0.25 * (2 * draw - 1)
    expected = replace(labelled, boxes=(labelled.boxes - [35, 32, 35, 32]) * zoom + 32)
    found = decoding.objects_in_field(result, False)
    assert_same(found, expected.seen_through(Window.whole((64, 64))), tolerance=0.02)
    assert np.isnan(result[:, -1]).all() == (zoom < 1)


def test_a_crowd_is_a_gap_around_the_objects_in_it():
    objects = Objects.of([[0, 0, 40, 40], [10, 10, 20, 20]], 0, roles=[CROWD, 0])
    field = field_of(objects, SIZE, SIZE, WHOLE)
    assert np.isnan(field[30, 30]).all() and field[15, 15, CORE] == 1 and field[50, 50, CORE] == 0


def test_two_objects_with_much_the_same_box_cannot_be_told_apart():
    crossed = np.eye(20, dtype=int) + 2 * np.eye(20, dtype=int)[::-1]
    labelled = Objects.of_masks(list(masks_in([crossed]).values()), 0)
    maps = decoding.condensed(perfect(field_of(labelled, (20, 20), (20, 20), Window.whole((20, 20)))))
    assert len(decoding.decoded([maps], (20, 20), (20, 20), True)) == 1


def test_a_box_in_a_better_one_of_its_class_loses_score():
    maps = np.zeros((40, 40, 7), np.float32)
    # Each is the class, the score and the distances to the edges.
    maps[20, 20, :6] = 0, 0.9, 15, 15, 15, 15
    maps[10, 10, :6] = 0, 0.8, 3, 3, 3, 3
    maps[30, 30, :6] = 1, 0.7, 3, 3, 3, 3
    maps[20, 35, :6] = 0, 0.6, 3, 3, 3, 3
    found = decoding.decoded([maps], (40, 40), (40, 40), False)
    assert found.scores == pytest.approx([0.9, 0.7, 0.6 * 0.5**0.25, 0.8 * 0.5])


def test_a_doubtful_peak_takes_no_pixels_from_a_sure_object():
    labelled = Objects.of_masks(list(masks_in([np.pad(np.ones((30, 30), int), 5)]).values()), 0)
    maps = decoding.condensed(perfect(field_of(labelled, (40, 40), (40, 40), Window.whole((40, 40)))))
    # The top rows take themselves for an object of half the height.
    maps[5:10, 5:35, CORE] = 0.5
    maps[5:10, 5:35, 5] -= 17
    assert_same(decoding.decoded([maps], (40, 40), (40, 40), True), labelled, (40, 40))


@pytest.mark.parametrize("with_masks", [True, False])
def test_the_graph_of_an_export_decodes_imperfect_maps_alike(with_masks):
    maps = perfect(field_of(labelled_for(0, with_masks), SIZE, SIZE, WHOLE)).clip(-5, 5)
    maps += np.random.default_rng(0).normal(0, [1, 0.7, *[0.15] * 4, 1, 1, 1], maps.shape).astype(np.float32)
    writer = ObjectWriter(("a", "b", "c"), (1, 2, 3), (0.3, 0.5, 0.9), with_masks)
    size = (50, 111)
    expected = writer.reported(decoding.decoded([decoding.condensed(maps)], SIZE, size, with_masks))
    outputs = object_graph.decoded(tf.constant(maps), tf.constant(size), writer)
    rows = np.column_stack([expected.boxes, expected.scores, expected.classes])
    assert len(rows) > 10
    np.testing.assert_allclose(outputs["objects"], rows, atol=1e-3)
    if with_masks:
        np.testing.assert_array_equal(outputs["labels"], as_numbers(expected, size))


@pytest.mark.parametrize("seed", range(3))
def test_the_searches_find_what_comparing_all_pairs_finds(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (300, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(0, 4.5, (300, 2)))])
    expected = np.nonzero(shared_areas(boxes[:100, None], boxes[100:]))
    np.testing.assert_array_equal(overlapping_pairs(boxes[:100], boxes[100:]), expected)
    scores = rng.random(300).astype(np.float32)
    kept = tf.image.non_max_suppression(boxes.astype(np.float32), scores, 300, 0.3)
    assert suppressed(boxes, scores, 0.3).tolist() == kept.numpy().tolist()
    assert box_ious(boxes, boxes) == pytest.approx(1)


@pytest.mark.parametrize("new_size", [(35, 45), (105, 135), (9, 200)])
def test_windows_and_strips_are_resampled_as_tensorflow_resizes_the_whole(new_size):
    from runner.pipeline.resizer import resize

    image = np.random.default_rng(0).random((*SIZE, 2), np.float32)
    image[10:30, 20:50] = np.nan
    expected = resize(tf.constant(image[None]), tf.constant(new_size), whole_numbers=False)[0].numpy()
    window = Window((3, 7), (5, 30))
    part = resampled(lambda part: image[part.slices], SIZE, new_size, window)
    whole = np.concatenate(list(resampled_strips(np.array_split(image, 9), SIZE, new_size)))
    for ours, theirs in ((part, expected[window.slices]), (whole, expected)):
        assert (np.isnan(ours) != np.isnan(theirs)).mean() < 0.01  # where just half is missing
        assert np.nanmax(np.abs(ours - theirs)) < 1e-4
