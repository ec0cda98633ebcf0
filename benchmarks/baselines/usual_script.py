"""The script that people write: python usual_script.py DATA NETWORK.keras"""

import sys
from pathlib import Path

import keras
import tensorflow as tf
import tifffile


def dataset(images):
    def read(path):
        path = Path(path.numpy().decode())
        mask = tifffile.imread(path.parent.parent / "Masks" / f"mask_{path.name}")
        return tifffile.imread(path)[..., [0, 2, 3]], mask[..., None]

    def load(path):
        x, y = tf.py_function(read, [path], (tf.float32, tf.uint8))
        x, y = tf.ensure_shape(x, (256, 256, 3)), tf.ensure_shape(y, (256, 256, 1))
        return (tf.image.resize(x, (128, 128)) - 2.3) / 0.7, tf.image.resize(y, (128, 128), "nearest")[..., 0]

    return tf.data.Dataset.from_tensor_slices(list(map(str, images))).shuffle(len(images)).map(load)


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1], "Images").iterdir())
    held = round(0.15 * len(files))
    test, val, train = (
        dataset(part).batch(8).prefetch(2) for part in (files[:held], files[held : 2 * held], files[2 * held :])
    )
    model = keras.saving.load_model(sys.argv[2])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(train, validation_data=val, epochs=5, verbose=2)
    model.evaluate(test, verbose=2)
    model.save("model.keras")
