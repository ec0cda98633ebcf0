"""Small jobs with code of their own."""

from pathlib import Path

# Whatever a shell, Slurm, Kubernetes or YAML might take for its own syntax.
AWKWARD = """it's "5%j" $(touch expanded) `touch expanded` $HOME, #é"""

_PAUSE = '''
import os, pathlib, signal, time


class Pause:
    """Holds the fourth step until a signal comes, if PAUSE names a file that is not there yet."""

    steps = 0

    def on_train_batch_end(self, batch, logs):
        self.steps += 1
        marker = pathlib.Path(os.environ.get("PAUSE", "."))
        if self.steps != 4 or marker.exists():
            return
        heard = []
        for number in (signal.SIGUSR1, signal.SIGTERM):
            theirs = signal.getsignal(number)
            signal.signal(number, lambda *given, theirs=theirs: heard.append(theirs(*given)))
        marker.touch()
        while not heard:
            time.sleep(0.05)
'''


def pausing():
    """Overrides for a run of 2 epochs of 3 steps, which can be caught in the middle."""
    Path("pause.py").write_text(_PAUSE)
    return ["train.callbacks=pause.py:Pause", "batch.size=4", "train.steps_per_epoch=3"]


def own_package():
    """The override for a loss from a package whose `__init__.py` imports more of it."""
    files = {
        "__init__.py": b"from . import version\n",
        "version.py": b"# coding: latin-1\r\nAUTHOR = '\xe9'\r\n",
        "parts/__init__.py": b"",
        "parts/scale.py": f"NOTE = '''{AWKWARD} '''\n\n\ndef scale():\n\treturn 2.0 \n".encode(),
        "losses.py": (
            b"from keras import ops\n\nfrom .parts.scale import scale\n\n\ndef doubled(targets, logits):\n"
            b"    return scale() * ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)\n"
        ),
        "unused.py": b"",
    }
    for name, content in files.items():
        Path("lab", name).parent.mkdir(parents=True, exist_ok=True)
        Path("lab", name).write_bytes(content)
    return "train.loss=lab.losses.doubled"
