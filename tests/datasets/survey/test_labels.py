"""Label files: clouds, picked points, and GIS layers."""

import json
import shutil
import sqlite3
from contextlib import closing

import laspy
import numpy as np
import pyproj
import pytest
import yaml

from pixpoint.datasets.survey import Survey
from pixpoint.errors import InputError
from pixpoint.scene import NO_LABEL
from pixpoint.settings import Settings
from pixpoint.store.keys import hash_scene
from tests.support import edit_las, write_las

CORNER = np.array([500_000, 5_100_000, 400])
LOCAL = np.random.default_rng(0).uniform(0, (40, 20, 3), (4000, 3)).round(3)
XYZ = LOCAL + CORNER
CLASSES = {"ground": [2], "low vegetation": [3, 4], "wire": [14]}


def load_sites(directory, classes=CLASSES, **scene):
    description = {"classes": classes, "scenes": [{"cloud": "cloud.las"} | scene]}
    (directory / "dataset.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
    return Survey(directory, Settings()).sites()


def read_labels(directory, **scene):
    return np.concatenate([tile.read_cloud().labels for tile in load_sites(directory, **scene)[0].tiles])


def make_expected_labels(*groups):
    labels = np.full(len(XYZ), NO_LABEL)
    for label, rows in groups:
        labels[rows] = label
    return labels


@pytest.fixture
def directory(tmp_path):
    edit_las(write_las(tmp_path / "cloud.las", XYZ), lambda las: las.header.add_crs(pyproj.CRS(32632)))
    return tmp_path


def test_per_class_clouds_match_after_rounding(directory):
    (directory / "cut").mkdir()
    write_las(directory / "cut/Ground.las", XYZ[:100], classification=np.full(100, 14))
    np.savetxt(directory / "cut/low_vegetation.txt", XYZ[100:150], fmt="%.2f")
    expected = make_expected_labels((0, slice(100)), (1, slice(100, 150)))
    assert (read_labels(directory, labels="cut") == expected).all()
    by_class = {"Wire": ["cut/ground.las", "cut/*.TXT"]}
    assert (read_labels(directory, labels=by_class) == make_expected_labels((2, slice(150)))).all()


def test_picked_points_name_their_class_and_correct_the_cloud(directory):
    edit_las(directory / "cloud.las", lambda las: setattr(las, "classification", np.where(np.arange(4000) < 9, 2, 1)))
    names = {5: "Wire", 20: "4", 21: ""}
    rows = [f"{x};{y};{z};{name}" for (x, y, z), name in zip(XYZ[list(names)], names.values(), strict=True)]
    (directory / "picked.csv").write_text("\n".join(["x;y;z;class", *rows]))
    assert (read_labels(directory, labels="picked.csv") == make_expected_labels((0, slice(9)), (2, 5), (1, 20))).all()


def make_square(low, high):
    return np.array([(low, low), (high, low), (high, high), (low, high), (low, low)]) + CORNER[:2]


def write_geojson(path, features, system="cloud"):
    """`features` are a geometry's type, its coordinates and its properties."""
    to_degrees = pyproj.Transformer.from_crs(32632, 4326, always_xy=True)

    def convert_coordinates(xy):
        return (xy if system == "cloud" else np.stack(to_degrees.transform(xy[..., 0], xy[..., 1]), -1)).tolist()

    document = {"type": "FeatureCollection", "features": []}
    if system == "named":
        document["crs"] = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    for kind, coordinates, properties in features:
        geometry = {"type": kind, "coordinates": convert_coordinates(np.array(coordinates))}
        document["features"].append({"type": "Feature", "geometry": geometry, "properties": properties})
    path.write_text(json.dumps(document), encoding="utf-8-sig")


@pytest.mark.parametrize("system", ["cloud", "degrees", "named"])
@pytest.mark.parametrize("tiled", [False, True])
def test_polygons_with_holes_heights_and_overlaps(directory, system, tiled):
    features = [
        ("MultiPolygon", [[make_square(2.0005, 4.0005)]], {"Class": 14, "z_min": "402,0005"}),
        ("Polygon", [make_square(1.0005, 15.0005), make_square(8.0005, 10.0005)], {"Class": "ground"}),
        ("Polygon", [make_square(0, 20)], {"Class": None}),
    ]
    write_geojson(directory / "drawn.geojson", features, system)

    def is_within(low, high):
        return ((LOCAL[:, :2] > low + 0.0005) & (LOCAL[:, :2] < high + 0.0005)).all(axis=1)

    expected = make_expected_labels(
        (0, is_within(1, 15) & ~is_within(8, 10)), (2, is_within(2, 4) & (LOCAL[:, 2] > 2.0005))
    )
    if not tiled:
        assert (read_labels(directory, labels="drawn.geojson") == expected).all()
        return
    is_west = LOCAL[:, 0] < 9
    write_las(directory / "tile-a.las", XYZ[is_west])
    write_las(directory / "tile-b.las", XYZ[~is_west])
    actual = read_labels(directory, cloud="TILE-*", labels="drawn.geojson", crs="EPSG:32632")
    assert (actual == np.concatenate([expected[is_west], expected[~is_west]])).all()


def test_2d_point_labels_the_highest_point(directory):
    write_las(directory / "cloud.las", np.vstack([XYZ[1:], XYZ[1] + (0, 0, 9)]))
    write_geojson(directory / "wire.geojson", [("Point", XYZ[1, :2], {})])
    assert (read_labels(directory, labels="wire.geojson") == make_expected_labels((2, -1))).all()


def test_invalid_label_files_are_rejected(directory):
    write_las(directory / "ground.las", LOCAL[:50])
    write_las(directory / "wire.las", XYZ[:50] + (0, 0, 47))
    write_las(directory / "some.las", XYZ[:50])
    write_geojson(directory / "typo.geojson", [("Polygon", [make_square(1, 5)], {"class": "gruond"})])
    write_geojson(directory / "bare.geojson", [("Polygon", [make_square(1, 5)], {"fid": 1})])
    write_geojson(directory / "line.geojson", [("LineString", make_square(1, 5), {"class": 2})])
    (directory / "cut.geojson").write_text('{"features": [{"geometry": {"type": "Polygon", "coordinates": [[1]]')
    causes = {
        "ground.las": "global shift",
        "wire.las": "only 0 of 50",
        "some.las": "Name the file after its class",
        "typo.geojson": "Did you mean 'ground'",
        "bare.geojson": "Its properties: fid",
        "line.geojson": "Buffer it",
        "cut.geojson": "cannot be read as GeoJSON",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_labels(directory, labels=name)


def convert_with_gdal(source, name, crs="EPSG:32632", **options):
    """Write the features of the GeoJSON file `source` to a GeoPackage or Shapefile, and return its name."""
    raw = pytest.importorskip("pyogrio.raw")
    metadata, _, geometries, columns = raw.read(source)
    options = {"crs": crs, "geometry_type": metadata["geometry_type"]} | options
    raw.write(source.with_name(name), geometries, columns, metadata["fields"], **options)
    return name


@pytest.mark.filterwarnings("ignore:'crs' was not provided", "ignore:Normalized/laundered")
@pytest.mark.parametrize("name", ["drawn.gpkg", "drawn.shp"])
@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", None])
def test_geopackage_and_shapefile_polygons_match_geojson(directory, name, crs):
    features = [
        ("MultiPolygon", [[make_square(2, 4)], [make_square(16, 19)]], {"Classification": "14", "z_min": 402.0005}),
        ("Polygon", [make_square(1, 15), make_square(8, 10)], {"Classification": "Ground"}),
        ("Polygon", [make_square(0, 20)], {"Classification": None}),
    ]
    write_geojson(directory / "drawn.geojson", features, "degrees" if crs == "EPSG:4326" else "cloud")
    labels = read_labels(directory, labels=convert_with_gdal(directory / "drawn.geojson", name, crs))
    assert set(labels) == {0, 2, NO_LABEL} and (labels == read_labels(directory, labels="drawn.geojson")).all()


@pytest.mark.parametrize("name", ["picked.gpkg", "picked.shp"])
@pytest.mark.parametrize(("axis_count", "expected_row"), [(2, -1), (3, 0)])
def test_points_in_another_crs_keep_their_height(directory, name, axis_count, expected_row):
    write_las(directory / "cloud.las", np.vstack([XYZ[1:], XYZ[1] + (0, 0, 9)]))
    point = np.array([*pyproj.Transformer.from_crs(32632, 32633).transform(*XYZ[1, :2]), XYZ[1, 2]])
    write_geojson(directory / "picked.geojson", [("Point", point[:axis_count], {"class": 14})])
    convert_with_gdal(directory / "picked.geojson", name, "EPSG:32633")
    assert (read_labels(directory, labels=name, crs="EPSG:32632") == make_expected_labels((2, expected_row))).all()


@pytest.mark.parametrize(
    ("encoding", "code_page"), [("UTF-8", None), ("CP1252", None), ("CP1252", "ANSI 1252"), ("ISO-8859-15", "885915")]
)
def test_shapefile_class_names_are_decoded(directory, encoding, code_page):
    write_geojson(directory / "a.geojson", [("Polygon", [make_square(-1, 41)], {"class": "Cœur"})])
    convert_with_gdal(directory / "a.geojson", "a.shp", encoding=encoding)
    (directory / "a.cpg").write_text(code_page) if code_page else (directory / "a.cpg").unlink()
    assert set(read_labels(directory, classes={"sol": [2], "cœur": [3]}, labels="a.shp")) == {1}


def test_geopackage_layers_are_classes_by_name_or_attribute(directory, capsys):
    for layer, side, properties in [("Wire", 3, {}), ("drawn", 9, {"class": 2}), ("boundary", 20, {"id": 1})]:
        write_geojson(directory / "a.geojson", [("Polygon", [make_square(-1, side + 0.0005)], properties)])
        convert_with_gdal(directory / "a.geojson", "site.gpkg", layer=layer)
    corner_distance = LOCAL[:, :2].max(axis=1)
    expected = make_expected_labels((0, corner_distance < 9.0005), (2, corner_distance < 3.0005))
    assert (read_labels(directory, labels="site.gpkg") == expected).all()
    assert "skipped the layer 'boundary'" in " ".join(capsys.readouterr().err.split())


def test_edited_attributes_change_the_scene_hash(directory):
    def hash_labels(name):
        return hash_scene(load_sites(directory, labels=name)[0].tiles[0])

    write_geojson(directory / "a.geojson", [("Polygon", [make_square(-1, 41)], {"class": "14"})])
    hashes = [hash_labels(convert_with_gdal(directory / "a.geojson", "a.shp"))]
    (directory / "a.dbf").write_bytes((directory / "a.dbf").read_bytes().replace(b" 14 ", b" 2  "))
    hashes += [
        hash_labels("a.shp"),
        hash_labels(convert_with_gdal(directory / "a.geojson", "a.gpkg", SPATIAL_INDEX="NO")),
    ]
    with closing(sqlite3.connect(directory / "a.gpkg", autocommit=True)) as database:  # as QGIS keeps it open
        database.execute("PRAGMA journal_mode = WAL")
        hashes[-1] = hash_labels("a.gpkg")
        database.execute("UPDATE a SET class = 'ground'")
        assert len({*hashes, hash_labels("a.gpkg")}) == 4
        assert set(read_labels(directory, labels="a.gpkg")) == set(read_labels(directory, labels="a.shp")) == {0}


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".dbf"])
def test_truncated_vector_file_is_rejected(directory, suffix):
    write_geojson(directory / "a.geojson", [("Polygon", [make_square(1, 5)], {"class": "ground"})] * 3)
    name = convert_with_gdal(directory / "a.geojson", "a.gpkg" if suffix == ".gpkg" else "a.shp")
    data = (directory / f"a{suffix}").read_bytes()
    for length in (0, len(data) // 2, len(data) - 100):
        (directory / f"a{suffix}").write_bytes(data[:length])
        with pytest.raises(InputError, match=name):
            read_labels(directory, labels=name)


def test_masks_on_a_few_images_label_the_points(survey, tmp_path):
    scene = shutil.copytree(survey / "train-1", tmp_path / "site")
    expected = np.array(laspy.read(scene / "cloud.las").classification)
    edit_las(scene / "cloud.las", lambda las: setattr(las, "classification", np.zeros(len(las), np.uint8)))
    for mask in sorted((scene / "masks").iterdir())[2:]:
        mask.unlink()
    classes = yaml.safe_load((survey / "dataset.yaml").read_text())["classes"]
    labels = read_labels(scene, classes=classes, cameras="sparse", images="images", masks="masks")
    is_labelled = labels != NO_LABEL
    assert 0.05 < is_labelled.mean() < 0.6 and (labels == expected)[is_labelled].mean() > 0.85
