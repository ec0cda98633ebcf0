"""Checkpoints: each is one NPZ file, written whole or not at all, with checksums inside.

In memory, each kind of state is one vector over all variables. The file has an array for each variable, such as
`state/first_moment/encoder/level0_conv1/kernel`. Format 1 has the vectors themselves, and is read by position.

Weights that stay frozen for the whole run are written once, into a file that each checkpoint names.
"""

import hashlib
import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from runner.findings import Finding, JobError, cause, refusal
from runner.runs.folder import CHECKPOINTS, RESULT, RunFolder
from runner.support import local_files
from runner.support.progress import Progress
from runner.support.tensor import Arrays, Shapes

FORMAT = 2
_FROZEN_FILE = "frozen_file"  # the array that holds its name


@dataclass
class LoopState:
    """Where the loop stands."""

    epochs: int
    step: int = 0
    loss_sum: float = 0.0  # of the epoch under way
    loss_weight: float = 0.0
    train_loss: float = 0.0  # of the last whole epoch
    best_score: float | None = None  # higher is better, whatever the metric's direction
    best_step: int = 0
    stale_epochs: int = 0
    stopped: bool = False

    @property
    def mean_loss(self) -> float:
        return self.loss_sum / (self.loss_weight or 1)


class Checkpoint(NamedTuple):
    loop_state: LoopState
    state: Arrays
    best: Arrays
    shapes: dict[str, Shapes]  # the variables in `weights`, `buffers` and any `frozen`; empty for format 1

    @property
    def weights_sha256(self) -> str:
        return hashlib.sha256(self.state["weights"].tobytes() + self.state["buffers"].tobytes()).hexdigest()

    def as_arrays(self) -> Arrays:
        whole = {f"state/{name}": values for name, values in self.state.items()}
        whole |= {f"best/{name}": values for name, values in self.best.items()}
        whole.pop("best/frozen", None)  # the same as those of the state
        vectors = [name for name, values in whole.items() if values.ndim and self.shapes]
        header = {"format": FORMAT, "standing": asdict(self.loop_state), "shapes": self.shapes, "vectors": vectors}

        arrays = {"header": np.array(json.dumps(header))}
        for name, values in whole.items():
            if name not in vectors:
                arrays[name] = values
                continue
            for variable, part in _split(values, _shapes_of(name, self.shapes)).items():
                arrays[f"{name}/{variable}"] = part
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Any) -> "Checkpoint":
        header = json.loads(arrays["header"].item())
        if header["format"] > FORMAT:
            raise refusal("run-format", "the checkpoint was written by a newer release", "upgrade this package")

        shapes = {}
        for kind, stored in header.get("shapes", {}).items():
            shapes[kind] = {variable: tuple(shape) for variable, shape in stored.items()}
        whole = {name: arrays[name] for name in arrays if name.count("/") == 1}
        for name in header.get("vectors", ()):
            whole[name] = _joined([arrays[f"{name}/{variable}"] for variable in _shapes_of(name, shapes)])

        def part(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): values for name, values in whole.items() if name.startswith(prefix)}

        state = part("state/")
        return cls(LoopState(**header["standing"]), state, _with_frozen_of(state, part("best/")), shapes)

    def arranged_as(self, shapes: dict[str, Shapes]) -> "Checkpoint":
        """With its variables in the order of a network that has `shapes`. Refuses if that has other variables."""
        if self.shapes and "frozen" in shapes and "frozen" not in self.shapes:
            return self._with_frozen_apart(shapes["frozen"]).arranged_as(shapes)
        for kind, expected in shapes.items():
            stored = self.shapes.get(kind, expected)
            differing = [name for name in expected | stored if expected.get(name) != stored.get(name)]
            size = sum(math.prod(shape) for shape in expected.values()) + 1  # with the spare zero
            if differing or self.state[kind].size != size:
                fix = "resume it with the libraries that began it, whose versions are in result.json; or add --fresh"
                raise refusal("run-differs", "the model has other weights than the run's checkpoint", fix, differing)
        return self._rearranged(shapes)

    def _with_frozen_apart(self, frozen: Shapes) -> "Checkpoint":
        """Release 0.2.0 kept frozen weights among the others."""
        shapes: dict[str, Shapes] = {}
        frozen_parts: Arrays = {}
        for kind, stored in self.shapes.items():
            shapes[kind] = {name: shape for name, shape in stored.items() if name not in frozen}
            frozen_parts |= {name: part for name, part in _split(self.state[kind], stored).items() if name in frozen}
        rest = self._rearranged(shapes)
        state = rest.state | {"frozen": _joined(list(frozen_parts.values()))}
        shapes["frozen"] = {name: part.shape for name, part in frozen_parts.items()}
        return Checkpoint(self.loop_state, state, _with_frozen_of(state, rest.best), shapes)

    def _rearranged(self, shapes: dict[str, Shapes]) -> "Checkpoint":
        def arranged(name: str, values: np.ndarray) -> np.ndarray:
            if not (values.ndim and self.shapes):
                return values
            parts = _split(values, _shapes_of(name, self.shapes))
            return _joined([parts[variable] for variable in _shapes_of(name, shapes)])

        state = {name: arranged(name, values) for name, values in self.state.items()}
        best = {name: arranged(name, values) for name, values in self.best.items()}
        return Checkpoint(self.loop_state, state, best, shapes)


