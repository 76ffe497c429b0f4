import shutil
from dataclasses import replace

import laspy
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.formats.images import read_image, read_invalid_pixels
from pixpoint.preparation.corruptions import apply_corruption
from pixpoint.reports.sections.robustness import COLUMNS, average_seeds
from pixpoint.runners.stress import StressTest
from pixpoint.runners.training.loop import Trainer
from pixpoint.scene import Camera, Scene, View, Window
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from pixpoint.store.stress import FAULTS
from tests.support import TINY, copy_survey, get_metric, read_results, run_command


@pytest.fixture
def run_directory(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "steps", lambda self: pytest.fail("something was trained"))
    return shutil.copytree(finished_run, tmp_path / "out")


def test_every_method_is_scored_once_per_fault(run_directory, finished_run, monkeypatch):
    faults = ",".join(["rotation=0.0000001", *(f"{name}={fault.levels[-1]}" for name, fault in FAULTS.items())])
    assert "Share of mIoU kept" in run_command("stress", run_directory, "--faults", faults).assert_success().text
    frame, clean = pd.read_csv(run_directory / "stress.csv").set_index("method"), read_results(run_directory)
    assert len(frame) == 9 * clean.method.nunique() and clean.equals(read_results(finished_run))
    negligible = frame[frame.level < 1e-3]
    assert negligible.miou.to_dict() == pytest.approx(
        {m: get_metric(clean, m, "all", "miou") for m in negligible.index}, abs=0.02
    )
    imageless = frame[frame.fault == "missing"].miou
    assert (
        imageless["gated-fusion"] == pytest.approx(imageless["res16unet"], abs=0.3)
        and imageless["vote"] == imageless["deeplabv3plus"]
    )
    assert (frame.loc["late-fusion"].miou != frame.loc["late-fusion"].clean_miou).sum() >= 5
    assert (
        "Robustness" in (run_directory / "report.html").read_text() and (run_directory / "figures/stress.png").exists()
    )
    monkeypatch.setattr(StressTest, "_score_rows", lambda *_: pytest.fail("something was redone"))
    run_command("stress", run_directory, "--faults", "blur=1").assert_success()


def test_another_site_is_scored_unless_it_was_trained_on(run_directory, survey, tmp_path):
    same = copy_survey(survey, tmp_path / "winter")
    run_command("stress", run_directory, "--on", same, "--methods", "mean,res16unet").assert_success()
    frame = pd.read_csv(run_directory / "stress.csv")
    assert set(frame.level) == {"winter"} and frame.miou.tolist() == pytest.approx(frame.clean_miou.tolist())
    leaking = copy_survey(
        survey, tmp_path / "leak", lambda document: document["scenes"][0].update(split="val", name="new")
    )
    run_command("stress", run_directory, "--on", leaking).assert_input_error("trained on its scene 'new'")
    for assignment in ("voxel=1", "steps=5"):
        run_command("stress", run_directory, "--on", same, "--set", assignment).assert_input_error("those of the run")
    run_command("stress", run_directory, "--data", leaking).assert_input_error("not the data")
    run_command(
        "stress",
        run_directory,
        "--on",
        copy_survey(survey, tmp_path / "c", lambda document: document["classes"].reverse()),
    ).assert_input_error("classes")
    for arguments, message in [
        ("--faults blurr", "'blur'"),
        ("--faults missing=2", "at most 1"),
        ("--seeds 7", "seed"),
    ]:
        run_command("stress", run_directory, *arguments.split()).assert_input_error(message)


@pytest.mark.slow
def test_class_mapping_scores_another_dataset_like_a_brute_force_count(run_directory, survey, tmp_path):
    names = list(Run.read(run_directory).classes)

    def rename_classes(description):
        description["classes"] = {f"Other {name}": [index] for index, name in reversed(list(enumerate(names)))}

    other = copy_survey(survey, tmp_path / "other", rename_classes)
    groups = {"first": names[:2], "second": names[2:3], "third": names[3:6]}  # the remaining classes are unmapped
    entries = {name: {"model": group, "data": [f"other {n}" for n in group]} for name, group in groups.items()}
    (mapping := tmp_path / "mapping.yaml").write_text(yaml.safe_dump(entries))
    arguments = "stress", run_directory, "--on", other, "--methods", "res16unet"
    run_command(*arguments).assert_input_error("--class-map", f"Other {names[0]}")
    assert "95% interval" in run_command(*arguments, "--class-map", mapping).assert_success().text

    row = Run.read(run_directory).find("res16unet", None)
    matrix = read_arrays(run_directory / row.scores["val"] / "confusion.h5")["all"].sum(axis=0)
    indices = [[names.index(name) for name in group] for group in groups.values()]
    ious = []
    for group in (group for group in indices if matrix[group].sum() >= 100):
        correct, predicted = matrix[np.ix_(group, group)].sum(), matrix[np.ix_(sum(indices, []), group)].sum()
        ious.append(100 * correct / (matrix[group].sum() + predicted - correct))
    result = pd.read_csv(run_directory / "stress.csv").iloc[0]
    assert (result.miou, result.clean_miou) == pytest.approx((np.mean(ious),) * 2, abs=0.01)
    assert result.low < result.miou < result.high

    for entry, message in (({"model": "raod", "data": "x"}, "Did you mean 'road'"), (entries["first"], "twice")):
        mapping.write_text(yaml.safe_dump(entries | {"fourth": entry}))
        run_command(*arguments, "--class-map", mapping).assert_input_error(message)


