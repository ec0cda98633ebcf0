"""Records what this release stores, as a fixture for all later ones: python -m tests.releases.record"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import runner
from tests.support import command, scene, write_pairs

JOB = """\
data: {images: images, targets: masks, classes: [ground, box], bands: [0, 2]}
transforms: [{per_image: {method: max}}]
model: {kind: unet, filters: 2, depth: 1, dropout: 0.1}
batch: {size: 2}
train: {epochs: 3}
tracking: {offline: true}
"""
SWEEP = ["sweep", "job.yaml", "optimizer.lr=interval(0.001,0.01)", "output.dir=sweep"]


def record(target):
    write_pairs(count=8, size=(8, 8))
    Path("job.yaml").write_text(JOB)
    run = runner.load("job.yaml", ["output.dir=run"]).train()
    command(*SWEEP, "sweep.trials=1")
    chances = run.predict(scene(99, (8, 8))[0], probabilities=True)
    Path("expected.json").write_text(json.dumps(np.round(chances[..., 1].astype(float), 6).tolist()))
    # Only what is read back. Pictures and reports are for people, and a trial is one more run folder.
    unread = shutil.ignore_patterns("pictures", "*.html", "trials.png", ".lock", "trial-*", "best.yaml", "trials.csv")
    shutil.copytree(".", "../kept", ignore=unread)
    shutil.make_archive(target, "xztar", "../kept", owner="root", group="root")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "job")).mkdir()
        with contextlib.chdir(folder):
            record(str(Path(__file__).with_name(runner.__version__)))
