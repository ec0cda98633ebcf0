"""Stock `fit` on arrays in memory. Prints images per second after a warm-up epoch."""

import sys
import time

import keras
import numpy as np

rng = np.random.default_rng(0)
x, y = rng.normal(size=(96, 128, 128, 3)).astype(np.float32), rng.integers(0, 2, (96, 128, 128))
model, ends = keras.saving.load_model(sys.argv[1]), []
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
model.fit(x, y, batch_size=8, epochs=2, verbose=0, callbacks=[clock])
print(len(x) / (ends[1] - ends[0]))
