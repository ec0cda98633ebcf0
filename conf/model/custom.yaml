# Your own Keras model. Set `builder`.
kind: custom
