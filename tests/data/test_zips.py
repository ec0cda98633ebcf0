"""A zip file is read as the folder that it holds, without unpacking its images."""

import shutil
from pathlib import Path

import pytest

from runner.io import mirror
from runner.support.mirror_names import with_addresses
from tests.data.reading import noise, samples_of
from tests.data.shards import labelled, png, write, write_zip
from tests.support import fix_of, quick, real_data, refused, write_classes, write_pairs
from tests.test_init import init, written


def zipped(folder, name="archive"):
    shutil.make_archive(name, "zip", folder)
    shutil.rmtree(folder)


def test_init_reads_a_zip_as_it_was_downloaded():
    job = init(folder=real_data("shards") / "zip/archive.zip")
    assert job.plan.classes == ("goldfish", "shark", "tench")
    assert job.plan.splits == {"train": 60, "val": 15, "test": 15}
    assert written()["data"]["root"].endswith("zip/archive.zip")


def test_pairs_in_a_zip_are_those_of_its_folder_and_stay_packed():
    plan = quick(*write_pairs("d/set")).plan
    zipped("d")
    assert init("cache.dir=cache", folder="archive.zip").plan.fingerprint == plan.fingerprint
    assert written()["data"]["images"] == "archive.zip/set/images"
    assert all(path.read_bytes().startswith(b"runner pointer") for path in Path("cache").rglob("*.tif"))
    assert "archive.zip holds set" in refused("data-missing", "data.root=archive.zip/sets").message


def test_tables_in_a_zip_are_named_by_their_place_in_it():
    members = {f"{('cat', 'dog')[n % 2]}/p{n}.png": png(noise(n)) for n in range(24)}
    members["about.csv"] = "file,split\n" + "".join(f"p{n}.png,{'val' if n < 4 else 'train'}\n" for n in range(24))
    write_zip("archive.zip", members)
    assert init(folder="archive.zip").plan.splits["val"] == 4
    assert written()["data"]["metadata"] == ["archive.zip/about.csv"]


def test_a_manifest_finds_its_images_in_another_folder_of_the_zip():
    members = {f"photos/p{n}.png": png(noise(n)) for n in range(12)}
    members["tables/labels.csv"] = "image,label\n" + "".join(f"p{n}.png,{'ab'[n % 2]}\n" for n in range(12))
    write_zip("archive.zip", members)
    assert init(folder="archive.zip").plan.classes == ("a", "b")


def test_zips_may_be_named_after_splits_lie_in_a_zip_or_hold_shards():
    write("d/train.zip", labelled())
    write("d/val.zip", labelled(3, 20))
    write("d/shards/a.parquet", labelled())
    zipped("d")
    assert quick("data.root=[archive.zip/train.zip,archive.zip/val.zip]").plan.splits["val"] == 3
    assert len(samples_of(quick("data.files=archive.zip/shards", "task=classification"))) == 12


def test_a_zip_that_has_changed_is_read_again():
    data = write("a.zip", labelled())
    before = quick(*data).plan
    write("a.zip", labelled(9, 30))
    after = quick(*data).plan
    assert sum(after.splits.values()) == 9 and after.fingerprint != before.fingerprint


def test_a_damaged_member_is_one_bad_file():
    data = write("a.zip", labelled())
    content = bytearray(Path("a.zip").read_bytes())
    content[100] ^= 255
    Path("a.zip").write_bytes(content)
    error = refused("bad-file", *data)
    assert len(error.files) == 1 and "a.zip/0/0.png" in error.files[0] and "damaged" in error.files[0]
    assert len(samples_of(quick(*data, *fix_of(error)))) == 11


def test_a_member_outside_the_zip_is_refused():
    write_zip("a.zip", {"../cat/0.png": png(noise(0))})
    assert "lies outside" in refused("bad-file", "data.root=a.zip").message


def test_a_large_member_is_unpacked_when_it_is_needed(monkeypatch):
    monkeypatch.setattr(mirror, "_MOST_FETCHED_WHOLE", 10)
    rows = labelled()
    job = quick(*write("a.zip", rows))
    assert Path(samples_of(job)["0/3.png"].images[0].path).read_bytes() == rows[3]["image"]


@pytest.mark.parametrize("inner", ["", "/*/*.png"])
def test_a_zip_in_a_bucket_is_read_a_member_at_a_time(inner, memory_bucket):
    plan = quick(*write_classes("d")).plan
    zipped("d")
    size = Path("archive.zip").stat().st_size
    url = memory_bucket.put("archive.zip")
    job = quick(f"data.root={url}{inner}", "cache.disk=0M", f"cache.dir={memory_bucket.url}/cache")
    assert job.plan.fingerprint == plan.fingerprint
    assert sum(length for name, length in memory_bucket.reads if name.endswith(".zip")) < 3 * size
    assert with_addresses(samples_of(job)["cat/0.png"].name) == f"{url}/cat/0.png"
