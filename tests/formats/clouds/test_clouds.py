import laspy
import numpy as np
import pyproj
import pytest

from pixpoint.errors import InputError
from pixpoint.formats.clouds import read_cloud, read_points, write_with_fields
from tests.formats.clouds.ply_files import write_ply
from tests.support import write_las

XYZ = np.array([[500000.125, 5100000.5, 401.25], [500001.0, 5100002.75, -3.5], [500002.5, 5100001.0, 0.0]])
LABELS = [2, 6, 0]
ADDED_FIELDS = {"label": np.array([1, 2, 255], np.uint8), "confidence": np.array([0.5, 1, 0], np.float32)}


def format_rows(separator, decimal=".", quote=""):
    rows = [[*map(repr, point.tolist()), f"{label}.000000"] for point, label in zip(XYZ, LABELS, strict=True)]
    return "".join(separator.join(quote + cell.replace(".", decimal) + quote for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,class\n" + format_rows(","),
        "//X Y Z Class\n3\n" + format_rows(" "),
        "//X,Y,Z,scalar_Class\n" + format_rows(", "),
        "\ufeffX;Y;Z;CLASS\r\n" + format_rows(";", ",").replace("\n", "\r\n"),
        "Relevé du 3 mai;;;\n;;;\nEasting (m);Northing (m);Height (m);Class\n"
        + format_rows(";", ",").replace("\n", "\n;;;\n"),
        "sep=,\nSurvey,2024,5,3\n\nx,y,z,class,\n" + format_rows(",").replace("\n", ",\n\n"),
        '"x","y","z","class"\n' + format_rows(",", ",", '"'),
        "x\ty\tz\tclass\n" + format_rows("\t", ",") + "# the end\n",
        "  x   y   z   class\n" + "".join(f"  {row}\n// note\n" for row in format_rows("   ", ",").splitlines()),
        ("x,y,z,class\n" + format_rows(",")).replace("\n", "\r"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(text, tmp_path):
    (path := tmp_path / "nuage à lire.CSV").write_bytes(text.encode())
    points = read_points(path)
    assert (points.xyz == XYZ).all() and points.ids("class").tolist() == LABELS


def test_text_columns_are_matched_by_name_or_index(tmp_path):
    (path := tmp_path / "a.txt").write_text("name,z,y,x,class\nPole #1,3,2,1,7\nP 2,6,5,4,\n")
    assert read_points(path).xyz.tolist() == [[1, 2, 3], [4, 5, 6]] and read_points(path).ids("class").tolist() == [
        7,
        255,
    ]
    path.write_text(format_rows(" "))
    assert read_points(path).ids("column4").tolist() == LABELS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no points"),
        ("x,y,z\n", "no points"),
        ("x,y,z\n1,2,3\n4,five,6\n", "'five' in column 'y'"),
        ("x,y,z\n1,two,3\n4,5,6\n", "1,two,3"),
        ("x,y,z\n#DIV/0!,2,3\n4,5,6\n", "#DIV/0!"),
        ("x,y,z,c\n1,2,3,4\n#N/A,5,6,4\n", "point 2"),
        ("1 two 3\n4 5 6\n", "1 two 3"),
        ("x,y,z\n1,2,3\n4,nan,6\n", "point 2"),
        ("x,y,z\n1,2,3\n4,5\n", "point 2"),
        ("x,y,z\n1,5,2,5,3,5\n", "3 columns, but the rows have 6"),
        ("x;y;z\n1.234,5;2,5;3,5\n1,5;2,5;3,5\n", "1.234,5"),
        ("x,y,z,class\n1,2,3,4\n4,5,6", "truncated"),
    ],
)
def test_bad_text_is_rejected_with_its_cause(text, cause, tmp_path):
    (path := tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        read_points(path)
    assert "bad.csv" in str(error.value)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_keeps_its_fields_through_to_las(encoding, tmp_path):
    columns = {"x": XYZ[:, 0], "y": XYZ[:, 1], "z": XYZ[:, 2], "scalar_Classification": np.float32(LABELS)}
    columns |= {name: np.uint8([0, 100, 255]) for name in ("red", "green", "blue")}
    columns |= {"intensity": np.float32([0.1, 0.5, 0.9]), "label": np.int32([7, 8, -9])}
    write_ply(tmp_path / "a.ply", columns, encoding)
    write_with_fields(tmp_path / "a.ply", tmp_path / "b.laz", ADDED_FIELDS)
    written = laspy.read(tmp_path / "b.laz")
    assert written.xyz == pytest.approx(XYZ, abs=1e-6, rel=0) and list(written.classification) == LABELS
    assert written.label_input.tolist() == [7, 8, -9] and written.label.tolist() == [1, 2, 255]
    assert (written.intensity_input == columns["intensity"]).all() and read_cloud(tmp_path / "b.laz").rgb[
        :, 0
    ].tolist() == [0, 100, 255]


@pytest.mark.parametrize(
    ("version", "point_format", "suffix"), [("1.2", 3, ".las"), ("1.4", 7, ".laz"), ("1.4", 6, ".LAS")]
)
def test_las_output_keeps_every_bit_and_the_crs(version, point_format, suffix, tmp_path):
    rng, source = np.random.default_rng(0), laspy.create(point_format=point_format, file_version=version)
    scaled = laspy.ExtraBytesParams("depth", "i2", "in cm", offsets=np.array([5.0]), scales=np.array([0.01]))
    source.add_extra_dims([laspy.ExtraBytesParams("label", "i4"), scaled, laspy.ExtraBytesParams("normal", "3f4")])
    source.header.add_crs(pyproj.CRS.from_epsg(32632))
    source.points = laspy.ScaleAwarePointRecord.zeros(3, header=source.header)
    source.points.array.view(np.uint8)[:] = rng.integers(0, 64, source.points.array.nbytes)
    if version == "1.4":
        source.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("surveyor", 1, "", b"notes")])
    source.write(tmp_path / "in.las")
    write_with_fields(tmp_path / "in.las", tmp_path / f"out{suffix}", ADDED_FIELDS)
    written = laspy.read(tmp_path / f"out{suffix}")
    for name in source.points.array.dtype.names:
        assert (written.points.array["label_input" if name == "label" else name] == source.points.array[name]).all()
    assert (
        written.header.parse_crs().to_epsg() == 32632
        and (written.xyz == source.xyz).all()
        and (written.depth == source.depth).all()
    )
    assert written.label.tolist() == [1, 2, 255] and written.header.are_points_compressed == (suffix == ".laz")
    assert version == "1.2" or written.evlrs[0].record_data == b"notes"


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("kept_fraction", [0, 0.002, 0.5, 0.98])
def test_truncated_las_is_rejected(suffix, kept_fraction, tmp_path):
    path = write_las(tmp_path / f"cut{suffix}", np.random.default_rng(0).uniform(0, 50, (3000, 3)))
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cut{suffix}"):
        read_points(path)


def test_missing_field_lists_those_present(tmp_path):
    path = write_las(tmp_path / "a.las", XYZ, Ground_Truth=np.int32(LABELS))
    assert read_points(path, ["ground truth"]).ids("ground truth").tolist() == LABELS
    with pytest.raises(InputError, match="no field named 'truth'.*Ground_Truth"):
        read_points(path, ["truth"]).ids("truth")


def test_e57_scans_are_joined_in_the_frame_of_the_file(tmp_path):
    pye57 = pytest.importorskip("pye57")
    local = XYZ - XYZ[0]
    scan = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), local.T.copy(), strict=True)) | {
        "intensity": np.array([0.1, 0.2, 0.3])
    }
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(scan, translation=XYZ[0])
        file.write_scan_raw(scan, rotation=np.array([0.0, 0, 0, 1]))
    cloud = read_cloud(tmp_path / "a.e57")
    assert cloud.xyz == pytest.approx(np.vstack([XYZ, local * (-1, -1, 1)]), abs=1e-4, rel=0)
    assert cloud.intensity == pytest.approx([0.1, 0.2, 0.3] * 2)
