"""Writes the demo's synthetic data: 4-band float32 TIFFs of discs and bars on noise, with masks.

python jobs/make_demo_data.py demo
"""

import sys
from pathlib import Path

import numpy as np
import tifffile

SIDE, COUNT = 48, 100
# What the background, a disc and a bar reflect in each band.
SPECTRA = np.array([[0.20, 0.25, 0.20, 0.30], [0.10, 0.30, 0.12, 0.55], [0.35, 0.33, 0.34, 0.25]])


def scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.mgrid[:SIDE, :SIDE]
    mask = np.zeros((SIDE, SIDE), np.uint8)
    angle = rng.uniform(0, np.pi)
    across = (rows - SIDE / 2) * np.cos(angle) + (columns - SIDE / 2) * np.sin(angle)
    mask[np.abs(across - rng.uniform(-12, 12)) < 2.5] = 2
    for row, column in rng.uniform(0, SIDE, (3, 2)):
        mask[np.hypot(rows - row, columns - column) < rng.uniform(4, 9)] = 1
    image = SPECTRA[mask] * rng.uniform(0.7, 1.3) + rng.normal(0, 0.1, (SIDE, SIDE, 4))
    return image.astype(np.float32), mask


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name in ("Images", "Masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in range(COUNT):
        image, mask = scene(rng)
        name = f"synthetic_{index:03d}.tif"
        tifffile.imwrite(folder / "Images" / name, image, photometric="minisblack", planarconfig="contig")
        tifffile.imwrite(folder / "Masks" / f"mask_{name}", mask)
    print(f"wrote {COUNT} synthetic images and masks to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
