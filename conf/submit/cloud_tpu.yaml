# A Cloud TPU VM that deletes itself. Set `project`, `zone` and device.type.
kind: cloud_tpu
