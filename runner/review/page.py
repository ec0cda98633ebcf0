"""Writes a review as a table, and as a page that needs no server. Names reach the page only as JSON."""

import math
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.colors import to_hex

from runner.inference.outputs.tables import as_table, write_table
from runner.review import gallery
from runner.review.ranking import Entry

TABLE = "review.csv"
PAGE = "review.html"
MOST_ROWS = 200_000  # on the page


class About(NamedTuple):
    title: str
    is_labelled: bool
    score_name: str
    classes: Sequence[str]
    confusion_names: Sequence[str]
    legend: dict
    views: Sequence[str]


def write_rows(path: Path, entries: Sequence[Entry], about: About) -> None:
    rows = []
    for entry in entries:
        judgement = entry.judgement
        row: dict[str, object] = {"sample": entry.sample}
        if about.is_labelled:
            row |= {"split": entry.split, "suspicion": float(judgement.suspicion), "suspected": judgement.kind}
            row |= {"reason": judgement.reason, "judged_by": entry.judged_by}
        row[about.score_name] = float(judgement.score)
        row |= {name: text for name, text in (("label", entry.label), ("predicted", entry.predicted)) if text}
        rows.append(row)
    write_table(path, as_table(rows, first_columns=("sample",)))


def write_page(path: Path, entries: Sequence[Entry], pictured: Collection[int], about: About) -> None:
    shown = entries[:MOST_ROWS]
    judgements = [entry.judgement for entry in shown]
    columns = {
        "picture": [entry.number if entry.number in pictured else None for entry in shown],
        "sample": [entry.sample for entry in shown],
        "split": [entry.split for entry in shown],
        "judgedBy": [entry.judged_by for entry in shown],
        "label": [entry.label for entry in shown],
        "predicted": [entry.predicted for entry in shown],
        "suspicion": [round(float(judgement.suspicion), 3) for judgement in judgements],
        "kind": [judgement.kind for judgement in judgements],
        "reason": [judgement.reason for judgement in judgements],
        "score": [None if math.isnan(judgement.score) else float(f"{judgement.score:.4g}") for judgement in judgements],
        "classes": [judgement.classes for judgement in judgements],
        "confusion": [[[*cell, count] for cell, count in judgement.confusion.items()] for judgement in judgements],
    }
    legend = [[name, to_hex(colour)] for name, colour in about.legend.items()]
    data = about._asdict() | {"legend": legend, "columns": columns, "total": len(entries)}
    data |= {"folder": gallery.FOLDER, "perFolder": gallery.PER_FOLDER}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template(PAGE).render(about=about, data=data, nonce=secrets.token_hex())
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
