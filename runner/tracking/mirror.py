"""Sends to MLflow whatever a run folder has that MLflow has not. Doing so twice changes nothing."""

import os
import uuid
from typing import Any

from runner.config.schema import TrackingConfig
from runner.credentials import scrub
from runner.runs import folder as names
from runner.runs.folder import RunFolder
from runner.runs.journal import read_entries
from runner.tracking import entries
from runner.tracking.model import log_model
from runner.tracking.store import open_store, tracking_uri

_STATUSES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_STARTING_FILES = (names.CONFIG, names.PLAN, names.FINDINGS)
_FINAL_FILES = (names.SCORES, names.REPORT, names.KERAS_MODEL)


class Mirror:
    def __init__(self, config: TrackingConfig) -> None:
        self.config, self.uri = config, tracking_uri(config)
        self.client, self._experiment = open_store(self.uri, config.experiment)

    def attach(self, folder: RunFolder) -> str:
        """Finds the folder's MLflow run, or creates it. Returns its id."""
        self.folder, self._sent = folder, folder.read(names.TRACKING)
        # The key is stored before the run is made, so that a kill in between cannot lead to a second run.
        if "key" not in self._sent:
            self._remember(key=uuid.uuid4().hex)
        name = str(folder).rpartition("/")[2]
        tags = entries.first_tags(self.config) | {"runner.key": self._sent["key"]}
        self.run = self._find() or self.client.create_run(self._experiment, run_name=name, tags=tags)
        self.run_id = str(self.run.info.run_id)
        if self._sent.get("run_id") != self.run_id:
            self._remember(run_id=self.run_id, uri=scrub(self.uri), offset=0, model_steps=None)
        self._send_description()
        return self.run_id

    def _find(self) -> Any:
        experiments = list(dict.fromkeys([self._experiment, self._sent.get("experiment_id", self._experiment)]))
        self._remember(experiment_id=experiments[-1])
        found = self.client.search_runs(experiments, f"tags.`runner.key` = '{self._sent['key']}'", max_results=1)
        return found[0] if found else None

    def _remember(self, **values: Any) -> None:
        if any(self._sent.get(key, ...) != value for key, value in values.items()):
            self._sent |= values
            self.folder.write(names.TRACKING, self._sent)

    def _send_description(self) -> None:
        from mlflow.entities import Param, RunTag

        params = {
            key: value for key, value in entries.params_of(self.folder).items() if key not in self.run.data.params
        }
        versions = self.folder.read(names.RESULT).get("versions") or entries.versions()
        tags = entries.tags_of(self.folder) | {f"version.{name}": version for name, version in versions.items()}
        self.client.log_batch(
            self.run_id, params=[Param(*item) for item in params.items()], tags=[RunTag(*item) for item in tags.items()]
        )
        self._send_files(_STARTING_FILES)

    def _send_files(self, files: tuple[str, ...]) -> None:
        for name in files:
            if (self.folder.path / name).exists():
                self.client.log_artifact(self.run_id, str(self.folder.path / name))

    def send_metrics(self) -> None:
        from mlflow.entities import Metric

        new, offset = read_entries(self.folder.path / names.METRICS, self._sent["offset"])
        metrics = [
            Metric(entries.clean_key(key), value, entry["time"], entry["step"])
            for entry in new
            for key, value in entry["metrics"].items()
        ]
        if metrics:
            self.client.log_batch(self.run_id, metrics=metrics)
            self._remember(offset=offset)

    def send_result(self, result: dict[str, Any]) -> None:
        self.send_metrics()
        if result["status"] == "running":
            self.client.update_run(self.run_id, status="RUNNING")
            return
        if result["status"] == "finished" and self._sent["model_steps"] != result["steps"]:
            self._send_files(_FINAL_FILES)
            self.client.log_artifacts(self.run_id, str(self.folder.path / names.PICTURES), names.PICTURES)
            self.client.log_dict(self.run_id, result, names.RESULT)
            log_model(self.client, self.run, self.folder, result, self.config.register_as)
            self._remember(model_steps=result["steps"])
        self.client.set_terminated(self.run_id, _STATUSES[result["status"]])


def sync(folder: RunFolder, config: TrackingConfig, is_over: bool = False) -> Mirror:
    """Brings MLflow up to date with a run that trained offline, or while the server was down.

    `is_over` says that its process is known to be gone, which after a kill the folder cannot tell.
    """
    if not (config.uri or os.environ.get("MLFLOW_TRACKING_URI")):
        config = config.model_copy(update={"uri": folder.read(names.TRACKING).get("uri")})
    mirror = Mirror(config)
    result = folder.read(names.RESULT)
    run_id = mirror.attach(folder)
    if result:
        status = "interrupted" if is_over and result["status"] == "running" else result["status"]
        mirror.send_result(result | {"mlflow_run_id": run_id, "status": status})
    # A run that is still going owns its result.
    if result.get("status") == "finished" and result["mlflow_run_id"] != run_id:
        folder.write(names.RESULT, result | {"mlflow_run_id": run_id})
    return mirror
