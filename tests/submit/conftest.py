import json
from pathlib import Path
from typing import NamedTuple

import pytest

from runner.cli.main import run
from tests.submit import servers


class Said(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs `runner …` in this process, which saves the imports."""

    def call(*words, code=0):
        capsys.readouterr()
        returned = run(list(map(str, words)))
        said = Said(*capsys.readouterr())
        assert returned == code, said
        return said

    return call


@pytest.fixture
def stage(cli):
    """The folder that a dry run writes."""
    return lambda *words: Path(cli("submit", *words, "--quick", "--dry-run", "--json").json["files"])


@pytest.fixture
def refusals(cli):
    """The errors of a submission that must be refused."""

    def call(*words):
        findings = cli("submit", *words, "--quick", "--json", code=2).json["findings"]
        return [each for each in findings if each["severity"] == "error"]

    return call


@pytest.fixture(scope="module")
def loopback():
    with servers.loopback_only():
        yield


@pytest.fixture(scope="module")
def slurm(loopback):
    with servers.slurm():
        yield


@pytest.fixture(scope="module")
def kubernetes(loopback):
    with servers.kubernetes():
        yield


@pytest.fixture(scope="module")
def gs(loopback):
    with servers.gcs() as bucket:
        yield bucket


@pytest.fixture(scope="module")
def s3(loopback):
    with servers.s3() as bucket:
        yield bucket
