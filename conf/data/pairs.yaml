# Images and their masks or target images, paired by name. Set `images` and `targets`.
kind: pairs
