"""`runner init` on layouts whose names say little, or mislead."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.data.reading import codes, example, labels_of, samples_of, save_palette
from tests.data.records import write_records
from tests.labels.scenes import SIDE, blob, init, names_in, offered, question, read, same_regions, shown, write
from tests.support import quick, real_data, refused, save

COUNT = 10


def scenes(objects=1):
    return ((f"{n:02}", *shown(n, objects)) for n in range(COUNT))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("aerial/{n}.png", "roofs/{n}.png"),
        ("masks/{n}.png", "images/{n}.png"),
        ("x/{n}_a.tif", "x/{n}_b.tif"),
        ("p{n}/t1.png", "p{n}/lesion.png"),
        ("raw/t{n}.tif", "raw_GT/SEG/man_seg{n}.tif"),
        ("photo/{n}.jpg", "truth/{n}_segmentation.bmp"),
    ],
)
def test_pixels_say_which_files_are_the_masks(image, mask):
    for n, pixels, truth in scenes():
        save("d/" + image.format(n=n), pixels)
        save("d/" + mask.format(n=n), truth * 255)
    job = init()
    assert job.plan.task == "segmentation" and len(samples_of(job)) == COUNT
    assert np.array_equal(read(job, "03")[1], shown(3)[1])


def test_voc_gives_class_masks_with_their_names_and_the_listed_splits(capsys):
    colours = [[0, 0, 0], [10, 120, 40], [170, 110, 30]]
    for n, pixels, truth in scenes(2):
        save(f"d/JPEGImages/f{n}.jpg", pixels)
        save_palette(f"d/SegmentationClass/f{n}.png", truth, colours)
        save_palette(f"d/SegmentationObject/f{n}.png", truth * (1 + int(n) % 2) % 3, colours)
    write("d/ImageSets/Segmentation/train.txt", "".join(f"f{n:02}\r\n" for n in range(3, COUNT)))
    write("d/ImageSets/Segmentation/val.txt", "f00\nf01\nf02")
    write("d/labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nfox:10,120,40::\nhen:170,110,30::\n")
    job = init()
    assert job.samples("val") == ["f00.jpg", "f01.jpg", "f02.jpg"] and job.plan.splits["train"] == 7
    assert np.array_equal(names_in(job, "01"), np.array(["background", "fox", "hen"])[shown(1, 2)[1]])
    assert "SegmentationObject" in capsys.readouterr().err


def test_masks_of_ids_win_over_their_colours_and_over_object_numbers():
    for n, pixels, objects in scenes(6):
        ids = np.where(objects, 7 + (objects + int(n)) % 2, 0).astype(np.uint8)
        save(f"d/left/ulm/{n}_left.png", pixels)
        for name, mask in (
            ("a", np.array([[9, 9, 9], [0, 0, 200], [200, 0, 0]], np.uint8)[ids % 6]),
            ("b", objects),
            ("c", ids),
        ):
            save(f"d/fine/ulm/{n}_fine_{name}.png", mask)
    assert init().plan.classes == ("0", "7", "8")


def test_masks_that_are_all_alike_and_a_second_opinion_on_the_test_set_are_passed_over():
    for n, pixels, truth in scenes():
        split = "training" if int(n) > 3 else "test"
        save(f"d/{split}/images/{n}_{split}.tif", pixels)
        save(f"d/{split}/mask/{n}_{split}_mask.gif", blob(24, 24, 23) * np.uint8(255))
        save(f"d/{split}/1st_manual/{n}_manual1.gif", truth * 255)
        if split == "test":
            save(f"d/test/2nd_manual/{n}_manual2.gif", np.roll(truth, 1) * 255)
    job = init()
    assert job.plan.splits == {"train": 5, "val": 1, "test": 4}
    assert all(np.array_equal(read(job, f"{n:02}")[1], shown(n)[1]) for n in (1, 7))


def test_two_opinions_are_a_question(capsys):
    for n, pixels, truth in scenes():
        for folder, array in (("eye", pixels), ("ann", truth), ("bob", np.roll(truth, 1))):
            save(f"d/{folder}/{n}.png", array)
    said = question(capsys)
    assert "d/ann" in said and "d/bob" in said
    assert np.array_equal(read(init(*offered(said)), "03")[1], shown(3)[1])


def test_a_folder_of_masks_for_each_class():
    for n, pixels, truth in scenes(2):
        save(f"d/fundus/e{n}.jpg", pixels)
        save(f"d/truth/disc/e{n}.png", truth == 1)
        if n != "04":
            save(f"d/truth/bleed/e{n}.png", truth == 2)
    job = init()
    assert np.array_equal(names_in(job, "03"), np.array(["background", "disc", "bleed"])[shown(3, 2)[1]])
    assert "bleed" not in names_in(job, "04")


def test_a_mask_for_each_object_in_a_folder_for_each_image():
    for n, pixels, truth in scenes(3):
        save(f"d/ab{n}/images/ab{n}.png", pixels)
        for value in (1, 2, 3):
            save(f"d/ab{n}/masks/{hash((int(n), value)) % 16**8:x}.png", (truth == value) * np.uint8(255))
    assert np.array_equal(read(init(), "ab03")[1], shown(3, 3)[1] > 0)


def test_a_second_lesion_is_merged_with_the_first():
    for n in range(COUNT):
        pixels, truth = shown(n, 2 if n % 4 == 0 else 1)
        stem = "d/{0}/{0} ({1})".format(("benign", "malignant")[n % 2], n)
        save(f"{stem}.png", pixels)
        save(f"{stem}_mask.png", truth == 1)
        if n % 4 == 0:
            save(f"{stem}_mask_1.png", truth == 2)
    job = init()
    assert len(samples_of(job)) == COUNT and np.array_equal(read(job, "(4)")[1], shown(4, 2)[1] > 0)


def test_sensors_are_a_question_and_never_classes(capsys):
    for n, pixels, truth in scenes():
        save(f"d/S1/c_{n}_S1Hand.tif", pixels[..., 0])
        save(f"d/S2/c_{n}_S2Hand.tif", pixels, photometric="rgb")
        save(f"d/L/c_{n}_LHand.tif", truth)
    said = question(capsys)
    assert read(init(*offered(said)), "03")[0].shape[-1] == 1
    assert np.array_equal(read(init(*offered(said, -1)), "03")[0], shown(3)[0][..., [0, 0, 1, 2]])


def test_a_folder_for_each_band_is_stacked_and_overlays_are_not():
    for n, pixels, truth in scenes():
        for band, name in enumerate(("blue", "green", "red")):
            save(f"d/train_{name}/{name}_patch_{n}.TIF", pixels[..., band].astype(np.uint16))
        save(f"d/train_gt/gt_patch_{n}.TIF", truth)
        save(f"d/train_overlay/overlay_patch_{n}.png", pixels)
    assert np.array_equal(read(init(), "03")[0], shown(3)[0])


def test_images_that_the_masks_do_not_follow_are_left_out():
    for n, pixels, truth in scenes():
        for folder, array in (("one", shown(100 + int(n))[0]), ("two", pixels), ("three", truth)):
            save(f"d/{folder}/{n}.png", array)
    assert np.array_equal(read(init(), "03")[0], shown(3)[0])


def test_test_images_never_get_the_training_masks():
    for n, pixels, truth in scenes():
        save(f"d/train/image/{n}.png", pixels)
        save(f"d/train/label/{n}.png", truth)
        save(f"d/test/{n}.png", shown(50 + int(n))[0])
        save(f"d/test/{n}_predict.png", shown(50 + int(n))[0][..., 0])
    assert np.array_equal(read(init(), "03")[0], shown(3)[0])
    assert "another split" in refused("pairing", "data.images=d/test/??.png", "data.targets=d/train/label").message


def test_two_pictures_of_each_scene_are_not_classes(capsys):
    for n, pixels, _ in scenes(3):
        save(f"d/summer/{n}.png", pixels)
        save(f"d/winter/{n}.png", 255 - pixels // 2)
    said = question(capsys)
    assert said.count("data.images=") == 2
    assert init(*offered(said)).plan.task == "image_to_image"


def test_inputs_and_targets_that_differ_in_the_middle_of_their_names():
    for n, pixels, _ in scenes(3):
        save(f"d/{n}_N6/{n}_GT_SRGB_010.PNG", pixels)
        save(f"d/{n}_N6/{n}_NOISY_SRGB_010.PNG", pixels // 2 + shown(99)[0] // 8)
    assert np.array_equal(read(init(), "03")[1], shown(3, 3)[0])


def test_two_inputs_for_one_target_are_a_question(capsys):
    for n, pixels, _ in scenes(3):
        for folder, divisor in (("blur", 2), ("blur_gamma", 3), ("sharp", 1)):
            save(f"d/{folder}/{n}.png", pixels // divisor)
    assert np.array_equal(read(init(*offered(question(capsys))), "03")[1], shown(3, 3)[0])


def test_a_value_on_black_margins_is_a_question_and_two_dates_of_a_scene_are_named(capsys):
    for n, pixels, truth in scenes(2):
        pixels[:, : int(n)], truth[:, : int(n)] = 0, 7
        for date, divisor in (("pre", 1), ("post", 2)):
            save(f"d/images/{n}_{date}.png", pixels // divisor)
            save(f"d/targets/{n}_{date}_target.png", truth)
    assert offered(question(capsys)) == ["data.ignore=[7]"]
    assert len(init("data.ignore=[7]").plan.classes) == 3
    assert "each is a sample of its own" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["{split}A_{n}", "{split}/{n}"])
def test_splits_in_names_and_holdouts_are_kept(name):
    for n, pixels, truth in scenes():
        split = "train" if int(n) > 2 else ("test" if "A" in name else "holdout")
        save(f"d/{name.format(n=n, split=split)}.bmp", pixels)
        save(f"d/{name.format(n=n, split=split)}_anno.bmp", truth)
    assert [each[-6:-4] for each in init().samples("test")] == ["00", "01", "02"]


def test_lists_in_any_folder_beside_the_classes():
    for n, pixels, _ in scenes():
        save(f"d/images/{('pie', 'soup')[int(n) % 2]}/{n}.jpg", pixels)
    write("d/meta/train.txt", "\n".join(f"{('pie', 'soup')[n % 2]}/{n:02}" for n in range(2, COUNT)))
    write("d/meta/test.txt", "pie/00\nsoup/01\n")
    assert init().samples("test") == ["images/pie/00.jpg", "images/soup/01.jpg"]


def test_unrelated_pictures_with_the_same_names_are_classes():
    for n, pixels, _ in scenes(3):
        save(f"d/summer/{n}.png", pixels)
        save(f"d/winter/{n}.png", shown(50 + int(n), 3)[0])
    assert init().plan.classes == ("summer", "winter")


def test_drawings_are_classes_and_not_masks():
    for n, _, truth in scenes(2):
        save(f"d/dots/{n}.png", truth == 1)
        save(f"d/rings/{n}.png", truth != 2)
    assert init().plan.classes == ("dots", "rings")


def test_folders_that_no_two_splits_share_are_not_classes(capsys):
    for n, pixels, _ in scenes():
        save(f"d/{('train/ulm', 'train/bonn', 'val/kiel')[int(n) % 3]}/{n}.png", pixels)
    assert "init-unclear" in question(capsys)


def test_nnunet_channels_are_stacked_and_its_classes_named():
    for n, pixels, truth in scenes():
        for channel in (0, 1):
            save(f"d/imagesTr/c_0{n}_000{channel}.png", pixels[..., channel])
            save(f"d/imagesTs/c_1{n}_000{channel}.png", pixels[..., channel] // 2)
        save(f"d/labelsTr/c_0{n}.png", truth)
    write("d/dataset.json", json.dumps({"labels": {"background": 0, "road": 1}}))
    job = init()
    assert job.plan.classes == ("background", "road") and len(samples_of(job)) == COUNT
    assert np.array_equal(read(job, "003")[0], shown(3)[0][..., :2])


@pytest.mark.parametrize(("first", "count"), [(1, 2), (1, 3), (1, 4), (0, 3), (1, 5)])
def test_a_channel_for_each_class(first, count):
    for n, pixels, truth in scenes(count):
        save(f"d/images/{n}.png", pixels)
        planes = np.stack([truth == value for value in range(first, count + 1)]) * np.uint8(255)
        save(f"d/masks/{n}.tif", truth)
        tifffile.imwrite(f"d/masks/{n}.tif", planes, imagej=True, metadata={"axes": "CYX"})
    assert same_regions(read(init(), "03")[1], shown(3, count)[1])


def test_display_tables_of_imagej_do_not_change_the_values():
    ramp = np.arange(256, dtype=np.uint16) * 256
    looks = [{}, {"colormap": np.stack([0 * ramp, ramp, 0 * ramp])}, {"photometric": "miniswhite"}]
    for n, pixels, truth in scenes():
        save(f"d/images/{n}.tif", pixels[..., 0], description="ImageJ=1.53t\n", metadata=None, **looks[int(n) % 3])
        save(f"d/masks/{n}.png", truth)
    job = init()
    assert all(np.array_equal(read(job, f"0{n}")[0], shown(n)[0][..., :1]) for n in range(3))


def test_earth_engine_records_have_their_bands_stacked():
    planes = [
        {"B2": x[..., 0] / 4, "B3": x[..., 1] / 4, "B10": x[..., 2] / 4, "label": y * 1.0} for _, x, y in scenes()
    ]
    write("d/mixer.json", json.dumps({"patchDimensions": [SIDE, SIDE]}))
    write_records("d/p.tfrecord", [{name: each.ravel().tolist() for name, each in record.items()} for record in planes])
    for job, bands in ((init(), [0, 1, 2]), (init("data.features.image=[B10,B2]"), [2, 0])):
        found = [example(job, name) for name in samples_of(job)]
        assert any(np.array_equal(x, shown(3)[0][..., bands] / 4) and np.array_equal(y, shown(3)[1]) for x, y in found)


def test_holes_in_depth_are_a_question(capsys):
    for n, pixels, truth in scenes():
        save(f"d/rgb/{n}.png", pixels)
        save(f"d/depth/{n}.png", (3000 + 2000 * truth.astype(np.uint16) + pixels[..., 0]) * (pixels[..., 1] % 5 == 0))
    assert offered(question(capsys)) == ["data.target_nodata=0"]
    assert init("data.target_nodata=0").plan.targets.low >= 3000
    assert init("data.target_nodata=[]").plan.targets.low == 0


def test_two_values_for_no_reading_do_not_count(capsys):
    for n, pixels, truth in scenes():
        depth = 800 + 2000 * truth.astype(np.uint16) + pixels[..., 0]
        depth[:5], depth[-1, : 8 * (n == "03")] = 0, 65535
        save(f"d/rgb/{n}.png", pixels)
        save(f"d/depth/{n}.png", depth)
    job = init(*offered(question(capsys)))
    assert job.plan.targets.low >= 800 and job.plan.targets.high < 4000
    assert np.isnan(read(job, "03")[1]).sum() == 5 * 48 + 8


def test_shades_that_part_touching_objects_are_a_question(capsys):
    for n, pixels, truth in scenes(3):
        shades = np.minimum(truth, 1) + (truth == 3)
        save(f"d/images/{n}.png", pixels)
        save(f"d/masks/{n}.png", np.dstack([shades, 0 * shades, 0 * shades]))
    said = question(capsys)
    assert np.array_equal(read(init(*offered(said)), "03")[1], shown(3, 3)[1] > 0)
    assert len(init(*offered(said, 1)).plan.classes) == 3


def test_a_cut_out_photo_has_its_label_in_alpha(capsys):
    for n, pixels, truth in scenes():
        save(f"d/images/{n}.png", pixels)
        save(f"d/masks/{n}.png", np.dstack([pixels, 255 * truth]))
    assert np.array_equal(read(init(*offered(question(capsys))), "03")[1], shown(3)[1])


def test_pointers_of_git_lfs_are_named(capsys):
    for n, _, truth in scenes():
        write(f"d/images/{n}.png", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n")
        save(f"d/masks/{n}.png", truth)
    assert "git lfs pull" in question(capsys)


def test_geotiffs_named_gtif_are_seen():
    for n, pixels, truth in scenes():
        save(f"d/images/{n}.tif", pixels)
        Path(f"d/images/{n}.tif").rename(f"d/images/{n}.gtif")
        save(f"d/masks/{n}.png", truth)
    assert len(samples_of(init())) == COUNT


def test_the_complete_masks_are_offered_among_partial_ones(capsys):
    for n, pixels, truth in scenes(3):
        save(f"d/images/{n}.png", pixels)
        save(f"d/masks_all/{n}.png", truth)
        save(f"d/masks_{('first', 'second', 'third')[int(n) % 3]}/{n}.png", (truth == 1 + int(n) % 3) * np.uint8(255))
    assert "masks_all" in question(capsys).rpartition("fix:")[2]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("scan.nrrd", b"NRRD", "NRRD"),
        ("all.h5", b"\x89HDF", "HDF5"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, content, said, capsys):
    write(f"d/labels/{name}", "")
    with open(f"d/labels/{name}", "wb") as file:
        file.write(content)
    complaint = question(capsys)
    assert "format-unread" in complaint and said in complaint and "damaged" not in complaint


@pytest.mark.parametrize("line", ["{n}", "{n}.png", "pics/{n}.png gt/{n}.png", ".\\pics\\{n}.png"])
def test_plain_lists_give_the_splits(line):
    for n, pixels, truth in scenes():
        save(f"d/pics/{n}.png", pixels)
        save(f"d/gt/{n}.png", truth)
    for name, numbers in (("train_list", range(5)), ("val", (5, 6)), ("test", (7, 8))):
        write(f"d/{name}.txt", "\n".join(line.format(n=f"{n:02}") for n in numbers))
    job = init()
    assert (job.samples("val"), job.samples("test")) == (["05.png", "06.png"], ["07.png", "08.png"])
    assert job.plan.splits["train"] == 5
    assert sum(quick("data.split.lists=[]", job="job.yaml").plan.splits.values()) == COUNT
    write("d/val.txt", "")
    refused("split-lists", "data.split.lists={val:d/val.txt}", job="job.yaml")


def test_copies_on_disk_share_a_split():
    for n, pixels, _ in scenes(3):
        for ending, copy in (
            ("", pixels),
            ("_hflip", pixels[:, ::-1]),
            ("_x", np.rot90(pixels)),
            ("_aug1", pixels // 2),
        ):
            save(f"d/{('sound', 'spotted')[int(n) % 2]}/leaf{n}{ending}.png", np.ascontiguousarray(copy))
    job = init()
    photos = [{name.split("leaf")[1][:2] for name in job.samples(split)} for split in ("train", "val", "test")]
    assert set(labels_of(job).values()) == {"sound", "spotted"} and sum(map(len, photos)) == COUNT and all(photos)


def test_pages_of_a_stack_are_split_in_runs():
    images, masks = map(np.stack, zip(*(shown(n) for n in range(20)), strict=True))
    save("d/images/v.tif", images[..., 0], planarconfig=None)
    save("d/masks/v.tif", masks, planarconfig=None)
    job = init("data.pages=samples")
    for split in ("train", "val", "test"):
        pages = sorted(int(name.partition("#")[2]) for name in job.samples(split))
        assert pages == list(range(pages[0], pages[-1] + 1))


def test_published_sets_need_no_help():
    facades = init(folder=real_data("facades")).plan
    assert list(facades.splits.values()) == [130, 30, 30] and {"window", "facade"} < set(facades.classes)
    job = init(folder=real_data("landsat"))
    assert len(job.plan.classes) == 7 and len(job.plan.bands.selected) == 6 and "geo-mismatch" not in codes(job)
    assert all(job.plan.targets.labels.counts)


def noisy_and_clean(folder, name, n):
    pixels = shown(n)[0]
    save(f"d/{folder}/clean/{name}.png", pixels)
    save(f"d/{folder}/noisy/{name}.png", pixels // 2 + np.random.default_rng(n).integers(0, 30, pixels.shape, np.uint8))


def test_pairs_of_pictures_that_are_too_few_to_judge_go_with_the_others():
    for n in range(COUNT):
        noisy_and_clean("train", f"photo_{n}", n)
    for n in range(COUNT, COUNT + 2):
        noisy_and_clean("valid", f"scan_{n}", n)
    job = init()
    assert job.plan.task == "image_to_image" and job.samples("val") and len(samples_of(job)) == COUNT + 2


def test_pictures_that_are_neither_inputs_nor_targets_are_a_question(capsys):
    for n in range(COUNT):
        noisy_and_clean("train", f"photo_{n}", n)
        save(f"d/later/shot_{n + 50}.png", shown(n + 50)[0])
    said = question(capsys)
    assert "later" in said and len(samples_of(init(*offered(said)))) == COUNT
