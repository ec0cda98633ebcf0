"""One run's files. A run in a bucket is written to a local copy first, and published file by file."""

import json
import os
from pathlib import Path
from typing import Any

from runner import storage
from runner.data.splitting import Splits
from runner.environment import default_cache_dir
from runner.findings import Finding, refusal
from runner.plan.types import Plan

FORMAT = 1
IDENTITY, CONFIG, PLAN, FINDINGS, RESULT = "identity.json", "config.yaml", "plan.json", "findings.json", "result.json"
SPLITS, CHECKPOINTS, METRICS, TRACKING = "splits", "checkpoints", "metrics.jsonl", "tracking.json"
KERAS_MODEL, SAVED_MODEL, WEIGHTS = "model.keras", "saved_model", "weights.npz"
SCORES, PICTURES, REPORT, PROFILE = "scores.json", "pictures", "report.html", "profile"
OWN_NAMES = (CONFIG, PLAN, RESULT, SPLITS, CHECKPOINTS, METRICS, KERAS_MODEL, SAVED_MODEL, WEIGHTS, PICTURES, REPORT)


class RunFolder:
    def __init__(self, location: str, local_copy: Path | None = None) -> None:
        self.remote = location.rstrip("/") if storage.is_remote(location) else None
        if self.remote:
            self.path = local_copy or storage.mirror_path(location, Path(default_cache_dir()))
        else:
            self.path = Path(location).absolute()

    @classmethod
    def existing(cls, location: str) -> "RunFolder":
        folder = cls(location)
        folder.pull()
        if not os.path.isfile(folder.path / PLAN):
            raise refusal(
                "run-missing", f"{location} is not a run folder", "give the folder that `runner train` printed"
            )
        return folder

    def __str__(self) -> str:
        return self.remote or str(self.path)

    def pull(self) -> None:
        if self.remote:
            storage.download(self.remote, self.path)

    def publish(self, *names: str) -> None:
        for name in names if self.remote else ():
            if (self.path / name).exists():
                storage.upload(self.path / name, f"{self.remote}/{name}")

    def remove(self, name: str) -> None:
        storage.remove(self.path / name)
        if self.remote:
            storage.delete(f"{self.remote}/{name}")

    def write_text(self, name: str, text: str) -> None:
        storage.write_text(self.path / name, text)
        self.publish(name)

    def write(self, name: str, content: dict[str, Any]) -> None:
        self.write_text(name, json.dumps({"format": FORMAT, **content}, indent=2) + "\n")

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file's content; empty if there is no such file."""
        try:
            content: dict[str, Any] = storage.read_json(self.path / name)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except ValueError as error:
            raise refusal("run-damaged", f"{self}/{name} is damaged: {error}", "restore it, or use --fresh") from error
        if content.get("format", FORMAT) > FORMAT:
            raise refusal("run-format", f"{self} was written by a newer release", "upgrade this package")
        return content

    def plan(self) -> Plan:
        return Plan.model_validate(self.read(PLAN))

    def write_findings(self, findings: list[Finding]) -> None:
        self.write(FINDINGS, {"findings": [finding.as_json() for finding in findings]})

    def write_splits(self, splits: Splits) -> None:
        for name, samples in splits.items():
            self.write(f"{SPLITS}/{name}.json", {"samples": {each.sample.id: each.image_digest for each in samples}})

    def split(self, name: str) -> dict[str, str]:
        """The digest of each sample's image, by id, in evaluation order."""
        return dict(self.read(f"{SPLITS}/{name}.json").get("samples", {}))

    @property
    def status(self) -> str | None:
        return self.read(RESULT).get("status")
