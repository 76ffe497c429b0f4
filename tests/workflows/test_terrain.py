"""Delivery of heights above the ground and of noise codes."""

import laspy
import numpy as np
import pytest
import yaml

import pixpoint
from pixpoint.scene import ClassSet
from pixpoint.workflows.delivery import ClassifiedCloudWriter
from tests.support import edit_las, run_command, write_las

FOOT = 0.3048


@pytest.mark.slow
def test_label_and_predict_deliver_heights_in_the_unit_of_the_file_and_noise_codes(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 24, (2, 6000))
    heights = np.where((np.abs(x - 12) < 3) & (np.abs(y - 12) < 3), 5.0, 0.0)
    heights[:3] = -6, 40, -8
    xyz = np.column_stack([x, y, 0.2 * x + heights]) + (500, 300, 90)
    codes = np.where(np.arange(len(x)) % 20 == 2, np.where(heights > 0, 6, 2), 0)
    write_las(tmp_path / "site.las", xyz, classification=codes)
    description = {"classes": {"ground": [2], "building": [6]}, "units": "m", "scenes": [{"cloud": "site.las"}]}
    (tmp_path / "dataset.yaml").write_text(yaml.safe_dump(description))
    options = "--height-above-ground", "--noise"
    output_directory = tmp_path / "out"
    run_command(
        "label", tmp_path / "dataset.yaml", "--out", output_directory, "--set", "steps=20", *options
    ).assert_success()
    delivered = laspy.read(next(output_directory.glob("*.la?")))
    assert np.array(delivered.HeightAboveGround) == pytest.approx(heights, abs=0.15)
    assert list(delivered.classification[:3]) == [7, 18, 2] and set(delivered.classification[3:]) == {2, 6}
    assert "HeightAboveGround" in (output_directory / "report.html").read_text()

    write_las(tmp_path / "feet.las", xyz / FOOT)
    edit_las(tmp_path / "feet.las", lambda las: setattr(las, "withheld", np.arange(len(x)) == 3))
    arguments = "--method", "geometry-mlp", "--cloud", tmp_path / "feet.las", "--units", "ft"
    run_command("predict", output_directory, *arguments, "--out", tmp_path / "next.las", *options).assert_success()
    delivered = laspy.read(tmp_path / "next.las")
    heights[3] = 0
    assert np.array(delivered.HeightAboveGround) * FOOT == pytest.approx(heights, abs=0.15)
    assert list(delivered.label[:4]) == [7, 18, 7, 255]


def test_noise_codes_must_not_be_class_ids():
    with pytest.raises(pixpoint.InputError, match="code 7, which is an id of 'road'"):
        ClassifiedCloudWriter(ClassSet.of({"road": [7]}), writes_noise=True)
