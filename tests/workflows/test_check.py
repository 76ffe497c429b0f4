import shutil

import laspy
import numpy as np
import pytest
from PIL import Image

from tests.support import copy_survey, edit_las, run_command, write_las


@pytest.fixture
def site(survey, tmp_path):
    return copy_survey(survey, tmp_path / "site").parent


def run_check(site):
    return run_command("check", site / "dataset.yaml", "--out", site.parent / "overlays")


def test_good_data_passes_with_counts_and_overlays(site):
    text = run_check(site).assert_success().text
    road_point_count = (laspy.read(site / "val-1/cloud.las").classification == 0).sum()
    assert "No problems" in text and "leak" not in text and f"{road_point_count:,}" in text
    assert len([Image.open(path).size for path in (site.parent / "overlays").iterdir()]) == 6


def test_every_missing_or_unreadable_file_is_named(site):
    (site / "train-1/images/001.png").write_bytes(b"not a picture")
    (site / "train-1/masks/004.png").write_bytes((site / "train-1/masks/004.png").read_bytes()[:60])
    Image.new("L", (50, 50)).save(site / "val-1/masks/002.png")
    run_check(site).assert_input_error("train-1/images/001.png", "train-1/masks/004.png", "val-1/masks/002.png")
    (site / "train-2/images/003.png").unlink()
    (site / "val-1/images/005.png").unlink()
    run_check(site).assert_input_error("003.png", "005.png")


def test_masks_that_disagree_with_the_points_are_rejected(site):
    for mask in (site / "val-1/masks").iterdir():
        Image.open(mask).rotate(180).save(mask)
    run_check(site).assert_input_error("val-1", "masks agree")


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda xyz: xyz / 0.3048, "feet"),
        (lambda xyz: xyz[:, [1, 0, 2]], "swapped"),
        (lambda xyz: xyz - xyz[0], "different coordinate frames"),
    ],
)
def test_other_frames_and_units_are_diagnosed(site, transform, cause):
    cloud = laspy.read(site / "val-1/cloud.las")
    write_las(site / "val-1/cloud.las", transform(cloud.xyz), classification=cloud.classification)
    run_check(site).assert_input_error("val-1", cause)


def test_overlapping_splits_are_rejected(site):
    shutil.rmtree(site / "val-1")
    shutil.copytree(site / "train-2", site / "val-1")
    edit_las(site / "val-1/cloud.las", lambda las: setattr(las, "points", las.points[las.x > np.median(las.x)]))
    run_check(site).assert_input_error("overlap", "train-2")


def test_two_sites_in_local_frames_do_not_overlap(survey, tmp_path):
    def remove_cameras(description):
        description["scenes"] = [{key: scene[key] for key in ("split", "cloud")} for scene in description["scenes"]]

    site = copy_survey(survey, tmp_path / "site", remove_cameras).parent
    for path in site.glob("*/cloud.las"):
        cloud = laspy.read(path)
        write_las(path, cloud.xyz - cloud.header.offsets, classification=cloud.classification)
    run_check(site).assert_success()


def test_label_leakage_in_an_input_field_is_found(site):
    for path in site.glob("*/cloud.las"):
        edit_las(path, lambda las: setattr(las, "intensity", 100 * np.array(las.classification, int)))
    run_check(site).assert_input_error("intensity gives the label away")
