"""Every key a job may set. `docs/config.md` is generated from these classes."""

from runner.config.schema.base import Component, Section
from runner.config.schema.data import DataConfig, SplitConfig
from runner.config.schema.job import BatchConfig, DeviceConfig, JobConfig, TrackingConfig
from runner.config.schema.training import AugmentConfig, ModelConfig, OptimizerConfig, TrainConfig

__all__ = [
    "AugmentConfig",
    "BatchConfig",
    "Component",
    "DataConfig",
    "DeviceConfig",
    "JobConfig",
    "ModelConfig",
    "OptimizerConfig",
    "Section",
    "SplitConfig",
    "TrackingConfig",
    "TrainConfig",
]
