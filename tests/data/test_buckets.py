"""Data in a bucket is listed and read where it lies, and what one machine has surveyed no other does."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.grid import Window
from runner.io import mirror
from runner.io.images import open_file
from runner.io.raster import ReadOptions
from runner.support import local_files, storage
from runner.support.cache import Cache
from tests.support import quick, refused, save, scene, write_pairs


def pairs_in(bucket):
    write_pairs("data")
    local = quick("data.images=data/images", "data.targets=data/masks").plan
    url = bucket.put("data")
    return [f"data.images={url}/images", f"data.targets={url}/masks", f"cache.dir={bucket.url}/cache"], local


def unstreamed(plan):
    """A job streams what its disk may not hold."""
    return plan.replace(stream=None, reasons=plan.reasons | {"stream": ""})


@pytest.mark.parametrize(("disk", "is_kept"), [("1G", True), ("0M", False)])
def test_a_check_reads_each_file_once_and_keeps_only_what_its_disk_allows(memory_bucket, disk, is_kept):
    job, local = pairs_in(memory_bucket)
    assert unstreamed(quick(*job, f"cache.disk={disk}").plan) == unstreamed(local)
    read = memory_bucket.names_read("data")
    assert len(set(read)) == 40 and len(read) <= 41  # and one header, to tell a scene from a tile
    images = list(Path("machine-1").rglob("images/*"))
    assert len(images) == 20
    assert {path.read_bytes().startswith(b"runner pointer") for path in images} == {not is_kept}


def test_another_machine_surveys_only_what_has_changed(memory_bucket):
    job, local = pairs_in(memory_bucket)
    job += ["data.split.block=0"]
    quick(*job)
    memory_bucket.new_machine()
    save("new.tif", scene(99)[0])
    memory_bucket.put("new.tif", "data/images/3.tif")
    storage.delete(f"{memory_bucket.url}/data/images/4.tif")
    storage.delete(f"{memory_bucket.url}/data/masks/4.png")
    plan = quick(*job).plan
    assert sum(plan.splits.values()) == 19 and plan.fingerprint != local.fingerprint
    assert sorted(memory_bucket.names_read("data")) == ["data/images/3.tif", "data/masks/3.png"]


def test_requests_that_fail_are_made_again_and_a_bucket_that_is_down_costs_no_sample(memory_bucket):
    job, local = pairs_in(memory_bucket)
    requests = itertools.count()

    def every_third_fails(name, content):
        if next(requests) % 3 == 0:
            raise ConnectionError("reset")
        return content

    def is_down(name, content):
        raise ConnectionError("reset")

    memory_bucket.on_read = is_down
    assert "reset" in refused("storage-unreachable", *job, "cache.disk=0M", "data.skip_bad=true").message
    memory_bucket.on_read = every_third_fails
    assert unstreamed(quick(*job, "cache.disk=0M").plan) == unstreamed(local)


def test_a_window_of_a_large_object_takes_a_small_part_of_it(memory_bucket):
    pixels = np.random.default_rng(0).integers(0, 255, (4352, 4352, 2), np.uint8)
    save("scene.tif", pixels, tile=(256, 256), photometric="minisblack", planarconfig="contig")
    path = mirror.localize(memory_bucket.put("scene.tif"), Cache("cache", disk=0))
    np.testing.assert_array_equal(runner.read_image(path), pixels)
    memory_bucket.reads.clear()
    with open_file(path, ReadOptions()) as raster:
        np.testing.assert_array_equal(raster.read(Window((2000, 2000), (8, 8))), pixels[2000:2008, 2000:2008])
    assert sum(size for _, size in memory_bucket.reads) < pixels.nbytes / 4


def test_the_cache_and_runs_among_the_data_are_not_data(memory_bucket):
    for name in ("a.csv", "cache/shards/1", "runs/a/identity.json", "runs/a/config.yaml", "set/identity.json"):
        local_files.write_text(Path("top", name), "x")
    url = memory_bucket.put("top")
    assert sorted(mirror.listing(url, Cache(f"{url}/cache"))) == ["a.csv", "set/identity.json"]
