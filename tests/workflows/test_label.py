import json
import re
from collections import Counter

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest

import pixpoint
from pixpoint.runners.labelling.folds import FOLD_COUNT, GridRegion
from pixpoint.runners.labelling.jobs import SubsetFitJob
from tests.runners.test_machines import cluster  # noqa: F401
from tests.support import copy_survey, edit_las, make_set_options, run_command
from tests.workflows.labelling import QUICK_SETTINGS, LabelledStreet, fixed_sampling  # noqa: F401

pytestmark = pytest.mark.usefixtures("fixed_sampling")
FIT_SUFFIXES = [", fold 1", ", fold 2", ", fold 3", ""]


def test_few_labels_give_a_delivery_with_an_accuracy_estimate(tmp_path):
    street = LabelledStreet(tmp_path, crs="EPSG:25832")
    before = (tmp_path / "in/0.las").read_bytes()
    assert "not estimated" in street.label().assert_success().text
    cloud = laspy.read(street.output_directory / "site.laz")
    first = np.array(cloud.classification)
    assert (tmp_path / "in/0.las").read_bytes() == before and (cloud.user_data == street.truth).all()
    assert (first == street.truth)[street.is_labelled].all() and (cloud.confidence[street.is_labelled] == 1).all()
    accuracy = np.mean(first == street.truth)
    assert set(first) == {2, 5, 6} and accuracy > 0.85
    page = (street.output_directory / "report.html").read_text()
    assert "No label was given for wire" in page and "built<b>" not in page

    locations = street.fill_in_truth("next.csv")
    assert list(locations)[:6] == ["scene", "x", "y", "z", "radius", "reason"] and len(locations) > 10
    coordinates = json.loads((street.output_directory / "next.geojson").read_text())["features"][0]["geometry"][
        "coordinates"
    ]
    projected = pyproj.Transformer.from_crs(4326, 25832, always_xy=True).transform(*coordinates[:2])
    assert projected == pytest.approx([locations.x[0], locations.y[0]], abs=0.001)

    run_command("report", street.output_directory).assert_input_error("of 'label'")
    assert "already done" in street.label().assert_success().text
    checks = street.fill_in_truth("check.csv")
    checks.assign(**{"class": checks["class"].where(checks.number <= 2)}).to_csv(
        street.output_directory / "check.csv", index=False
    )
    assert "Only 2 of" in street.label().assert_success().text
    checks.sort_values("x").to_csv(street.output_directory / "check.csv", index=False, sep=";", decimal=",")
    saved = (street.output_directory / "check.csv").read_bytes()
    result = pixpoint.label(street.yaml, street.output_directory, settings=QUICK_SETTINGS)
    value, low, high = result.accuracy.overall
    cloud = laspy.read(result.clouds[0])
    assert (
        low < 100 * accuracy < high < low + 15
        and f"{value:.1f}% are right" in (street.output_directory / "report.html").read_text()
    )
    assert (cloud.classification == first).all() and np.mean(cloud.confidence) == pytest.approx(value / 100, abs=0.03)
    assert (street.output_directory / "check.csv").read_bytes() == saved

    predicted = pixpoint.predict(street.output_directory, "geometry-mlp", tmp_path / "in/0.las", tmp_path / "again.laz")
    assert (predicted.label == first)[~street.is_labelled].all()

    locations.to_csv(street.output_directory / "next.csv", index=False)
    street.label().assert_input_error("next.csv", "classes filled in")
    (street.output_directory / "next.csv").rename(tmp_path / "more.csv")
    street.write_description(name="site", cloud="in/0.las", labels="more.csv", crs="EPSG:25832")
    assert f"{45 + len(locations)} with the class" in street.label().assert_success().text
    assert len(list((street.output_directory / "models").glob("geometry-mlp-*"))) == 1


def test_check_points_that_are_labelled_in_the_cloud_are_not_learnt_from(tmp_path):
    street = LabelledStreet(tmp_path)
    street.label().assert_success()
    first = np.array(laspy.read(street.output_directory / "site.laz").classification)
    checks = pd.read_csv(street.output_directory / "check.csv")[["x", "y", "z"]].to_numpy()
    rows = np.linalg.norm(checks[:, None] - street.xyz, axis=2).argmin(axis=1)

    def label_check_points(cloud):
        cloud.classification[rows] = street.truth[rows]

    edit_las(tmp_path / "in/0.las", label_check_points)
    assert f"by {len(rows)} points" in street.label().assert_success().text
    second = np.array(laspy.read(street.output_directory / "site.laz").classification)
    assert len(rows) > 150 and (np.delete(second, rows) == np.delete(first, rows)).all()


