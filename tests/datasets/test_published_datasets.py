"""check, run and submit on the generated copies."""

import io
import shutil
import zipfile

import laspy
import numpy as np
import pytest
from PIL import Image

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.datasets.kitti import kitti360
from pixpoint.diagnostics.data_checks import check_data
from pixpoint.formats.clouds import read_points
from pixpoint.geometry.views.projection import project
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.datasets.synthetic_datasets import WRITERS
from tests.formats.clouds.ply_files import write_ply
from tests.support import TINY, SyntheticSite, get_metric, make_set_options, read_results, run_command

FAST_RUN_OPTIONS = [*TINY, "--seeds", "0", "--methods", "deeplabv3plus,res16unet,mean"]


@pytest.mark.parametrize("name", WRITERS)
def test_projected_labels_match_masks(name, get_dataset_copy):
    findings = check_data(load_recipe(name, get_dataset_copy(name)), 12)
    assert not findings.problems
    agreements = [scene.mask_agreement for scene in findings.scenes if scene.mask_agreement is not None]
    assert len(agreements) >= 3 and min(agreements) > 0.85


@pytest.mark.parametrize("name", WRITERS)
def test_projection_matches_the_cameras_that_rendered_the_images(name, get_dataset_copy):
    """Unlike mask agreement, this detects an error of half a calibrated pixel."""
    site_options = {"kitti360": {"size": (176, 47), "views": 3}, "wildscenes": {"views": 3}}.get(name, {})
    sites = [SyntheticSite(seed, **site_options) for seed in range(4)]
    scenes = [scene for scene in load_recipe(name, get_dataset_copy(name)).dataset.scenes() if scene.read_cloud]
    assert sum(len(scene.views) for scene in scenes) >= 12
    for scene in scenes:
        xyz = scene.read_cloud().xyz
        (site,) = (site for site in sites if len(site.xyz) == len(xyz))
        for view in scene.views:
            uv, is_inside = project(view, xyz)
            scale = view.camera.width / site.camera.width
            offsets = (
                np.nan_to_num(uv - scale * project(true_view, site.xyz)[0], nan=np.inf) for true_view in site.views
            )
            assert min(np.median(np.abs(offset[is_inside]).max(axis=1)) for offset in offsets) < 0.2


@pytest.mark.parametrize("name", WRITERS)
def test_wrong_directory_is_explained(name, tmp_path):
    run_command("run", name, "--data", tmp_path, "--out", tmp_path / "out").assert_input_error(tmp_path, "--data")
    run_command("check", name).assert_input_error("--data")


def test_kitti360_from_check_to_submission(get_dataset_copy, tmp_path):
    root, run_directory = get_dataset_copy("kitti360"), tmp_path / "run"
    run_command("check", "kitti360", "--data", root, "--out", tmp_path / "check").assert_success()
    assert (
        "not scored"
        in run_command("run", "kitti360", "--data", root, "--out", run_directory, *FAST_RUN_OPTIONS)
        .assert_success()
        .text
    )
    frame = read_results(run_directory)
    assert set(frame.split) == {"val"}
    assert {"miou", "miou_15", "miou_unweighted", "miou_15_unweighted"} <= set(frame[frame.scope == "pixels"].metric)
    assert "sky" in set(frame[frame.scope == "pixels"]["class"]) - set(frame[frame.scope == "all"]["class"])
    assert get_metric(frame, "res16unet", "all", "miou") != get_metric(frame, "res16unet", "all", "miou_unweighted")

    outcome = run_command("submit", run_directory, "--method", "mean", "--out", tmp_path / "3d.zip").assert_success()
    assert "41 of 42 test clouds are missing" in outcome.text
    with zipfile.ZipFile(tmp_path / "3d.zip") as archive:
        assert archive.namelist() == ["0008_0000000002_0000000013.npy"]
        ids = np.load(io.BytesIO(archive.read(archive.namelist()[0])))
    cloud = read_points(next(root.glob("data_3d_semantics/test/*/static/*.ply")))
    assert ids.dtype == np.uint8 and ids.shape == (len(cloud.xyz),)
    assert set(ids) <= {7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 24, 26, 27, 32, 33}

    outcome = run_command(
        "submit", run_directory, "--method", "deeplabv3plus", "--pixels", "--out", tmp_path / "2d.zip"
    ).assert_success()
    assert "908 of 910 test images are missing" in outcome.text
    with zipfile.ZipFile(tmp_path / "2d.zip") as archive:
        assert archive.namelist() == ["0008_0000000002.png", "0008_0000000003.png"]
        image = Image.open(io.BytesIO(archive.read(archive.namelist()[0])))
    assert (image.mode, image.size) == ("L", (1408, 376))
    assert set(np.unique(image)) <= {ids[0] for ids in kitti360.PIXEL_CLASSES.raw_ids}
    run_command(
        "submit", run_directory, "--method", "res16unet", "--pixels", "--out", tmp_path / "no.zip"
    ).assert_input_error("2D method")


