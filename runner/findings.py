"""What a check has to say about a job."""

import contextlib
import difflib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from runner.support.credentials import scrub
from runner.support.mirror_names import with_addresses

Severity = Literal["error", "warning", "note"]
FILES_SHOWN = 20


class Reading(NamedTuple):
    """One thing that the data may mean, and the overrides that say so."""

    meaning: str  # completes "if …"
    overrides: tuple[str, ...]

    def __str__(self) -> str:
        return f"if {self.meaning}, set {shlex.join(self.overrides)}"


@dataclass(frozen=True)
class Finding:
    """One thing to know about a job. An error refuses it."""

    code: str
    severity: Severity
    message: str
    fix: str = ""
    files: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()  # of a question, which `runner init` can ask at a terminal

    def __post_init__(self) -> None:
        for name in ("message", "fix"):
            object.__setattr__(self, name, _as_shown(getattr(self, name)))
        object.__setattr__(self, "files", tuple(map(_as_shown, self.files)))

    def as_json(self) -> dict[str, Any]:
        fields = {**vars(self), "files": list(self.files)}
        if readings := fields.pop("readings"):
            fields["readings"] = [reading._asdict() for reading in readings]
        return fields

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        lines += [f"    {name}" for name in self.files[:FILES_SHOWN]]
        if len(self.files) > FILES_SHOWN:
            lines.append(f"    and {len(self.files) - FILES_SHOWN} more")
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)


def _as_shown(text: str) -> str:
    return scrub(with_addresses(text))


class JobError(Exception):
    """The job was refused. `findings` holds every reason, with the warnings and notes made so far."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(str(finding) for finding in self.findings if finding.severity == "error")


class JobWarning(UserWarning):
    """How the Python API shows a finding that is a warning."""


class Findings(list[Finding]):
    """Collects findings, so that one check reports all of a job's mistakes."""

    def add(self, severity: Severity, code: str, message: str, fix: str, files: Iterable[str]) -> None:
        finding = Finding(code, severity, message, fix, tuple(files))
        if finding not in self:
            self.append(finding)

    def error(self, code: str, message: str, fix: str, files: Iterable[str] = ()) -> None:
        self.add("error", code, message, fix, files)

    def warn(self, code: str, message: str, fix: str = "", files: Iterable[str] = ()) -> None:
        self.add("warning", code, message, fix, files)

    def note(self, code: str, message: str, fix: str = "", files: Iterable[str] = ()) -> None:
        self.add("note", code, message, fix, files)

    def absorb(self, error: JobError) -> None:
        self.extend([finding for finding in error.findings if finding not in self])

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """A refusal ends the block but not the check."""
        try:
            yield
        except JobError as error:
            self.absorb(error)

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """A refusal within the block is raised along with everything found before it."""
        try:
            yield
        except JobError as error:
            self.absorb(error)
            raise JobError(self) from error

    @property
    def refused(self) -> bool:
        return any(finding.severity == "error" for finding in self)

    def raise_if_refused(self) -> None:
        if self.refused:
            raise JobError(self)


def refusal(code: str, message: str, fix: str, files: Iterable[str] = ()) -> JobError:
    """A single error after which nothing more can be checked."""
    findings = Findings()
    findings.error(code, message, fix, files)
    return JobError(findings)


def question(code: str, message: str, readings: Sequence[Reading], files: Iterable[str] = ()) -> JobError:
    """A refusal of data that can be read in several ways. Its fix gives the keys of each."""
    fix = ";\n       ".join(map(str, readings))
    return JobError([Finding(code, "error", message, fix, tuple(files), tuple(readings))])


def override(key: str, value: str | Sequence[str]) -> str:
    """`key=value` as the command line takes it, whatever the text holds."""

    def quoted(text: str) -> str:
        if re.fullmatch(r"[A-Za-z_/][\w./*-]*", text, re.ASCII):
            return text
        return json.dumps(text, ensure_ascii=False)

    if isinstance(value, str):
        return f"{key}={quoted(value)}"
    return f"{key}=[{','.join(map(quoted, value))}]"


def nearest(word: object, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=likeness)
    return by_folded[matches[0]] if matches else None


def choose_from(word: object, choices: Sequence[str], prefix: str = "") -> str:
    """The fix for a name that is not among `choices`."""
    match = nearest(word, choices)
    choose = f"Choose from {', '.join(choices)}"
    return f"did you mean {prefix}{match}? {choose}" if match else choose


def cause(error: BaseException) -> str:
    """One line about an exception from a library or from the user's code, without the colours that Keras adds."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    summary = " ".join(lines[:3])[:400]
    return f"{type(error).__name__}: {summary}"
