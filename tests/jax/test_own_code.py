"""The user's own Keras code on JAX."""

import contextlib
from pathlib import Path

import pytest

from tests.jax.other_process import checked_fully, head, on_jax
from tests.support import finding, fix_of, quick, write_pairs

pytestmark = pytest.mark.slow

CODE = """
import keras, tensorflow as tf
from keras import layers, ops

class InTensorFlow(layers.Layer):
    def call(self, x):
        return tf.nn.elu(x)

    def compute_output_shape(self, shape):
        return shape

class InJax(InTensorFlow):
    def call(self, x):
        import jax.numpy as jnp
        return jnp.sin(x)

def build(input_shape, outputs, ending):
    return keras.Sequential([keras.Input(input_shape), layers.Conv2D(outputs, 1), *eval(ending)])

def tensorflow_loss(targets, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)

def keras_loss(targets, logits):
    return ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)

def keras_transform(image):
    return ops.square(image)
"""
ENDINGS = {
    "[]": "linear",
    "[layers.Softmax()]": "softmax",
    "[layers.Softmax(), layers.UpSampling2D(), layers.Resizing(16, 16)]": "softmax",
    "[layers.Softmax(), layers.Conv2D(outputs, 1)]": "linear",
    "[layers.Activation('sigmoid')]": "sigmoid",
    "[layers.Activation('sigmoid'), layers.Rescaling(255)]": "scaled sigmoid",
    "[layers.Activation('tanh'), layers.Lambda(lambda x: 128 * x + 128)]": "scaled tanh",
    "[layers.Activation('relu')]": "relu",
    "[layers.ReLU()]": "relu",
    "[layers.Activation('softplus')]": "softplus",
    "[layers.Activation('elu')]": "linear",
}


def model(ending):
    return ["model.builder=net.py:build", f'model.args.ending="{ending}"']


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    Path(folder, "net.py").write_text(CODE)
    return folder


def test_both_engines_see_the_same_ending_of_a_model(folder):
    with contextlib.chdir(folder):
        data, jobs = write_pairs(), {}
        for ending, activation in ENDINGS.items():
            jobs[ending] = [*data, *model(ending)]
            if activation not in ("linear", "softmax", "sigmoid"):
                jobs[ending] += ["task=image_to_image", "data.targets=images"]
        found = on_jax({name: (head, quick(*words, "device.engine=jax")._checked) for name, words in jobs.items()})
        assert {ending: each.activation for ending, each in found.items()} == ENDINGS
        assert found == {name: head(quick(*words)._checked) for name, words in jobs.items()}


TINY = ["model.filters=2", "model.depth=1"]
CHECKED = {
    "keras": [*model("[layers.Dropout(0.1)]"), "train.loss=net.py:keras_loss", "device.type=v6e-4"],
    "tensorflow layer": model("[InTensorFlow()]"),
    "tensorflow loss": [*TINY, "train.loss=net.py:tensorflow_loss"],
    "jax layer": model("[InJax()]"),
    "keras transform": [*TINY, "transforms=[net.py:keras_transform]"],
    "no gradient": model("[layers.Lambda(ops.stop_gradient)]"),
    "a mistake": model("[layers.Lambda(lambda x: x + undefined)]"),
}


@pytest.fixture(scope="module")
def checked(folder):
    with contextlib.chdir(folder):
        data = write_pairs()
        return on_jax({name: (checked_fully, [*data, *words, "device.engine=jax"]) for name, words in CHECKED.items()})


def test_keras_code_passes_the_check_for_a_tpu(checked):
    assert not isinstance(checked["keras"], Exception), checked["keras"]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("tensorflow layer", "`return tf.nn.elu(x)` in net.py, line 7"),
        ("tensorflow loss", "tf.nn.sparse_softmax"),
        ("keras transform", "tracing keras_transform"),
    ],
)
def test_code_that_needs_tensorflow_is_refused_by_name_with_the_key_that_runs_it(checked, name, named):
    found = finding(checked[name].findings, "code-engine")
    assert named in found.message and fix_of(found) == ["device.engine=tensorflow"]


def test_a_model_that_could_not_be_exported_is_refused_before_it_trains(checked):
    assert "jnp.sin(x)" in finding(checked["jax layer"].findings, "code-engine").message


@pytest.mark.parametrize(("name", "code"), [("no gradient", "no-gradient"), ("a mistake", "code-fails")])
def test_other_faults_are_told_as_on_tensorflow(checked, name, code):
    assert finding(checked[name].findings, code).severity == "error"