def test_kitti360_older_and_rearranged_layouts(get_dataset_copy, tmp_path):
    root = shutil.copytree(get_dataset_copy("kitti360"), tmp_path / "old")
    for window in list(root.glob("data_3d_semantics/*/*/static/*.ply")):
        cloud = read_points(window)
        vertices = dict(zip("xyz", cloud.xyz.astype(np.float32).T, strict=True)) | cloud.fields
        vertices.pop("confidence", None)
        target = root / "data_3d_semantics" / window.parents[1].name / "static" / "000002_000013.ply"
        target.parent.mkdir(parents=True)
        write_ply(target, vertices)
        window.unlink()
    for drive in list(root.glob("data_poses/*")):
        drive.rename(root / drive.name)
    for directory in list(root.glob("data_2d_semantics/train/*/image_00/confidence")):
        shutil.rmtree(directory)
    outcome = run_command(
        "run", "kitti360", "--data", root, "--out", tmp_path / "run", *FAST_RUN_OPTIONS
    ).assert_success()
    assert "unweighted and not official" in outcome.text


def test_kitti360_names_a_missing_window(get_dataset_copy, tmp_path):
    root = shutil.copytree(get_dataset_copy("kitti360"), tmp_path / "copy")
    window = next(root.glob("data_3d_semantics/train/*/static/*.ply"))
    window.unlink()
    run_command("check", "kitti360", "--data", root, "--out", tmp_path / "check").assert_input_error(window)
    run_command("run", "kitti360", "--data", root, "--out", tmp_path / "run", *FAST_RUN_OPTIONS).assert_input_error(
        window
    )


@pytest.mark.parametrize(("image_reach", "expected_view_counts"), [(0.01, [1, 0]), (20, [2, 2])])
def test_wildscenes_counts_clouds_without_an_image(image_reach, expected_view_counts, get_dataset_copy, tmp_path):
    root = get_dataset_copy("wildscenes")
    recipe = load_recipe("wildscenes", root, assignments=[f"image_reach={image_reach}"])
    clouds = [scene for scene in recipe.dataset.scenes() if scene.split == "test" and scene.read_cloud]
    assert [len(scene.views) for scene in clouds] == expected_view_counts
    run_command(
        "run",
        "wildscenes",
        "--data",
        root,
        "--out",
        tmp_path,
        *FAST_RUN_OPTIONS,
        *make_set_options(image_reach=image_reach),
    ).assert_success()

    labels = np.concatenate([np.fromfile(path, "<i4") for path in root.glob("**/V-02/Labels/*")])
    for row in Run.read(tmp_path).rows:
        stored = read_arrays(tmp_path / row.scores["test"] / "confusion.h5")
        assert stored["all"].shape[1:] == (13, 14) and stored["all"].sum() == (~np.isin(labels, (10, 14, 255))).sum()
        assert row.method != "deeplabv3plus" or stored["pixels"].shape == (2, 15, 16)  # each image once
    run_command("submit", tmp_path, "--method", "mean", "--out", tmp_path / "s.zip").assert_input_error(
        "no evaluation server"
    )


def test_wildscenes_error_names_the_split_source(get_dataset_copy):
    nested_directory = get_dataset_copy("wildscenes") / "61541v003"
    run_command("check", "wildscenes", "--data", nested_directory).assert_input_error(
        "github.com/csiro-robotics/WildScenes", "split_folder"
    )
    assert load_recipe(
        "wildscenes", nested_directory, assignments=[f"split_folder={nested_directory.parent / 'splits'}"]
    ).dataset.scenes()


