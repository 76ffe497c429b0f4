import numpy as np
import pytest

from pixpoint.errors import InputError
from pixpoint.formats.clouds import ply, read_points
from tests.formats.clouds.ply_files import encode_ply

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
RNG = np.random.default_rng(0)
AXES = {axis: RNG.normal(size=7) for axis in "xyz"}
TYPED_PROPERTIES = {f"of_{code}": RNG.integers(0, 100, 7).astype(code) for code in "bBhHiIfd"}
FACES = {"vertex_indices": [np.int32([0, 1, 2]), np.int32([2, 3, 4, 5])], "flag": np.uint8([1, 2])}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("has_lists", [False, True])
def test_every_type_list_and_element_is_read_or_skipped(encoding, has_lists, tmp_path, monkeypatch):
    monkeypatch.setattr(ply, "_CHUNK_ROWS", 3)
    uv = RNG.random((7, 2)).astype(np.float32)
    list_properties = {"uv": list(uv), "seen_by": [np.arange(count, dtype=np.int32) for count in (1, 1, 1, 0, 5, 2, 1)]}
    elements = {
        "edge": FACES,
        "camera": {"f": np.float32([5])},
        "vertex": (list_properties if has_lists else {}) | AXES | TYPED_PROPERTIES,
    }
    (tmp_path / "a.ply").write_bytes(encode_ply(elements | {"face": FACES}, encoding))
    points = read_points(tmp_path / "a.ply")
    expected = ({"uv_0": uv[:, 0], "uv_1": uv[:, 1]} if has_lists else {}) | TYPED_PROPERTIES
    assert (list(AXES.values()) == points.xyz.T).all() and list(points.fields) == list(expected)
    for name, values in expected.items():
        assert (points.fields[name] == values).all() and points.fields[name].dtype == values.dtype
    assert points.unread == (("seen_by",) if has_lists else ())


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header.replace(b"\n", b" \r\n"),
        lambda header: header.replace(b"a test", "März".encode("cp1252") + b" end_header\n\nobj_info 1"),
        lambda header: b"\xef\xbb\xbf" + header.replace(b"double x", b"float64\tX"),
    ],
)
def test_header_formatting_variants(encoding, edit, tmp_path):
    header, end, body = encode_ply({"vertex": AXES}, encoding).partition(b"end_header\n")
    (tmp_path / "a.ply").write_bytes(edit(header + end) + body)
    assert (list(AXES.values()) == read_points(tmp_path / "a.ply").xyz.T).all()


def test_ascii_keeps_full_precision_and_rejects_out_of_range_values(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 1\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_text(f"{header}property uchar label\nend_header\n412300.123 5318700.456 7 9\n")
    assert read_points(tmp_path / "a.ply").xyz.tolist() == [[412300.123, 5318700.456, 7]]
    (tmp_path / "a.ply").write_text(f"{header}property uchar label\nend_header\n1 2 3 300\n")
    with pytest.raises(InputError, match="'label'"):
        read_points(tmp_path / "a.ply")
