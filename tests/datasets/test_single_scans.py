"""The single-scan benchmarks, SemanticKITTI and nuScenes, on their real excerpts."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from pixpoint.datasets import nuscenes
from pixpoint.datasets.kitti.semantickitti import CLASSES
from pixpoint.geometry.views.projection import project
from pixpoint.geometry.views.visibility import Surface
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_metrics
from tests.support import TINY, get_metric, make_set_options, read_results, run_command

FAST_RUN_OPTIONS = [*TINY, "--seeds", "0", *make_set_options(voxel=0.4)]


def add_version(real_data, root, version, names):
    """Write the tables of `version`: the real key frame once per scene in `names`, labelled by height."""
    source = real_data / "nuscenes/v1.0-mini"
    tables = {path.stem: json.loads(path.read_text()) for path in source.glob("*.json")}
    (scene,), (sample,), recordings = tables["scene"], tables["sample"], tables["sample_data"]
    tables |= {"scene": [], "sample": [], "sample_data": [], "lidarseg": []}
    scan = np.fromfile(next((real_data / "nuscenes/samples/LIDAR_TOP").iterdir()), "<f4").reshape(-1, 5)
    for number, name in enumerate(names):
        tables["scene"].append(scene | {"token": name, "name": name, "log_token": name})
        tables["sample"].append(sample | {"token": name, "scene_token": name})
        for row in recordings:
            token = f"{row['token']}{name[-4:]}"
            tables["sample_data"].append(row | {"token": token, "sample_token": name})
            if row["is_key_frame"] and "LIDAR" in row["filename"] and version != "v1.0-test":
                file = f"lidarseg/{version}/{token}_lidarseg.bin"
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                np.array([24, 17, 30, 31], np.uint8)[np.digitize(scan[:, 2], [-1.5, number / 9, 9])].tofile(root / file)
                tables["lidarseg"].append({"token": token, "sample_data_token": token, "filename": file})
    (root / version).mkdir()
    for name, rows in tables.items():
        (root / version / f"{name}.json").write_text(json.dumps(rows))


@pytest.fixture
def root(real_data, tmp_path):
    (directory := tmp_path / "nuscenes").mkdir()
    (directory / "samples").symlink_to(real_data / "nuscenes/samples")
    add_version(real_data, directory, "v1.0-trainval", ["scene-0001", "scene-0916"])
    return directory


def test_nuscenes_projects_as_the_devkit_does(root):
    scene = nuscenes.NuScenes(root, nuscenes.NuScenesSettings()).scenes()[1]
    cloud, views = scene.read_cloud(), {view.name.split("__")[1]: view for view in scene.views}
    assert scene.split == "val" and len(views) == 6 and cloud.intensity[3243] == 40
    assert cloud.xyz[3243] == pytest.approx([665.1034, 1804.2583, 0.1891], abs=1e-3)
    assert project(views["CAM_FRONT_LEFT"], cloud.xyz)[0][3243] - 0.5 == pytest.approx([741.95, 832.35], abs=0.01)
    surface = Surface(cloud.xyz)
    expected_point_counts = dict(  # noqa: C408
        FRONT_LEFT=3231, FRONT=3272, FRONT_RIGHT=3154, BACK_RIGHT=3721, BACK=5039, BACK_LEFT=3618
    )
    for name, count in expected_point_counts.items():  # the car's own roof must not occlude the street
        assert 0.75 * count < len(surface.find_visible_points(views[f"CAM_{name}"]).point) < 1.02 * count


def test_nuscenes_ignores_the_versions_that_only_the_lidarseg_archive_creates(real_data, root):
    add_version(real_data, root, "v1.0-mini", ["scene-0061", "scene-0103"])
    (root / "v1.0-test").mkdir()
    (root / "v1.0-test/lidarseg.json").write_text("[]")
    dataset = nuscenes.NuScenes(root, nuscenes.NuScenesSettings())
    assert [scene.place for scene in dataset.scenes()] == ["scene-0001", "scene-0916"]
    for path in root.glob("v1.0-trainval/s*.json"):
        path.unlink()
    assert [scene.place for scene in dataset.scenes()] == ["scene-0061", "scene-0103"]


def test_nuscenes_without_images_runs_the_methods_that_read_none(real_data, root, tmp_path):
    (root / "samples").unlink()
    (root / "samples").mkdir()
    (root / "samples/LIDAR_TOP").symlink_to(real_data / "nuscenes/samples/LIDAR_TOP")
    arguments = "run", "nuscenes", "--data", root, "--out", tmp_path / "run", *FAST_RUN_OPTIONS
    run_command(*arguments, "--methods", "early-fusion").assert_input_error("early-fusion", root / "samples/CAM_BACK")
    run_command(*arguments, "--methods", "res16unet-rgb").assert_input_error("res16unet-rgb reads each point's rgb")
    assert "; 6 image files" in run_command(*arguments, "--methods", "res16unet").assert_success().text
    assert get_metric(read_results(tmp_path / "run"), "res16unet", "all", "miou") > 0


def test_nuscenes_has_the_official_splits_classes_and_mean(real_data):
    for version, name in (("v1.0-trainval", "val"), ("v1.0-mini", "mini_val")):
        assert nuscenes.get_val_scene_names(version) == set(
            (real_data / f"nuscenes/splits/{name}.txt").read_text().split()
        )
    lookup = [0, 0, 7, 7, 7, 0, 7, 0, 0, 1, 0, 0, 8, 0, 2, 3, 3, 4, 5, 0, 0, 6, 9, 10, 11, 12, 13, 14, 15, 0, 16, 0]
    assert (nuscenes.CLASSES.to_index(np.arange(32), "") + np.uint8(1)).tolist() == lookup
    truth = nuscenes.CLASSES.to_index(np.array([17, 17, 17, 24, 24, 31, 0, 2]), "")
    matrix = compute_confusion(truth, np.array([4, 4, 10, 11, 11, 4, 16, 11], np.uint8) - 1, 16)[0]
    assert next(compute_metrics(matrix, nuscenes.CLASSES.names, nuscenes.NuScenes.official))[2] == pytest.approx(
        100 / 3
    )


def test_nuscenes_from_run_to_submission(real_data, root, tmp_path):
    run_command("run", "nuscenes", "--data", real_data / "nuscenes", "--out", tmp_path / "no").assert_input_error(
        "nuScenes-lidarseg"
    )
    add_version(real_data, root, "v1.0-test", ["scene-0077"])
    run_command(
        "run", "nuscenes", "--data", root, "--out", tmp_path / "run", "--methods", "res16unet", *FAST_RUN_OPTIONS
    ).assert_success()
    assert 45 < get_metric(read_results(tmp_path / "run"), "res16unet", "seen", "coverage") < 59
    outcome = run_command(
        "submit", tmp_path / "run", "--method", "res16unet", "--out", tmp_path / "s.zip"
    ).assert_success()
    assert "6,007 of 6,008 test clouds are missing" in outcome.text
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".bin"))
        labels = np.frombuffer(archive.read(name), np.uint8)
        meta = json.loads(archive.read("test/submission.json"))["meta"]
    recordings = json.loads((root / "v1.0-test/sample_data.json").read_text())
    scan = next(row for row in recordings if row["is_key_frame"] and "LIDAR" in row["filename"])
    assert name == f"lidarseg/test/{scan['token']}_lidarseg.bin" and len(labels) == 34_688
    assert labels.min() >= 1 and labels.max() <= 16
    assert [key for key, used in meta.items() if used] == ["use_lidar"] and len(meta) == 5


def test_semantickitti_scans_from_run_to_submission(real_data, tmp_path):
    for drive, source, excluded_patterns in (("07", "07", ()), ("08", "08", ()), ("11", "10", ("labels", "image_*"))):
        ignore_files = shutil.ignore_patterns("*[369].*", "image_3", *excluded_patterns)
        shutil.copytree(
            real_data / "semantickitti/dataset/sequences" / source, tmp_path / "sequences" / drive, ignore=ignore_files
        )
    run_directory = tmp_path / "run"
    run_command(
        "run",
        "semantickitti",
        "--data",
        tmp_path,
        "--out",
        run_directory,
        "--methods",
        "res16unet,mean",
        *FAST_RUN_OPTIONS,
    ).assert_success()
    frame = read_results(run_directory).query("method == 'res16unet' and scope == 'all'")
    ious = frame.query("metric == 'iou'").value
    assert len(ious) < 19 and get_metric(frame, "res16unet", "all", "miou") == pytest.approx(ious.sum() / 19, abs=1e-3)

    run_command("submit", run_directory, "--method", "mean", "--out", tmp_path / "s.zip").assert_input_error(
        "no image", "11/000000"
    )
    outcome = run_command(
        "submit", run_directory, "--method", "res16unet", "--out", tmp_path / "s.zip"
    ).assert_success()
    assert "20,350 of 20,351 test clouds are missing" in outcome.text
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        *directories, name = archive.namelist()
        ids = np.frombuffer(archive.read(name), "<u4")
    assert directories == ["sequences/", "sequences/11/", "sequences/11/predictions/"]
    assert name == "sequences/11/predictions/000000.label" and set(ids) <= {raw_ids[0] for raw_ids in CLASSES.raw_ids}
    assert len(ids) == (tmp_path / "sequences/11/velodyne/000000.bin").stat().st_size // 16
