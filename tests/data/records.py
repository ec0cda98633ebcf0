"""Writes TFRecords of `tf.train.Example` without TensorFlow."""

import struct
from pathlib import Path

import google_crc32c


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(value):
    values = value if isinstance(value, list) else [value]
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, each) for each in values))
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def example_bytes(features):
    return field(1, b"".join(field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in features.items()))


def tensor_bytes(array):
    """As `tf.io.serialize_tensor` writes float32."""
    shape = b"".join(field(2, b"\x08" + varint(size)) for size in array.shape)
    return b"\x08\x01" + field(2, shape) + field(4, array.astype("<f4").tobytes())


def framed(content):
    def checked(part):
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(content))) + checked(content)


def write_records(path, examples, compress=bytes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(compress(b"".join(framed(example_bytes(each)) for each in examples)))
    return [f"data.files={path}"]
