# This machine: `runner train`. Choose another target for `runner submit`.
kind: local
