# An indexed Job on the cluster that kubectl points at. Set `image`.
kind: kubernetes
