# A Slurm cluster that shares its disks with this machine. Set `time`, and perhaps `partition` and `setup`.
kind: slurm
