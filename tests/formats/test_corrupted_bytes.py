"""Files with bytes changed, inserted or removed are read to valid values or rejected with the path."""

import io

import laspy
import numpy as np
import pytest
import tifffile
from PIL import Image

from pixpoint.errors import InputError
from pixpoint.formats.cameras.pose_table import read_pose_table
from pixpoint.formats.clouds import CloudSource, read_cloud, write_with_fields
from pixpoint.formats.images import read_image, read_mask
from pixpoint.formats.masks import MaskOptions, attach_masks
from pixpoint.scene import Camera, View
from tests.formats.clouds.ply_files import encode_ply
from tests.formats.clouds.test_las import make_random_las

ROUND_COUNT = 80
CAMERA = Camera(6, 4, 5, 5, 3, 2)
VALUES = np.arange(24, dtype=np.uint8).reshape(4, 6) % 3
VERTICES = {"x": np.arange(4.0), "y": np.ones(4), "z": np.ones(4, np.float32), "label": np.uint8([1, 2, 3, 4])}
LISTS = {"items": [np.int32([0, 1, 2][:count]) for count in (3, 1, 0, 2)]}


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def encode_las(version, point_format, compress):
    cloud = make_random_las(version, point_format, 5, {3072: 26995, 3076: 9003, 4096: 5703}, extras=[("depth", "i2")])
    if version == "1.4":
        cloud.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("surveyor", 1, "", b"notes")])
    return capture_bytes(lambda buffer: cloud.write(buffer, do_compress=compress))


FILES = {
    "text.ply": lambda: encode_ply({"vertex": VERTICES}, "ascii"),
    "lists.ply": lambda: encode_ply({"face": LISTS, "vertex": VERTICES | LISTS}, "ascii"),
    "binary.ply": lambda: encode_ply({"face": LISTS, "vertex": VERTICES}, "binary_big_endian"),
    "old.las": lambda: encode_las("1.2", 1, False),
    "new.las": lambda: encode_las("1.4", 7, False),
    "old.laz": lambda: encode_las("1.2", 1, True),
    "new.laz": lambda: encode_las("1.4", 7, True),
    "scans.pts": lambda: b"2\n1 2 3 -5 1 2 3\n4 5 6 7 8 9 10\n1\n7 8 9 0 0 0 0\n",
    "named.csv": lambda: b'Site\nname;lon;lat;Z (ft);class\n"a;b";8,1;48,2;3;1\n#2;8,2;48,3;4;\n',
    "poses.opk": lambda: b"# EPSG:32632\nid name X Y Z[m] Yaw_est[gon] Pitch_est Roll_est\n1 a 4e5 5e6 3 40 5 6\n",
    "geo.opk": lambda: b"EPSG:4326\na.jpg 9.1 48.2 300 40 5 6\nb.jpg 9.2 48.1 300 4 5 6 1 1\n",
    "labelmap.txt": lambda: b"# colours\nground:0,0,0::\nroad: #010101\n2 2 2 wall\n",
    "mask.png": lambda: capture_bytes(lambda buffer: Image.fromarray(VALUES).convert("P").save(buffer, "PNG")),
    "deep.png": lambda: capture_bytes(lambda buffer: Image.fromarray(VALUES.astype(np.uint16)).save(buffer, "PNG")),
    "deep.tif": lambda: capture_bytes(
        lambda buffer: tifffile.imwrite(buffer, VALUES.astype(np.float32), compression="zlib")
    ),
}


def corrupt(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        offset = rng.integers(len(data))
        replacement = bytes([rng.choice([0, 255, 127, 10, 32, 45, 57, rng.integers(256)])])
        data[offset : offset + rng.choice([1, 1, 1, 1, 0, 2])] = replacement
    return data[: rng.integers(len(data))] if rng.random() < 0.1 else data


def read_and_validate(path):
    view = View("ids", CAMERA, np.eye(3), np.zeros(3), image=path, mask=path)
    if path.suffix == ".opk":
        for view in read_pose_table(path, CAMERA, cloud=CloudSource(path.with_name("none.las"), "EPSG:32632")):
            assert np.isfinite(view.centre).all() and view.rotation @ view.rotation.T == pytest.approx(np.eye(3))
    elif path.suffix == ".txt":
        Image.fromarray(VALUES).save(path.with_name("ids.png"))
        assert read_mask(attach_masks([view], path.parent, MaskOptions(path))[0]).shape == VALUES.shape
    elif path.suffix in (".png", ".tif"):
        assert read_image(view).shape[2] == 3 and read_mask(view).ndim == 2
    else:
        cloud = read_cloud(path)
        assert np.isfinite(cloud.xyz).all()
        write_with_fields(path, path.with_name("out.las"), {"label": np.zeros(len(cloud), np.uint8)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_corrupted_bytes_are_valid_or_rejected_with_its_path(name, tmp_path):
    path, original = tmp_path / name, FILES[name]()
    path.write_bytes(original)
    read_and_validate(path)
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(ROUND_COUNT):
        path.write_bytes(corrupt(original, rng))
        try:
            read_and_validate(path)
        except InputError as error:
            rejected_count += 1
            assert str(tmp_path) in str(error)
    assert rejected_count > 5
