"""Whatever is wrong with the input, nothing but a finding comes out. RUNNER_FUZZ multiplies the rounds."""

import gzip
import importlib
import itertools
import os
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import runner
from runner.config import keys
from tests.data import shards
from tests.data.reading import PAIRS, example, noise, samples_of, write_masks, write_named
from tests.data.records import example_bytes, framed, tensor_bytes
from tests.data.test_arrays import idx
from tests.labels import test_polygons as polygons
from tests.objects import test_labels as boxes
from tests.support import quick, save
from tests.volumes import scans

ROUNDS = 20 * int(os.environ.get("RUNNER_FUZZ", 1))
PIECES = [*"\"',;:\t\n\r\\/#*&!|>-[]{}%@ \0é²", "${", "..", "-1", "0", "1e999", "9" * 30, "null", ": ", "- ", "<<: "]
VALUES = [
    *("", "0", "1", "-1", "2", "7", "0.5", "1e-30", "1e30", "2147483647", "9" * 30, "nan", "inf", "true", "null"),
    *("auto", "none", "x", "é²", "²", ".", "*", "#00FF00", "${x}", "${seed}", "a.py:b", "a.b", "x" * 300, "(", "'"),
    *("[]", "[0]", "[1,1]", "[a]", "[²]", "[[]]", "[[0,1],2]", "[null]", "[-1,5]", "[9,9,9]", "[{}]", "[{a:1}]"),
    *("{}", "{a:1}", "{a:[]}", "{0:a}", "{a:{b:1}}", "{a:0,b:[]}", "{name:1}", "{kind:[1]}", "range(3)", "int(a)"),
]


def damaged(content, pieces=None):
    """Seeded copies of `content` with a few bytes changed, put in or cut out."""
    for seed in range(ROUNDS):
        draw, changed = random.Random(seed), bytearray(content)
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(min(len(changed), draw.choice([64, 256, 10**6])) + 1)
            piece = draw.choice(pieces).encode() if pieces else bytes([draw.choice([0, 1, 255, draw.randrange(256)])])
            changed[start : start + draw.choice([1, 1, 1, 1, 0, 7])] = piece
        yield bytes(changed)


def check(*overrides, job=None):
    """The codes of the errors that refuse a job. One that passes must also be readable."""
    try:
        checked = quick(*overrides, job=job)
    except runner.JobError as error:
        return {each.code for each in error.findings if each.severity == "error"}
    for name in samples_of(checked):
        example(checked, name)
    return set()


