# A convolutional classifier.
kind: cnn
