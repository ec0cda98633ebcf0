"""`data=folders`: one folder per class, perhaps within one folder per split."""

from runner.data.listing import Listed, Request, list_files, split_named
from runner.data.sample import File, Sample
from runner.findings import refusal
from runner.text import composed, counted

_NO_CLASS = ("unknown", "unlabeled", "unlabelled", "images", "test")


def list_samples(request: Request) -> list[Sample]:
    if request.task != "classification":
        message = f"data=folders gives class labels, which task={request.task} cannot learn from"
        raise refusal("task-source", message, "set task=classification")
    files = list_files(request.data.root, "data.root", request)
    folders = {file: file.relative.split("/")[:-1] for file in files}
    # A class may be called `test`; it is a split only beside `train`.
    has_splits = any(file.split == "train" for file in files) and not _train_is_a_class(folders)
    labels = _labels(folders, has_splits)

    trained = {labels[file] for file in files if file.split != "test"}
    tested = {labels[file] for file in files if file.split == "test"}
    if has_splits and tested and len(tested) == 1 and tested <= {None, *_NO_CLASS} - (trained - {None}):
        count = sum(file.split == "test" for file in files)
        request.findings.note("test-unlabelled", f"left out {counted(count, 'test image')} without a class")
        files = [file for file in files if file.split != "test"]
    if loose := [file.path for file in files if labels[file] is None]:
        message = f"{counted(len(loose), 'image')} in no class folder"
        request.leave_out("label-missing", message, "move each into its class's folder", loose)
    return [
        Sample(file.relative, (File(file.path),), label=labels[file], split=file.split if has_splits else None)
        for file in files
        if labels[file] is not None
    ]


def _train_is_a_class(folders: dict[Listed, list[str]]) -> bool:
    """As among `bus`, `car` and `train`."""
    return any(names == ["train"] for names in folders.values()) and any(
        len(names) == 1 and not split_named(names[0]) for names in folders.values()
    )


def _labels(folders: dict[Listed, list[str]], has_splits: bool) -> dict[Listed, str | None]:
    """The first folder that is neither a split nor a wrapper around everything."""
    if has_splits:
        names = {file: _after_split(parts) for file, parts in folders.items()}
    elif all("/" in file.inner for file in folders):
        names = {file: file.inner.split("/")[:-1] for file in folders}  # each root holds class folders
    else:
        names = folders
    while all(len(parts) > 1 for parts in names.values()) and len({parts[0] for parts in names.values()}) == 1:
        names = {file: parts[1:] for file, parts in names.items()}
    return {file: composed(parts[0]) if parts else None for file, parts in names.items()}


def _after_split(parts: list[str]) -> list[str]:
    position = next((index for index, name in enumerate(parts) if split_named(name)), None)
    if position is None:
        return parts
    below = parts[position + 1 :]
    if len(below) > 1 and below[0] == parts[position]:
        below = below[1:]  # train/train/cat, as unpacking an archive leaves it
    return below or parts[:position][-1:]  # train/cat or cat/train
