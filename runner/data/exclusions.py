"""`data.exclude`: lists of the samples that a job leaves out."""

from pathlib import Path

from runner.data.listing import Request, list_files
from runner.data.sample import Sample
from runner.findings import refusal
from runner.support.text import NOT_TEXT, counted, read_text


def without_excluded(samples: list[Sample], request: Request) -> list[Sample]:
    if not request.data.exclude:
        return samples
    listed: set[str] = set()
    for file in list_files(request.data.exclude, "data.exclude", request, lambda name: name.lower().endswith(".txt")):
        try:
            listed.update(map(str.strip, read_text(Path(file.path), request.data.encoding).splitlines()))
        except UnicodeError as error:
            raise refusal("exclude", f"{file.path} {NOT_TEXT}", "save it in UTF-8, or set data.encoding") from error
    listed.discard("")

    # A misspelt name would leave in what was meant to go.
    if unknown := sorted(listed.difference(sample.id.strip() for sample in samples)):
        message = f"data.exclude lists {counted(len(unknown), 'sample')} that the data does not have"
        raise refusal("exclude", message, f"write each as samples.csv does, such as {samples[0].id}", unknown)
    kept = [sample for sample in samples if sample.id.strip() not in listed]
    request.findings.note("exclude", f"left out {counted(len(samples) - len(kept), 'sample')} of data.exclude")
    return kept