def test_levels_with_other_seeds_lie_on_one_curve():
    rows = [("m", "", 0, "blur", 1, 48, 50), ("m", "", 0, "blur", 2, 44, 50), ("m", "", 1, "blur", 2, 56, 60)]
    assert average_seeds(pd.DataFrame(rows, columns=COLUMNS[:7]), "blur").to_numpy().tolist() == [[53, 55], [50, 55]]


def test_faults_have_their_stated_size(survey, tmp_path):
    scene = load_recipe(str(survey)).dataset.scenes()[-1]
    repeated_scene = type(scene)(scene.name, "val", scene.views * 100, scene.read_cloud)

    def corrupt_scene(fault, level, source=scene):
        return apply_corruption(source, fault, level, [0], tmp_path)

    rotations = [
        b.rotation @ a.rotation.T
        for a, b in zip(repeated_scene.views, corrupt_scene("rotation", 1, repeated_scene).views, strict=True)
    ]
    assert Rotation.from_matrix(rotations).as_rotvec(degrees=True).std(axis=0) == pytest.approx(1, rel=0.1)
    shifts = [
        b.centre - a.centre
        for a, b in zip(repeated_scene.views, corrupt_scene("position", 0.2, repeated_scene).views, strict=True)
    ]
    assert np.std(shifts) == pytest.approx(0.2, rel=0.1)
    quarter, half = ({view.name for view in corrupt_scene("missing", level).views} for level in (0.75, 0.5))
    assert quarter < half and len(half) == 3 and not corrupt_scene("missing", 1).views
    cloud, image = scene.read_cloud(), read_image(scene.views[0]).astype(float)
    assert len(corrupt_scene("thinning", 0.75).read_cloud()) == pytest.approx(len(cloud) / 4, rel=0.1)
    assert (corrupt_scene("noise", 0.05).read_cloud().xyz - cloud.xyz).std() == pytest.approx(0.05, rel=0.05)
    assert read_image(corrupt_scene("darkness", 2.2).views[0]).mean() == pytest.approx(image.mean() / 2, rel=0.02)
    assert (read_image(corrupt_scene("overexposure", 2.2).views[0]) == np.minimum(2 * image, 255)).all()
    assert (
        np.diff(read_image(corrupt_scene("blur", 2).views[0]).astype(float), axis=1).std()
        < np.diff(image, axis=1).std() / 2
    )


@pytest.fixture
def orthophoto_scene(tmp_path):
    """Four windows of a raster with transparent pixels, and its pixels."""
    pixels = np.random.default_rng(0).integers(1, 255, (40, 60, 4), np.uint8)
    pixels[..., 3] = np.where(pixels[..., 3] < 50, 0, 255)
    Image.fromarray(pixels).save(path := tmp_path / "ortho.png")
    view = View("", Camera(30, 20, 1, 1, 0, 0, projection="orthographic"), np.eye(3), np.zeros(3), path)
    windows = [Window(column, row, 60, 40, "ortho") for row in (0, 20) for column in (0, 30)]
    return Scene("site", "val", tuple(replace(view, name=str(w), window=w) for w in windows), lambda: None), pixels


@pytest.mark.parametrize("fault", ["overexposure", "blur"])
def test_a_negligible_fault_keeps_each_windows_pixels_and_nodata(fault, orthophoto_scene, tmp_path):
    scene, pixels = orthophoto_scene
    for before, after in zip(scene.views, apply_corruption(scene, fault, 1e-6, [0], tmp_path).views, strict=True):
        expected = pixels[before.window.row :, before.window.column :][:20, :30]
        is_invalid = expected[..., 3] == 0
        assert np.array_equal(read_invalid_pixels(after), is_invalid)
        assert np.array_equal(read_image(after)[~is_invalid], expected[~is_invalid, :3])


def test_the_windows_of_an_orthophoto_share_one_camera_fault(orthophoto_scene, tmp_path):
    scene, _ = orthophoto_scene
    centres = [view.centre for view in apply_corruption(scene, "position", 1, [0], tmp_path).views]
    assert np.all(centres[0]) and np.all(centres == centres[0])
    assert {len(apply_corruption(scene, "missing", 0.5, [seed], tmp_path).views) for seed in range(20)} == {0, 4}


def test_a_point_model_that_takes_its_colours_from_the_images_is_predicted_again(survey, tmp_path):
    description = copy_survey(survey, tmp_path / "survey")
    for path in description.parent.glob("*/cloud.las"):
        laspy.convert(laspy.read(path), point_format_id=6).write(path)  # this point format has no RGB
    options = "--methods", "res16unet-rgb", "--set", "features=[rgb]", "--set", "steps=80", "--out", tmp_path / "run"
    run_command("run", description, *options, *TINY).assert_success()
    run_command("stress", tmp_path / "run", "--faults", "darkness=6,missing=1").assert_success()
    frame = pd.read_csv(tmp_path / "run/stress.csv")
    assert len(frame) == 2 and (frame.miou != frame.clean_miou).all()


@pytest.mark.parametrize("trained", ["train", "auto"])
@pytest.mark.parametrize("scored", ["val", "auto"])
def test_only_the_held_out_part_of_a_training_cloud_can_be_scored(trained, scored, survey, tmp_path):
    def copy_with_split(split, name):
        return copy_survey(survey, tmp_path / name, lambda document: document["scenes"][0].update(split=split))

    run_command(
        "run", copy_with_split(trained, "a"), "--out", tmp_path / "out", "--methods", "res16unet", *TINY
    ).assert_success()
    result = run_command("stress", tmp_path / "out", "--on", copy_with_split(scored, "b"))
    result.assert_success() if trained == scored else result.assert_input_error("trained on its scene")
