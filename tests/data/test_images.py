"""What `read_image` gives for each way to store an image."""

import struct
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, ImageSequence

import runner
from runner.grid import Window
from runner.io.images import open_file, tiff
from runner.io.raster import ReadOptions
from tests.data.reading import noise
from tests.support import finding, real_data, save

LAYOUTS = [
    {},
    {"compression": "lzw", "rowsperstrip": 7},
    {"compression": "zstd", "tile": (16, 32)},
    {"compression": "deflate", "predictor": True, "tile": (16, 16), "planarconfig": "separate"},
    {"planarconfig": "separate"},
    {"bigtiff": True, "byteorder": ">"},
    {"compression": "packbits", "byteorder": ">", "rowsperstrip": 5},
]


def write_tiff(pixels, layout):
    return save("a.tif", np.moveaxis(pixels, -1, 0) if "planarconfig" in layout else pixels, **layout)


def refusal_of(path):
    with pytest.raises(runner.JobError) as caught:
        runner.read_image(path)
    return caught.value.findings[0]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_a_tiff_keeps_its_type_and_values_in_every_layout(dtype):
    pixels = noise(0, (37, 45, 5), dtype)
    pixels[0, 0] = (np.iinfo if pixels.dtype.kind != "f" else np.finfo)(dtype).max
    for layout in LAYOUTS:
        assert_array_equal(runner.read_image(write_tiff(pixels, layout)), pixels, strict=True)


@pytest.mark.parametrize("shape", [(3, 4, 220), (4, 30, 3), (3, 3, 3), (30, 3, 4), (1, 1, 2)])
@pytest.mark.parametrize("layout", [{}, {"planarconfig": "separate"}])
def test_axes_come_from_metadata_and_not_from_sizes(shape, layout):
    assert_array_equal(runner.read_image(write_tiff(noise(0, shape), layout)), noise(0, shape))


@pytest.mark.parametrize("layout", [*LAYOUTS, {"compression": "jpeg", "photometric": "rgb", "tile": (16, 16)}], ids=str)
def test_a_window_equals_that_part_of_the_whole(layout, monkeypatch):
    path = write_tiff(noise(0, (37, 45, 3), "u1" if "photometric" in layout else "u2"), layout)
    whole = runner.read_image(path)
    monkeypatch.setattr(tiff, "STRIP_BYTES", 0)
    monkeypatch.setattr(tiff, "_read_page", None)
    with open_file(str(path), ReadOptions()) as raster:
        for window in map(Window, [(0, 0), (15, 15), (36, 44), (16, 32)], [(37, 45), (2, 18), (1, 1), (21, 13)]):
            assert_array_equal(raster.read(window), whole[window.slices], strict=True)


@pytest.mark.parametrize("sizes", [(32, 16, 8), (8, 32)], ids=["overviews", "thumbnail first"])
def test_smaller_pages_are_passed_over(sizes):
    with tifffile.TiffWriter("a.tif") as writer:
        for side in sizes:
            writer.write(noise(0, (side, side, 3)), subfiletype=int(side < 32), metadata=None)
    assert_array_equal(runner.read_image("a.tif"), noise(0, (32, 32, 3)))


@pytest.mark.parametrize("flavour", ["ome", "imagej"])
def test_pages_that_metadata_calls_channels_are_bands(flavour):
    stack = noise(0, (5, 8, 9), "u2")
    tifffile.imwrite("a.tif", stack, metadata={"axes": "CYX"}, **{flavour: True})
    assert_array_equal(runner.read_image("a.tif"), np.moveaxis(stack, 0, -1))


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX"}}])
def test_any_other_stack_is_refused_until_its_pages_are_declared(options):
    stack = noise(0, (5, 8, 9))
    tifffile.imwrite("a.tif", stack, **options)
    assert "data.pages=bands" in finding([refusal_of("a.tif")], "tiff-stack").fix
    assert_array_equal(runner.read_image("a.tif", pages="bands"), np.moveaxis(stack, 0, -1))
    assert_array_equal(runner.read_image("a.tif", pages="rows"), stack)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_16_bit_png_keeps_its_depth(bands):
    pixels = np.resize(np.array([1, 4096, 65535], np.uint16), (4, 5, bands))
    Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert_array_equal(runner.read_image("a.png"), pixels, strict=True)


