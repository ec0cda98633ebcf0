"""The scale and the windows follow the objects."""

import pytest

from runner.config.schema import DataConfig
from runner.findings import Findings
from runner.plan.geometry import plan_geometry
from runner.plan.object_recipe import ObjectRecipe
from runner.plan.sections import Device
from runner.tasks.objects.sizes import ObjectSizes
from tests.objects.scenes import write_numbered
from tests.support import TINY, finding, quick, refused

GPU = Device(
    kind="gpu",
    type=None,
    replicas=1,
    workers=1,
    hosts=1,
    layout="channels_last",
    precision="float32",
    jit=False,
    steps_per_call=1,
)


def geometry_for(sizes, small, typical, large, follow_image=False, is_a_view=False, **declared):
    objects = ObjectSizes(typical=typical, small=small, large=large, follow_image=follow_image, most=1)
    data = DataConfig(**declared)
    recipe = ObjectRecipe(preset="standard", device=GPU, token_stride=16, objects=objects)
    recipe = recipe.zoomed_for(sizes, data, is_a_view)
    return plan_geometry(sizes, data, recipe, False, is_a_view, False, {}, Findings())


def test_tiny_objects_are_enlarged_and_tiled():
    geometry = geometry_for([(2048, 2048)] * 9, 8, 10, 14)
    assert (geometry.zoom, geometry.fit) == (3, "tile")


def test_large_objects_in_a_scene_are_shrunk_to_fit_a_tile():
    geometry = geometry_for([(20_000, 20_000)] * 3, 400, 600, 1500)
    assert geometry.fit == "tile" and 24 <= 400 * geometry.zoom < 1500 * geometry.zoom < min(geometry.size)


def test_large_objects_keep_small_ones_from_being_enlarged():
    geometry = geometry_for([(3000, 4000)] * 9, 10, 30, 600)
    assert 600 * geometry.zoom < min(geometry.size)


@pytest.mark.parametrize(
    ("sizes", "fit", "size"),
    [([(4000, 3000), (2000, 1500)], "resize", (512, 384)), ([(4000, 3000), (480, 640)] * 2, "letterbox", (512, 512))],
)
def test_a_person_who_fills_a_photo_is_seen_whole(sizes, fit, size):
    geometry = geometry_for(sizes, 900, 1500, 3800, follow_image=True)
    assert (geometry.fit, geometry.size, geometry.zoom) == (fit, size, 1)


@pytest.mark.parametrize(
    ("typical", "large", "crop", "dilations"),
    [(40, 200, 160, ()), (40, 300, 320, (2, 4, 8)), (100, 150, 320, (2, 4, 8))],
)
def test_the_decoder_sees_as_far_as_the_objects_reach(typical, large, crop, dilations):
    objects = ObjectSizes(typical=typical, small=30, large=large, follow_image=False, most=1)
    recipe = ObjectRecipe(preset="quick", device=GPU, token_stride=16, stores_tokens=True, objects=objects)
    assert (recipe.crop((512, 512)), recipe.dilations()) == ((crop, crop), dilations)


def test_a_declared_size_is_the_window_and_the_objects_are_scaled_to_it():
    geometry = geometry_for([(3000, 4000)] * 9, 500, 800, 2900, is_a_view=True, size=640)
    assert geometry.size == (640, 640) and 2900 * geometry.zoom < 640


def test_a_scale_that_loses_objects_is_warned_of():
    data = ["task=instances", *write_numbered(), *TINY]
    assert "small objects" in finding(quick(*data, "data.zoom=0.375").findings, "objects-scale").message
    assert "in pieces" in finding(quick(*data, "data.zoom=2", "data.size=16").findings, "objects-scale").message
    refused("key-unused", *data, "data.zoom=2", "data.fit=resize", "data.size=32")
