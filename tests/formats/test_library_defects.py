"""The wrong results that justify our own parsers. If a library passes its case, that parser can be removed."""

import laspy
import numpy as np
import pycolmap
import pytest

from pixpoint.formats.cameras.colmap import read_colmap
from pixpoint.formats.clouds import read_crs, read_points, write_with_fields
from tests.formats.clouds.test_las import US_FOOT, make_random_las


def test_laspy_misses_the_second_extra_bytes_record(real_data):
    path = real_data / "cloud-files/append-bug.laz"
    assert "confidence" in read_points(path).fields
    assert "confidence" not in laspy.read(path).point_format.extra_dimension_names


def test_laspy_drops_no_data_values_when_it_adds_a_field(tmp_path):
    cloud = make_random_las()
    cloud.add_extra_dim(laspy.ExtraBytesParams("depth", "i2", no_data=[-9999]))
    cloud.write(tmp_path / "a.las")
    write_with_fields(tmp_path / "a.las", tmp_path / "b.las", {"label": np.zeros(50, np.uint8)})
    laspy_copy = laspy.read(tmp_path / "a.las")
    laspy_copy.add_extra_dim(laspy.ExtraBytesParams("label", "u1"))
    assert laspy.read(tmp_path / "b.las").vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data == [-9999]
    assert laspy_copy.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data is None


def test_laspy_ignores_the_geotiff_unit_key(tmp_path):
    make_random_las(keys={3072: 26995, 3076: 9003}).write(path := tmp_path / "a.las")
    assert read_crs(path).axis_info[0].unit_conversion_factor == pytest.approx(US_FOOT)
    assert laspy.read(path).header.parse_crs().axis_info[0].unit_conversion_factor == 1


def test_pycolmap_truncates_image_names_at_a_space(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 PINHOLE 10 10 5 5 5 5\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 north tower.jpg\n\n")
    (tmp_path / "points3D.txt").touch()
    assert read_colmap(tmp_path)[0].name == "north tower.jpg"
    assert pycolmap.Reconstruction(str(tmp_path)).images[1].name == "north"
