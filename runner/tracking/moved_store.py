"""A SQLite store names its artifacts by absolute address. After a move, this points it at those beside it again."""

import contextlib
import re
import sqlite3
from pathlib import Path

from runner.support.digests import digest

ARTIFACTS = "mlartifacts"
_ADDRESSES = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifacts_of(experiment: str, database: Path) -> Path:
    return database.parent / ARTIFACTS / digest(experiment)[:8]


def follow_move(database: Path) -> None:
    """Only for the experiments that the runner made; any other keeps the place that its maker chose."""
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        experiments = connection.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall()
        for number, old in experiments:
            match = re.fullmatch(rf"file:.*/{ARTIFACTS}/([0-9a-f]{{8}})", old or "")
            if not match:
                continue
            folder = database.parent / ARTIFACTS / match[1]
            new = folder.as_uri()
            if new == old:
                continue
            connection.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, number))
            if not folder.is_dir():
                continue  # the database was moved alone, and what its runs stored is still where it was
            for table, column in _ADDRESSES:
                statement = f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                connection.execute(f"{statement} WHERE instr({column}, :old) = 1", {"new": new, "old": old})
