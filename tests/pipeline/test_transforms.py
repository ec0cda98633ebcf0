from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage
from skimage import color

import runner
from runner.transforms import TRANSFORMS
from tests.support import quick, refused, save, write_pairs
from tests.tensors import arrays

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 14, 3)).astype(np.float32)
KERNEL = np.arange(15.0).reshape(3, 5) - 4
OVER_PIXELS = {"axis": (0, 1)}


def per_band(function, *arguments, **options):
    return np.stack([function(IMAGE[..., band], *arguments, mode="mirror", **options) for band in range(3)], axis=-1)


def stretched(low, high):
    return np.clip((IMAGE - low) / (high - low), 0, 1)


def applied(name, arguments, image=IMAGE):
    return tf.function(TRANSFORMS[name](**arguments).apply)(tf.constant(image[None])).numpy()[0]


NDVI = (IMAGE[..., 2:] - IMAGE[..., :1]) / (IMAGE[..., 2:] + IMAGE[..., :1])
CASES = [
    ("clip", {"min": 20, "max": 90}, IMAGE.clip(20, 90)),
    ("scale", {"factor": 2, "offset": -1}, 2 * IMAGE - 1),
    ("log", {}, np.log1p(IMAGE)),
    ("per_image", {}, IMAGE / IMAGE.max(**OVER_PIXELS)),
    ("per_image", {"method": "minmax"}, stretched(IMAGE.min(**OVER_PIXELS), IMAGE.max(**OVER_PIXELS))),
    ("per_image", {"method": "standard"}, (IMAGE - IMAGE.mean(**OVER_PIXELS)) / IMAGE.std(**OVER_PIXELS)),
    ("percentile", {"low": 5, "high": 90}, stretched(*np.percentile(IMAGE, (5, 90), **OVER_PIXELS))),
    ("ndvi", {"nir": 2, "red": 0}, np.concatenate([IMAGE, NDVI], axis=-1)),
    ("normalized_difference", {"a": 0, "b": 2, "append": False}, -NDVI),
    ("convolution", {"kernel": KERNEL.tolist()}, per_band(ndimage.correlate, KERNEL)),
    ("gaussian", {"sigma": 1.5}, per_band(ndimage.gaussian_filter, 1.5, radius=5)),
    ("sobel", {}, np.hypot(per_band(ndimage.sobel, 0), per_band(ndimage.sobel, 1))),
    ("laplacian", {}, per_band(ndimage.correlate, [[1, 1, 1], [1, -8, 1], [1, 1, 1]])),
    ("rgb_to_lab", {"white": 255}, color.rgb2lab(IMAGE / 255)),
    ("rgb_to_ypbpr", {"white": 255}, color.rgb2ypbpr(IMAGE / 255)),
    ("rgb_to_hsv", {"white": 255}, color.rgb2hsv(IMAGE / 255)),
    ("rgb_to_grayscale", {"white": 255}, color.rgb2gray(IMAGE / 255)[..., None]),
]


def test_every_transform_has_a_case():
    assert {name for name, _, _ in CASES} == set(TRANSFORMS)


@pytest.mark.parametrize("name, arguments, expected", CASES, ids=[case[0] for case in CASES])
def test_values_agree_with_independent_code_and_gaps_do_not_spread(name, arguments, expected):
    np.testing.assert_allclose(applied(name, arguments), expected, rtol=1e-4, atol=1e-3)
    gappy = IMAGE.copy()
    gappy[3, 4] = np.nan
    assert np.argwhere(np.isnan(applied(name, arguments, gappy)).any(axis=-1)).tolist() == [[3, 4]]


@pytest.mark.parametrize("name, arguments", [case[:2] for case in CASES[3:9]])
def test_an_empty_image_gives_zeros_not_nan(name, arguments):
    assert not applied(name, arguments, 0 * IMAGE).any()


@pytest.mark.parametrize(
    "steps, words",
    [
        ("[gausian]", "did you mean gaussian"),
        ("[{gaussian:{sigmaa:2}}]", "sigma, size"),
        ("[{convolution:{kernel:[[1,2],[3,4]]}}]", "even size"),
        ("[{gaussian:{sigma:40}}]", "larger than the image"),
        ("[laplacian,log]", "values go down to"),
        ("[{ndvi:{nir:3,red:0}}]", "of the 3"),
        ("[{ndvi:{nir:2,red:0}},rgb_to_lab]", "gets 4 channels"),
        ("[{clip:{min:300}}]", "constant"),
    ],
)
def test_a_step_that_does_not_suit_its_input_is_refused(steps, words):
    assert words in str(refused("transform", *write_pairs(), f"transforms={steps}"))


def own(body):
    Path("own.py").write_text(f"import tensorflow as tf\n\ndef step(image, times=1):\n    return {body}\n")
    return [*write_pairs(), "transforms=[{name:own.py:step,args:{times:2}}]"]


def test_an_own_step_is_traced_and_normalisation_comes_after_it():
    data = own("tf.concat([image[..., :1] ** 2] * times, axis=-1)")
    assert quick(*data).plan.input_shape is None
    job = runner.load(None, [*data, "augment=none", "batch.size=7"])
    assert job.plan.input_shape == (16, 16, 2)
    x = arrays(job, "train")[0]
    assert abs(x.mean()) < 1e-3 and abs(x.std() - 1) < 1e-3


@pytest.mark.parametrize(
    "body, code",
    [
        ("tf.ensure_shape(tf.numpy_function(abs, [image], tf.float32), image.shape)", "transform-python"),
        ("tf.function(lambda x: tf.py_function(abs, [x], tf.float32))(image)", "transform-python"),
        ("tf.boolean_mask(image, image[0, 0] > 9, axis=2)", "transform-shape"),
        ("image[::2]", "transform-shape"),
        ("tf.image.random_flip_up_down(image)", "transform"),
        ("tf.math.log(image - 100)", "transform-range"),
        ("image.numpy()", "code-fails"),
    ],
)
def test_an_own_step_that_could_not_train_is_refused(body, code):
    refused(code, *own(body), quick=False)


def test_values_that_overshoot_1_are_not_taken_to_run_to_255():
    data = write_pairs()
    for index in range(20):
        save(f"images/{index}.tif", np.linspace(index / 100, 1.02, 768, dtype=np.float32).reshape(16, 16, 3))
    assert "white" in str(refused("transform", *data, "transforms=[rgb_to_lab]"))
