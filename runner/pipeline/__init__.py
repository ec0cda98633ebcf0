"""Prepares fixed-shape records once, and builds the `tf.data` graph that reads them."""
