"""Property tests of the parsers that we wrote: a corrupted file is read to valid values, or rejected with the path."""

import re

import numpy as np
import pytest

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.datasets.kitti.files import read_matrices, read_rows
from pixpoint.errors import InputError
from pixpoint.formats.cameras import CameraSource, read_cameras
from pixpoint.formats.clouds import read_points

CALIBRATION = "<calibration><projection>frame</projection><width>400</width><height>300</height><f>350.5</f><cx>1.5</cx><k1>-0.01</k1></calibration>"
FILES = {
    "cloud.txt": "//X Y Z class\n1.5 2.5 3.5 1\n4.25 5 6 2\n7 8 9.75 1\n",
    "model/cameras.txt": "# cameras\n1 OPENCV 400 300 350 351 200 150 0.01 0 0 0\n",
    "model/images.txt": "1 1 0 0 0 1.5 2 3 1 a.jpg\n10.5 20 -1\n2 0 1 0 0 4 5 6.5 1 b.jpg\n\n",
    "opk/poses.txt": "# PhotoID X Y Z Omega Phi Kappa\na.jpg 1.5 2 30 0.5 1 90\nb.jpg 4 5 30.5 1 2 -90\n",
    "opk/calibration.xml": CALIBRATION,
    "cameras.xml": (
        '<document><chunk><sensors><sensor id="0" type="frame"><resolution width="400" height="300"/>'
        '<calibration type="frame" class="adjusted"><resolution width="400" height="300"/><f>350.5</f><k1>0.01</k1>'
        '</calibration></sensor></sensors><cameras><camera id="0" sensor_id="0" label="a">'
        "<transform>1 0 0 1.5 0 1 0 2 0 0 1 3 0 0 0 1</transform></camera></cameras></chunk></document>"
    ),
    "calib.txt": "P2: 1 0 0 1.5 0 1 0 2 0 0 1 3\nTr: 1 0 0 0 0 1 0 0 0 0 1 0\n",
    "poses.txt": "1 0 0 1.5 0 1 0 2 0 0 1 3\n1 0 0 0 0 1 0 0 0 0 1 0\n",
    "dataset.yaml": "classes: {a: [1], b: [2, 3]}\nignore: [4]\nseeds: [0]\nsettings: {steps: 5}\nscenes:\n  - {name: x, split: train, cloud: cloud.txt}\n",
}
INVALID_TOKENS = [
    "",
    "nan",
    "inf",
    "-1",
    "0",
    "1e999",
    "9" * 30,
    "x",
    "\0",
    "é",
    "\n",
    ";",
    ",",
    '"',
    "[",
    "{",
    "<",
    ":",
    "²",
    "null",
    "[]",
]


def corrupt(text, rng):
    tokens = re.findall(r"[\w.]+|.|\n", text)
    for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
        tokens[index] = rng.choice(
            [INVALID_TOKENS[rng.integers(len(INVALID_TOKENS))], tokens[index] * 2, tokens[rng.integers(len(tokens))]],
            p=(0.7, 0.1, 0.2),
        )
    text = "".join(tokens)
    return text[: rng.integers(len(text))] if rng.random() < 0.1 else text


def read_and_validate(name, directory):
    if name == "cloud.txt":
        numbers = read_points(directory / name).xyz
    elif name == "calib.txt":
        numbers = [*read_matrices(directory / name, {"P2": 12, "Tr": 12}).values()]
    elif name == "poses.txt":
        numbers = read_rows(directory / name, 12)
    elif name == "dataset.yaml":
        recipe = load_recipe(str(directory / name))
        numbers = [len(recipe.dataset.scenes()), len(recipe.dataset.classes), *recipe.seeds]
    else:
        source = {"model": "model", "opk": "opk/poses.txt"}.get(name.partition("/")[0], name)
        numbers = []
        for view in read_cameras(CameraSource(directory / source, None, None, None), directory / "cloud.txt"):
            intrinsics = view.camera
            assert (
                view.rotation @ view.rotation.T == pytest.approx(np.eye(3))
                and min(intrinsics.width, intrinsics.fx, intrinsics.fy) > 0
            )
            numbers += [
                *view.centre,
                intrinsics.fx,
                intrinsics.fy,
                intrinsics.cx,
                intrinsics.cy,
                *intrinsics.radial,
                *intrinsics.tangential,
            ]
    assert np.isfinite(numbers).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FILES)
def test_corrupted_file_is_valid_or_rejected_with_its_path(name, tmp_path):
    for file_name, text in FILES.items():
        (tmp_path / file_name).parent.mkdir(exist_ok=True)
        (tmp_path / file_name).write_text(text)
    read_and_validate(name, tmp_path)
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(400):
        (tmp_path / name).write_text(text := corrupt(FILES[name], rng))
        try:
            read_and_validate(name, tmp_path)
        except InputError as error:
            rejected_count += 1
            assert str(tmp_path) in str(error), text
        except Exception as error:
            raise AssertionError(text) from error
    assert rejected_count > 50
