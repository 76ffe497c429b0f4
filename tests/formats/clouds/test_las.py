"""LAS as other programs write it, and what we write, as laspy reads it."""

import errno
import resource
import struct

import laspy
import numpy as np
import pyproj
import pytest

from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource, read_cloud, read_crs, read_points, write_with_fields
from pixpoint.formats.clouds.frames import resolve_georeference
from pixpoint.formats.clouds.las import reading
from pixpoint.formats.clouds.readers import read_labels
from pixpoint.formats.crs import get_crs_units
from tests.formats.clouds.ply_files import write_ply
from tests.support import write_las

US_FOOT = 1200 / 3937
LABEL = {"label": np.arange(50, dtype=np.uint8)}


def make_random_las(version="1.2", point_format=3, count=50, keys=None, doubles=None, extras=()):
    cloud = laspy.create(point_format=point_format, file_version=version)
    cloud.add_extra_dims([laspy.ExtraBytesParams(name, dtype) for name, dtype in extras])
    cloud.points = laspy.ScaleAwarePointRecord.zeros(count, header=cloud.header)
    cloud.points.array.view(np.uint8)[:] = np.random.default_rng(0).integers(0, 120, cloud.points.array.nbytes)
    if keys:
        rows = [(key, 0, 1, value) for key, value in keys.items()]
        rows += [(key, 34736, 1, index) for index, key in enumerate(doubles or {})]
        directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes()
        cloud.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", directory))
        cloud.vlrs.append(laspy.VLR("LASF_Projection", 34736, "", np.array([*(doubles or {}).values()]).tobytes()))
    return cloud


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
def test_every_field_is_what_laspy_reads(point_format, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_LAS_CHUNK_ROWS", 16)
    monkeypatch.setattr(reading, "_LAZ_CHUNK_ROWS", 16)
    cloud = make_random_las("1.4", point_format, extras=[("one", "i2"), ("three", "3f4")])
    cloud.withheld = np.arange(50) % 7 == 0
    cloud.write(path := tmp_path / f"a{suffix}")
    assert (read_points(path).xyz == cloud.xyz).all() and (read_points(path, ()).unusable == cloud.withheld).all()
    for name in list(cloud.point_format.dimension_names)[3:]:
        assert (read_points(path, [name]).find(name) == np.asarray(cloud[name])).all(), name
    assert (read_labels(path, ["one"], 9).xyz == cloud.xyz[::5]).all()


@pytest.mark.parametrize("point_format", range(6))
def test_class_code_over_31_upgrades_to_las_1_4_and_keeps_other_fields(point_format, tmp_path):
    cloud = make_random_las("1.3", point_format, keys={3072: 26995, 3076: 9003}, extras=[("depth", "i2")])
    cloud.write(tmp_path / "a.las")
    codes = np.where(np.arange(50) % 2, 255, 64).astype(np.uint8)
    write_with_fields(tmp_path / "a.las", tmp_path / "b.las", LABEL, codes, {64: "Bâtiment en construction"})
    written = laspy.read(tmp_path / "b.las")
    assert (written.classification == np.where(codes == 255, cloud.classification, 64)).all()
    for name in set(cloud.point_format.dimension_names) - {"classification", "scan_angle_rank"}:
        assert (np.asarray(written[name]) == np.asarray(cloud[name])).all(), name
    assert written.scan_angle * 0.006 == pytest.approx(cloud.scan_angle_rank, abs=0.003)
    assert written.header.global_encoding.wkt and not written.vlrs.get("GeoKeyDirectoryVlr")
    assert written.header.parse_crs().axis_info[0].unit_conversion_factor == pytest.approx(US_FOOT)
    assert written.vlrs.get("ClassificationLookupVlr")[0][64] == "Batiment en con"


def test_small_class_codes_keep_point_format_flags_and_other_class_names(tmp_path):
    cloud = make_random_las()
    cloud.vlrs.append(laspy.VLR("LASF_Spec", 0, "", struct.pack("<B15s", 9, b"water")))
    cloud.write(tmp_path / "a.las")
    write_with_fields(tmp_path / "a.las", tmp_path / "b.laz", {}, np.full(50, 6), {6: "building"})
    written = laspy.read(tmp_path / "b.laz")
    assert (
        written.point_format.id == 3
        and set(written.classification) == {6}
        and (written.key_point == cloud.key_point).all()
    )
    (names,) = written.vlrs.get("ClassificationLookupVlr")
    assert (names[6], names[9]) == ("building", "water")
    with pytest.raises(InputError, match="255"):
        write_with_fields(tmp_path / "a.las", tmp_path / "b.laz", {}, np.full(50, 300))


def test_non_ascii_text_and_undescribed_extra_bytes_are_preserved(tmp_path):
    cloud = make_random_las("1.4", 6, extras=[("NAME", "u2"), ("hidden", "u4")])
    cloud.header.system_identifier = "SYSTEM"
    cloud.vlrs.append(laspy.VLR("USER", 1, "REMARK", b"notes"))
    cloud.vlrs[0].extra_bytes_structs.pop()
    with laspy.open(tmp_path / "a.las", "w", header=cloud.header) as writer:
        writer.write_points(cloud.points)
    data = (tmp_path / "a.las").read_bytes()
    for old, new in {
        b"SYSTEM": "Noël ".encode(),
        b"USER": b"Bj\xf6r",
        b"REMARK": b"H\xf6he  ",
        b"NAME": b"H\xf6he",
    }.items():
        data = data.replace(old, new, 1)
    (tmp_path / "a.las").write_bytes(data)
    write_with_fields(tmp_path / "a.las", tmp_path / "b.las", LABEL)
    written = laspy.read(tmp_path / "b.las")
    assert written.header.system_identifier == "Noël ".encode() and written.vlrs[0].description == b"H\xf6he  "
    assert (written["H\ufffdhe"] == cloud["NAME"]).all() and (written.label == LABEL["label"]).all()
    assert (np.ascontiguousarray(written["ExtraBytes"]).view("<u4")[:, 0] == cloud.hidden).all()


def test_converted_cloud_is_valid_las_with_16_bit_colours(tmp_path):
    rng = np.random.default_rng(0)
    colours = {name: rng.random(50).astype(np.float32) for name in ("red", "green", "blue")}
    write_ply(tmp_path / "a.ply", {axis: rng.random(50) for axis in "xyz"} | colours)
    write_with_fields(tmp_path / "a.ply", tmp_path / "b.las", LABEL)
    written = laspy.read(tmp_path / "b.las")
    assert written.header.global_encoding.wkt and set(written.return_number) == set(written.number_of_returns) == {1}
    assert written.header.number_of_points_by_return[0] == 50 and (written.header.mins == written.xyz.min(axis=0)).all()
    assert (
        written.red / 65535 == pytest.approx(colours["red"], abs=1e-4) and (written.red_input == colours["red"]).all()
    )


@pytest.mark.parametrize("white_level", [255, 1023, 4095, 65535])
def test_colours_of_any_depth_become_8_bits(white_level, tmp_path):
    cloud = make_random_las()
    cloud.red = cloud.green = cloud.blue = np.linspace(0, white_level, 50).astype(np.uint16)
    cloud.write(tmp_path / "a.las")
    assert read_cloud(tmp_path / "a.las").rgb[:, 0] == pytest.approx(np.linspace(0, 255, 50), abs=1.01)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("max_file_bytes", [100, 20_000])
def test_full_disk_is_an_os_error(suffix, max_file_bytes, tmp_path):
    make_random_las(count=5000).write(tmp_path / "a.las")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, original_limits[1]))
    try:
        with pytest.raises(OSError) as error:
            write_with_fields(tmp_path / "a.las", tmp_path / f"b{suffix}", {"label": np.zeros(5000, np.uint8)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert error.value.errno == errno.EFBIG


USER_DEFINED_KEYS = {1024: 1, 2048: 4269, 3072: 32767}
OREGON_PARAMETERS = {3078: 43.0, 3079: 45.5, 3084: -120.5, 3085: 41.75, 3086: 400_000 / 0.3048, 3087: 0.0}


@pytest.mark.parametrize(
    ("keys", "doubles", "expected_epsg", "units"),
    [
        ({3072: 26995, 3076: 9003}, None, 2255, (US_FOOT, US_FOOT)),
        ({3072: 26915, 4099: 9003}, None, 26915, (1, US_FOOT)),
        ({3072: 26915, 4096: 6360}, None, 26915, (1, US_FOOT)),
        ({3072: 2255, 4096: 5103}, None, 2255, (US_FOOT, US_FOOT)),
        (USER_DEFINED_KEYS | {3074: 16015}, None, 26915, (1, 1)),
        (USER_DEFINED_KEYS | {3075: 8, 3076: 9002}, OREGON_PARAMETERS, 2992, (0.3048, 0.3048)),
        (USER_DEFINED_KEYS | {3075: 1}, {3080: -93.0, 3082: 5e5, 3092: 0.9996}, 26915, (1, 1)),
        (USER_DEFINED_KEYS | {3075: 3, 3076: 9002}, None, None, (0.3048, 0.3048)),
    ],
)
def test_geotiff_keys(keys, doubles, expected_epsg, units, tmp_path):
    make_random_las(keys=keys, doubles=doubles).write(tmp_path / "a.las")
    georeference = resolve_georeference(tmp_path / "a.las")
    assert georeference.units == pytest.approx(units, rel=1e-9) and (georeference.crs is None) == (
        expected_epsg is None
    )
    if expected_epsg:
        assert get_crs_units(georeference.crs) == pytest.approx(
            units, rel=1e-9
        )  # by which geocentric cameras get their heights
        assert resolve_georeference(CloudSource(tmp_path / "a.las", f"EPSG:{expected_epsg}")).units == pytest.approx(
            units, rel=1e-9
        )
        assert georeference.crs.is_compound == (4096 in keys)
        actual, expected = (
            pyproj.Transformer.from_crs(4269, crs).transform(40, -100) for crs in (georeference.crs, expected_epsg)
        )
        assert actual == pytest.approx(expected, abs=0.01)


def test_real_files(real_data, tmp_path):
    directory = real_data / "cloud-files"
    centroid = read_points(directory / "mvk-thin.las").xyz.mean(axis=0)[:2]
    to_degrees = pyproj.Transformer.from_crs(read_crs(directory / "mvk-thin.las"), 4269, always_xy=True)
    assert to_degrees.transform(*centroid) == pytest.approx((-91.14602, 32.98926), abs=1e-5)
    assert np.ptp(read_cloud(directory / "epsg_4326.las").xyz, axis=0)[:2] == pytest.approx((2200, 1200), rel=0.1)

    write_with_fields(directory / "1.0_1.las", tmp_path / "a.las", {"label": np.uint8([4])})
    assert laspy.read(tmp_path / "a.las").xyz.tolist() == [pytest.approx([470692.44, 4602888.90, 16])]

    write_with_fields(directory / "append-bug.laz", tmp_path / "b.laz", {"confidence": np.ones(37805, np.float32)})
    written = laspy.read(tmp_path / "b.laz")
    assert list(written.point_format.extra_dimension_names) == ["Deviation", "confidence_input", "confidence"]
    assert (written.Deviation == laspy.read(directory / "append-bug.laz").Deviation).all() and written.confidence.all()


def test_compression_of_laszip_1(real_data):
    pytest.importorskip("laszip")
    points = read_points(real_data / "cloud-files/simple-laszip-compressor-version-1.2r0.laz")
    assert np.bincount(points.ids("classification")).tolist() == [0, 789, 276]
    assert points.xyz[0] == pytest.approx((637012.24, 849028.31, 431.66))


def write_upgraded_crs(keys, directory):
    """Return the WKT of a LAS 1.2 file's copy that needs LAS 1.4."""
    make_random_las(keys=keys).write(directory / "a.las")
    write_with_fields(directory / "a.las", directory / "b.las", {}, np.full(50, 64))
    return laspy.read(directory / "b.las").vlrs.get("WktCoordinateSystemVlr")[0].string


@pytest.mark.parametrize(
    ("keys", "expected_datum", "expected_units"),
    [
        ({3072: 26915, 4096: 32767, 4098: 5103, 4099: 9001}, "North American Vertical Datum 1988", (1, 1)),
        ({3072: 25832, 4098: 5181}, "Deutsches Haupthoehennetz 1992", (1, 1)),
        ({3072: 2255, 4096: 32767, 4098: 5103, 4099: 9003}, "North American Vertical Datum 1988", (US_FOOT, US_FOOT)),
        ({3072: 26915, 4099: 9003}, "unknown", (1, US_FOOT)),
        ({3072: 2255, 4099: 9001}, "unknown", (US_FOOT, 1)),
        ({1024: 2, 2048: 4269, 4099: 9002}, "unknown", (1, 0.3048)),
    ],
)
def test_upgrade_writes_wkt1_with_vertical_datum_and_units(keys, expected_datum, expected_units, tmp_path):
    wkt = write_upgraded_crs(keys, tmp_path)
    crs = pyproj.CRS(wkt)
    assert wkt.startswith("COMPD_CS[") and crs.sub_crs_list[1].datum.name == expected_datum
    assert crs.sub_crs_list[0].equals(keys.get(3072, 4269), ignore_axis_order=True)
    assert get_crs_units(crs) == pytest.approx(expected_units, rel=1e-9)


def test_class_names_are_transliterated_and_distinct(tmp_path):
    make_random_las().write(tmp_path / "a.las")
    names = {2: "грунт", 3: "Straße", 4: "high vegetation, oak", 5: "high vegetation, pine", 13: "wire", 14: "wire"}
    write_with_fields(tmp_path / "a.las", tmp_path / "b.las", {}, np.full(50, 2), names)
    (lookup,) = laspy.read(tmp_path / "b.las").vlrs.get("ClassificationLookupVlr")
    expected = ["grunt", "Strasse", "high vegetati 4", "high vegetati 5", "wire", "wire"]
    assert [lookup[code] for code in names] == expected


@pytest.mark.parametrize("suffix", [".las", ".ply"])
def test_conflicting_and_invalid_field_names_are_renamed(suffix, tmp_path):
    expected_names = {"Classification": "Classification_input2", "3d_distance": "field_3d_distance", "_id": "field__id"}
    columns = {name: np.arange(50, dtype=np.float32) + index / 4 for index, name in enumerate(expected_names, 1)}
    source = tmp_path / f"a{suffix}"
    if suffix == ".ply":
        write_ply(source, dict.fromkeys("xyz", np.arange(50.0)) | columns)
    else:
        write_las(source, np.eye(50, 3), **columns)
    write_with_fields(source, tmp_path / "b.las", {"classification_input": LABEL["label"]}, np.full(50, 2))
    written = laspy.read(tmp_path / "b.las")
    assert list(written.point_format.extra_dimension_names) == [*expected_names.values(), "classification_input"]
    for name, values in columns.items():
        assert (written[expected_names[name]] == values).all()


@pytest.mark.parametrize(("point_format", "suffix"), [(1, ".las"), (6, ".laz")])
def test_returns_are_read_unless_all_are_single(point_format, suffix, tmp_path):
    cloud, path = make_random_las("1.4", point_format, count=4), tmp_path / f"a{suffix}"
    cloud.withheld, cloud.return_number, cloud.number_of_returns = np.zeros(4, bool), [1, 2, 3, 0], [3, 3, 3, 0]
    cloud.write(path)
    assert read_cloud(path).returns.tolist() == [[1, 3], [2, 3], [3, 3], [1, 1]]
    cloud.return_number = cloud.number_of_returns = [1, 1, 0, 0]
    cloud.write(path)
    assert read_cloud(path).returns is None
