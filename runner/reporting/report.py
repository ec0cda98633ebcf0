"""One HTML file with everything in it. Jinja escapes every value, so names stay text."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from runner.findings import FILES_SHOWN, Finding
from runner.plan.schema import Plan
from runner.reporting.summary import plan_rows
from runner.support import local_files


def fixed(value: float) -> str:
    """Four decimals, so that columns line up. An error in very small units would then be all zeros."""
    return f"{value:.4f}" if value == 0 or abs(value) >= 5e-5 else f"{value:.4e}"


def write_report(
    path: Path, title: str, plan: Plan, findings: Sequence[Finding], scores: dict[str, Any], images: dict[str, Path]
) -> None:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    names = dict.fromkeys(key.partition("/")[2] for key in scores["metrics"] if key.count("/") == 1)
    page = template.render(
        title=title,
        plan=plan,
        rows=plan_rows(plan),
        findings=findings,
        fixed=fixed,
        files_shown=FILES_SHOWN,
        scores=scores,
        metric_names=sorted(names, key=lambda name: f"val/{name}" != plan.objective.monitor),
        images={name: base64.b64encode(file.read_bytes()).decode() for name, file in images.items()},
    )
    local_files.write_text(path, page)
