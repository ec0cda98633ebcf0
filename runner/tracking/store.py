"""Opens an MLflow store: a SQLite file by default, or a server."""

import concurrent.futures
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.config.schema import TrackingConfig
from runner.findings import Findings, JobError, cause, refusal
from runner.support import local_files
from runner.tracking import moved_store

_SECONDS_TO_ANSWER = 8
_SQLITE = "sqlite:///"


def tracking_uri(config: TrackingConfig) -> str:
    uri = config.uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        uri = _SQLITE + uri
    if uri.startswith(_SQLITE):
        return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
    return uri


def experiment_name(config: TrackingConfig) -> str | None:
    """The job's own, or else the one that MLflow's variables choose. None if they choose it by its id."""
    if "experiment" in config.model_fields_set:
        return config.experiment
    if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        return name
    if os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    return config.experiment


def is_on_disk(uri: str) -> bool:
    """And not a server."""
    return uri.startswith(("sqlite:", "file:", "/"))


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def check_model_name(config: TrackingConfig, findings: Findings) -> None:
    """The registry would refuse it only after all the training."""
    if config.register_as is None:
        return
    name, has_alias, alias = config.register_as.partition("@")
    if has_alias and not re.fullmatch(r"(?!latest$|v\d+$)[\w-]{1,255}", alias, re.IGNORECASE):
        message = f"tracking.register_as has the alias {alias!r}, which MLflow does not take"
        fix = f"use letters, digits, - and _, but not `latest` or `v1`: set tracking.register_as={name}@champion"
        findings.error("config-value", message, fix)

    if registry := os.environ.get("MLFLOW_REGISTRY_URI"):
        is_unity_catalog = registry.startswith("databricks-uc")
    else:
        is_unity_catalog = tracking_uri(config).startswith("databricks")
    if is_unity_catalog and not re.fullmatch(r"[^./ ]+\.[^./ ]+\.[^./ ]+", name):
        message = f"tracking.register_as={name} is not a name in Unity Catalog, which has three parts"
        findings.error("config-value", message, "set tracking.register_as=CATALOG.SCHEMA.MODEL")
    elif re.search(r"[/:]|^\s*$|^\.$|^\.\.", name):
        plain = re.sub(r"[/:]+", "-", name).strip("-. ") or "model"
        message = f"tracking.register_as={name} is not a name that MLflow takes: it may hold no / or :"
        findings.error("config-value", message, f"set tracking.register_as={plain}")


def open_store(uri: str, experiment: str | None) -> tuple[Any, str]:
    """A client and the experiment's id. Refuses within seconds if the store does not answer."""
    import mlflow

    def connect() -> tuple[Any, str]:
        client = mlflow.MlflowClient(uri)  # MLflow's own rules then find the registry
        return client, _experiment_id(client, experiment, sqlite_file(uri))

    try:
        if file := sqlite_file(uri):
            file.parent.mkdir(parents=True, exist_ok=True)
            # Processes that create a database together leave it unusable.
            with FileLock(f"{file}.lock"):
                if not _has_content(file):
                    _create_database(file)
                moved_store.follow_move(file)
                return connect()
        seconds = _SECONDS_TO_ANSWER if uri.startswith("http") else 60
        return _within(seconds, connect)
    except JobError:
        raise
    except Exception as error:  # from MLflow, SQLAlchemy or the network
        fix = "start the server or correct tracking.uri; or set tracking.offline=true and run `runner sync` later"
        raise refusal("tracking-unreachable", f"MLflow at {uri} cannot be used: {cause(error)}", fix) from error


def _has_content(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size > 0


def _create_database(file: Path) -> None:
    """Made elsewhere and moved into place, so that a kill never leaves half a schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # The schema takes hundreds of commits, which are much faster in memory.
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        store = SqlAlchemyStore(f"{_SQLITE}{folder}/new.db", (file.parent / moved_store.ARTIFACTS).as_uri())
        store.engine.dispose()
        with local_files.replacing(file) as scratch:
            shutil.copyfile(Path(folder, "new.db"), scratch)


def _experiment_id(client: Any, name: str | None, database: Path | None) -> str:
    if name is None:
        experiment = client.get_experiment(os.environ["MLFLOW_EXPERIMENT_ID"])
    else:
        experiment = client.get_experiment_by_name(name) or _create_experiment(client, name, database)
    if experiment.lifecycle_stage != "active":
        message = f"the MLflow experiment {experiment.name!r} has been deleted"
        raise refusal("tracking-unreachable", message, "restore it, or set another tracking.experiment")
    return str(experiment.experiment_id)


def _create_experiment(client: Any, name: str, database: Path | None) -> Any:
    from mlflow.exceptions import MlflowException

    # Beside the database rather than in whatever the working directory is.
    artifacts = moved_store.artifacts_of(name, database).as_uri() if database else None
    try:
        client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
    except MlflowException:
        if client.get_experiment_by_name(name) is None:  # otherwise another job was first
            raise
    return client.get_experiment_by_name(name)


def _within(seconds: float, function: Any) -> Any:
    answer: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def call() -> None:
        try:
            answer.set_result(function())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    if not concurrent.futures.wait([answer], seconds).done:
        raise TimeoutError(f"no answer in {seconds} seconds")
    return answer.result()
