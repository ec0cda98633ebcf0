"""The targets, by `submit.kind`."""

from runner.submit.cloud_tpu import CloudTpu
from runner.submit.kubernetes import Kubernetes
from runner.submit.slurm import Slurm
from runner.submit.target import Target

TARGETS: dict[str, Target] = {"slurm": Slurm(), "kubernetes": Kubernetes(), "cloud_tpu": CloudTpu()}
