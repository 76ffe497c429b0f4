"""Which files of a directory become tiles, and in which coordinate system they are read."""

import shutil

import numpy as np
import pyproj
import pytest
import yaml

from pixpoint.datasets.survey import Survey, SurveyFiles
from pixpoint.errors import InputError
from pixpoint.formats.clouds import read_crs
from pixpoint.settings import Settings
from tests.formats.clouds.ply_files import write_ply
from tests.support import edit_las, write_las

US_FOOT = 1200 / 3937
WEST = np.random.default_rng(0).uniform(0, 10, (200, 3)).round(2) + (700_000, 4_300_000, 100)
EAST = WEST + (10, 0, 0)


def write_tile(path, xyz, crs=None, **fields):
    path.parent.mkdir(exist_ok=True)
    write_las(path, xyz, **fields)
    if crs:
        edit_las(path, lambda cloud: cloud.header.add_crs(pyproj.CRS(crs)))
    return path


def transform_xy(xyz, source, target):
    xy = pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*xyz.T[:2])
    return np.column_stack([*xy, xyz[:, 2]])


def read_site(pattern):
    files = SurveyFiles(pattern, None).with_working_unit(None)
    return np.concatenate([tile.read().xyz for tile in files.list_neighbours(is_tile=True)])


def test_tiles_without_usable_points_are_skipped(tmp_path, capsys):
    write_tile(tmp_path / "b.laz", WEST, withheld=np.arange(200) < 199)
    write_tile(tmp_path / "c.laz", EAST, withheld=np.ones(200, bool))
    edit_las(write_tile(tmp_path / "a.laz", EAST), lambda cloud: setattr(cloud, "points", cloud.points[:0]))
    write_ply(tmp_path / "d.ply", dict.fromkeys("xyz", np.empty(0)))
    write_ply(tmp_path / "e.ply", dict.fromkeys("xyz", np.full(9, np.nan)))
    assert list(SurveyFiles(tmp_path, None).tiles) == ["b.laz"]
    assert capsys.readouterr().err.count("skipped") == 4
    with pytest.raises(InputError, match="no tile has a point"):
        read_site(tmp_path / "*.ply")
    (tmp_path / "f.laz").touch()  # an interrupted download
    with pytest.raises(InputError, match=r"f\.laz"):
        read_site(tmp_path)


@pytest.mark.parametrize("name", ["a.copc.laz", "a.COPC.LAZ", "a.las.copc.laz"])
def test_copc_copy_is_skipped_unless_its_classification_differs(name, tmp_path):
    write_tile(tmp_path / "a.las", WEST)
    write_tile(tmp_path / "b.copc.laz", EAST)
    write_tile(tmp_path / name, WEST[::-1])
    assert list(SurveyFiles(tmp_path, None).tiles) == ["a.las", "b.copc.laz"]
    write_tile(tmp_path / name, WEST, classification=np.arange(200) % 3)
    with pytest.raises(InputError, match=name):
        read_site(tmp_path)


@pytest.mark.parametrize("name", ["a.laz", "a - Copy.las", "laz/a.laz"])
def test_duplicate_tile_is_rejected(name, tmp_path):
    write_tile(tmp_path / "a.las", WEST)
    write_tile(tmp_path / name, WEST[::-1])
    with pytest.raises(InputError, match="one tile"):
        read_site(tmp_path / "**/*")


def test_duplicate_ply_tile_is_rejected(tmp_path):
    for name, xyz in (("a.ply", WEST), ("b.ply", EAST)):
        write_ply(tmp_path / name, dict(zip("xyz", xyz.T, strict=True)))
    assert len(read_site(tmp_path)) == 400
    shutil.copy(tmp_path / "a.ply", tmp_path / "c.ply")
    with pytest.raises(InputError, match="one tile"):
        read_site(tmp_path)


@pytest.mark.parametrize(
    ("first_crs", "second_crs", "second_xyz", "cause"),
    [
        ("EPSG:26915", "EPSG:26916", transform_xy(EAST, 26915, 26916), "their CRS"),
        ("EPSG:26915", None, transform_xy(EAST, 26915, 26916), "has no CRS"),
        ("EPSG:26915+5703", "EPSG:26915+5702", EAST, "vertical CRS"),
        ("EPSG:26915+6360", "EPSG:26915", EAST, "unit of height"),
    ],
)
def test_tiles_in_different_systems_are_rejected(first_crs, second_crs, second_xyz, cause, tmp_path):
    write_tile(tmp_path / "a.laz", WEST, first_crs)
    write_tile(tmp_path / "b.laz", second_xyz, second_crs)
    with pytest.raises(InputError, match=cause):
        read_site(tmp_path)


@pytest.mark.parametrize(
    ("first_crs", "first_units", "second_crs", "second_units"),
    [
        ("EPSG:26915", 1, pyproj.CRS(26915).to_wkt("WKT1_ESRI"), 1),
        ("EPSG:26915", 1, "EPSG:26915+5703", 1),
        ("EPSG:26915+5703", 1, "EPSG:26915+6360", (1, 1, US_FOOT)),
        (None, (1, 1, US_FOOT), "EPSG:26915+6360", (1, 1, US_FOOT)),
        ("EPSG:26995", 1, "EPSG:2255", US_FOOT),
    ],
)
def test_tiles_in_equivalent_systems_are_read_in_one(first_crs, first_units, second_crs, second_units, tmp_path):
    first = write_tile(tmp_path / "a.laz", WEST / first_units, first_crs)
    write_tile(tmp_path / "b.laz", EAST / second_units, second_crs)
    assert read_site(tmp_path) == pytest.approx(np.vstack([WEST, EAST]), abs=1e-3)
    assert read_crs(SurveyFiles(tmp_path, None).source(first)) == pyproj.CRS(first_crs or second_crs)


@pytest.mark.parametrize(
    ("cloud_crs", "cloud_xyz", "label_crs", "label_xyz"),
    [
        ("EPSG:26915", WEST, "EPSG:26916", transform_xy(WEST, 26915, 26916)),
        ("EPSG:26915", WEST, "EPSG:26915+6360", WEST / (1, 1, US_FOOT)),
        ("EPSG:26915", WEST, "EPSG:26916", WEST),  # a wrong header
        ("EPSG:26915+6360", WEST / (1, 1, US_FOOT), "EPSG:26915", WEST / (1, 1, US_FOOT)),
    ],
)
def test_label_file_is_converted_from_its_crs(cloud_crs, cloud_xyz, label_crs, label_xyz, tmp_path):
    write_tile(tmp_path / "cloud.laz", cloud_xyz, cloud_crs)
    write_tile(tmp_path / "wire.laz", label_xyz[:50], label_crs)
    description = {"classes": {"ground": [2], "wire": [14]}, "scenes": [{"cloud": "cloud.laz", "labels": "wire.laz"}]}
    (tmp_path / "dataset.yaml").write_text(yaml.safe_dump(description))
    labels = Survey(tmp_path, Settings()).sites()[0].tiles[0].read_cloud().labels
    assert np.flatnonzero(labels == 1).tolist() == list(range(50))
