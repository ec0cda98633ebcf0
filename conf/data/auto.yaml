# The source follows from the keys that are set; with `images` and `targets` it is `pairs`.
kind: auto