def test_a_label_in_the_same_voxel_does_not_answer_a_check_point(tmp_path):
    street = LabelledStreet(tmp_path)

    def label_many(cloud):
        cloud.classification[::40] = street.truth[::40]

    edit_las(tmp_path / "in/0.las", label_many)
    street.label("--set", "voxel=1").assert_success()
    cells = np.floor(street.xyz + 1e-6).astype(int)
    checks = np.floor(pd.read_csv(street.output_directory / "check.csv")[["x", "y", "z"]].to_numpy() + 1e-6).astype(int)
    assert {*map(tuple, checks)} & {*map(tuple, cells[::40])}
    text = street.label("--set", "voxel=1").assert_success().text
    assert "already done" in text and "needs answers" in text


def test_tiles_keep_their_names_resume_and_apply_min_confidence(tmp_path):
    street = LabelledStreet(tmp_path, tiles=3)
    street.label("--min-confidence", 0.8).assert_success()
    clouds = [laspy.read(street.output_directory / f"site/{index}.las") for index in range(3)]
    codes, confidence = (np.concatenate([cloud[name] for cloud in clouds]) for name in ("classification", "confidence"))
    truth = np.concatenate([cloud.user_data for cloud in clouds])
    assert ((codes == 1) == (confidence < 0.8)).all() and 0 < (codes == 1).mean() < 0.9
    assert (codes == truth)[codes != 1].mean() > 0.9
    assert f"{(clouds[1].classification == 2).sum():,}" in (street.output_directory / "report.html").read_text()
    (street.output_directory / "site/2.las").unlink()
    assert street.label("--min-confidence", 0.8).assert_success().text.count("already done") == 2
    assert (laspy.read(street.output_directory / "site/2.las").classification == clouds[2].classification).all()


@pytest.mark.parametrize(("length", "options"), [(160, []), (30, ["--set", "pools=[]"])], ids=["default", "unsmoothed"])
def test_tiles_get_the_model_and_the_labels_of_their_merged_cloud(length, options, tmp_path):
    """With random labels, so that confidence is low everywhere and any change of the model changes labels.

    A tile's margin is 72 m, so at a length of 160 m no tile reads the whole site.
    """
    tile_codes, confidences, temperatures = [], [], []
    for tiles in (1, 4):
        directory = tmp_path / str(tiles)
        directory.mkdir()
        street = LabelledStreet(directory, tiles, length)
        rng = np.random.default_rng(0)
        picked = pd.DataFrame(street.xyz[rng.choice(len(street.xyz), 200, replace=False)], columns=list("xyz"))
        picked.assign(label=rng.choice([2, 5, 6], 200)).to_csv(directory / "picked.csv", index=False)
        street.write_description(name="site", cloud="in" if tiles > 1 else "in/0.las", labels="picked.csv")
        street.label(*options).assert_success()
        codes, confidence = np.zeros(len(street.xyz), int), np.zeros(len(street.xyz))
        for index, path in enumerate(sorted(street.output_directory.rglob("*.la[sz]"))):
            cloud = laspy.read(path)
            codes[street.tile == index], confidence[street.tile == index] = cloud.classification, cloud.confidence
        tile_codes.append(codes)
        confidences.append(confidence)
        temperatures.append(
            json.loads(next(street.output_directory.glob("models/*/model.json")).read_text())["temperature"]
        )
    assert np.bincount(tile_codes[0]).max() < 0.9 * len(tile_codes[0])
    assert np.mean(tile_codes[0] == tile_codes[1]) >= 0.999
    assert np.abs(confidences[0] - confidences[1]).max() < 0.01
    assert temperatures[0] == pytest.approx(temperatures[1], rel=0.02)


def test_two_labels_suffice_and_a_scene_name_cannot_escape_the_output_directory(tmp_path):
    street = LabelledStreet(tmp_path, name="../up.las")
    rows = [np.flatnonzero(street.truth == code)[0] for code in (2, 6)]

    def keep_two(cloud):
        cloud.classification = np.where(np.isin(np.arange(len(street.truth)), rows), street.truth, 0)

    edit_las(tmp_path / "in/0.las", keep_two)
    street.label().assert_success()
    assert set(laspy.read(street.output_directory / "up.laz").classification) == {2, 6}
    assert "too few places" in (street.output_directory / "report.html").read_text()


