"""The MLflow run that a sweep's trials are children of. It is changed only within the study's turn."""

from runner.config.schema import TrackingConfig
from runner.sweep import summary
from runner.sweep.study import Study
from runner.tracking import entries
from runner.tracking.model import register
from runner.tracking.store import experiment_name, open_store, tracking_uri


class ParentRun:
    def __init__(self, study: Study, tracking: TrackingConfig) -> None:
        """Opening the store here also creates it once for all trials."""
        self._study = study
        self._tracking = tracking
        self._client, self._experiment = open_store(tracking_uri(tracking), experiment_name(tracking))
        stored_id = study.settings.get("mlflow_run_id")
        if not stored_id or not self._client.search_runs([self._experiment], f"attributes.run_id = '{stored_id}'"):
            name = study.location.rpartition("/")[2]
            run = self._client.create_run(self._experiment, run_name=name, tags=entries.first_tags(tracking))
            study.remember(mlflow_run_id=run.info.run_id, mlflow_status=None)
        self.run_id: str = study.settings["mlflow_run_id"]

    def set_status(self, status: str) -> None:
        """One of MLflow's."""
        if status == "RUNNING":
            self._client.update_run(self.run_id, status=status)
        else:
            if status == "FINISHED":
                self._log_summary()
                self._register_best()
            self._end_crashed_trials()
            self._client.set_terminated(self.run_id, status)
        self._study.remember(mlflow_status=status)

    def end(self) -> None:
        """Once all trials have."""
        self.set_status("FINISHED" if self._study.has_best else "FAILED")

    def _log_summary(self) -> None:
        study = self._study
        best_mean = study.ranked_settings()[0].as_json()["mean"]
        self._client.log_metric(self.run_id, entries.clean_key(f"best/{study.settings['metric']}"), best_mean)
        if chip_hours := study.settings.get("chip_hours"):
            self._client.log_metric(self.run_id, "chip_hours", chip_hours)
        for name in summary.files_of(study):
            self._client.log_artifact(self.run_id, str(study.fetch(name)))

    def _register_best(self) -> None:
        study = self._study
        model = self._tracking.register_as
        best_run = study.result_of(study.best().number).get("mlflow_run_id")
        if model and study.settings.get("registered") != [model, best_run]:
            register(self._client, best_run or "", model)
            study.remember(registered=[model, best_run])

    def _end_crashed_trials(self) -> None:
        """A trial that was killed could not say so itself."""
        crashed = {outcome.dir for outcome in self._study.ranked() if outcome.state == "crashed"}
        running = f"tags.mlflow.parentRunId = '{self.run_id}' and status = 'RUNNING'"
        for child in self._client.search_runs([self._experiment], running):
            if child.data.tags.get("runner.dir") in crashed:
                self._client.set_terminated(child.info.run_id, "FAILED")
