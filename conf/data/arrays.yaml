# NPZ, NPY or IDX arrays. Set `files`, or `dataset` for one of the Keras sets.
kind: arrays
