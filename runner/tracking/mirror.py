"""Sends to MLflow whatever a run folder has that MLflow has not. Doing so twice changes nothing."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import Any

from runner.config.schema import TrackingConfig
from runner.findings import refusal
from runner.runs import folder as names
from runner.runs import relocation
from runner.runs.folder import RunFolder
from runner.runs.journal import read_entries
from runner.support import storage
from runner.support.credentials import scrub
from runner.tracking import entries
from runner.tracking.dataset import dataset_input
from runner.tracking.model import NO_SUCH_ENDPOINT, log_model, register
from runner.tracking.store import experiment_name, open_store, tracking_uri

_STATUSES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_STARTING_FILES = (names.CONFIG, names.PLAN, names.FINDINGS)
_FINAL_FILES = (names.SCORES, names.SAMPLES, names.REPORT, names.KERAS_MODEL)


class Mirror:
    def __init__(self, config: TrackingConfig) -> None:
        self.config = config
        self.uri = tracking_uri(config)
        self.client: Any = None
        if not config.optional:
            self._connect()

    def _connect(self) -> None:
        self.client, self._experiment = open_store(self.uri, experiment_name(self.config))

    def attach(self, folder: RunFolder, will_train: bool) -> str:
        """Finds the folder's MLflow run, or creates it. Returns its id."""
        if self.client is None:
            self._connect()
        self.folder = folder
        self._sent = folder.read_if_sound(names.TRACKING)
        if not self._sent and folder.remote:  # `runner status` may have reached the store before this machine did
            self._sent = storage.fetch_json(f"{folder.remote}/{names.TRACKING}")
        # The key is stored before the run is made, so that a kill in between cannot lead to a second run.
        if "key" not in self._sent:
            self._remember(key=self._lost_key() or uuid.uuid4().hex)

        run = self._find()
        tags = entries.first_tags(self.config)
        is_copy = run is not None and self._is_copy_of(run.data.tags.get("runner.dir", str(folder)))
        if is_copy and (will_train or self._has_unsent_metrics()):
            tags["runner.copied_from"] = run.info.run_id
            self._remember(key=uuid.uuid4().hex)
            run = None
            is_copy = False
        tags["runner.key"] = self._sent["key"]
        run_name = str(folder).rpartition("/")[2]
        if run is None and will_train:
            run = self._given_run(tags)
        self.run = run or self.client.create_run(self._experiment, run_name=run_name, tags=tags)
        self.run_id = str(self.run.info.run_id)
        self.is_copy = is_copy

        if self._sent.get("run_id") != self.run_id:
            self._remember(run_id=self.run_id, offset=0, system_offset=0, model_steps=None, registered=None)
        if not is_copy:
            self._remember(uri=scrub(self.uri))
            self._send_description()
        return self.run_id

    def _given_run(self, tags: dict[str, str]) -> Any:
        """The run that `mlflow run` or a platform made for this process. Only one folder can have it."""
        run_id = os.environ.get("MLFLOW_RUN_ID")
        if not run_id or self.config.parent:
            return None
        run = self.client.get_run(run_id)
        if "runner.key" in run.data.tags:
            return None
        for key, value in tags.items():
            self.client.set_tag(run_id, key, value)
        self._remember(experiment_id=run.info.experiment_id)
        return run

    def _has_unsent_metrics(self) -> bool:
        unsent, _ = read_entries(self.folder.path / names.METRICS, self._sent.get("offset", 0))
        return bool(unsent)

    def _lost_key(self) -> str | None:
        """The result still names the run of a folder that has lost its tracking file."""
        run_id = self.folder.read_if_sound(names.RESULT).get("mlflow_run_id")
        if not run_id:
            return None
        runs = self.client.search_runs([self._experiment], f"attributes.run_id = '{run_id}'")
        return runs[0].data.tags.get("runner.key") if runs else None

    def _is_copy_of(self, owner: str) -> bool:
        """A folder that has the owner's name, while the owner is gone, is that folder after a move."""
        if owner == str(self.folder):
            return False
        if owner.rpartition("/")[2] != str(self.folder).rpartition("/")[2]:
            return True
        if storage.is_remote(owner):
            return True  # a download of a run that lives in a bucket
        is_still_there = RunFolder(owner).read_if_sound(names.TRACKING).get("key") == self._sent["key"]
        return is_still_there and not os.path.samefile(owner, self.folder.path)

    def _find(self) -> Any:
        experiments = [self._experiment]
        earlier_experiment = self._sent.get("experiment_id", self._experiment)
        if earlier_experiment != self._experiment:
            experiments.append(earlier_experiment)
        self._remember(experiment_id=earlier_experiment)
        runs = self.client.search_runs(experiments, f"tags.`runner.key` = '{self._sent['key']}'", max_results=1)
        return runs[0] if runs else None

    def _remember(self, **values: Any) -> None:
        if any(key not in self._sent or self._sent[key] != value for key, value in values.items()):
            self._sent |= values
            self.folder.write(names.TRACKING, self._sent)

    def _send_description(self) -> None:
        from mlflow.entities import Param, RunTag

        params = entries.params_of(self.folder)
        new_params = [Param(key, value) for key, value in params.items() if key not in self.run.data.params]
        versions = self.folder.read(names.RESULT).get("versions") or entries.versions()
        tags = entries.tags_of(self.folder) | {f"version.{name}": version for name, version in versions.items()}
        if self.config.parent:
            tags["mlflow.parentRunId"] = self.config.parent
        run_tags = [RunTag(key, value) for key, value in tags.items()]
        self.client.log_batch(self.run_id, params=new_params, tags=run_tags)
        self._send_dataset()
        self._send_files(_STARTING_FILES)

    def _send_dataset(self) -> None:
        from mlflow.exceptions import MlflowException

        try:
            self.client.log_inputs(self.run_id, [dataset_input(self.folder)])
        except MlflowException as error:
            if error.get_http_status_code() not in NO_SUCH_ENDPOINT:
                raise

    def _send_files(self, files: tuple[str, ...]) -> None:
        for name in files:
            if (self.folder.path / name).exists():
                self.client.log_artifact(self.run_id, str(self.folder.path / name))

    def send_metrics(self) -> None:
        self._send_journal(names.METRICS, "offset")
        self._send_journal(names.SYSTEM_METRICS, "system_offset")

    def _send_journal(self, name: str, offset_key: str) -> None:
        from mlflow.entities import Metric

        unsent, offset = read_entries(self.folder.path / name, self._sent.get(offset_key, 0))
        metrics = []
        for entry in unsent:
            for key, value in entry["metrics"].items():
                metrics.append(Metric(entries.clean_key(key), value, entry["time"], entry["step"]))
        if metrics:
            self.client.log_batch(self.run_id, metrics=metrics)
            self._remember(**{offset_key: offset})

    def send_result(self, result: dict[str, Any]) -> None:
        self.send_metrics()
        if result["status"] == "running":
            self.client.update_run(self.run_id, status="RUNNING")
            self._remember(ended=None)
            return
        is_finished = result["status"] == "finished"
        try:
            if is_finished and self._sent["model_steps"] != result["steps"]:
                self._send_outputs(result)
        finally:
            self.client.set_terminated(self.run_id, _STATUSES[result["status"]])
        if is_finished:
            self._register()
        self._remember(ended=[result["status"], result["steps"]])

    def _send_outputs(self, result: dict[str, Any]) -> None:
        with _as_refusal("MLflow has the run, and refuses its model or files", f"runner sync {self.folder}"):
            self._send_files(_FINAL_FILES)
            if (self.folder.path / names.PICTURES).is_dir():
                self.client.log_artifacts(self.run_id, str(self.folder.path / names.PICTURES), names.PICTURES)
            self.client.log_dict(self.run_id, result, names.RESULT)
            log_model(self.client, self.run, self.folder, result)
        self._remember(model_steps=result["steps"], registered=None)

    def _register(self) -> None:
        """Last and by itself, so that a registry that refuses costs the run nothing else."""
        name = self.config.register_as
        # Release 0.1.0 registered along with logging, and kept no record of it.
        if not name or self._sent.get("registered", name) == name:
            return
        retry = f"runner sync {self.folder} tracking.register_as=NAME"
        with _as_refusal(f"the model is logged, and the registry refuses it as {name}", retry):
            register(self.client, self.run_id, name)
        self._remember(registered=name)


