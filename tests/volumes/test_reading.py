"""One volume reads the same from every format, axis order and direction."""

import gzip
import itertools
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

import runner
from runner.data.opener import Opener
from runner.data.sample import File, Sample
from runner.grid import Window
from runner.io.images import open_file
from runner.io.raster import BadFile, ReadOptions
from runner.support.progress import Progress
from runner.workflow.init.proposal import draft_job
from tests.support import TINY, finding, fix_of, quick, real_data, refused, save
from tests.volumes.itk import by_itk
from tests.volumes.scans import SPACING, as_nifti, phantom, save_dicom, save_nifti, save_stack, write_scans

VOLUME, MASK = phantom(0)
UNEQUAL = (3.0, 0.8, 1.25)
AXES = ["".join(axes) for order in itertools.permutations(("LR", "PA", "SI")) for axes in itertools.product(*order)]


def opened(path, **options):
    return open_file(str(path), ReadOptions(**options))


def test_all_48_orientations_give_the_same_volume_as_simpleitk_does():
    for axes in AXES:
        save_nifti("a.nii", VOLUME, UNEQUAL, axes, tilt=0.2)
        with opened("a.nii") as raster:
            np.testing.assert_array_equal(raster.read()[..., 0], VOLUME)
            assert raster.spacing == UNEQUAL
            np.testing.assert_array_equal(raster.frame.as_stored(raster.read())[..., 0], nibabel.load("a.nii").dataobj)
        np.testing.assert_array_equal(by_itk("a.nii")[0], VOLUME)


def test_nifti_rescale_tags_units_bands_and_version_count():
    image = as_nifti(np.stack([MASK, 2 * MASK], axis=-1).astype(np.int16), np.multiply(SPACING, 1000))
    image = nibabel.Nifti2Image(np.asarray(image.dataobj), image.affine)
    image.header.set_xyzt_units("micron")
    image.header.set_slope_inter(0.5, -3)
    nibabel.save(image, "a.nii.gz")
    with opened("a.nii.gz") as raster:
        np.testing.assert_array_equal(raster.read(), np.stack([MASK / 2, MASK], axis=-1) - 3)
        assert raster.spacing == SPACING


@pytest.mark.parametrize("ending", [".dcm", ""])
def test_a_dicom_series_is_sorted_by_position_and_rescaled(ending):
    save_dicom("scan", VOLUME, UNEQUAL, ending=ending)
    Path("scan/notes.txt").write_text("x")
    np.testing.assert_allclose(runner.read_image("scan")[..., 0], VOLUME, atol=0.25)
    np.testing.assert_array_equal(runner.read_image("scan")[..., 0], by_itk("scan")[0])
    with opened("scan.dcm") as raster:
        assert raster.spacing == UNEQUAL
        np.testing.assert_allclose(raster.frame.affine, as_nifti(VOLUME, UNEQUAL).affine)


def test_a_missing_slice_and_mixed_series_are_refused():
    save_dicom("d/images/a", VOLUME, series="1.2.1000")
    Path("d/images/a/10004.dcm").unlink()
    with pytest.raises(runner.JobError, match="as if some were missing"):
        runner.read_image("d/images/a")
    save_dicom("d/images/a", VOLUME, series="1.2.2000")
    assert "2 DICOM series" in refused("format-unread", "data.images=d/images", "data.targets=d/images").message


