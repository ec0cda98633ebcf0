"""Generated data. Each set is written once per folder."""

from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pyogrio
import shapely
import tifffile
from PIL import Image

BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
# Pixels of 1 m in EPSG:32633, from 400,000 east and 5,020,000 north.
_ON_THE_MAP = [
    (33550, "d", 3, (1, 1, 0), True),
    (33922, "d", 6, (0, 0, 0, 400_000, 5_020_000, 0), True),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633), True),
]


def _pair(seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.random((8, 8)) > 0.7, np.ones((32, 32), np.uint8))
    return (mask[..., None] + rng.normal(2, 0.5, (256, 256, 4))).astype(np.float32), mask


def tiffs(folder, count):
    """256×256×4 float32 LZW TIFFs with masks. Returns their folder."""
    root = folder / f"tiffs-{count}"

    def write(index):
        image, mask = _pair(index)
        tifffile.imwrite(root / f"Images/{index}.tif", image, compression="lzw", **BANDS)
        tifffile.imwrite(root / f"Masks/mask_{index}.tif", mask, compression="lzw")

    if not root.exists():
        for name in ("Images", "Masks"):
            (root / name).mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(count)))
    return root


def tiff_job(root):
    """Three bands at 128×128, for a U-Net from scratch."""
    paths = [f"data.images={root}/Images", f"data.targets={root}/Masks"]
    return [*paths, "data.bands=[0,2,3]", "data.size=128", "model.encoder=null"]


def photos_with_masks(folder, count):
    """8-bit PNGs of 512×512, with six classes. Returns the overrides that name them."""
    root, rng = folder / f"tiles-{count}", np.random.default_rng(0)
    for name, top, shape in (("images", 256, (512, 512, 3)), ("masks", 6, (8, 8))):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = Image.fromarray(rng.integers(0, top, shape, np.uint8))
            pixels.resize((512, 512), Image.Resampling.NEAREST).save(root / name / f"{index}.png")
    return [f"data.images={root}/images", f"data.targets={root}/masks"]


def small_photos(folder, count):
    """32×32 PNGs in ten class folders."""
    root, rng = folder / f"photos-{count}", np.random.default_rng(0)
    if not root.exists():
        for index in range(count):
            (root / str(index % 10)).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(0, 100, (32, 32, 3), np.uint8) + np.uint8(15 * (index % 10))
            (root / f"{index % 10}/{index}.png").write_bytes(imagecodecs.png_encode(pixels, level=1))
    return root


def large_photos(folder, count):
    """JPEGs of ImageNet's usual size, smooth with some grain, in ten class folders. Sets share their files."""
    root = folder / f"jpegs-{count}"
    if not root.exists():
        (folder / "jpegs").mkdir(exist_ok=True)
        for index in range(count):
            photo = folder / f"jpegs/{index}.jpg"
            if not photo.exists():
                _write_large_photo(photo, np.random.default_rng(index))
            (root / str(index % 10)).mkdir(parents=True, exist_ok=True)
            (root / f"{index % 10}/{index}.jpg").hardlink_to(photo)
    return root


def _write_large_photo(path, rng):
    coarse = Image.fromarray(rng.integers(20, 236, (9, 12, 3), np.uint8))
    pixels = np.asarray(coarse.resize((500, 375))) // 8 * 7 + rng.integers(0, 24, (375, 500, 1), np.uint8)
    Image.fromarray(pixels).save(path, quality=90)


def scene(folder, side):
    """One tiled uint16 TIFF of four bands, and its mask."""
    image_path, mask_path = folder / f"scene-{side}.tif", folder / f"mask-{side}.tif"
    pairs = [_pair(seed) for seed in range(13)]
    count, tiling = (-(-side // 256)) ** 2, {"tile": (256, 256), "bigtiff": True}
    if not mask_path.exists():
        images = ((pairs[i % 13][0] * 1000).astype(np.uint16) + np.uint16(i) for i in range(count))
        tifffile.imwrite(
            image_path, images, shape=(side, side, 4), dtype="uint16", extratags=_ON_THE_MAP, **BANDS, **tiling
        )
        masks = (pairs[i % 13][1] for i in range(count))
        tifffile.imwrite(mask_path, masks, shape=(side, side), dtype="uint8", compression="zlib", **tiling)
    return image_path, mask_path


def polygons(folder, count):
    """A GeoPackage of outlines with 16 corners, in two classes, all over the scene of 20,000 pixels."""
    path, rng = folder / f"polygons-{count}.gpkg", np.random.default_rng(0)
    if not path.exists():
        middles = shapely.points(rng.uniform(0, 20_000, (count, 2)) + np.array([400_000, 5_000_000]))
        outlines = shapely.to_wkb(shapely.buffer(middles, rng.uniform(5, 25, count), quad_segs=4))
        names = rng.choice(["roof", "pond"], count).astype(object)
        pyogrio.raw.write(path, outlines, [names], ["class"], crs="EPSG:32633", geometry_type="Polygon")
    return path


def dots(folder, side, count):
    """A dark scene with so many bright discs, each in a cell of its own, and the image that numbers them."""
    image_path, labels_path = (folder / f"dots-{side}-{count}{ending}.tif" for ending in ("", "-labels"))
    if not labels_path.exists():
        rng = np.random.default_rng(count)
        cell = 20
        image = rng.integers(0, 16, (side, side), np.uint8)
        labels = np.zeros((side, side), np.uint32)
        y, x = np.indices((cell, cell))
        for number, place in enumerate(rng.choice((side // cell) ** 2, count, replace=False), 1):
            top, left = np.multiply(divmod(place, side // cell), cell)
            depth = 1 - np.hypot(y - rng.uniform(8, 12), x - rng.uniform(8, 12)) / rng.uniform(4, 7)
            within = np.s_[top : top + cell, left : left + cell]
            image[within][depth > 0] = 120 + 120 * depth[depth > 0]
            labels[within][depth > 0] = number
        tifffile.imwrite(image_path, image, tile=(256, 256))
        tifffile.imwrite(labels_path, labels, tile=(256, 256), compression="zstd")
    return image_path, labels_path


def stack(folder, depth, side):
    """An ImageJ stack of bright blocks in noise, and its mask. Each is written a plane at a time."""
    paths = [folder / f"stack-{depth}-{side}{ending}.tif" for ending in ("", "-mask")]

    def masks():
        for plane in range(depth):
            blocks = np.random.default_rng(plane // 16).random((side // 16, side // 16)) > 0.9
            yield np.kron(blocks, np.ones((16, 16), np.uint8))

    if not paths[1].exists():
        rng = np.random.default_rng(0)
        images = (mask * np.uint16(900) + rng.integers(0, 600, mask.shape, np.uint16) for mask in masks())
        layout = {"shape": (depth, side, side), "imagej": True, "resolution": (2, 2)}
        layout["metadata"] = {"axes": "ZYX", "spacing": 0.5, "unit": "um"}
        tifffile.imwrite(paths[0], images, dtype="uint16", **layout)
        tifffile.imwrite(paths[1], masks(), dtype="uint8", **layout)
    return paths
