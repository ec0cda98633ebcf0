"""Lists samples, reads and surveys them, and splits them. Nothing here needs TensorFlow."""
