"""The voxel size, camera range and block size do not depend on how a site is cut into tiles."""

import numpy as np
import pytest
import yaml
from scipy.spatial import cKDTree

from pixpoint.datasets.survey import Survey
from pixpoint.preparation import scales
from pixpoint.settings import Settings
from tests.support import write_las


def estimate_scales(directory, cloud):
    description = {"classes": {"ground": [2], "building": [6]}, "scenes": [{"cloud": cloud}]}
    (directory / "dataset.yaml").write_text(yaml.safe_dump(description))
    training_scenes = [scene for scene in Survey(directory, Settings()).scenes() if scene.split == "train"]
    return scales.estimate_scales(scales.group_by_site(training_scenes))


@pytest.mark.parametrize(("max_voxel_count", "expected_growth"), [(10_000, 1), (4000, 1.5), (10, 2)])
def test_tiles_get_the_scales_of_the_merged_cloud(max_voxel_count, expected_growth, tmp_path, monkeypatch):
    """The strips are three points wide, so most points have neighbours in another tile."""
    monkeypatch.setattr(scales, "_VOXELS_PER_SITE", max_voxel_count)
    monkeypatch.setattr(scales, "round_size", lambda length: length)
    xyz = np.random.default_rng(0).uniform(0, (12, 120, 0.1), (9000, 3)).round(3) + (500_000, 5_000_000, 0)
    labels = np.resize([2, 6], len(xyz))
    write_las(tmp_path / "merged.las", xyz, classification=labels)
    (tmp_path / "tiles").mkdir()
    tile_index = (xyz[:, 0] - 500_000) // 1.2001
    for index in range(10):
        write_las(tmp_path / f"tiles/{index}.las", xyz[tile_index == index], classification=labels[tile_index == index])
    expected = estimate_scales(tmp_path, "merged.las")
    assert estimate_scales(tmp_path, "tiles") == expected
    spacing = np.median(cKDTree(xyz).query(xyz, 13)[0][:, -1]) * np.sqrt(np.pi / 13)
    assert expected[0] == pytest.approx(expected_growth * spacing, abs=0.005)
