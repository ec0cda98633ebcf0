"""One run's files. A run in a bucket is written to a local copy first, and published file by file."""

import glob
import json
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from runner.config import defaults, jobfile, locations, stored
from runner.config.compose import compose
from runner.config.schema import JobConfig
from runner.config.validate import parse
from runner.data.splits.split import Split
from runner.findings import Finding, JobError, cause, refusal
from runner.migrations.jobs import is_whole_in_format_1
from runner.migrations.plans import migrate_plan
from runner.plan.schema import PLAN_FORMAT, Plan
from runner.runs import fields, relocation
from runner.support import lease, local_files, storage
from runner.support.environment import default_cache_dir
from runner.support.text import natural_order

FORMAT = 1  # of the files that have had only one
IDENTITY = "identity.json"
CONFIG = "config.yaml"
PLAN = "plan.json"
FINDINGS = "findings.json"
RESULT = "result.json"
SPLITS = "splits"
CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
SYSTEM_METRICS = "system.jsonl"
TRACKING = "tracking.json"
KERAS_MODEL = "model.keras"
SAVED_MODEL = "saved_model"
WEIGHTS = "weights.npz"
CHECKSUMS = "checksums.json"
SCORES = "scores.json"
SAMPLES = "samples.csv"
SAMPLE_SCORES = "scores.npz"
PICTURES = "pictures"
REPORT = "report.html"
PROFILE = "profile"
OWN_NAMES = (CONFIG, PLAN, RESULT, SPLITS, CHECKPOINTS, METRICS, KERAS_MODEL, SAVED_MODEL, WEIGHTS, PICTURES, REPORT)
EVALUATIONS = "evaluations"
SUBMIT = "submit"
ASSESSMENT = (SCORES, SAMPLES, SAMPLE_SCORES, PICTURES, REPORT)
WRITTEN_NAMES = (*OWN_NAMES, *ASSESSMENT, CHECKSUMS, FINDINGS, SYSTEM_METRICS, TRACKING, PROFILE, EVALUATIONS, IDENTITY)
EXPORTS = (WEIGHTS, KERAS_MODEL, SAVED_MODEL, CHECKSUMS)

START_ANEW = "restore it from a copy, or add --fresh to `runner train`, which sets this run aside and starts anew"
TRAIN_AGAIN = "run the same `runner train` command again with this folder as output.dir, which rebuilds it"
_CANNOT_BE_REBUILT = (IDENTITY, PLAN)
_NEWEST_FORMATS = {IDENTITY: defaults.FORMAT, PLAN: PLAN_FORMAT}
_END_OF_CONFIG = "...\n"  # YAML's own mark, without which the file was cut short
# What each JSON file must hold, by its name or its folder's.
_FIELDS: dict[str, type[fields.Fields]] = {
    IDENTITY: fields.IdentityFields,
    RESULT: fields.Result,
    FINDINGS: fields.FindingsFields,
    TRACKING: fields.Tracking,
    CHECKSUMS: fields.Checksums,
    SPLITS: fields.Split,
}


