# TFRecords of tf.train.Example. Set `files`, and `shape` for raw bytes.
kind: tfrecord
