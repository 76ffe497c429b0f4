"""Orthophotos and their masks, compared with what rasterio reads."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

import pixpoint
from pixpoint.errors import InputError
from pixpoint.formats import gdal
from pixpoint.formats.cameras import CameraSource, orthophoto, read_views
from pixpoint.formats.images import read_image, read_invalid_pixels, read_mask
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.scene import NO_LABEL, Camera, ClassSet, Cloud, Scene, View
from pixpoint.store.keys import hash_scene
from pixpoint.store.masks import read_class_mask

rasterio = pytest.importorskip("rasterio")
warp = pytest.importorskip("rasterio.warp")

WIDTH, HEIGHT, WEST, NORTH, CRS = 60, 40, 700_000, 5_600_020, "EPSG:32632"
TRANSFORM = rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH)
RGB = np.random.default_rng(0).integers(1, 250, (3, HEIGHT, WIDTH), np.uint8)
IDS = np.random.default_rng(1).integers(1, 9, (1, HEIGHT, WIDTH), np.uint8)
ROWS, COLUMNS = np.indices((HEIGHT, WIDTH))
IS_VALID = COLUMNS + ROWS < 55
ALPHA = np.uint8(255) * IS_VALID[None]
NIR = np.full_like(ALPHA, 240)
XYZ = np.column_stack([WEST + (COLUMNS.ravel() + 0.5) / 2, NORTH - (ROWS.ravel() + 0.5) / 2, np.zeros(ROWS.size)])


@pytest.fixture(autouse=True)
def use_small_windows(monkeypatch, tmp_path):
    monkeypatch.setattr(orthophoto, "MAX_WINDOW_SIDE", 32)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masks").mkdir()
    np.savetxt("cloud.txt", XYZ)


def write_raster(name, bands, roles=None, mask=None, internal_mask=True, colormap=None, descriptions=None, **profile):
    count, height, width = bands.shape
    profile = {"crs": CRS, "transform": TRANSFORM, "dtype": bands.dtype} | profile
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal_mask),
        rasterio.open(name, "w", width=width, height=height, count=count, **profile) as dataset,
    ):
        if roles:
            dataset.colorinterp = [rasterio.enums.ColorInterp[role] for role in roles.split()]
        if descriptions:
            dataset.descriptions = descriptions
        if colormap:
            dataset.write_colormap(1, colormap)
        dataset.write(bands)
        if mask is not None:
            dataset.write_mask(mask)
    return name


def load_views(directory, name, masks=None):
    source = CameraSource(directory / name, crs=CRS, masks=masks and directory / masks)
    return read_views(source, directory / "cloud.txt")


def read_mosaic(views, read_window):
    """The four windows as one array."""
    return np.concatenate([np.concatenate([read_window(view) for view in row], 1) for row in (views[:2], views[2:])])


def fill_invalid(bands, value):
    return np.where(IS_VALID, bands, value).astype(bands.dtype)


def write_sidecar_mask(name, **profile):
    write_raster(name, RGB, **profile)
    write_raster(f"{name}.msk", ALPHA, driver="GTiff")
    with rasterio.open(f"{name}.msk", "r+") as dataset:
        dataset.update_tags(**{f"INTERNAL_MASK_FLAGS_{band}": 2 for band in (1, 2, 3)})
    return name


LOSSLESS_JP2 = {"quality": 100, "reversible": True}
NODATA_WRITERS = {
    "nodata 0": lambda: write_raster("a.tif", fill_invalid(RGB, 0), nodata=0),
    "nodata 255": lambda: write_raster("a.tif", fill_invalid(RGB, 255), nodata=255),
    "16-bit nodata": lambda: write_raster("a.tif", fill_invalid(RGB.astype(np.uint16) * 16, 32767), nodata=32767),
    "negative nodata": lambda: write_raster("a.tif", fill_invalid(RGB.astype(np.int16), -9999), nodata=-9999),
    "NaN": lambda: write_raster("a.tif", fill_invalid(RGB / np.float32(255), np.nan), nodata=np.nan),
    "alpha": lambda: write_raster("a.tif", np.concatenate([RGB, ALPHA]), "red green blue alpha"),
    "internal mask": lambda: write_raster("a.tif", RGB, mask=IS_VALID),
    "COG": lambda: write_raster("a.tif", RGB, mask=IS_VALID, driver="COG"),
    "sidecar mask": lambda: write_raster("a.tif", RGB, mask=IS_VALID, internal_mask=False),
    "sidecar nodata": lambda: write_raster("a.tif", fill_invalid(RGB, 255), nodata=255, profile="BASELINE"),
    "PNG alpha": lambda: write_raster("a.png", np.concatenate([RGB, ALPHA])),
    "PNG transparent colour": lambda: write_raster("a.png", fill_invalid(RGB, 255), nodata=255),
    "16-bit PNG": lambda: write_raster("a.png", fill_invalid(RGB.astype(np.uint16) * 16, 9999), nodata=9999),
    "PNG sidecar mask": lambda: write_sidecar_mask("a.png"),
    "JPEG 2000 alpha": lambda: write_raster("a.jp2", np.concatenate([RGB, ALPHA]), alpha=True, **LOSSLESS_JP2),
}


@pytest.mark.parametrize("case", NODATA_WRITERS)
def test_points_on_nodata_have_no_correspondence(case, tmp_path):
    name = NODATA_WRITERS[case]()
    with rasterio.open(name) as dataset:
        assert np.array_equal(dataset.dataset_mask() > 0, IS_VALID)
    assert np.array_equal(np.sort(pixpoint.map_points("cloud.txt", name, crs=CRS).point), np.flatnonzero(IS_VALID))
    image = read_mosaic(load_views(tmp_path, name), read_image)
    assert np.array_equal(image.transpose(2, 0, 1), RGB * IS_VALID)


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_raster("a.tif", np.concatenate([RGB, NIR, ALPHA]), "red green blue nir alpha"),
        lambda: write_raster("a.tif", np.concatenate([RGB, ALPHA]), "red green blue alpha", nodata=0),
        lambda: write_raster("a.tif", np.concatenate([RGB[:1], ALPHA]), "gray alpha"),
        lambda: write_raster("a.tif", fill_invalid(RGB.astype(np.float32), np.nan)),
        lambda: write_raster("a.tif", fill_invalid(IDS, 0), nodata=0, colormap={0: (9, 9, 9), 1: (1, 2, 3)}),
        lambda: write_raster("a.jpg", RGB, mask=IS_VALID),
    ],
    ids=["fifth band", "alpha and nodata", "grey", "undeclared NaN", "palette", "JPEG mask"],
)
def test_other_forms_of_nodata(write):
    pairs = pixpoint.map_points("cloud.txt", write(), crs=CRS)
    assert np.array_equal(np.sort(pairs.point), np.flatnonzero(IS_VALID))


def test_pixel_is_valid_if_only_one_band_equals_nodata():
    name = write_raster("a.tif", np.concatenate([RGB[:2], fill_invalid(RGB[2:], 0)]), nodata=0)
    assert len(pixpoint.map_points("cloud.txt", name, crs=CRS)) == len(XYZ)


PALETTE = np.random.default_rng(2).integers(0, 256, (9, 3), np.uint8)
DARK = RGB // 8
COLOUR_WRITERS = {
    "BGRN": (lambda: write_raster("a.tif", np.concatenate([RGB[::-1], NIR]), "blue green red nir"), RGB),
    "NRGB": (lambda: write_raster("a.tif", np.concatenate([NIR, RGB]), "nir red green blue"), RGB),
    "descriptions": (lambda: write_raster("a.tif", np.uint16(RGB[::-1]), descriptions=("Blue", "Green", "Red")), RGB),
    "12 bits": (lambda: write_raster("a.tif", DARK.astype(np.uint16) * 16, nbits=12), DARK),
    "11 bits": (lambda: write_raster("a.tif", DARK.astype(np.uint16) * 8, nbits=11), DARK),
    "12-bit JP2": (lambda: write_raster("a.jp2", DARK.astype(np.uint16) * 16, nbits=12, **LOSSLESS_JP2), DARK),
    "4-bit grey": (lambda: write_raster("a.tif", RGB[:1] // 16, nbits=4), RGB[[0, 0, 0]] // 16 * 17),
    "16-bit grey": (lambda: write_raster("a.tif", RGB[:1].astype(np.uint16) * 257), RGB[[0, 0, 0]]),
    "palette": (lambda: write_raster("a.tif", IDS, colormap=dict(enumerate(PALETTE.tolist()))), PALETTE[IDS[0].T].T),
}


@pytest.mark.parametrize("case", COLOUR_WRITERS)
def test_bands_and_bit_depth_follow_the_header(case, tmp_path):
    write, expected = COLOUR_WRITERS[case]
    views = load_views(tmp_path, write())
    assert np.array_equal(read_mosaic(views, read_image).transpose(2, 0, 1), expected)
    if case != "12-bit JP2":
        full_view = replace(views[0], window=None, camera=Camera(WIDTH, HEIGHT, 50, 50, 30, 20))
        assert np.array_equal(read_image(full_view).transpose(2, 0, 1), expected)


def test_dark_tile_shares_the_white_level_of_its_directory(tmp_path):
    write_raster("bright.tif", RGB[:, :10].astype(np.uint16) * 16)
    views = load_views(tmp_path, write_raster("dark.tif", DARK.astype(np.uint16) * 16))
    assert np.array_equal(read_mosaic(views, read_image).transpose(2, 0, 1), DARK)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (CRS, TRANSFORM @ rasterio.Affine.translation(0.1, 0.1) @ rasterio.Affine.scale(0.5)),
        (CRS, TRANSFORM @ rasterio.Affine.translation(-20, 7)),
        (CRS, TRANSFORM @ rasterio.Affine.translation(5.23, 3.17) @ rasterio.Affine.scale(1.7, 0.6)),
        (CRS, TRANSFORM @ rasterio.Affine.translation(0, 40) @ rasterio.Affine.scale(1, -1)),
        (CRS, TRANSFORM @ rasterio.Affine.rotation(20)),
        ("EPSG:4326", rasterio.Affine(6e-6, 0, 11.82155, 0, -4e-6, 50.51795)),
    ],
    ids=["quarter", "shifted", "resampled", "south up", "rotated", "other CRS"],
)
@pytest.mark.parametrize("name", ["masks/a.tif", "masks/a.png"])
def test_mask_is_registered_by_its_georeference(name, crs, transform, tmp_path):
    write_raster(name, IDS, crs=crs, transform=transform)
    expected = np.full((HEIGHT, WIDTH), NO_LABEL, np.uint8)
    grids = {"src_transform": transform, "src_crs": crs, "dst_transform": TRANSFORM, "dst_crs": CRS}
    warp.reproject(IDS[0], expected, dst_nodata=NO_LABEL, **grids)
    assert np.mean(expected != NO_LABEL) > 0.2
    mask = read_mosaic(load_views(tmp_path, write_raster("a.tif", RGB), "masks"), read_mask)
    assert np.count_nonzero(mask != expected) <= (0 if crs == CRS else 2)  # Both linearise the reprojection.


def test_mask_outside_the_orthophoto_is_rejected(tmp_path):
    write_raster("masks/a.tif", IDS, transform=TRANSFORM @ rasterio.Affine.translation(100, 0))
    with pytest.raises(InputError, match="outside the extent"):
        load_views(tmp_path, write_raster("a.tif", RGB), "masks")


@pytest.mark.parametrize(
    ("suffix", "dtype", "nodata"),
    [
        ("tif", "u1", 0),
        ("tif", "i1", -1),
        ("tif", "i2", -9999),
        ("tif", "f4", -3.4e38),
        ("png", "u1", 0),
        ("png", "u2", 0),
    ],
)
def test_mask_nodata_is_unlabelled(suffix, dtype, nodata, tmp_path):
    write_raster(f"masks/a.{suffix}", fill_invalid(IDS.astype(dtype), nodata), nodata=nodata)
    mask = read_mosaic(load_views(tmp_path, write_raster("a.tif", RGB), "masks"), read_mask)
    assert np.array_equal(mask, fill_invalid(IDS[0], NO_LABEL))


def test_mask_labels_nothing_where_the_orthophoto_has_no_data():
    write_raster("masks/a.tif", IDS)
    labelled = pixpoint.transfer("cloud.txt", NODATA_WRITERS["alpha"](), "masks", crs=CRS)
    assert np.array_equal(labelled.label, fill_invalid(IDS[0], NO_LABEL).ravel())


def test_training_mask_is_unlabelled_where_the_orthophoto_has_no_data(tmp_path):
    write_raster("masks/a.tif", IDS)
    views = load_views(tmp_path, NODATA_WRITERS["alpha"](), "masks")
    classes = ClassSet.of({str(raw_id): [raw_id] for raw_id in range(9)})
    scene = Scene("a", "train", tuple(views), lambda: Cloud(XYZ))
    prepared = prepare_scene(scene, PreparationConfig(classes, classes, 0.25, 100, 10), tmp_path / "prepared")
    mask = read_mosaic(views, lambda view: read_class_mask(prepared.labels, views.index(view), view, classes))
    assert np.array_equal(mask, fill_invalid(IDS[0], NO_LABEL))
    assert prepared.summary["seen_points"] == np.count_nonzero(IS_VALID)


def test_sidecar_mask_changes_the_fingerprint(tmp_path):
    scene = Scene("a", "train", tuple(load_views(tmp_path, write_sidecar_mask("a.tif"))), None)
    with_sidecar = hash_scene(scene)
    (tmp_path / "a.tif.msk").unlink()
    assert hash_scene(scene) != with_sidecar


def test_nodata_without_rasterio_is_rejected(tmp_path, monkeypatch):
    write_raster("a.tif", RGB, nodata=0, tfw=True)
    monkeypatch.setattr(gdal, "is_installed", lambda: False)
    with pytest.raises(InputError, match="geotiff"):
        pixpoint.map_points("cloud.txt", "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "16-bit.tif"])
def test_transparent_pixels_of_a_frame_camera_are_invalid(name, tmp_path, monkeypatch):
    monkeypatch.setattr(gdal, "is_installed", lambda: False)
    rgba = np.concatenate([RGB, ALPHA]).transpose(1, 2, 0)
    if name == "16-bit.tif":
        tifffile.imwrite(name, rgba.astype(np.uint16) * 257, photometric="rgb", extrasamples=["unassalpha"])
    else:
        Image.fromarray(rgba).save(name, lossless=True)
    view = View("a", Camera(WIDTH, HEIGHT, 50, 50, 30, 20), np.eye(3), np.zeros(3), tmp_path / name)
    assert np.array_equal(read_invalid_pixels(view), ~IS_VALID)
    assert np.array_equal(read_image(view).transpose(2, 0, 1), RGB * IS_VALID)
