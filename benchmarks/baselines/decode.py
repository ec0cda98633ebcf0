"""Decodes every TIFF below a folder on all cores, and does nothing else."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tifffile

with ThreadPoolExecutor(os.cpu_count()) as pool:
    print(sum(pool.map(lambda path: tifffile.imread(path, maxworkers=1).size, Path(sys.argv[1]).rglob("*.tif"))))
