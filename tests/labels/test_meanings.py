"""Labels that could be read in a way that nobody meant, without any error."""

import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely

from tests.data.reading import codes, samples_of
from tests.labels.scenes import SIDE, init, names_in, place, question, read, shown, write, write_scenes
from tests.support import finding, quick, refused, save

LEFT, RIGHT = [4, 4, 20, 4, 20, 20, 4, 20], [28, 28, 44, 28, 44, 44, 28, 44]


def at_squares(job, part):
    names = names_in(job, part)
    return [names[12, 12], names[36, 36]]


def yolo_text(left, right):
    return "".join(f"{n} {' '.join(str(x / SIDE) for x in points)}\n" for n, points in ((left, LEFT), (right, RIGHT)))


def write_coco(path, names, ids=(1, 2)):
    content = {
        "images": [{"id": name, "file_name": name, "height": SIDE, "width": SIDE} for name in names],
        "categories": [{"id": ids[0], "name": "cat"}, {"id": ids[1], "name": "dog"}],
        "annotations": [
            {"image_id": name, "category_id": number, "segmentation": [points]}
            for name in names
            for number, points in zip(ids, (LEFT, RIGHT), strict=True)
        ],
    }
    write(path, json.dumps(content))


def write_layer(path, points, scenes, layer=None, **columns):
    polygons = [shapely.Polygon([place(n) @ tuple(xy) for xy in np.reshape(points, (4, 2))]) for n in scenes]
    values = [np.resize(np.array(each, object), len(polygons)) for each in columns.values()]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyogrio.raw.write(
        path, shapely.to_wkb(polygons), values, list(columns), crs="EPSG:32633", geometry_type="Polygon", layer=layer
    )


