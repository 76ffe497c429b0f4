"""Text clouds: headers, ambiguous rows, and PTS."""

import numpy as np
import pytest

from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource, read_cloud, read_points, text
from pixpoint.scene import ClassSet


@pytest.fixture(params=["row by row", "in quick parts"])
def read_text_cloud(request, tmp_path, monkeypatch):
    if request.param == "in quick parts":
        monkeypatch.setattr(text, "_MIN_BYTES_FOR_PANDAS", 0)
        monkeypatch.setattr(text, "_CHUNK_CHARACTERS", 20)

    def read_text_cloud(content, name="cloud.csv", **options):
        (tmp_path / name).write_text(content)
        return read_points(CloudSource(tmp_path / name, **options))

    return read_text_cloud


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Northing,Easting,Elev", "2,1,3"),
        ("id,X,Y,H", "9,1,2,3"),
        ("class,x_m,y_m,z_m", "9,1,2,3"),
        ("P,N,E,Z,D", "9,2,1,3,kerb"),
        ("X (Northing);Y (Easting);H", "2;1;3"),
        ("Nr Hochwert Rechtswert Höhe", "9 2 1 3"),
        ("n X [m] Y [m] Z [m]", "9 1 2 3"),
        ("height,z,y,x", "9,3,2,1"),
        ("PosZ\tPosY\tPosX", "3\t2\t1"),
        ("z,y,x\nm,m,m\n-,-,-", "3,2,1"),
        ("# x y z are in metres\nz y x", "3 2 1"),
        ("pos_x,pos_y,pos_z,x,y,z", "7,8,9,1,2,3"),
    ],
)
def test_header_identifies_the_axes(header, row, read_text_cloud):
    assert read_text_cloud(f"{header}\n{row}\n{row}\n").xyz.tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize(
    "header", ["a,b,c", "x,y,intensity", "//u,v,w", "Title\n\nAbscisse;Ordonnée;Cote", "x y depth"]
)
def test_unrecognised_header_needs_the_columns_option(header, read_text_cloud):
    with pytest.raises(InputError, match="header.*--columns"):
        read_text_cloud(f"{header}\n2,1,3\n")
    assert read_text_cloud(f"{header}\n2,1,3\n", columns="y,x,z").xyz.tolist() == [[1, 2, 3]]


def test_unusual_names_drop_no_row(read_text_cloud):
    names = ["#15", '"', "P # 3", '"', "5'", '"a,b"', '12" pipe', "//road", "#P7", "x"]
    rows = "".join(f"{name},{index},2,3\n" for index, name in enumerate(names) if name != "//road")
    points = read_text_cloud(f"name,x,y,z\n{rows}# a remark,1,2,3\nname,x,y,z\n")
    assert points.xyz[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 8, 9]
    assert points.fields["name"].tolist() == ["#15", '"', "P # 3", '"', "5'", "a,b", '12" pipe', "#P7", "x"]


def test_large_integers_and_empty_labels_are_preserved(read_text_cloud):
    points = read_text_cloud(
        "x;y;z;time;class\n" + "1,5;2;3;1700000000000000001;4\n" * 3 + "1;2,5;3;1700000000000000003;\n"
    )
    assert points.fields["time"].tolist() == [1700000000000000001] * 3 + [1700000000000000003]
    assert points.ids("class").tolist() == [4, 4, 4, 255] and points.xyz[-1].tolist() == [1, 2.5, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 2 3 4\n" * 600 + "1 2 3\n1 2 3 4\n", "line 601"),
        ("1,2,3\n" * 600 + "1,2,3,4\n", "line 601"),
        ("1,2,3\n" * 600 + "1,2_0,3\n", "line 601"),
        ("x;y;z\n1.234;2,5;3,5\n", "thousands"),
        ("name,x,y,z\na,1,2,3\nSource: our survey\n", "line 3"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n", "totals"),
        ("x,y,z\nnone,none,none\n1,2,3\n", "line 2"),
    ],
    ids=range(7),
)
def test_bad_row_is_named(content, cause, read_text_cloud):
    with pytest.raises(InputError, match=cause):
        read_text_cloud(content)


def test_pts_has_scans_and_named_columns(read_text_cloud):
    content = "2\n1 2 3 -1613 52 70 64\n4 5 6 600 1 2 3\n1\n7 8 9 0 255 0 0\n"
    points = read_text_cloud(content, "a.pts")
    assert list(points.fields) == ["intensity", "red", "green", "blue"] and len(points.xyz) == 3
    assert points.find("column5").tolist() == [52, 1, 255]
    with pytest.raises(InputError, match="truncated"):
        read_text_cloud(content.replace("\n1\n", "\n5\n"), "a.pts")


def test_pts_label_column_is_not_read_as_intensity(tmp_path):
    (tmp_path / "a.pts").write_text("2\n1 2 3 0\n4 5 6 1\n")
    cloud = read_cloud(tmp_path / "a.pts", ClassSet.of({"a": [0], "b": [1]}), "column4")
    assert cloud.labels.tolist() == [0, 1] and cloud.intensity is None


def test_real_pts(real_data):
    points = read_points(real_data / "cloud-files/autzen.pts")
    assert len(points.xyz) == 10 and np.array(list(points.fields.values()))[:, 0].tolist() == [-1613, 52, 70, 64]
