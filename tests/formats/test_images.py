from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from pixpoint.errors import InputError
from pixpoint.formats.file_matching import IMAGE_SUFFIXES, match_files
from pixpoint.formats.images import read_image, read_mask
from pixpoint.formats.text import parse_yaml
from pixpoint.scene import Camera, View

VIEW = View("a", Camera(60, 40, 50, 50, 30, 20), np.eye(3), np.zeros(3))
IDS = np.random.default_rng(0).integers(0, 9, (40, 60), np.uint8)
PIXELS = np.random.default_rng(1).integers(0, 256, (40, 60, 3), np.uint8)


def test_masks_give_their_stored_ids(tmp_path):
    palette = Image.fromarray(IDS).convert("P")
    palette.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    ids_16_bit = IDS.astype(np.uint16) * 300
    for image, expected in [
        (Image.fromarray(IDS), IDS),
        (palette, IDS),
        (Image.fromarray(ids_16_bit), ids_16_bit),
        (Image.fromarray(IDS).convert("RGB"), IDS),
    ]:
        image.save(tmp_path / "m.png")
        assert (read_mask(replace(VIEW, mask=tmp_path / "m.png")) == expected).all()
    for pixels, cause in [(PIXELS, "colour image"), (IDS[:30], "60 x 30"), (IDS.T.copy(), "40 x 60")]:
        Image.fromarray(pixels).save(tmp_path / "m.png")
        with pytest.raises(InputError, match=cause):
            read_mask(replace(VIEW, mask=tmp_path / "m.png"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_keeps_pixels_aligned_with_the_camera(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name, pixels in (("photo.png", PIXELS), ("mask.png", IDS)):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    view = replace(VIEW, image=tmp_path / "photo.png", mask=tmp_path / "mask.png")
    assert (read_image(view) == PIXELS).all() and (read_mask(view) == IDS).all()
    if orientation >= 5:
        upright = [np.array(ImageOps.exif_transpose(Image.open(path))) for path in (view.image, view.mask)]
        calibrated_upright = replace(view, camera=Camera(40, 60, 50, 50, 20, 30))
        assert (read_image(calibrated_upright) == upright[0]).all() and (
            read_mask(calibrated_upright) == upright[1]
        ).all()
        Image.fromarray(upright[1]).save(view.mask)  # drawn in a tool that shows the image upright
        assert (read_mask(view) == IDS).all()


def match_test_files(tmp_path, names, files):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    return [path and path.relative_to(tmp_path).as_posix() for path in match_files(names, tmp_path, IMAGE_SUFFIXES)]


def test_files_match_cameras_however_they_are_named(tmp_path):
    files = ["A.JPG", "b.png", "e\u0301glise 1.jpeg", "one/c.jpg", "two/c.jpg", "d.jpg.png", "v1.2.jpg", "c.jpg"]
    names = ["a.jpg", "D:\\flight\\B.tif", "Église 1", "one/c.JPG", "/data/two/c.jpg", "d.jpg", "v1.2", "c.jpg"]
    assert match_test_files(tmp_path, [*names, "absent"], files) == [*files, None]


@pytest.mark.parametrize(
    ("names", "files"), [(["c"], ["one/c.jpg", "two/c.jpg"]), (["one/c.jpg", "two/c.jpg"], ["c.jpg"])]
)
def test_ambiguous_name_is_rejected(names, files, tmp_path):
    with pytest.raises(InputError, match="could"):
        match_test_files(tmp_path, names, files)


def test_yaml_runs_no_code_and_limits_expansion():
    alias_expansion = "a0: &a0 [x, x, x, x]\n" + "".join(
        f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
    )
    for text, cause in [
        (alias_expansion, "expands"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        ("a: 1\na: 2", "twice"),
    ]:
        with pytest.raises(Exception, match=cause):
            parse_yaml(text)