STACKS = {
    "imagej": {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZCYX", "spacing": 2, "unit": "um"}},
    "ome": {
        "ome": True,
        "compression": "zlib",
        "metadata": {"axes": "CZYX", "PhysicalSizeZ": 2, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.5},
    },
}


@pytest.mark.parametrize("kind", STACKS)
def test_a_stack_that_names_its_axes_is_a_volume_with_channels(kind):
    both = np.stack([VOLUME, -VOLUME], axis=-1)
    save_stack("a.tif", np.moveaxis(both, -1, STACKS[kind]["metadata"]["axes"].index("C")), **STACKS[kind])
    window = Window((2, 3, 4), (5, 6, 7))
    with opened("a.tif") as raster:
        np.testing.assert_array_equal(raster.read(), both)
        np.testing.assert_array_equal(raster.read(window), both[window.slices])
        assert raster.spacing == (0.002, 0.00025, 0.0005)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX"}}], ids=["plain", "film"])
def test_any_other_stack_is_a_question_that_init_can_ask(options):
    for index in range(8):
        volume, mask = phantom(index)
        save_stack(f"d/images/{index}.tif", volume, **options)
        save_stack(f"d/masks/{index}.tif", mask)
    asked = []
    proposal = draft_job("d", [], Progress(), ask=lambda question: asked.append(question) or question.readings[0])
    assert [each.code for each in asked] == ["tiff-stack"] and proposal.tree["data"]["pages"] == "depth"
    assert len(proposal.job.plan.input_shape) == 4 and proposal.job.plan.geometry.spacing is None


def test_a_header_that_claims_too_much_is_refused_at_once():
    for shape, said in (((30_000,) * 3, "over the limit"), ((600,) * 3, "ends before")):
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        header["vox_offset"] = 352
        Path("a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
        with pytest.raises(BadFile, match=said):
            opened("a.nii.gz")
    save_stack("a.tif", VOLUME)
    with pytest.raises(BadFile, match="10×20×24 pixels, over the limit"):
        opened("a.tif", pages="depth", max_pixels=4000)


def mask_on_image():
    with Opener(ReadOptions()) as opener:
        _, target = opener.open(Sample("", (File("image.nii"),), File("mask.nii")))
        return target.read_stored()[..., 0], target.regridding


def test_a_mask_on_another_grid_is_brought_to_its_image_or_refused_by_name():
    save_nifti("image.nii", VOLUME, axes="SLA")
    save_nifti("mask.nii", MASK, axes="RIP")
    assert (mask_on_image()[0] == MASK).all() and not mask_on_image()[1]

    nibabel.save(as_nifti(MASK).slicer[2:, 1:-1, 1:], "mask.nii")
    assert (mask_on_image()[0] == MASK).all() and "resampled" in mask_on_image()[1]

    nibabel.save(nibabel.Nifti1Image(np.asarray(as_nifti(MASK, axes="SLA").dataobj), np.eye(4)), "mask.nii")
    assert (mask_on_image()[0] == MASK).all() and "only one" in mask_on_image()[1]

    far = as_nifti(MASK)
    nibabel.save(nibabel.Nifti1Image(np.asarray(far.dataobj), far.affine + 200 * np.eye(4, k=3)), "mask.nii")
    with pytest.raises(BadFile, match=r"mask\.nii: only 0%"):
        mask_on_image()


@pytest.mark.parametrize("layout", ["nnunet", "decathlon"])
def test_init_knows_the_layouts_with_several_channels(layout):
    for index in range(10):
        volume, mask = phantom(index)
        channels = [volume, volume * 5 - 1000]
        save_nifti(f"d/labelsTr/liver_{index}.nii.gz", mask)
        for folder, name in (("imagesTr", f"liver_{index}"), ("imagesTs", f"liver_{index + 10}")):
            channels = [values + (folder == "imagesTs") for values in channels]
            if layout == "nnunet":
                for number, values in enumerate(channels):
                    save_nifti(f"d/{folder}/{name}_000{number}.nii.gz", values)
            else:
                save_nifti(f"d/{folder}/{name}.nii.gz", np.stack(channels, axis=-1))
    names = {"background": 0, "liver": 1, "tumour": 2}
    labels = names if layout == "nnunet" else {str(value): name for name, value in names.items()}
    Path("d/dataset.json").write_text(json.dumps({"labels": labels}))
    plan = draft_job("d", [], Progress()).job.plan
    assert (plan.classes, plan.channels, sum(plan.splits.values())) == (tuple(names), 2, 10)
    assert [fixed is None for fixed in plan.bands.intensities] == [True, False]  # the second is a CT


def test_init_pairs_dicom_series_with_masks_and_keeps_a_patient_together():
    for index in range(12):
        volume, mask = phantom(index)
        save_dicom(f"d/images/scan{index}", volume, patient=f"p{index // 3}", ending=".dcm" if index % 2 else "")
        save_nifti(f"d/labels/scan{index}.nii.gz", mask, axes="RAS")
    proposal = draft_job("d", [], Progress())
    assert not [each for each in proposal.findings if each.code.startswith("geo")]
    splits = [{int(name[4:-4]) // 3 for name in split.ids} for split in proposal.job.splits.values()]
    assert sorted(itertools.chain(*splits)) == [0, 1, 2, 3] and all(splits)

    before = proposal.job.plan.fingerprint
    shutil.rmtree("d/images/scan0")
    save_dicom("d/images/scan0", phantom(99)[0], patient="p0")
    assert draft_job("d", [], Progress()).job.plan.fingerprint != before


def test_what_does_not_suit_volumes_is_refused():
    data = [*write_scans(count=8), *TINY]
    assert fix_of(refused("fit", *data, "data.size=16"))
    refused("task-source", *data, "task=instances")
    refused("transform", *data, "transforms=[sobel]")
    refused("model", *data, "model=fpn", "model.by_slices=false")
    assert "1,000 times" in refused("spacing", *data, "data.spacing=[0.003,0.001,0.001]").message
    save("images/flat.png", MASK[0])
    save("labels/flat.png", MASK[5])
    assert refused("size-mismatch", *data).files[0].endswith("flat.png")


def test_one_stack_is_cut_into_blocks():
    volume, mask = phantom(0, (64, 96, 96), (1, 1, 1))
    save_stack("volume.tif", volume)
    save_stack("mask.tif", mask + np.indices(mask.shape)[2].astype(np.uint8) % 2 * (mask == 0))
    job = quick("data.images=volume.tif", "data.targets=mask.tif", "data.pages=depth", *TINY)
    assert finding(job.findings, "split-blocks") and job.plan.block == 32 and all(job.plan.splits.values())
    assert job.samples("test")[0].count(",") == 2


@pytest.mark.slow
def test_the_real_set_needs_no_key():
    plan = draft_job(str(real_data("hippocampus")), [], Progress()).job.plan
    assert (sum(plan.splits.values()), plan.normalize, plan.geometry.spacing) == (260, "volume", (1, 1, 1))
