# TFRecords of raw uint8 bytes with string labels, and a 5×5 convolution as preprocessing.
#   runner train jobs/filtered_records.yaml data.files=RECORDS
task: classification
data:
  kind: tfrecord
  files: data/records
  shape: [100, 200, 3]  # the records do not carry it
transforms:
  - convolution:  # a high-pass filter, which leaves the noise residual
      kernel:
        - [-1,  2,  -2,  2, -1]
        - [ 2, -6,   8, -6,  2]
        - [-2,  8, -12,  8, -2]
        - [ 2, -6,   8, -6,  2]
        - [-1,  2,  -2,  2, -1]
model: {kind: cnn}
