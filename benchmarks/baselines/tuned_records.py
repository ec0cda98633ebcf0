"""A hand-tuned pipeline: raw TFRecords, parallel reads, batched parsing, and the runner's default augmentation."""

import tensorflow as tf


def write(batches, folder, shards=8):
    paths = [str(folder / f"tuned-{index}.tfrecord") for index in range(shards)]
    writers = [tf.io.TFRecordWriter(path) for path in paths]
    for index, (x, y, _) in enumerate(batches.unbatch().as_numpy_iterator()):
        values = {"x": x.tobytes(), "y": y.astype("uint8").tobytes()}
        feature = {name: tf.train.Feature(bytes_list=tf.train.BytesList(value=[raw])) for name, raw in values.items()}
        writers[index % shards].write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())
    for writer in writers:
        writer.close()
    return paths


def dataset(paths, batch):
    def parse(records):
        raw = tf.io.parse_example(records, dict.fromkeys("xy", tf.io.FixedLenFeature((), tf.string)))
        x = tf.reshape(tf.io.decode_raw(raw["x"], tf.float32), (batch, 128, 128, 3))
        y = tf.reshape(tf.io.decode_raw(raw["y"], tf.uint8), (batch, 128, 128))
        # Each sample gets a draw of its own, as in the runner.
        x, y = map(tf.stack, zip(*map(turn, tf.unstack(x), tf.unstack(y)), strict=True))
        gain, shift = (tf.random.uniform((batch, 1, 1, 1), *limits) for limits in ((0.9, 1.1), (-0.1, 0.1)))
        return (x - 2.3) * (gain / 0.7) + shift, tf.cast(y, tf.int32), tf.ones((batch, 128, 128))

    def turn(x, y):
        draws = tf.random.uniform([3]) < 0.5
        axes = tf.where(draws[:2])[:, 0]
        x, y = tf.reverse(x, axes), tf.reverse(y, axes)
        return tf.cond(draws[2], lambda: (tf.transpose(x, (1, 0, 2)), tf.transpose(y)), lambda: (x, y))

    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    return (
        records.shuffle(300)
        .batch(batch, drop_remainder=True)
        .map(parse, tf.data.AUTOTUNE, deterministic=False)
        .prefetch(2)
    )