def fuzz(write, content, parser, overrides, pieces=None, job=None, must_refuse=True):
    """Checks `content` and its damaged copies. Most of them must get as far as `parser`, and some be refused."""
    module, _, name = parser.rpartition(".")
    outcomes, reached = [], 0
    for version in (content, *damaged(content, pieces)):
        write(version)
        with mock.patch(parser, wraps=getattr(importlib.import_module(module), name)) as spy:
            outcomes.append(check(*overrides, job=job))
        assert spy.called or version != content, f"the sound file never reaches {parser}"
        reached += spy.called
    assert outcomes[0] == set(), "the sound file must pass"
    assert reached > ROUNDS / 2 and (any(outcomes) or not must_refuse)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("role", ["images", "masks"])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".png", {}),
        (".jpg", {"quality": 100}),
        (".gif", {}),
        (".bmp", {}),
        (".tif", {"extratags": [(33550, "d", 3, (1, 1, 0), True), (33922, "d", 6, (0,) * 6, True)]}),
        (".tif", {"compression": "deflate", "tile": (16, 16)}),
    ],
)
def test_damaged_images_and_masks(suffix, options, role):
    # Whole blocks of 8 pixels, which JPEG keeps exactly.
    squares = np.kron(np.eye(3, dtype=np.uint8), np.full((8, 8), 255, np.uint8))
    path = save(f"{role}/a{suffix}", squares, **options)
    # Its sound partner goes to the other parser, so that it cannot stand in for this file.
    parser, partner = ("open_tiff", "a.png") if suffix == ".tif" else ("open_photo", "a.tif")
    save(f"{'masks' if role == 'images' else 'images'}/{partner}", squares)
    fuzz(path.write_bytes, path.read_bytes(), f"runner.io.images.{parser}", [*PAIRS, "data.max_pixels=1000000"])


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ('image,label,split\n0.png,"a",train\n1.png,b,train\n2,a,val\n', "classification"),
        ("id,class,rle\n0,1,1 3 9 2\n1,2,5 5\n2,,\n", "segmentation"),
        ("image,labels\n0,a;b\n1,['a']\n2,\n", "multi_label"),
        ("image,a,b\n0,1,0\n1,1,1\n2,0,0\n", "multi_label"),
        ("image;y\n0;0,5\n1;-2\n2;1e3\n", "regression"),
    ],
)
def test_damaged_tables(text, task):
    write_named([(f"{n}.png", None) for n in range(3)])
    overrides = ["data.manifest=t.csv", f"task={task}", "data.split.test=0", "data.split.val=0"]
    fuzz(Path("t.csv").write_bytes, text.encode(), "runner.data.sources.table_rows.read_table", overrides, PIECES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.idx", "x.idx.gz"])
def test_damaged_arrays(name):
    images = noise(0, (4, 5, 5))
    np.save("y.npy", np.arange(4) % 2)
    np.save("x.npy", images)
    np.savez("x.npz", x=images)
    Path("x.idx").write_bytes(idx(images))
    Path("x.idx.gz").write_bytes(gzip.compress(idx(images), mtime=0))
    overrides = [f"data.files=[{name},y.npy]", "task=classification"]
    fuzz(Path(name).write_bytes, Path(name).read_bytes(), "runner.data.sources.arrays.open_arrays", overrides)


@pytest.mark.parametrize("task", ["classification", "segmentation", "multi_label", "regression"])
@pytest.mark.parametrize("encode", [np.ndarray.tobytes, tensor_bytes])
def test_damaged_records_with_sound_checksums(encode, task):
    def record(n):
        image = noise(n, (2, 3, 1))
        return example_bytes({"shape": [2, 3, 1], "label": n, "mask": encode(image % 2), "image": encode(image)})

    turns = itertools.cycle((1, -1))  # the damaged record comes first, and then last

    def write(content):
        Path("a.tfrecord").write_bytes(b"".join(map(framed, [content, record(1)][:: next(turns)])))

    fuzz(
        write,
        record(0),
        "runner.io.tfrecord.parse_example",
        ["data.files=a.tfrecord", f"task={task}", "data.split.val=0", "data.split.test=0"],
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "parser"),
    [
        ("a.parquet", "runner.io.shards.parquet._open"),
        ("a.tar", "runner.io.shards.tar._scan"),
        ("a.tar.gz", "runner.io.shards.tar._scan"),
        ("a.array_record", "runner.io.shards.array_record.scan"),
        ("a.zip", "runner.io.zips.members_of"),
    ],
)
def test_damaged_shards_and_zip_files(name, parser):
    keys = [*shards.write(name, shards.labelled(4)), "task=classification", "data.split.val=0", "data.split.test=0"]
    content = Path(name).read_bytes()
    fuzz(Path(name).write_bytes, content, parser, keys)
    # Footers and directories are at the end.
    fuzz(lambda backwards: Path(name).write_bytes(backwards[::-1]), content[::-1], parser, keys, must_refuse=False)
    for length in (0, 3, len(content) // 8, len(content) // 3):
        Path(name).write_bytes(content[:length])
        assert "bad-file" in check(*keys)


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json", "label.labels.txt"])
def test_damaged_descriptions_of_tfds(name):
    keys = shards.write_tfds("d", shards.labelled(4), {"image": {"image": shards.shaped("uint8", -1, -1, 3)}})
    file = Path("d", name)
    overrides = [*keys, "task=classification"]
    fuzz(file.write_bytes, file.read_bytes(), "runner.io.shards.tfds.describe", overrides, PIECES, must_refuse=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "file", "parser"),
    [
        ("coco", "d/annotations/all.json", "read_coco"),
        ("packed runs", "d/annotations/all.json", "read_coco"),
        ("labelme", "d/pics/0.json", "read_labelme"),
        ("yolo", "d/labels/0.txt", "read_yolo"),
    ],
)
def test_damaged_annotations(kind, file, parser):
    polygons.write_pictures()
    polygons.WRITERS[kind]()
    overrides = ["data.images=d/pics", f"data.targets={Path(file).parent}"]
    fuzz(
        Path(file).write_bytes, Path(file).read_bytes(), f"runner.data.sources.annotations.{parser}", overrides, PIECES
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "file", "parser"),
    [
        ("voc", "data/Annotations/0.xml", "read_voc"),
        ("corners", "data/boxes.csv", "read_box_table"),
        ("cell", "data/boxes.csv", "read_box_table"),
        ("coco", "data/boxes.json", "read_coco"),
        ("yolo", "data/labels/0.txt", "read_yolo"),
    ],
)
def test_damaged_boxes(kind, file, parser):
    boxes.write_images()
    boxes.BOXES[kind]()
    targets = file if "boxes" in file else Path(file).parent
    overrides = ["task=detection", "data.images=data/images", f"data.targets={targets}"]
    parser = f"runner.data.sources.annotations.{parser}"
    fuzz(Path(file).write_bytes, Path(file).read_bytes(), parser, overrides, PIECES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["nifti", "dicom", "stack"])
