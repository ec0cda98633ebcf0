"""Spacing, scale, patch and network follow the data."""

import math

import numpy as np
import pytest

from runner.plan.volume_recipe import levels
from tests.support import TINY, quick
from tests.volumes.scans import phantom, save_nifti, write_scans

DATA = ["data.images=images", "data.targets=labels", "tracking.offline=true"]


def test_thick_slices_are_neither_halved_nor_convolved_until_the_plane_has_caught_up():
    """nnU-Net's own plan for the ACDC set."""
    strides, kernels = levels((20, 256, 224), (5.0, 1.56, 1.56))
    assert strides == [(1, 2, 2), (2, 2, 2), (2, 2, 2), (1, 2, 2), (1, 2, 2)]
    assert kernels == [(1, 3, 3), *[(3, 3, 3)] * 5]
    assert levels((256, 224, 20), (1.56, 1.56, 5.0))[0][0] == (2, 2, 1)


def test_volumes_come_to_one_spacing_and_one_scale_with_their_masks():
    for index in range(10):
        spacing = (4.0, 2.0, 2.0) if index % 5 == 0 else (2.0, 1.0, 1.0)
        volume, mask = phantom(index, tuple(int(side) for side in np.divide((32, 32, 32), spacing)), spacing)
        save_nifti(f"images/{index}.nii", volume * 10 ** (index % 4), spacing, "PSR")
        save_nifti(f"labels/{index}.nii", mask, spacing)
    job = quick(*DATA, "data.split.val=0", "data.split.test=0", "augment=none", "batch.size=10")
    assert (job.plan.geometry.spacing, job.plan.input_shape) == ((2, 1, 1), (16, 32, 32, 1))
    ((x, y, weight),) = job.dataset("train").as_numpy_iterator()
    assert weight.all() and np.abs(x.mean(axis=(1, 2, 3, 4))).max() < 0.01
    for volume, mask in zip(x[..., 0], y, strict=True):
        assert 0.7 < volume.std() < 1.01 and volume[mask == 1].mean() > 2 and volume[mask == 2].mean() < -2


def test_ct_keeps_its_units_and_is_clipped_around_what_is_labelled():
    for index in range(8):
        volume, mask = phantom(index)
        volume[:, : 1 + index] = np.where(mask, volume, -1000)[:, : 1 + index]
        save_nifti(f"images/{index}.nii", volume)
        save_nifti(f"labels/{index}.nii", mask)
    job = quick(*DATA, "augment=none", "data.split.test=0", "data.split.val=0.5")
    ((low, high, mean, std),) = job.plan.bands.intensities
    assert -150 < low < 0 and 200 < high < 350
    for x, y, _ in job.dataset("val").as_numpy_iterator():
        assert x[y == 1].mean() * std + mean == pytest.approx(200, abs=3)
        assert x.min() * std + mean >= low - 1


def test_left_and_right_are_mirrored_only_where_no_structure_keeps_to_a_side():
    plan = quick(*write_scans(), *TINY).plan
    assert (plan.augment.flip, plan.augment.turns) == ("horizontal", False)
    for index in range(20):
        mask = phantom(index)[1]
        mask[..., 12:][mask[..., 12:] == 1] = 0
        mask[4:6, 8:12, 2:5] = 1
        save_nifti(f"labels/case{index}.nii.gz", mask)
    assert quick(*DATA, *TINY).plan.augment.flip == "none"


def test_the_patch_suits_the_device_and_a_third_of_the_crops_lie_on_the_foreground():
    write_scans(count=4, size=(24, 96, 96))
    on_cpu = quick(*DATA, "data.split.test=0").plan
    on_tpu = quick(*DATA, "data.split.test=0", "device.type=v3-8", "batch.size=8", "train.steps_per_epoch=2").plan
    assert math.prod(on_cpu.geometry.size) <= 2**16 and on_cpu.geometry.favor_rare == pytest.approx(1 / 3)
    assert on_cpu.geometry.size[0] * 3 == pytest.approx(on_cpu.geometry.size[1], rel=0.4)
    assert on_tpu.geometry.size == (24, 96, 96) and on_tpu.model.filters > on_cpu.model.filters
