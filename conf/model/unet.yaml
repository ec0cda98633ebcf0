# An encoder and a decoder, joined at every resolution.
kind: unet