@contextlib.contextmanager
def _as_refusal(message: str, retry: str) -> Iterator[None]:
    """For what the server rejects. Its own faults may pass, so they are raised as they are."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.get_http_status_code() >= 500:
            raise
        raise refusal("tracking-register", f"{message}: {error.message}", f"correct that, and run `{retry}`") from error


def has_its_end(location: str) -> bool:
    """Whether MLflow was told how the run in that folder ended."""
    result = storage.fetch_json(f"{location}/{names.RESULT}")
    status = "interrupted" if result.get("status") == "running" else result.get("status")
    return storage.fetch_json(f"{location}/{names.TRACKING}").get("ended") == [status, result.get("steps")]


def with_its_store(folder: RunFolder, config: TrackingConfig) -> TrackingConfig:
    """Where no store is named, it is the one that the run has logged to."""
    if config.uri or os.environ.get("MLFLOW_TRACKING_URI"):
        return config
    uri = folder.read_if_sound(names.TRACKING).get("uri")
    return config.model_copy(update={"uri": relocation.found_again(uri, folder.path) if uri else None})


def sync(folder: RunFolder, config: TrackingConfig, is_over: bool = False) -> Mirror:
    """Brings MLflow up to date with a run that trained offline, or while the server was down.

    `is_over` says that its process is known to be gone, which after a kill the folder cannot tell.
    """
    mirror = Mirror(with_its_store(folder, config))
    result = folder.read(names.RESULT)
    run_id = mirror.attach(folder, will_train=False)
    if result and not mirror.is_copy:  # a copy with nothing new has no say in how the original stands
        status = result["status"]
        if is_over and status == "running":
            status = "interrupted"
        mirror.send_result(result | {"mlflow_run_id": run_id, "status": status})
    # A run that is still going owns its result.
    if result.get("status") == "finished" and result.get("mlflow_run_id") != run_id:
        folder.write(names.RESULT, result | {"mlflow_run_id": run_id})
    return mirror
