"""Logs a run's SavedModel as an MLflow model. It needs no TensorFlow, so `runner sync` can do it too."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from runner.runs.folder import SAVED_MODEL, RunFolder
from runner.support.yaml_text import as_yaml

NO_SUCH_ENDPOINT = (404, 405, 501)
_ARTIFACT_TAG = "runner.model"  # the path of the latest model that is stored among the run's artifacts


def log_model(client: Any, run: Any, folder: RunFolder, result: dict[str, Any]) -> None:
    from mlflow.entities import LoggedModelOutput
    from mlflow.exceptions import MlflowException

    run_id = run.info.run_id
    try:
        logged = client.create_logged_model(run.info.experiment_id, name="model", source_run_id=run_id)
    except MlflowException as error:
        if error.get_http_status_code() not in NO_SUCH_ENDPOINT:
            raise
        _log_as_artifact(client, run_id, folder, result)
        return
    with tempfile.TemporaryDirectory() as scratch:
        _write_package(Path(scratch), folder, result["versions"], run_id, logged.model_id)
        client.log_model_artifacts(logged.model_id, scratch)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, result["steps"])])


def _log_as_artifact(client: Any, run_id: str, folder: RunFolder, result: dict[str, Any]) -> None:
    """For a server without logged models, such as MLflow 2 or Azure ML."""
    # An extended run must not overwrite a model that may be registered.
    has_model = _ARTIFACT_TAG in client.get_run(run_id).data.tags
    path = f"model-{result['steps']}" if has_model else "model"
    with tempfile.TemporaryDirectory() as scratch:
        _write_package(Path(scratch), folder, result["versions"], run_id, model_id=None)
        client.log_artifacts(run_id, scratch, path)
    client.set_tag(run_id, _ARTIFACT_TAG, path)


def register(client: Any, run_id: str, name_and_alias: str) -> None:
    """Makes the run's latest model the next version of `NAME`, and for `NAME@ALIAS` moves the alias to it."""
    from mlflow.exceptions import MlflowException

    name, _, alias = name_and_alias.partition("@")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    source, model_id = _latest_model(client, run_id)
    version = client.create_model_version(name, source, run_id, model_id=model_id)
    if alias:
        client.set_registered_model_alias(name, alias, version.version)


def _latest_model(client: Any, run_id: str) -> tuple[str, str | None]:
    """Its address, and its id if it is a logged model."""
    run = client.get_run(run_id)
    if not (run.outputs and run.outputs.model_outputs):
        return f"{run.info.artifact_uri}/{run.data.tags[_ARTIFACT_TAG]}", None
    latest = max(run.outputs.model_outputs, key=lambda output: output.step)
    logged = client.get_logged_model(latest.model_id)
    return logged.artifact_location, logged.model_id


def _write_package(
    target: Path, folder: RunFolder, versions: dict[str, str], run_id: str, model_id: str | None
) -> None:
    """What `mlflow.tensorflow.save_model` writes, without exporting the model a second time."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    plan = folder.plan()
    any_size = (-1,) * plan.geometry.rank
    inputs = TensorSpec(np.dtype(np.float32), (-1, *any_size, plan.bands.channels))
    outputs = TensorSpec(np.dtype(np.float32), (-1, *plan.example.output_shape(any_size)))
    # Objects come as several arrays, which the SavedModel's own signature describes.
    signature = ModelSignature(Schema([inputs]), None if plan.finds_objects else Schema([outputs]))
    if plan.geometry.spacing:
        named = [TensorSpec(inputs.type, inputs.shape, "images"), TensorSpec(inputs.type, (3,), "spacing")]
        signature = ModelSignature(Schema(list(named)), Schema([outputs]))
    model = Model(run_id=run_id, signature=signature, model_id=model_id, metadata={"classes": list(plan.classes or ())})
    model.add_flavor("tensorflow", saved_model_dir=SAVED_MODEL, model_type="tf2-module", code=None)
    environments = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
    model.add_flavor(
        "python_function", loader_module="mlflow.tensorflow", python_version=versions["python"], env=environments
    )
    model.save(str(target / "MLmodel"))
    shutil.copytree(folder.path / SAVED_MODEL, target / SAVED_MODEL)

    tensorflow = next(version for name, version in versions.items() if name.startswith("tensorflow"))
    pins = [f"mlflow=={versions['mlflow']}", f"tensorflow=={tensorflow}"]
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={versions['python']}", "pip", {"pip": pins}]}
    virtual = {"python": versions["python"], "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (target / "requirements.txt").write_text("\n".join(pins) + "\n")
    (target / "conda.yaml").write_text(as_yaml(conda))
    (target / "python_env.yaml").write_text(as_yaml(virtual))
