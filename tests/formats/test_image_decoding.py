"""Images of any depth and orientation, and windows of rasters."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from pixpoint.formats import rasters
from pixpoint.formats.images import read_image, read_image_size, read_mask
from pixpoint.scene import Camera, View, Window

VIEW = View("a", Camera(60, 40, 50, 50, 30, 20), np.eye(3), np.zeros(3))
UNIT_INTENSITIES = np.random.default_rng(0).random((40, 60, 3))
PIXELS = (UNIT_INTENSITIES * 256).astype(np.uint8)
WRITERS = {
    "plain.tif": lambda path, values: tifffile.imwrite(path, values, photometric="rgb"),
    "lzw.tif": lambda path, values: tifffile.imwrite(path, values, photometric="rgb", compression="lzw"),
    "planes.tif": lambda path, values: tifffile.imwrite(
        path, np.moveaxis(values[..., [0, 1, 2, 0, 1]], 2, 0), photometric="minisblack", planarconfig="separate"
    ),
    "deep.png": lambda path, values: path.write_bytes(imagecodecs.png_encode(values)),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_every_bit_depth_converts_to_8_bits(bits, name, tmp_path):
    WRITERS[name](tmp_path / name, (UNIT_INTENSITIES * 2**bits).astype(np.uint16))
    assert (read_image(replace(VIEW, image=tmp_path / name)) == PIXELS).all()


def test_dark_image_has_the_depth_of_its_directory(tmp_path):
    for name, white_level in (("a.tif", 4096), ("b.tif", 256)):
        WRITERS["plain.tif"](tmp_path / name, (UNIT_INTENSITIES * white_level).astype(np.uint16))
    assert (read_image(replace(VIEW, image=tmp_path / "b.tif")) == PIXELS // 16).all()


@pytest.mark.parametrize("white_level", [1, 255, 65535])
def test_float_image_with_nodata(white_level, tmp_path):
    values = (UNIT_INTENSITIES[..., 0] * white_level).astype(np.float32)
    values[0, :2] = np.nan, -3.4e38
    tifffile.imwrite(tmp_path / "a.tif", values)
    actual = read_image(replace(VIEW, image=tmp_path / "a.tif"))
    assert np.abs(actual[1:].astype(int) - PIXELS[1:, :, :1]).max() <= 1 and not actual[0, :2].any()


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_is_read_as_stored(orientation, mode, tmp_path):
    image, exif = Image.fromarray(PIXELS).convert(mode), Image.Exif()
    exif[0x0112] = orientation
    image.save(tmp_path / "a.tif", exif=exif)
    view = replace(VIEW, image=tmp_path / "a.tif")
    assert read_image_size(view.image) == (60, 40) and (read_image(view) == image.convert("RGB")).all()
    if orientation >= 5:
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(view.image.read_bytes()))).convert("RGB")
        assert (read_image(replace(view, camera=Camera(40, 60, 50, 50, 20, 30))) == upright).all()


@pytest.mark.parametrize(("suffix", "is_windowed"), [(".tif", True), (".tif", False), (".png", False)])
def test_window_equals_slice_of_full_raster(suffix, is_windowed, tmp_path, monkeypatch):
    if is_windowed:
        pytest.importorskip("rasterio")
        monkeypatch.setattr(rasters, "MAX_PIXELS", 100)  # so that a full read would be rejected
    else:
        monkeypatch.setattr(rasters, "_supports_windows", lambda *_: False)
    pixels_12_bit = (UNIT_INTENSITIES * 4096).astype(np.uint16)
    pixels_12_bit[10:30, 20:50] //= 16  # a shadow, which must stay dark
    WRITERS["plain.tif" if suffix == ".tif" else "deep.png"](tmp_path / f"a{suffix}", pixels_12_bit)
    ids = PIXELS[::2, ::2, 0] // 30
    Image.fromarray(ids).save(tmp_path / f"mask{suffix}")
    files = {"image": tmp_path / f"a{suffix}", "mask": tmp_path / f"mask{suffix}"}
    view = replace(VIEW, camera=Camera(25, 15, 1, 1, 0, 0), window=Window(21, 11, 60, 40, "a"), **files)
    assert (read_image(view) == pixels_12_bit[11:26, 21:46] // 16).all()
    assert (read_mask(view) == ids.repeat(2, 0).repeat(2, 1)[11:26, 21:46]).all()