@pytest.mark.parametrize("bands", [1, 3])
def test_a_deep_jpeg_2000_keeps_its_values(bands):
    pixels = noise(0, (32, 32, bands), "u2") * 30
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, level=0, bitspersample=12))
    assert_array_equal(runner.read_image("a.jp2"), pixels, strict=True)


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("YCbCr", "a.tif"), ("P", "a.png"), ("P", "a.tif")]
)
def test_other_colour_modes_read_as_rgb(mode, name):
    Image.new("RGB", (8, 8), (204, 51, 102)).convert(mode).save(name)
    assert_allclose(runner.read_image(name), np.full((8, 8, 3), (204, 51, 102)), atol=3)


def test_a_min_is_white_photo_reads_as_a_viewer_shows_it():
    save("a.tif", noise(0, (8, 8)), photometric="miniswhite")
    assert_array_equal(runner.read_image("a.tif")[..., 0], 255 - noise(0, (8, 8)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_tag_is_applied(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    save("a.png", noise(0, (4, 6, 3)), exif=exif)
    save("a.tif", noise(0, (4, 6, 3)), extratags=[(274, "H", 1, orientation, True)])
    with Image.open("a.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert_array_equal(runner.read_image("a.png"), expected)
    assert_array_equal(runner.read_image("a.tif"), expected)


def test_the_content_and_not_the_extension_says_what_a_file_is():
    save("a.png", noise(0)).rename("a.tif")
    assert_array_equal(runner.read_image("a.tif"), noise(0))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.webp", "a.gif", "a.jp2"])
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_refused(name, share):
    content = save(name, noise(0, (64, 64, 3))).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    assert refusal_of(name).code == "bad-file"


def test_a_header_that_claims_an_absurd_size_is_refused_before_decoding():
    content = bytearray(save("a.png", noise(0)).read_bytes())
    content[16:24] = struct.pack(">II", 90_000, 90_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    assert "90,000×90,000" in finding([refusal_of("a.png")], "image-too-large").message


def independently(path):
    """GDAL for values, and Pillow where what matters is how a viewer shows them."""
    by_pillow = any(word in path.name for word in ("cmyk", "Lab", "g4_", "fax", "miniswhite", "4I", "0g04", "palette"))
    if by_pillow or path.suffix == ".jpg" or ".ome." in path.name:
        with Image.open(path) as image:
            if ".ome." in path.name:
                return np.dstack([np.asarray(page).view(np.int8) for page in ImageSequence.Iterator(image)])
            upright = ImageOps.exif_transpose(image)
            return np.atleast_3d(np.asarray(upright.convert("RGB") if image.mode in ("CMYK", "P") else upright))
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as source:
        pixels = np.moveaxis(source.read(), 0, -1)
        if source.colorinterp[0].name == "palette":
            pixels = np.array(list(source.colormap(1).values()))[pixels[..., 0], :3]
    return np.rot90(pixels, -1) if path.name == "poppies.tif" else pixels  # GDAL leaves the orientation tag alone


def test_every_ordinary_file_reads_as_an_independent_reader_has_it():
    folder = real_data("formats")
    names = [line.split("\t")[0] for line in (folder / "MANIFEST.tsv").read_text().splitlines()[1:]]
    stacks, wrong = [], {}
    for name in names:
        try:
            ours = runner.read_image(folder / name).astype(np.float64)
        except runner.JobError as error:
            stacks.append((name, error.findings[0].code))
            continue
        # Pillow shows 4 and 16 bits as 8.
        ours *= {"pillow/hopper4I.tif": 17, "image-tiff/cmyk-3c-16b.tiff": 1 / 257}.get(name, 1)
        theirs = independently(folder / name).astype(np.float64)
        is_rounded = any(word in name for word in ("jpg", "jpeg", "cogeo", "goes", "cmyk", "poppies"))
        if ours.shape != theirs.shape:
            wrong[name] = ours.shape, theirs.shape
        elif not (np.abs(ours - theirs).mean() < 1 if is_rounded else np.array_equal(ours, theirs, equal_nan=True)):
            wrong[name] = np.abs(ours - theirs).mean()
    assert len(names) == 86
    assert not wrong
    assert stacks == [("exampletiffs/shapes_tiled_multi.tif", "tiff-stack"), ("pillow/multipage.tiff", "tiff-stack")]
