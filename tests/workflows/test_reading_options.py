"""Withheld points and the reading options, through the commands."""

import laspy
import numpy as np
import pytest
import yaml

import pixpoint
from pixpoint.datasets.demo.dataset import ORIGIN, write_colmap
from tests.datasets.synthetic_datasets import compute_opk_row, format_calibration_xml, write_file
from tests.support import SyntheticSite, run_command, write_las


@pytest.fixture(scope="module")
def site():
    return SyntheticSite(3, views=2, length=8, spacing=0.3)


def write_with_withheld_points(path, xyz, labels):
    """Every other point is withheld, lies above the street and has a false class."""
    interleaved = np.stack([xyz + (0, 0, 0.7), xyz], axis=1).reshape(-1, 3)
    cloud = laspy.read(write_las(path, interleaved, classification=np.column_stack([labels * 0, labels]).ravel()))
    cloud.withheld = np.arange(len(interleaved)) % 2 == 0
    cloud.write(path)
    return path


def test_withheld_points_occlude_nothing_keep_their_rows_and_are_not_scored(site, tmp_path):
    write_colmap(tmp_path, site.views, ORIGIN)
    for view in site.views:
        write_file(tmp_path / "masks" / view.name, site.render_image_and_mask(view)[1])
    cloud_path = write_with_withheld_points(tmp_path / "foggy.las", site.xyz + ORIGIN, site.labels)
    kept_xyz = laspy.read(cloud_path).xyz[1::2]
    assert (
        pixpoint.map_points(cloud_path, tmp_path).point == 2 * pixpoint.map_points(kept_xyz, tmp_path).point + 1
    ).all()
    labelled = pixpoint.transfer(cloud_path, tmp_path, tmp_path / "masks", tmp_path / "out.las", fill=True)
    assert (labelled.label[1::2] == pixpoint.transfer(kept_xyz, tmp_path, tmp_path / "masks", fill=True).label).all()
    assert set(laspy.read(tmp_path / "out.las").label[::2]) == {255}
    scores = pixpoint.score(cloud_path, tmp_path / "out.las", out=tmp_path / "scores.csv", ignore=[]).results
    accuracy = scores.query("scope == 'all' and metric == 'oa'").value.item()
    assert accuracy == pytest.approx(100 * np.mean(labelled.label[1::2] == site.labels))


def test_predictions_for_a_benchmark_follow_the_files_of_its_tiles(site, tmp_path):
    west, labels = site.xyz[:, 0] < np.median(site.xyz[:, 0]), np.where(site.xyz[:, 2] > 0.5, 6, 2).astype(np.uint8)
    write_las(tmp_path / "train.las", site.xyz + (500, 0, 0), classification=labels)
    for directory in ("tiles", "predicted"):
        (tmp_path / directory).mkdir()
        for name, rows in (("west", west), ("east", ~west)):
            write_with_withheld_points(tmp_path / directory / f"{name}.las", site.xyz[rows], labels[rows])
    scenes = [{"cloud": "train.las", "split": "train"}, {"cloud": "tiles", "split": "val", "units": "m,ft"}]
    (tmp_path / "dataset.yaml").write_text(yaml.safe_dump({"classes": {"low": [2], "high": [6]}, "scenes": scenes}))
    options = {"benchmark": tmp_path / "dataset.yaml", "prediction_field": "classification", "out": tmp_path / "run"}
    scores = pixpoint.score(tmp_path / "predicted", **options).results
    assert scores.query("scope == 'all' and metric == 'miou'").value.item() == 100


def test_the_options_reach_their_readers(site, tmp_path):
    np.savetxt(tmp_path / "cloud.txt", site.xyz[:, ::-1] * (1000, 1, 1), header="a b c", comments="")
    (tmp_path / "lens.xml").write_text(format_calibration_xml(site.camera))
    poses = [
        np.array(compute_opk_row(view.rotation, view.centre)[:6]) * (1, 1, 1000, *[1 / 0.9] * 3) for view in site.views
    ]
    rows = [f"{' '.join(map(str, pose))} {view.name}" for pose, view in zip(poses, site.views, strict=True)]
    (tmp_path / "poses.txt").write_text("\n".join(rows))
    for view in site.views:
        ids = site.render_image_and_mask(view)[1]
        write_file(tmp_path / "masks" / view.name, np.dstack([ids * 0, ids * 0 + 9, ids]))
    (tmp_path / "colours.txt").write_text("".join(f"{raw_id}: 0,9,{raw_id}\n" for raw_id in range(256)))
    files = {"cloud": "cloud.txt", "cameras": "poses.txt", "masks": "masks", "label-map": "colours.txt", "out": "a.las"}
    options = {"columns": "z,y,x", "units": "m,mm", "pose-columns": "x,y,z,omega,phi,kappa,name", "angle-unit": "gon"}
    arguments = {key: tmp_path / name for key, name in files.items()} | options
    run_command(
        "transfer", *(argument for key, value in arguments.items() for argument in (f"--{key}", value))
    ).assert_success()
    label = laspy.read(tmp_path / "a.las").label
    assert np.mean(label != 255) > 0.1 and (label == site.labels)[label != 255].mean() > 0.8
