"""A sweep as one file, from which an agent on another machine makes any trial's job without the user's files."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config import jobfile, keys, locations, stored
from runner.config.compose import compose
from runner.config.schema import JobConfig
from runner.config.validate import parse
from runner.findings import JobError, refusal
from runner.support import local_files
from runner.support.credentials import scrub
from runner.support.frozen import Frozen
from runner.sweep import space
from runner.sweep.definition import CheckedSweep, Sweep, corners, may_name_files
from runner.sweep.template import Template, Values


class Variant(Frozen):
    """The job for one choice of each key that may name files, such as a config group or a loss of the user's."""

    values: Values
    job: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    refusal: str | None = None


class StagedSweep(Frozen):
    location: str
    hosts: int  # of each agent
    owns_disk: bool
    axes: list[space.Axis]
    is_grid: bool
    example: Values
    fingerprint: str
    metric: str
    direction: str
    refusals: dict[int, str]
    variants: list[Variant]
    settled: dict[str, Any]  # by dotted key: what the submission decided for all trials
    code: dict[str, str]  # each reference to the user's code, and its copy beside this file

    def save(self, file: Path) -> None:
        local_files.write_text(file, json.dumps(self.model_dump(mode="json"), separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, file: Path) -> "StagedSweep":
        return cls.model_validate(local_files.read_json(file))

    def as_sweep(self, folder: Path, overrides: Sequence[str] = ()) -> Sweep:
        """`folder` holds the file. `overrides` are those of the agent's machine."""
        template = _StagedTemplate(self, folder, overrides)
        return Sweep(
            template=template,
            points=space.grid(self.axes) if self.is_grid else None,
            config=template.config(self.example),
            fingerprint=self.fingerprint,
            metric=self.metric,
            direction=self.direction,
            code={},  # the copies do not change
            refusals=self.refusals,
            owns_disk=self.owns_disk,
        )


class _StagedTemplate:
    def __init__(self, staged: StagedSweep, folder: Path, overrides: Sequence[str]) -> None:
        self.axes = staged.axes
        self._staged = staged
        self._copies = {name: f"{folder.absolute()}/{place}" for name, place in staged.code.items()}
        self._overrides = overrides

    def config(self, values: Values) -> JobConfig:
        job, overrides = self._variant_for(values)
        for key in ("submit", "output", "sweep.parallel"):
            keys.drop(job, key)
        for key, value in self._staged.settled.items():
            keys.put(job, key, jobfile.escaped(value))
        tree = compose(job, [*overrides, *self._overrides])
        locations.rewrite(tree, "code", lambda name: self._copies.get(name, name))
        return parse(tree)

    def declared(self, values: Values) -> JobConfig:
        return parse(compose(*self._variant_for(values)))

    def _variant_for(self, values: Values) -> tuple[keys.Tree, list[str]]:
        """Its job, and the overrides for the other values."""
        variant = next(variant for variant in self._staged.variants if variant.values.items() <= values.items())
        if variant.refusal:
            raise refusal("config-compose", variant.refusal, "leave that value out of the sweep")
        others = {key: value for key, value in values.items() if key not in variant.values}
        return copy.deepcopy(variant.job), space.as_overrides(others)


def variants_of(sweep: CheckedSweep) -> tuple[list[Variant], list[str]]:
    """Also returns the references to the user's code that any of them has."""
    template = sweep.template
    naming = [axis for axis in sweep.axes if axis.choices and may_name_files(axis.key.lstrip("+"))]
    others = [axis for axis in sweep.axes if axis not in naming]
    variants = []
    references: list[str] = []
    for values in space.grid(naming):
        try:
            job = template.unresolved(values)
            _settle_interpolations(job, template, [values | corner for corner in corners(others)])
        except JobError as error:
            variants.append(Variant(values=values, refusal=error.findings[0].message))
            continue
        keys.drop(job, "sweep.params")
        locations.rewrite(job, "path", scrub)
        variants.append(Variant(values=values, job=job))
        references += stored.code_references_in(template.compose(sweep.example_values | values))
    return variants, list(dict.fromkeys(references))


def _settle_interpolations(job: keys.Tree, template: Template, points: list[Values]) -> None:
    """Only those stay open that follow a swept key. Time, variables and folders are those of this machine."""
    open_keys = [key for key, value in keys.flatten(job).items() if "${" in str(value)]
    resolved = [template.compose(values) for values in points] if open_keys else []
    for key in open_keys:
        first, *others = (keys.get(tree, key) for tree in resolved)
        if first is not None and "${" not in str(first) and all(other == first for other in others):
            keys.put(job, key, first)
