# No augmentation, apart from keys that are set.
kind: none