def test_gridnet_from_run_to_submission(get_dataset_copy, tmp_path):
    root, run_directory = get_dataset_copy("gridnet-hd"), tmp_path / "run"
    run_command("run", "gridnet-hd", "--data", root, "--out", run_directory, *FAST_RUN_OPTIONS).assert_success()
    assert {"pylon", "conductor cable", "impervious soil"} <= set(read_results(run_directory)["class"])
    run_command("submit", run_directory, "--method", "mean", "--out", tmp_path / "upload").assert_success()
    assert [path.name for path in (tmp_path / "upload").iterdir()] == ["t1z4.npz"]
    labels, cloud = np.load(tmp_path / "upload/t1z4.npz")["data"], root / "t1z4/lidar/t1z4.las"
    assert labels.dtype == np.uint8 and labels.shape == (len(laspy.read(cloud)),) and labels.max() <= 10

    # The same zone through `predict` gives the same classes in the same order, as raw ids.
    images = root / "t1z4/images"
    poses = root / "t1z4/pose/cameras_pose.txt"
    run_command(
        "predict",
        run_directory,
        "--method",
        "mean",
        "--cloud",
        cloud,
        "--cameras",
        poses,
        "--images",
        images,
        "--out",
        tmp_path / "p.laz",
    ).assert_success()
    assert (laspy.read(tmp_path / "p.laz").label == np.array([0, 5, 6, 8, 14, 15, 16, 17, 19, 20, 21])[labels]).all()


def test_heritage_runs_and_reports_colour_leakage(get_dataset_copy, tmp_path):
    root = get_dataset_copy("heritage")
    outcome = run_command("check", "heritage", "--data", root, "--out", tmp_path / "check").assert_success()
    assert "colour (rgb) gives the label away, for stair" in outcome.text
    run_command("run", "heritage", "--data", root, "--out", tmp_path / "run", *FAST_RUN_OPTIONS).assert_success()
    assert "door, window" in set(read_results(tmp_path / "run")["class"])


def test_wildscenes_trains_on_one_forest_and_is_scored_on_the_other(get_dataset_copy, tmp_path):
    data_options, size_options = ("--data", get_dataset_copy("wildscenes")), [*TINY, *make_set_options(radius=2)]
    sequence_options = make_set_options(train_sequences="V", eval_sequences="v-02", splits="test")
    run_command(
        "run",
        "wildscenes",
        *data_options,
        "--out",
        tmp_path,
        "--methods",
        "res16unet",
        "--seeds",
        "0",
        *size_options,
        *sequence_options,
    ).assert_success()
    assert {scene["place"] for scenes in Run.read(tmp_path).scenes.values() for scene in scenes} == {"V"}
    text = (
        run_command("stress", tmp_path, "--on", "wildscenes", *data_options, *make_set_options(eval_sequences="K"))
        .assert_success()
        .text
    )
    assert "mIoU on other sites" in text and "wildscenes eval_sequences=K" in text


def test_run_stored_before_the_principal_point_offset_keeps_its_cameras(get_dataset_copy, tmp_path):
    arguments = (
        "run",
        "wildscenes",
        "--data",
        get_dataset_copy("wildscenes"),
        "--out",
        tmp_path,
        "--methods",
        "res16unet",
    )
    arguments += "--seeds", "0", *TINY, *make_set_options(radius=2, train_sequences="V", splits="val")
    run_command(*arguments, *make_set_options(principal_point_offset=0)).assert_success()
    run = Run.read(tmp_path)
    del run.dataset_settings["principal_point_offset"]
    run.write(tmp_path)
    run_command("stress", tmp_path, "--faults", "missing").assert_success()
    run_command(*arguments).assert_input_error("principal_point_offset was 0.0 and is now 0.5")


def test_kitti360_test_windows_take_the_test_images_and_not_those_for_slam(get_dataset_copy, tmp_path):
    root = shutil.copytree(get_dataset_copy("kitti360"), tmp_path / "copy")
    shutil.rmtree(root / "data_2d_raw" / kitti360.format_drive_name(8), ignore_errors=True)
    shutil.copytree(
        root / "data_2d_test" / kitti360.format_drive_name(8),
        root / "data_2d_test_slam" / kitti360.format_drive_name(18),
    )
    window, images = (scene for scene in load_recipe("kitti360", root).dataset.scenes() if scene.split == "test")
    expected = sorted(root.glob("data_2d_test/**/*.png"))
    assert window.read_cloud and len(expected) == 2
    assert [view.image for view in images.views] == expected
    assert [view.image for view in window.views] == expected[1:]  # the first has no pose
