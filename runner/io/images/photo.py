"""PNG, JPEG and the other formats that are decoded whole."""

import functools
import logging
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import Image

from runner.io.images.jpeg2000 import open_jpeg2000
from runner.io.raster import BadFile, Raster, ReadOptions, upright

logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # it warns of every interlaced PNG
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
_ORIENTATION = 274
_AS_STORED = {"1": "bool", "I;16": "uint16", "I": "int32", "F": "float32"} | dict.fromkeys(
    ("L", "LA", "P", "RGB", "RGBA"), "uint8"
)
_BANDS_BY_PNG_COLOUR_TYPE = {0: 1, 2: 3, 4: 2, 6: 4}


def open_photo(file: IO[bytes], head: bytes, options: ReadOptions) -> Raster:
    image = _open(file, head)
    mode = image.mode if image.mode in _AS_STORED else "RGB"
    bands = 3 if mode == "P" else Image.getmodebands(mode)
    dtype = _AS_STORED[mode]
    options.check_size((image.height, image.width), bands, windowed=False)
    if image.format == "JPEG2000":
        with file:
            file.seek(0)
            return open_jpeg2000(file.read())

    # Pillow would keep only the high byte of a 16-bit colour PNG.
    is_deep_png = image.format == "PNG" and head[24] == 16
    if is_deep_png:
        bands = _BANDS_BY_PNG_COLOUR_TYPE[head[25]]
        dtype = "uint16"
    orientation = _orientation(image)

    def decode() -> np.ndarray:
        if is_deep_png:
            import imagecodecs

            file.seek(0)
            return np.atleast_3d(imagecodecs.png_decode(file.read()))[..., :bands]
        converted = image if image.mode == mode else image.convert(mode)
        pixels = np.atleast_3d(np.asarray(converted))
        return pixels.view(np.uint8) != 0 if mode == "1" else pixels  # Pillow's true is 255

    pixels: Callable[[], np.ndarray] = functools.cache(lambda: upright(decode(), orientation))
    size = (image.width, image.height) if orientation >= 5 else (image.height, image.width)
    palette = None
    if mode == "P":
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    return Raster(
        size,
        bands,
        np.dtype(dtype),
        lambda window: pixels()[window.slices],
        close=file.close,
        photo=True,
        plain_format=True,
        alpha=bands in (2, 4),
        lossy=image.format in ("JPEG", "MPO"),
        palette=palette,
        orientation=orientation,
    )


def _open(file: IO[bytes], head: bytes) -> Any:
    """`Image.open` without Pillow's limit on size, which is the whole process's. ReadOptions has ours."""
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(head) is True:
            return factory(file, "")
    raise BadFile("it is not a readable image")


def _orientation(image: Image.Image) -> int:
    # For a PNG without the chunk in its header, asking would decode every pixel.
    value = image.getexif().get(_ORIENTATION, 1) if "exif" in image.info else 1
    return value if value in range(1, 9) else 1
