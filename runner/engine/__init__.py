"""Strategy, step, loop and checkpoints. The only package that knows `tf.distribute`."""
