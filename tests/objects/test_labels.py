"""The same objects, as each tool saves them; and what is caught."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import runner
from runner.config.schema.data import RunLengthConfig
from runner.data.labels.drawn.run_length import encode
from runner.data.opener import Opener
from runner.io.raster import ReadOptions
from runner.objects import COUNTED, CROWD, DIFFICULT
from runner.support.progress import Progress
from runner.workflow.init.proposal import draft_job
from tests.objects.scenes import as_numbers, discs, write_numbered
from tests.support import TINY, finding, fix_of, quick, real_data, refused, save, write_pairs

HEIGHT, WIDTH, COUNT = 40, 80, 10
NAMES = ("cat", "dog")


def boxes_of(index):
    """The first two touch."""
    return [
        ("cat", 4 + index, 6, 20 + index, 16),
        ("cat", 20 + index, 8, 30 + index, 20),
        ("dog", 50, 20, 70, 30 + index),
    ]


def write_images(suffix="png"):
    for index in range(COUNT):
        save(
            f"data/images/{index}.{suffix}", np.random.default_rng(index).integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        )


def put(path, text):
    Path("data", path).parent.mkdir(parents=True, exist_ok=True)
    Path("data", path).write_text(text if isinstance(text, str) else json.dumps(text))


def coco(as_bbox=lambda a, b, c, d: [a, b, c - a, d - b], **more):
    annotations = [
        {"image_id": index, "category_id": 3 + NAMES.index(name), "bbox": as_bbox(*box)}
        | {key: value(*box) for key, value in more.items()}
        for index in range(COUNT)
        for name, *box in boxes_of(index)
    ]
    images = [{"id": index, "file_name": f"{index}.png", "height": HEIGHT, "width": WIDTH} for index in range(COUNT)]
    categories = [{"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}]
    put("boxes.json", {"images": images, "annotations": annotations, "categories": categories})


def yolo(middle=0.5):
    put("classes.txt", "cat\ndog\n")
    for index in range(COUNT):
        lines = [
            f"{NAMES.index(name)} {(a + middle * (c - a)) / WIDTH} {(b + middle * (d - b)) / HEIGHT} "
            f"{(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
            for name, a, b, c, d in boxes_of(index)
        ]
        put(f"labels/{index}.txt", "".join(lines))


def voc(difficult=""):
    for index in range(COUNT):
        objects = "".join(
            f"<object><name>{name}</name><difficult>{int(name == difficult and index == 0)}</difficult>"
            "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
            f"<bndbox><xmin>{a}</xmin><ymin>{b}.0</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
            for name, a, b, c, d in boxes_of(index)
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        put(
            f"Annotations/{index}.xml",
            f'<?xml version="1.0"?>\n<annotation verified="yes">{size}{objects}</annotation>',
        )


def cvat():
    images = ""
    for index in range(COUNT):
        boxes = [f'<box label="{n}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>' for n, a, b, c, d in boxes_of(index)]
        images += f'<image name="{index}.png" width="{WIDTH}" height="{HEIGHT}">{"".join(boxes)}</image>'
    put("annotations.xml", f"<annotations>{images}</annotations>")


def label_studio():
    def result(name, a, b, c, d):
        value = {"x": a / 0.8, "y": b / 0.4, "width": (c - a) / 0.8, "height": (d - b) / 0.4, "rectanglelabels": [name]}
        return {"original_width": WIDTH, "original_height": HEIGHT, "value": value}

    tasks = [
        {"data": {"image": f"/data/upload/1/{i}.png"}, "annotations": [{"result": [result(*b) for b in boxes_of(i)]}]}
        for i in range(COUNT)
    ]
    put("export.json", tasks)


def labelme(
    shapes_of=lambda name, a, b, c, d: [{"label": name, "points": [[c, d], [a, b]], "shape_type": "rectangle"}],
):
    for index in range(COUNT):
        shapes = [shape for box in boxes_of(index) for shape in shapes_of(*box)]
        put(f"images/{index}.json", {"shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH})


def table(header, row, separator=","):
    def write():
        rows = [separator.join(map(str, row(i, *box))) for i in range(COUNT) for box in boxes_of(i)]
        put("boxes.csv", "\ufeff" + "\r\n".join([header.replace(",", separator), *rows]))

    return write


def on_the_map(in_two_parts=False):
    features = []
    for index in range(COUNT):
        path = Path(f"data/images/{index}.png")
        transform = rasterio.Affine(2, 0, 500_000 + 1000 * index, 0, -2, 4_000_000)
        layout = {"height": HEIGHT, "width": WIDTH, "count": 3, "dtype": "uint8", "crs": "EPSG:32633"}
        with rasterio.open(path.with_suffix(".tif"), "w", "GTiff", transform=transform, **layout) as file:
            file.write(np.moveaxis(np.array(Image.open(path)), -1, 0))
        path.unlink()
        for name, a, b, c, d in boxes_of(index):
            parts = [(a, a + 2), (a + 4, c)] if in_two_parts else [(a, c)]
            rings = [[[transform @ p for p in ((x, b), (z, b), (z, d), (x, d), (x, b))]] for x, z in parts]
            geometry = {"type": "MultiPolygon", "coordinates": rings}
            features.append({"type": "Feature", "properties": {"class": name}, "geometry": geometry})
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    put("boxes.geojson", {"type": "FeatureCollection", "crs": crs, "features": features})


BOXES = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "cvat": cvat,
    "label_studio": label_studio,
    "labelme": labelme,
    "map": on_the_map,
    "corners": table(
        "filename,width,height,class,xmin,ymin,xmax,ymax", lambda i, n, *box: (f"{i}.png", WIDTH, HEIGHT, n, *box)
    ),
    "sides": table("image,label,x,y,w,h", lambda i, n, a, b, c, d: (f"{i}.png", n, f"{a},0", b, c - a, d - b), ";"),
    "cell": table("image_id,bbox,class", lambda i, n, a, b, c, d: (i, f'"[{a}, {b}, {c - a}, {d - b}]"', n)),
    "shares": table(
        "ImageID,LabelName,XMin,XMax,YMin,YMax", lambda i, n, a, b, c, d: (i, n, a / 80, c / 80, b / 40, d / 40)
    ),
    "middles": table(
        "image,class,x_center,y_center,width,height",
        lambda i, n, a, b, c, d: (f"{i}.png", n, (a + c) / 2, (b + d) / 2, c - a, d - b),
    ),
}


def drafted(*overrides):
    return draft_job("data", overrides, Progress())


def first_objects(checked):
    sample = next(each.sample for each in checked.data.samples if Path(each.id).stem == "0")
    with Opener(ReadOptions()) as opener:
        objects = checked.plan.targets.objects(sample, opener.open(sample)[1])
    return objects[np.argsort(objects.boxes[:, 0])]


def assert_has_the_boxes(checked, names=("cat", "cat", "dog")):
    objects = first_objects(checked)
    assert tuple(checked.plan.classes[index] for index in objects.classes) == names
    np.testing.assert_allclose(objects.boxes, [box for _, *box in boxes_of(0)], atol=1e-6)
    return objects


@pytest.mark.parametrize("kind", BOXES)
def test_init_takes_boxes_for_detection_in_every_format(kind):
    write_images()
    BOXES[kind]()
    proposal = drafted()
    assert proposal.tree["task"] == "detection"
    assert_has_the_boxes(proposal.job)


def corners_of(a, b, c, d):
    return [[a, b], [c, b], [c, d], [a + 2, d], [a, d], [a, d - 2]]


def mask_of(a, b, c, d):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[b:d, a:c] = 1
    return mask


def numbered(values=(1, 2, 3), dtype=np.uint16):
    for index in range(COUNT):
        parts = [
            np.multiply.outer(mask_of(*box), value) for (_, *box), value in zip(boxes_of(index), values, strict=True)
        ]
        save(f"data/labels/{index}.png", sum(parts).astype(dtype))


def mask_for_each():
    for index in range(COUNT):
        for number, (_, *box) in enumerate(boxes_of(index)):
            save(f"data/masks/{index}/mask_{number + 100 * index + 100}.png", 255 * mask_of(*box))


def run_lengths():
    table("image,rle", lambda i, n, *box: (f"images/{i}.png", encode(mask_of(*box) > 0, RunLengthConfig())))()


OUTLINES = {
    "numbered": numbered,
    "large numbers": lambda: numbered((900, 65535, 17)),
    "colours": lambda: numbered(([9, 0, 0], [0, 200, 1], [5, 5, 5]), np.uint8),
    "a mask for each": mask_for_each,
    "run lengths": run_lengths,
}


@pytest.mark.parametrize("task", ["instances", "detection"])
@pytest.mark.parametrize("kind", OUTLINES)
def test_masks_keep_objects_that_touch_apart(kind, task):
    write_images()
    OUTLINES[kind]()
    objects = assert_has_the_boxes(drafted(f"task={task}").job, ("object",) * 3)
    assert objects.areas.tolist() == [160, 120, 200]
    assert all((mask is not None) == (task == "instances") for mask in objects.masks)


def test_polygons_stay_segmentation_and_init_says_how_many_would_merge():
    write_images()
    coco(segmentation=lambda *box: [np.ravel(corners_of(*box)).tolist()])
    proposal = drafted()
    assert proposal.tree["task"] == "segmentation"
    note = finding(proposal.findings, "init-guess")
    count = proposal.job.plan.splits["train"]
    assert f"{2 * count} of {3 * count} objects touch" in note.message
    job = drafted(*fix_of(note)).job
    assert assert_has_the_boxes(job).areas.tolist() == [160, 120, 200]
    assert job.plan.targets.category_ids == (3, 4)


@pytest.mark.parametrize("kind", ["labelme", "map"])
def test_the_parts_of_one_object_stay_together(kind):
    def two_parts(name, a, b, c, d):
        parts = corners_of(a, b, a + 2, d), corners_of(a + 4, b, c, d)
        return [{"label": name, "points": points, "group_id": a} for points in parts]

    write_images()
    labelme(two_parts) if kind == "labelme" else on_the_map(in_two_parts=True)
    assert assert_has_the_boxes(drafted("task=instances").job).areas.tolist() == [140, 96, 180]


def test_init_takes_numbered_masks_for_instances_unless_the_task_is_declared():
    for index in range(12):
        image, objects = discs(index, (64, 64), count=4 + index % 5)
        save(f"data/images/{index}.png", image)
        save(f"data/labels/{index}.png", as_numbers(objects, (64, 64)))
    assert drafted().tree["task"] == "instances"
    assert drafted("task=segmentation").job.plan.classes == ("background", "object")


def test_crowds_difficult_and_ignored_objects_do_not_count():
    write_images()
    voc(difficult="dog")
    assert first_objects(drafted().job).roles.tolist() == [COUNTED, COUNTED, DIFFICULT]
    job = drafted("data.ignore=[cat]").job
    assert (job.plan.classes, first_objects(job).roles.tolist()[:2]) == (("dog",), [CROWD, CROWD])
    coco(iscrowd=lambda a, *_: int(a == 4))
    assert first_objects(drafted().job).roles.tolist() == [CROWD, COUNTED, COUNTED]


def test_classes_can_be_merged_and_an_unknown_one_is_refused():
    write_images()
    voc()
    data = ["task=detection", "data.images=data/images", "data.targets=data/Annotations", *TINY]
    assert_has_the_boxes(quick(*data, "data.classes={pet:[cat,dog]}")._checked, ("pet",) * 3)
    assert "dog" in refused("class-unknown", *data, "data.classes=[cat]").message
    assert "cat" in refused("class-declaration", *data, "data.ignore=[cats]").fix
    assert refused("task-source", *data, "task=instances").fix == "set task=detection"


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda: coco(lambda *box: box), "beyond the right or lower edge"),
        (lambda: coco(lambda a, b, c, d: [a / 80, b / 40, (c - a) / 80, (d - b) / 40]), "no larger than a pixel"),
        (table("image,xmin,ymin,xmax,ymax", lambda i, n, a, b, c, d: (i, a, b, c - a, d - b + 1)), "end before"),
        (lambda: yolo(middle=-0.3), "beyond the left or upper edge"),
    ],
)
def test_boxes_in_another_convention_are_refused(write, said):
    write_images()
    write()
    with pytest.raises(runner.JobError) as caught:
        drafted("task=detection")
    assert said in finding(caught.value.findings, "box-convention").message


def test_a_few_bad_boxes_are_named_and_left_out():
    write_images()
    BOXES["corners"]()
    extra = ["0.png,80,40,cat,5,5,5,9", "0.png,80,40,cat,90,5,99,9", "1.png,80,40,dog,50,20,70,31"]
    put("boxes.csv", Path("data/boxes.csv").read_text() + "\n" + "\n".join(extra))
    proposal = drafted()
    assert_has_the_boxes(proposal.job)
    assert {each.message for each in proposal.findings if each.code == "annotation"} == {
        "left out 1 object with no area",
        "left out 1 object with no part in the image",
    }
    assert finding(proposal.findings, "objects-alike").files[0].endswith("image 1.png")


def test_masks_that_are_only_on_and_off_need_a_threshold():
    write_images()
    for index in range(COUNT):
        save(f"data/labels/{index}.png", 255 * sum(mask_of(10 * n + index, 5, 10 * n + 15, 9 + n) for n in (0, 2, 4)))
    data = ["task=instances", "data.images=data/images", "data.targets=data/labels", *TINY]
    refusal = refused("mask-objects", *data)
    assert first_objects(quick(*data, fix_of(refusal)[0])._checked).areas.tolist() == [60, 90, 120]


def test_a_key_of_objects_is_refused_for_other_tasks_and_rotation_for_objects():
    refused("key-unused", *write_pairs(), *TINY, "data.zoom=2")
    assert "box" in refused("augment", "task=instances", *write_numbered("o"), *TINY, "augment.rotate=10").message


@pytest.mark.parametrize(("name", "task", "count"), [("bccd", "detection", 4886), ("dsb2018", "instances", 23096)])
@pytest.mark.slow
def test_the_real_sets_are_read_whole(name, task, count):
    proposal = draft_job(str(real_data(name)), [], Progress())
    assert proposal.tree["task"] == task
    assert sum(len(each.target.names) for each in proposal.job.data.samples) == count