@pytest.mark.parametrize(
    ("image", "mask", "overlay"),
    [
        ("images/{n}.png", "labels/{n}_mask.png", "labels/{n}_overlay.png"),
        ("{n}_json/img.png", "{n}_json/label.png", "{n}_json/label_viz.png"),
    ],
)
def test_a_picture_with_the_labels_drawn_on_it_is_not_the_input(image, mask, overlay):
    for n in range(10):
        pixels, truth = shown(n)
        save("d/" + image.format(n=n), pixels)
        save("d/" + mask.format(n=n), truth)
        save("d/" + overlay.format(n=n), pixels // 2 + 120 * truth[..., None])
    assert np.array_equal(read(init(), "3")[0], shown(3)[0])


def test_a_picture_among_the_masks_does_not_hide_the_images(capsys):
    for n in range(10):
        pixels, truth = shown(n)
        save(f"d/images/{n}.png", pixels)
        save(f"d/labels/{n}_mask.png", truth)
        save(f"d/labels/{n}_blend.png", pixels // 2 + 120 * truth[..., None])
    assert "2 folders may hold the images" in question(capsys)


def test_each_batch_of_yolo_labels_has_its_own_numbers():
    for batch, names, numbers in (("a", "[cat, dog]", (0, 1)), ("b", "[dog, cat]", (1, 0))):
        write(f"d/{batch}/data.yaml", f"names: {names}")
        for n in range(4):
            save(f"d/{batch}/images/{batch}{n}.png", shown(n + 4 * numbers[0])[0])
            write(f"d/{batch}/labels/{batch}{n}.txt", yolo_text(*numbers))
    job = init()
    assert at_squares(job, "a1") == at_squares(job, "b1") == ["cat", "dog"]


def test_folders_of_masks_that_name_a_value_differently_are_refused():
    for n in range(8):
        pixels, truth = shown(n, 2)
        save(f"d/{n}/img.png", pixels)
        save(f"d/{n}/label.png", truth)
        write(f"d/{n}/label_names.txt", "_background_\ncat\ndog")
    data = ("data.images=d/*/img.png", "data.targets=d/*/label.png")
    assert quick(*data).plan.classes[1:] == ("cat", "dog")
    write("d/5/label_names.txt", "_background_\ndog\ncat")
    assert "d/5/label_names.txt" in refused("class-names", *data).files[1]


def test_a_class_named_void_is_asked_about():
    for n in range(6):
        save(f"d/images/{n}.png", shown(n, 2)[0])
        save(f"d/masks/{n}.png", shown(n, 2)[1])
    write("d/classes.txt", "sky\nroad\nVoid")
    assert "data.ignore=[2]" in finding(init().findings, "mask-ignore").fix
    assert init("data.ignore=[2]").plan.classes == ("sky", "road")


def test_lists_and_names_as_ultralytics_writes_them():
    write("d/pets.yaml", "names: {0: cat, 1: dog}")
    for n in range(8):
        save(f"d/images/{n}.png", shown(n)[0])
        write(f"d/labels/{n}.txt", yolo_text(0, 1))
    write("d/autosplit_train.txt", "".join(f"./images/{n}.png\n" for n in range(5)))
    write("d/autosplit_val.txt", "".join(f"./images/{n}.png\n" for n in range(5, 8)))
    job = init()
    assert job.samples("val") == ["5.png", "6.png", "7.png"] and at_squares(job, "1") == ["cat", "dog"]


def test_numbers_never_stand_for_drawn_classes():
    for n in range(6):
        save(f"d/{n}.png", shown(n)[0])
    write_coco("d/all.json", [f"{n}.png" for n in range(6)], ids=(0, 1))
    for key in ("data.ignore=[1]", "data.classes={pet:[0,1]}"):
        assert "cat, dog" in refused("class-declaration", "data.images=d", "data.targets=d/all.json", key).fix


def test_a_class_that_is_named_by_a_number_is_ignored_by_that_number():
    write_scenes()
    write_layer("d/truth/a.shp", LEFT, range(4), label=["0"])
    write_layer("d/truth/b.shp", RIGHT, range(4), label=["1"])
    assert at_squares(init("task=segmentation", "data.ignore=[1]"), "s1") == ["0", "-"]


def test_coco_files_split_a_folder_that_is_named_train():
    for n in range(8):
        save(f"d/train/{n}.png", shown(n)[0])
    write_coco("d/train.json", [f"{n}.png" for n in range(5)])
    write_coco("d/val.json", [f"{n}.png" for n in range(5, 8)])
    assert init().samples("val") == ["5.png", "6.png", "7.png"]


def test_lists_split_a_folder_that_is_named_train():
    for n in range(10):
        for kind, pixels in zip(("images", "masks"), shown(n), strict=True):
            save(f"d/{kind}/{'train' if n < 8 else 'test'}/{n}.png", pixels)
    write("d/train.txt", "0\n1\n2\n3\n4")
    write("d/val.txt", "5\n6\n7")
    job = init()
    assert job.samples("val") == [f"train/{n}.png" for n in (5, 6, 7)] and job.plan.splits["test"] == 2


def test_a_coco_entry_never_gets_the_image_of_another_split():
    for n in range(4):
        save(f"d/train/{n}.png", shown(n)[0])
    for n in range(4, 7):
        save(f"d/val/{n}.png", shown(n)[0])
    write_coco("d/train/labels.json", [f"{n}.png" for n in range(3)])
    write_coco("d/val/labels.json", [f"{n}.png" for n in range(3, 7)])
    assert "3.png" in refused("pair-missing", "data.images=d", "data.targets=d").files[0]


def test_the_lists_of_a_neighbouring_data_set_are_not_used():
    for n in range(8):
        save(f"ours/{n}.png", shown(n)[0])
        save(f"ours/{n}_mask.png", shown(n)[1])
        save(f"theirs/images/{n}.png", shown(n + 8)[0])
    write("theirs/train.txt", "0\n1\n2")
    write("theirs/val.txt", "3")
    job = init(folder="ours")
    assert len(samples_of(job)) == 8 and "split-lists" not in codes(job)


@pytest.mark.parametrize(
    ("path", "in_layers"),
    [
        ("{scene}.gpkg", True),
        ("{scene}_{name}.geojson", False),
        ("{name}/{scene}.shp", False),
        ("{scene}/{name}.shp", False),
        ("{name}_{split}_{scene}.geojson", False),
    ],
)
def test_layers_name_the_classes_without_their_scene_or_split(path, in_layers):
    write_scenes()
    for n in range(4):
        for name, points in (("pond", LEFT), ("bare_soil", RIGHT)):
            file = path.format(scene=f"s{n}", name=name, split="train" if n else "val")
            write_layer(f"d/truth/{file}", points, [n], name if in_layers else None)
    assert at_squares(init("task=segmentation", "data.split.lists=[]"), "s2") == ["pond", "bare_soil"]
    assert at_squares(init("task=segmentation", "data.split.lists=[]", "data.label_field=none"), "s2") == [
        "object",
        "object",
    ]


def test_polygon_files_named_for_splits_are_pooled_only_on_request(capsys):
    write_scenes()
    write_layer("d/truth/train.geojson", LEFT, range(3))
    write_layer("d/truth/val.geojson", LEFT, [3])
    assert "named after splits" in question(capsys)
    assert init("task=segmentation", "data.split.lists=[]").plan.classes == ("background", "object")


def test_a_polygon_file_without_its_scene_is_reported():
    write_scenes()
    for name, n in {"s0": 0, "s1": 1, "s2": 2, "s3": 3, "more": 3}.items():
        write_layer(f"d/truth/{name}.geojson", LEFT, [n])
    assert "more" in refused("pair-missing", "data.images=d/scenes", "data.targets=d/truth").files[0]


def test_layer_names_against_an_attribute_are_a_question():
    write_scenes()
    write_layer("d/truth/pond.shp", LEFT, range(4), area=["north", "south"])
    write_layer("d/truth/field.shp", RIGHT, range(4), area=["north", "south"])
    data = ("data.images=d/scenes", "data.targets=d/truth")
    assert len(refused("label-field", *data).files) == 2
    assert at_squares(quick(*data, "data.label_field=layer"), "s1") == ["pond", "field"]
