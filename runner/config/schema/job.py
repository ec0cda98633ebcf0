"""The whole job, and where it runs."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from runner.config.schema.base import Auto, BatchSize, Components, Count, Index, Processes, Section, key, section
from runner.config.schema.data import DataConfig
from runner.config.schema.submit import SubmitConfig
from runner.config.schema.training import AugmentConfig, ModelConfig, OptimizerConfig, TrainConfig
from runner.findings import Finding
from runner.support.text import bytes_in


class DeviceConfig(Section):
    kind: Literal["auto", "cpu", "gpu", "tpu"] = key("auto", "`auto` follows `device.type`, or this machine.")
    type: str | None = key(None, "Such as `v5e-8`, `v6e-16`, `tpu7x-8`, `a100` or `t4`.", kinds=("gpu", "tpu"))
    engine: Literal["auto", "tensorflow", "jax"] = key(
        "auto", "The framework that trains. `auto` is TensorFlow, except on the TPUs that need JAX."
    )
    name: str | None = key(
        None, "For TensorFlow, a TPU pod slice's name or its workers' addresses.", read="literal", kinds=("tpu",)
    )
    replicas: Auto | Count = key("auto", "Devices that share each batch, over all workers.")
    layout: Literal["auto", "channels_last", "channels_first"] = key("auto", "Layout inside the model.")
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = key(
        "auto", "Precision inside the model. Head, loss and sums are always float32."
    )
    jit: Auto | bool = key("auto", "Compile the step with XLA.")
    preprocess: Literal["auto", "host", "split", "step"] = key(
        "auto", "Where batches are augmented and normalised. With `split`, the host only crops, flips and warps."
    )
    attention: Literal["auto", "plain"] = key("auto", "`auto` takes cuDNN's fused kernel on JAX, where the GPU has it.")
    steps_per_call: Auto | Count = key("auto", "Updates made per call into the engine.")
    deterministic: bool = key(
        False,
        "Use deterministic kernels, so that a resumed run is exact on a GPU too. TensorFlow then has no XLA.",
    )


class BatchConfig(Section):
    size: Auto | BatchSize = key("auto", "Samples per optimizer update, over all replicas.")
    drop_remainder: Auto | bool = key("auto", "Leave out the incomplete last batch of a training epoch.")
    accumulate: BatchSize = key(1, "Split each batch into this many passes, to save memory.")


class OutputConfig(Section):
    dir: str | None = key(None, "The run folder; by default `<root>/<name>-<identity>`.", read="path")
    root: str = key("runs", "Where default run folders go.", read="path")


def _with_unit(size: str) -> str:
    if bytes_in(size) is None:
        raise ValueError("give a size with a unit, such as 500M or 20G")
    return size


class CacheConfig(Section):
    dir: str | None = key(
        None,
        "A folder or bucket for surveys and prepared data; by default `RUNNER_CACHE_DIR` or `~/.cache/runner`.",
        read="path",
    )
    encoders: str | None = key(
        None, "A folder that is searched for pretrained weights before the hub, as `OWNER--NAME`.", read="path"
    )
    memory: Index = key(256, "A prepared training split up to this many MiB is held in memory.")
    disk: Annotated[str, AfterValidator(_with_unit)] | None = key(
        None,
        "The most local disk, such as `20G`, that a host fills from a bucket; by default half of what is free.",
    )
    data_version: str | None = key(
        None, "Set by `submit`: the prepared data that the hosts take without listing the bucket.", read="literal"
    )

    @property
    def disk_bytes(self) -> int | None:
        return bytes_in(self.disk) if self.disk else None


class TrackingConfig(Section):
    uri: str | None = key(None, "MLflow's store; by default `MLFLOW_TRACKING_URI` or `./mlflow.db`.", read="path")
    experiment: str = key(
        "runner", "The MLflow experiment; unless set, `MLFLOW_EXPERIMENT_NAME` counts.", read="literal"
    )
    offline: bool = key(False, "Log to the run folder only; `runner sync` sends it later.")
    optional: bool = key(False, "Train even if the store does not answer at the start. `runner submit` sets it.")
    register_as: str | None = key(None, "Register the model in MLflow as `NAME` or `NAME@ALIAS`.", read="literal")
    parent: str | None = key(None, "The id of an MLflow run to nest this one under.", read="literal")
    tags: dict[str, str] = key({}, "Tags for the MLflow run.")


class SweepConfig(Section):
    params: dict[str, Any] = key(
        {}, "Keys to sweep, each with a list or Hydra's `interval`, `choice`, `range` or `tag`.", read="literal"
    )
    trials: Count = key(20, "Settings that a search tries, each with all its folds and seeds.")
    parallel: Processes = key(
        1, "Trials that run at a time, each on GPUs or cores of its own, or on machines that are rented."
    )
    metric: str = key("auto", "The validation metric that ranks trials; by default `train.monitor`.")
    prune: bool = key(True, "In a search, stop trials that are below the median of those before them.")
    seed: Index = key(0, "Fixes the search's suggestions.")


class JobConfig(Section):
    name: str | None = key(None, "Names the run; by default the job file's name.", read="literal", identity=False)
    task: str = key(
        "segmentation",
        "`segmentation`, `classification`, `multi_label`, `regression`, `image_to_image`, `instances` or `detection`. "
        "With `data=folders` the default is `classification`.",
    )
    seed: Index = key(0, "Fixes initial weights, order and augmentation.")
    data: DataConfig = section(DataConfig)
    transforms: Components = key((), "Fixed preprocessing, applied before normalisation.", read="code")
    augment: AugmentConfig = section(AugmentConfig)
    model: ModelConfig = section(ModelConfig)
    optimizer: OptimizerConfig = section(OptimizerConfig)
    train: TrainConfig = section(TrainConfig)
    batch: BatchConfig = section(BatchConfig)
    device: DeviceConfig = section(DeviceConfig, identity=False)
    output: OutputConfig = section(OutputConfig, identity=False)
    cache: CacheConfig = section(CacheConfig, identity=False)
    tracking: TrackingConfig = section(TrackingConfig, identity=False)
    sweep: SweepConfig = section(SweepConfig, identity=False)
    submit: SubmitConfig = section(SubmitConfig, identity=False)

    _remarks: tuple[Finding, ...] = ()

    @property
    def remarks(self) -> tuple[Finding, ...]:
        """What composing the job had to say about it."""
        return self._remarks
