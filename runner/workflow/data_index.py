"""The outcome of checking a job's data, kept in the cache so that other starts and machines read only that."""

import gzip
import json
import zlib
from typing import NamedTuple

from runner.config.schema import JobConfig
from runner.data import versions
from runner.data.listing import Request
from runner.data.splits.split import SplitColumns
from runner.findings import Finding
from runner.plan.summary import DataSummary
from runner.support.cache import Cache
from runner.support.digests import digest
from runner.version import __version__

_FORMAT = 3
_ONLY_FOR_THE_PLAN = {"size", "fit", "normalize", "favor_rare", "zoom"}  # of the keys of `data`


class DataIndex(NamedTuple):
    version: str  # of the files that the job names
    surroundings: versions.Surroundings
    surroundings_version: str
    summary: DataSummary
    findings: list[Finding]
    splits: dict[str, SplitColumns]


def name_for(config: JobConfig, origin: object) -> str:
    """By all keys that the check of the data reads. `origin` stands for the run that train.init_from names."""
    data = config.data.model_dump(mode="json", exclude=_ONLY_FOR_THE_PLAN)
    weighting = (config.train.class_weights, config.train.has_own_loss)
    # As text, in which the order of a mapping's keys counts: it is that of the bands, or of the classes.
    return f"indexes/{digest(_FORMAT, __version__, config.task, json.dumps(data), weighting, origin)}.json.gz"


def save(index: DataIndex, name: str, cache: Cache) -> None:
    content = index._asdict() | {
        "summary": index.summary.model_dump(mode="json"),
        "findings": [finding.as_json() for finding in index.findings],
    }
    cache.write(name, gzip.compress(json.dumps(content).encode(), compresslevel=1))


def load(name: str, version: str, request: Request) -> DataIndex | None:
    """None unless it is there, sound, and of the data as it is now."""
    packed = request.cache.read(name)
    if packed is None:
        return None
    try:
        content = json.loads(gzip.decompress(packed))
        index = DataIndex(
            version=content["version"],
            surroundings=versions.Surroundings(*content["surroundings"]),
            surroundings_version=content["surroundings_version"],
            summary=DataSummary.model_validate(content["summary"]),
            findings=[Finding(**fields | {"files": tuple(fields["files"])}) for fields in content["findings"]],
            splits={split: SplitColumns(*columns) for split, columns in content["splits"].items()},
        )
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        return None
    if index.version != version:
        return None
    if index.surroundings_version != versions.version_of_surroundings(index.surroundings, request):
        return None
    return index