def test_damaged_volumes(kind):
    overrides = scans.write_scans(count=5, size=(3, 6, 6))
    volume = scans.phantom(0, (3, 6, 6))[0]
    Path("images/case0.nii.gz").unlink()
    if kind == "nifti":
        scans.save_nifti("images/case0.nii", volume)
        file, parser = Path("images/case0.nii"), "runner.io.images.open_nifti"
    elif kind == "dicom":
        scans.save_dicom("images/case0", volume)
        file, parser = min(Path("images/case0").iterdir()), "runner.io.volumes.dicom.open_series"
    else:
        scans.save_stack("images/case0.tif", volume, imagej=True, metadata={"axes": "ZYX"})
        file, parser = Path("images/case0.tif"), "runner.io.images.open_tiff"
    fuzz(file.write_bytes, file.read_bytes(), parser, overrides, must_refuse=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "part"), [("a.geojson", ".geojson"), ("a.shp", ".shp"), ("a.shp", ".dbf"), ("a.gpkg", ".gpkg")]
)
def test_damaged_polygons_on_the_map(name, part):
    polygons.write_scenes()
    polygons.write_vectors(name, range(4))
    file, overrides = Path(name).with_suffix(part), ["data.images=d/scenes", f"data.targets={name}"]
    fuzz(file.write_bytes, file.read_bytes(), "runner.data.sources.vectors.read_vectors", overrides)


@pytest.mark.parametrize(
    ("file", "text", "parser"),
    [
        (
            "train.txt",
            "images/0.png masks/0.png\nimages/1.png masks/1.png\n2.png masks/2.png\n",
            "runner.data.splits.lists.read_text",
        ),
        ("labelmap.txt", "background:0,0,0::\ncat:1,2,3::\n", "runner.discovery.class_names.read_text"),
        ("data.yaml", "names:\n  0: sea\n  1: land\n", "runner.discovery.class_names.read_text"),
        ("dataset.json", '{"labels": {"sea": 0, "land": 1}}', "runner.discovery.class_names.read_text"),
        ("images/0.pgw", "10\n0\n0\n-10\n500\n900\n", "runner.io.geo.sidecars.applied"),
        (
            "images/0.png.aux.xml",
            '<PAMDataset><GeoTransform>5, 2, 0, 9, 0, -2</GeoTransform><PAMRasterBand band="1">'
            "<NoDataValue>7</NoDataValue><Scale>2</Scale></PAMRasterBand></PAMDataset>",
            "runner.io.geo.sidecars.applied",
        ),
    ],
)
def test_damaged_files_beside_the_data(file, text, parser):
    data = write_masks([noise(n, (8, 8)) % 2 for n in range(3)])
    fuzz(Path(file).write_bytes, text.encode(), parser, data, PIECES, must_refuse=False)


def test_damaged_job_files():
    write_masks([noise(n, (8, 8)) % 2 for n in range(3)])
    text = "defaults:\n- model: unet\n- _self_\ndata:\n  images: [images]\n  targets: masks\n  classes: {a: 0, b: 1}\n"
    text += "device: cpu\ntrain: {loss: [dice], epochs: '${seed}'}\nseed: 1"
    fuzz(Path("job.yaml").write_bytes, text.encode(), "runner.config.jobfile.read", [], PIECES, job="job.yaml")


def test_any_value_for_any_key():
    data = write_masks([noise(n, (8, 8)) % 2 for n in range(3)])
    assert check(*data) == set()
    overrides = [f"{key}{more}={value}" for key in keys.FIELDS for more in ("", "", ".0") for value in VALUES]
    chosen = random.Random(0).sample(overrides, min(8 * ROUNDS, len(overrides)))
    outcomes = [check(*data, override) for override in chosen]
    # Values get through the grammar to the schema, and some through the schema to the plan.
    assert outcomes.count({"config-value"}) > ROUNDS and set() in outcomes