def test_invalid_options_and_foreign_files_are_refused(tmp_path):
    street = LabelledStreet(tmp_path)
    street.label("--methods", "res16unet").assert_input_error("res16unet", "'run'")
    street.label("--set", "label_fraction=0.5").assert_input_error("label_fraction")
    street.label("--min-confidence", 60).assert_input_error("from 0 to 1")
    street.label("--methods", "probe-fusion").assert_input_error("needs cameras")
    run_command("label", "demo", "--out", street.output_directory).assert_input_error("benchmark")
    for name in ("report.html", "review.html", "check.csv", "site.laz"):
        (street.output_directory / name).write_text("mine")
        street.label().assert_input_error(name, "overwritten")
        assert (street.output_directory / name).read_text() == "mine"
        (street.output_directory / name).unlink()
    edit_las(tmp_path / "in/0.las", lambda cloud: setattr(cloud, "classification", np.zeros(len(street.truth), int)))
    street.label().assert_input_error("no point")


@pytest.mark.slow
def test_with_cameras_both_methods_are_tried_and_kept(survey, tmp_path):
    dataset = copy_survey(survey, tmp_path / "survey")
    options = make_set_options(**QUICK_SETTINGS, dino_weights="random", dino_depth=1, dino_side=56)
    text = run_command("label", dataset, "--out", tmp_path / "out", *options).assert_success().text
    assert re.search(r"Cross-validated mIoU: geometry-mlp [\d.]+, probe-fusion [\d.]+", text)
    assert "Every point had a label" in text and len(list((tmp_path / "out").glob("*.laz"))) == 3
    assert pd.read_csv(tmp_path / "out/next.csv").empty
    run_command("run", dataset, "--out", tmp_path / "out", "--methods", "geometry-mlp").assert_input_error("--out")


def test_interrupted_run_resumes_without_repeating_a_fit(tmp_path, monkeypatch):
    street = LabelledStreet(tmp_path, length=12)
    execute, titles = SubsetFitJob.execute, []

    def fail_once(job, *arguments):
        titles.append(job.title)
        if len(titles) == 3:
            raise RuntimeError("out of memory")
        execute(job, *arguments)

    monkeypatch.setattr(SubsetFitJob, "execute", fail_once)
    result = street.label("--set", "steps=2")
    assert result.status == 1 and "out of memory" in result.text
    street.label("--set", "steps=2").assert_success()
    assert Counter(titles) == {f"geometry-mlp{suffix}": 1 + (suffix == ", fold 3") for suffix in FIT_SUFFIXES}
    assert not (street.output_directory / ".jobs").exists()


@pytest.mark.slow
def test_workers_and_dask_deliver_the_same_labels(cluster, tmp_path, monkeypatch):  # noqa: F811
    street = LabelledStreet(tmp_path, tiles=2)
    picked = pd.DataFrame(street.xyz[::500], columns=list("xyz")).assign(label=street.truth[::500])
    picked.to_csv(tmp_path / "picked.csv", index=False)
    street.write_description(name="site", cloud="in", labels="picked.csv")
    results = []
    for index, options in enumerate([[], ["--workers", 2], ["--scheduler", cluster[0]]]):
        monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / f"cache-{index}"))
        street.output_directory = tmp_path / f"out-{index}"
        assert "one at a time" not in street.label(*options).assert_success().text
        results.append(laspy.read(street.output_directory / "site/1.las"))
        monkeypatch.setattr(SubsetFitJob, "execute", None)  # from now on, other processes must train
    for cloud in results[1:]:
        assert np.mean(cloud.classification == results[0].classification) > 0.999
        assert np.abs(cloud.confidence - results[0].confidence).max() < 0.01


def test_grid_regions_partition_the_points_and_keep_their_buffer():
    xyz = np.random.default_rng(0).uniform(-10, 10, (1500, 3))
    regions = [GridRegion(3.0, fold, 0.4) for fold in range(FOLD_COUNT)]
    assert (np.sum([region.is_held_out(xyz) for region in regions], axis=0) == 1).all()
    for region in regions:
        distances = np.linalg.norm(xyz[region.is_held_out(xyz), None, :2] - xyz[region.is_trainable(xyz), :2], axis=2)
        assert 0.4 <= distances.min() < 0.6
