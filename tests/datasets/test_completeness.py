"""Incomplete downloads of public datasets."""

import shutil

import pytest

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.datasets.completeness import Download
from pixpoint.errors import InputError
from pixpoint.runners.benchmark import make_plan
from tests.support import run_command

MISSING_DATA_MESSAGES = {
    "kitti360": ["237 of 239 train clouds", "41 of 42 test clouds", "1 of 11 images of drive 0003"],
    "gridnet-hd": ["19 of 21 train clouds", "8 of 9 test clouds", "849 of 853 val images"],
    "heritage": ["the scenes 4_CG, 5_CB", "469 of 473 images of 3_SS"],
}
IMAGE_DIRECTORIES = {
    "kitti360": ["data_2d_raw", "data_2d_test", "data_poses"],
    "wildscenes": ["**/WildScenes2d"],
    "gridnet-hd": ["*/images", "*/masks", "*/pose"],
    "heritage": ["*/1_Images"],
}


def describe_download(name, root):
    return " ".join(Download.load(load_recipe(name, root).dataset).describe_missing_data())


@pytest.mark.parametrize("name", MISSING_DATA_MESSAGES)
def test_missing_files_are_counted_against_the_official_download(name, get_dataset_copy):
    description = describe_download(name, get_dataset_copy(name))
    for expected_message in MISSING_DATA_MESSAGES[name]:
        assert expected_message in description


def test_semantickitti_is_complete_with_every_scan_of_every_labelled_sequence(tmp_path, real_data):
    source = real_data / "semantickitti/dataset/sequences/08"
    for number in range(11):
        directory = tmp_path / f"sequences/{number:02d}"
        for name in ("calib.txt", "velodyne/000000.bin", "image_2/000000.png"):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).symlink_to(source / name)
        (directory / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n")
    assert describe_download("semantickitti", tmp_path) == ""
    shutil.copytree(tmp_path / "sequences/00", tmp_path / "sequences/21")
    shutil.rmtree(tmp_path / "sequences/02")
    shutil.rmtree(tmp_path / "sequences/05/image_2")
    (tmp_path / "sequences/08/poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n" * 3)
    description = describe_download("semantickitti", tmp_path)
    for expected_message in ("the sequences 02, 11, 12,", "2 of 13 scans", "image_2 of the sequences 05"):
        assert expected_message in description


def test_check_finds_no_problems_only_in_a_complete_download(get_dataset_copy, tmp_path):
    root = shutil.copytree(get_dataset_copy("wildscenes"), tmp_path / "copy")
    arguments = "check", "wildscenes", "--data", root, "--out", tmp_path / "check", "--scenes", 1
    assert describe_download("wildscenes", root) == ""
    (cloud_path := next(root.glob("**/Clouds/*.bin"))).write_bytes(b"")
    run_command(*arguments).assert_input_error("missing or empty", cloud_path)
    shutil.copy(get_dataset_copy("wildscenes") / cloud_path.relative_to(root), cloud_path)
    (image_path := next(root.glob("**/image/*.png"))).unlink()
    run_command(*arguments).assert_input_error(image_path)
    shutil.rmtree(next(root.glob("**/WildScenes2d")))
    text = run_command(*arguments).assert_success().text
    assert "incomplete" in text and "No problems" not in text


@pytest.mark.parametrize("name", IMAGE_DIRECTORIES)
def test_only_methods_that_read_images_need_them(name, get_dataset_copy, tmp_path):
    root = shutil.copytree(get_dataset_copy(name), tmp_path / "copy")
    for directory in [path for pattern in IMAGE_DIRECTORIES[name] for path in root.glob(pattern)]:
        shutil.rmtree(directory)
    scenes = make_plan(load_recipe(name, root, "geometry-mlp")).workspace.scenes.values()
    assert scenes and all(scene.read_cloud and not scene.views for scene in scenes)
    with pytest.raises(InputError, match="mean reads the images"):
        make_plan(load_recipe(name, root, "geometry-mlp,mean"))