class RunFolder:
    def __init__(self, location: str, local_copy: Path | None = None) -> None:
        self.remote = location.rstrip("/") if storage.is_remote(location) else None
        if self.remote:
            self.path = local_copy or storage.mirror_path(location, Path(default_cache_dir()))
        else:
            self.path = Path(location).absolute()
        self.lease: lease.Lease | None = None  # of the process that trains in a bucket

    @classmethod
    def existing(cls, location: str) -> "RunFolder":
        folder = cls(location)
        folder.pull()
        if not os.path.isfile(folder.path / PLAN):
            if folder.has_trained:
                raise folder.damage(PLAN, "it is missing")
            fix = "give the folder that `runner train` printed"
            if inside := sorted(folder.path.glob(f"*/{PLAN}")):
                fix = f"name the runs in it that you mean, such as {location.rstrip('/')}/{inside[0].parent.name}"
            raise refusal("run-missing", f"{location} is not a run folder", fix)
        return folder

    def __str__(self) -> str:
        return self.remote or str(self.path)

    def pull(self, leave_out: Collection[str] = ()) -> None:
        if self.remote:
            storage.download(self.remote, self.path, {lease.FOLDER, *leave_out})

    def release(self) -> None:
        if self.lease:
            self.lease.release()
        self.lease = None

    @property
    def was_taken_over(self) -> bool:
        return bool(self.lease and self.lease.is_lost)

    def _to_write(self, name: str) -> str:
        """A file's address in the bucket, unless another machine has become the run's writer."""
        if self.lease and not self.lease.is_held():
            message = f"{self} was taken over by another machine, while this one could not reach the bucket"
            raise refusal("run-locked", message, "let the run go on there")
        return f"{self.remote}/{name}"

    def publish(self, *names: str) -> None:
        if not self.remote:
            return
        for name in names:
            if (self.path / name).exists():
                storage.upload(self.path / name, self._to_write(name))

    def publish_snapshot(self, name: str) -> None:
        """Of a file that is still growing, whose length would change during an upload."""
        if self.remote and (self.path / name).exists():
            storage.put_text(self._to_write(name), storage.fetch_text(str(self.path / name)))

    def remove(self, name: str) -> None:
        local_files.remove(self.path / name)
        if self.remote:
            storage.delete(self._to_write(name))

    def write_text(self, name: str, text: str) -> None:
        local_files.write_text(self.path / name, text)
        self.publish(name)

    def write(self, name: str, content: dict[str, Any]) -> None:
        with_format = {"format": _NEWEST_FORMATS.get(name, FORMAT), **content}
        self.write_text(name, json.dumps(with_format, indent=2) + "\n")

    def damage(self, name: str, reason: str) -> JobError:
        fix = START_ANEW if name in _CANNOT_BE_REBUILT else TRAIN_AGAIN
        return refusal("run-damaged", f"{self}/{name} is damaged: {reason}", fix)

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file's content; empty if there is no such file."""
        try:
            content = local_files.read_json(self.path / name)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError) as error:
            raise self.damage(name, str(error)) from error

        stored_format = content.get("format", FORMAT) if isinstance(content, dict) else None
        if not isinstance(stored_format, int) or stored_format < 1:
            raise self.damage(name, "it is not what the runner wrote")
        if stored_format > _NEWEST_FORMATS.get(name, FORMAT):
            raise refusal("run-format", f"{self} was written by a newer release", "upgrade this package")
        required = _FIELDS.get(name.partition("/")[0], fields.Fields)
        if fault := required.fault_in(content):
            raise self.damage(name, fault)
        return content

    def read_if_sound(self, name: str) -> dict[str, Any]:
        """For a caller that can do without the file, or is about to write it again."""
        try:
            return self.read(name)
        except JobError as error:
            if error.findings[0].code != "run-damaged":
                raise
            return {}

    def plan(self) -> Plan:
        try:
            return Plan.model_validate(migrate_plan(self.read(PLAN), self._messages()))
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            raise self.damage(PLAN, f"{field}: {problem['msg'].lower()}") from error

    def _messages(self) -> Iterator[str]:
        for finding in self.read_if_sound(FINDINGS).get("findings", ()):
            yield str(finding.get("message")) if isinstance(finding, dict) else ""

    def write_config(self, config: JobConfig) -> None:
        self.write_text(CONFIG, stored.as_text(stored.declared(config)) + _END_OF_CONFIG)

    def config(self) -> JobConfig:
        return parse(self.config_tree())

    def config_tree(self) -> dict[str, Any]:
        """The stored job, with the paths that its files have now."""
        try:
            if not _is_whole(*jobfile.read(self.path / CONFIG)):
                raise refusal("run-damaged", "it is incomplete", "")
            tree = compose(self.path / CONFIG)
            parse(tree)
        except JobError as error:
            if error.findings[0].code == "run-format":
                raise
            raise self.damage(CONFIG, error.findings[0].message) from error
        if not self.remote:
            locations.rewrite(tree, "path", lambda path: relocation.found_again(path, self.path))
            locations.rewrite(tree, "code", lambda name: relocation.code_found_again(name, self.path))
        return tree

    def write_findings(self, findings: list[Finding]) -> None:
        self.write(FINDINGS, {"findings": [finding.as_json() for finding in findings]})

    def write_splits(self, splits: Mapping[str, Split]) -> None:
        for name, split in splits.items():
            images = dict(zip(split.ids, split.columns.image_digests, strict=True))
            self.write(f"{SPLITS}/{name}.json", {"samples": images, "targets": split.columns.target_digests})

    def split(self, name: str) -> dict[str, str]:
        """The digest of each sample's image, by id, in evaluation order."""
        file = f"{SPLITS}/{name}.json"
        expected = self.plan().splits[name]
        samples = dict(self.read(file).get("samples", {}))
        if len(samples) != expected:
            raise self.damage(file, f"it lists {len(samples):,} of {expected:,} samples")
        return samples

    def target_digests(self, split: str) -> dict[str, str]:
        """By id. Empty for a run of release 0.1.0, which kept none."""
        content = self.read(f"{SPLITS}/{split}.json")
        return dict(zip(content.get("samples", ()), content.get("targets", ()), strict=False))

    def verify(self, export: str) -> None:
        """Holds an exported file or folder to the checksums that were written with it."""
        for name, checksum in self.read_if_sound(CHECKSUMS).get("files", {}).items():
            if name.partition("/")[0] != export:
                continue
            if not (self.path / name).is_file():
                raise self.damage(export, f"{name} is missing")
            if local_files.file_digest(self.path / name) != checksum:
                raise self.damage(export, f"{name} is not as it was written")

    def weights(self) -> dict[str, np.ndarray]:
        """By name, in the network's order. Format 1 has only that order, and calls them arr_0, arr_1 and so on."""
        self.verify(WEIGHTS)
        try:
            with np.load(self.path / WEIGHTS) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
            raise self.damage(WEIGHTS, cause(error)) from error

    @property
    def status(self) -> str | None:
        return self.read_if_sound(RESULT).get("status")

    @property
    def has_trained(self) -> bool:
        return bool(glob.glob("step-*", root_dir=self.path / CHECKPOINTS) or self.read_if_sound(RESULT).get("steps"))

    def finished_result(self) -> dict[str, Any]:
        """The result that goes with the exported model, also while more epochs are added. Empty if there is none."""
        result = self.read_if_sound(RESULT)
        if result.get("status") != "finished":
            return dict(result.get("finished", {}))
        if "epochs" in result:
            return result
        return result | {"epochs": self.plan().epochs}

    def finished_plan(self) -> Plan:
        """The plan of the exported model, with what was chosen on validation."""
        plan = self.plan()
        result = self.require_finished()
        try:
            return plan.replace(targets=plan.targets.calibrated(result))
        except (LookupError, TypeError, ValueError) as error:
            raise self.damage(RESULT, cause(error)) from error

    def require_finished(self) -> dict[str, Any]:
        if finished := self.finished_result():
            return finished
        if not self.read(RESULT):
            raise self.damage(RESULT, "it is missing")
        message = f"{self} has no model yet: its status is {self.status}"
        raise refusal("run-unfinished", message, "run the same `runner train` command again to finish it")


def runs_at(location: str) -> list[str]:
    """A folder that holds runs, or sweeps of them, stands for them."""
    if storage.is_remote(location) and not storage.exists(f"{location}/{PLAN}"):
        inside = [f"{location.rstrip('/')}/{name}" for name in storage.names_in(location)]
        return sorted((run for run in inside if storage.exists(f"{run}/{PLAN}")), key=natural_order) or [location]
    if Path(location, PLAN).exists() or not os.path.isdir(location):
        return [location]
    plans = [*Path(location).glob(f"*/{PLAN}"), *Path(location).glob(f"*/trial-*/{PLAN}")]
    return sorted((str(plan.parent) for plan in plans), key=natural_order) or [location]


def _is_whole(config: dict[str, Any], text: str) -> bool:
    if jobfile.format_of(text) == 1:
        return is_whole_in_format_1(config)
    return "data" in config and text.rstrip().endswith(_END_OF_CONFIG.rstrip())
