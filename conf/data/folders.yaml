# One folder per class. Set `root`.
kind: folders