def _with_frozen_of(state: Arrays, best: Arrays) -> Arrays:
    """There are no best weights before the first epoch has ended."""
    if best and "frozen" in state:
        return best | {"frozen": state["frozen"]}
    return best


def _shapes_of(vector: str, shapes: dict[str, Shapes]) -> Shapes:
    """The optimizer's vectors and the average are laid out as the weights are."""
    for kind in ("buffers", "frozen"):
        if vector.endswith(kind):
            return shapes[kind]
    return shapes["weights"]


def _split(vector: np.ndarray, shapes: Shapes) -> Arrays:
    sizes = [math.prod(shape) for shape in shapes.values()]
    parts = np.split(vector, np.cumsum(sizes, dtype=int))
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """With the spare zero that every vector ends in."""
    return np.concatenate([*map(np.ravel, parts), [0]], dtype=np.float32)


def _files(folder: RunFolder) -> list[Path]:
    """Newest first."""
    return sorted((folder.path / CHECKPOINTS).glob("step-*.npz"), reverse=True)


def save(folder: RunFolder, checkpoint: Checkpoint, keep: int) -> None:
    arrays = checkpoint.as_arrays()
    if "frozen" in checkpoint.state:
        frozen = {name: arrays.pop(name) for name in list(arrays) if name.startswith("state/frozen/")}
        arrays[_FROZEN_FILE] = np.array(_save_frozen(folder, frozen))
    name = f"{CHECKPOINTS}/step-{checkpoint.loop_state.step:010d}.npz"
    _write(folder.path / name, arrays)
    folder.publish(name)
    for old in _files(folder)[keep:]:
        folder.remove(f"{CHECKPOINTS}/{old.name}")


def _save_frozen(folder: RunFolder, frozen: Arrays) -> str:
    """Returns the file's name. That follows from its content, so no checkpoint can get other weights than its own."""
    digest = xxhash.xxh3_64()
    for values in frozen.values():
        digest.update(values.data)
    path = folder.path / CHECKPOINTS / f"frozen-{digest.hexdigest()}.npz"
    if not path.exists():
        _write(path, frozen)
        try:
            folder.publish(f"{CHECKPOINTS}/{path.name}")
        except (OSError, JobError):
            path.unlink()  # so that the next save tries again
            raise
    return path.name


def _write(path: Path, arrays: Arrays) -> None:
    with local_files.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> Checkpoint:
    with np.load(path) as arrays:
        if _FROZEN_FILE not in arrays:
            return Checkpoint.from_arrays(arrays)
        name = arrays[_FROZEN_FILE].item()
        try:
            with np.load(path.with_name(name)) as file:
                frozen = dict(file)
        except Exception as error:  # a damaged archive can raise anything
            message = f"the run's frozen weights, {path.with_name(name)}, cannot be read: {cause(error)}"
            raise refusal("checkpoint-damaged", message, "restore that file, or add --fresh to start anew") from error
        return Checkpoint.from_arrays(dict(arrays) | frozen)


def load_newest(folder: RunFolder, progress: Progress) -> Checkpoint | None:
    """None only for a run that never saved one: lost progress is never a silent fresh start."""
    damaged: dict[Path, str] = {}
    for path in _files(folder):
        try:
            checkpoint = _read(path)
        except JobError:
            raise
        except Exception as error:  # a damaged archive or header can raise anything
            damaged[path] = cause(error)
            continue
        for damaged_path, reason in damaged.items():
            message = f"{damaged_path.name} is damaged ({reason}), so the run goes on from {path.name}"
            progress.report(Finding("checkpoint-damaged", "warning", message))
            damaged_path.rename(damaged_path.with_suffix(".damaged"))
            folder.remove(f"{CHECKPOINTS}/{damaged_path.name}")
        return checkpoint
    if damaged or folder.read_if_sound(RESULT).get("steps"):
        message = f"{folder} has trained, and none of its checkpoints can be read"
        raise refusal("checkpoint-damaged", message, "restore one, or add --fresh to start anew", map(str, damaged))
    return None
