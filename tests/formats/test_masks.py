"""Directories of masks: their names, their colours, and their orientation."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from pixpoint.errors import InputError
from pixpoint.formats.images import read_mask
from pixpoint.formats.masks import MaskOptions, attach_masks
from pixpoint.scene import Camera, ClassSet, View

VIEW = View("a", Camera(60, 60, 50, 50, 30, 30), np.eye(3), np.zeros(3))
INDICES = np.zeros((60, 60), np.uint8)
INDICES[5:20, 8:30], INDICES[22:35, 3:14] = 1, 2
COLOURS = np.uint8([[0, 0, 0], [0, 0, 128], [214, 64, 41]])
CLASSES = ClassSet.of({"Low wall": [6, 7], "road": [11], "ground": [2]})


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "masks").mkdir()
    return tmp_path / "masks"


def read_mask_ids(directory, image, classes=None, view=VIEW, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(directory / "a.png")
    return read_mask(attach_masks([view], directory, MaskOptions(**options), classes)[0])


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroad:0,0,128::\nlow_wall:214,64,41::\n",
        "name,r,g,b\r\nVoid,0,0,0\r\nRoad,0,0,128\r\n\r\nLow wall,214,64,41\r\n",
        "0 0 0\tunlabelled\n0 0 128\troad\n214 64 41\tlow wall\n",
        "background: #000000\nroad: '#000080'\nlow-wall: [214, 64, 41]\n",
    ],
)
def test_colour_masks_follow_their_label_map(text, directory):
    with pytest.raises(InputError, match="colour.*--label-map"):
        read_mask_ids(directory, COLOURS[INDICES])
    (directory.parent / "labelmap.txt").write_text(text)
    palette = Image.fromarray(INDICES).convert("P")
    palette.putpalette(COLOURS.ravel().tolist())
    for image in (COLOURS[INDICES], palette):
        assert (read_mask_ids(directory, image, CLASSES) == np.array([255, 11, 6])[INDICES]).all()
        assert (read_mask_ids(directory, image) == INDICES).all()
    assert (read_mask_ids(directory, INDICES, CLASSES) == INDICES).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("road: 0,0,128", "214,64,41"), ("tree: 0,0,128", "'tree'"), ("road: 0,0,128\nground: 0,0,128", "same colour")],
)
def test_incompatible_label_map_is_rejected(text, cause, directory):
    (directory / "colours.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_mask_ids(directory, COLOURS[INDICES], CLASSES, label_map=directory / "colours.txt")


def test_unknown_label_is_rejected_only_if_a_mask_uses_it(directory):
    (directory.parent / "labelmap.txt").write_text("background:0,0,0::\nfence:214,64,41::\nroad:0,0,128::\n")
    assert (read_mask_ids(directory, COLOURS[INDICES % 2], CLASSES) == np.array([255, 11, 255])[INDICES]).all()
    with pytest.raises(InputError, match="a.png: its label 'fence' is no class"):
        read_mask_ids(directory, COLOURS[INDICES], CLASSES)


def test_transparent_pixels_are_unlabelled(directory):
    alpha = np.uint8(255) * (INDICES > 0)
    assert (read_mask_ids(directory, np.dstack([INDICES, alpha])) == np.array([255, 1, 2])[INDICES]).all()
    (directory / "labelmap.txt").write_text("road: 0,0,128\nlow wall: 214,64,41\n")
    white_background = np.where(alpha[..., None], COLOURS[INDICES], 255)
    assert (
        read_mask_ids(directory, np.dstack([white_background, alpha]), CLASSES) == np.array([255, 11, 6])[INDICES]
    ).all()


def test_white_is_a_class_only_if_the_whole_directory_is_black_and_white(directory):
    white = np.where(INDICES == 1, 255, 0).astype(np.uint8)
    alpha_mask = np.dstack([np.zeros((60, 60, 3), np.uint8), white])
    for image in (white, white.astype(np.uint16) * 257, np.dstack([white] * 3), alpha_mask, white > 0):
        assert (read_mask_ids(directory, image) == (INDICES == 1)).all()
    with pytest.raises(InputError, match="255.*--label-map"):
        read_mask_ids(directory, white, CLASSES)
    (directory / "ids.txt").write_text("2: 0,0,0\n11: 255,255,255\n")
    assert set(read_mask_ids(directory, white, CLASSES, label_map=directory / "ids.txt").flat) == {2, 11}
    Image.fromarray(INDICES).save(directory / "b.png")
    assert (read_mask(attach_masks([VIEW, replace(VIEW, name="b")], directory)[0]) == white).all()


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_shape_preserving_orientation_follows_contrast_or_option(drawn_on, orientation, directory):
    exif = Image.Exif()
    exif[0x0112] = orientation
    view = replace(VIEW, image=directory.parent / "a.png")
    Image.fromarray(INDICES).save(view.image, exif=exif)
    mask = np.array(ImageOps.exif_transpose(Image.open(view.image))) if drawn_on == "upright" else INDICES
    Image.fromarray(COLOURS[INDICES]).save(view.image, exif=exif)
    assert (read_mask_ids(directory, mask, view=view) == INDICES).all()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 60), np.uint8)).save(view.image, exif=exif)
    with pytest.raises(InputError, match="--masks-drawn-on"):
        read_mask_ids(directory, mask, view=view)
    assert (read_mask_ids(directory, mask, view=view, drawn_on=drawn_on) == INDICES).all()


@pytest.mark.parametrize(
    ("camera", "mask"),
    [
        ("photo{}.jpg", "photo{}_mask.png"),
        ("photo{}", "Label-photo{}.PNG"),
        ("photo{}.jpg", "photo{}.jpg.mask.png"),
        ("IMG_{}_rgb.jpg", "IMG_{}_gtFine_labelIds.png"),
        ("frame_{}.jpg", "mask_{}.png"),
    ],
)
def test_mask_names_may_have_an_affix(camera, mask, directory):
    numbers = (1, 10, 11, 2)
    for number in numbers:
        Image.fromarray(INDICES).save(directory / mask.format(number))
    views = attach_masks([replace(VIEW, name=camera.format(number)) for number in numbers], directory)
    assert [view.mask.name for view in views] == [mask.format(number) for number in numbers]


def test_masks_beside_images_are_matched_unless_ambiguous_or_unrelated(directory):
    for name in ("dji_1.png", "dji_1_mask.png"):
        Image.fromarray(INDICES).save(directory / name)
    view = replace(VIEW, name="dji_1", image=directory / "dji_1.png")
    assert attach_masks([view], directory)[0].mask.name == "dji_1_mask.png"
    with pytest.raises(InputError, match="no mask"):
        attach_masks([replace(VIEW, name=f"img_{number}") for number in (2, 3)], directory)
    Image.fromarray(INDICES).save(directory / "dji_1_depth.png")
    with pytest.raises(InputError, match="NAME_depth.*NAME_mask"):
        attach_masks([view], directory)
