"""A rerun of `label` loses no edit, and states only an accuracy that holds for the delivered files."""

import copy
import json
import shutil
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest
import yaml

import pixpoint
from pixpoint.runners.labelling.predictions import SurveyPredictions
from pixpoint.store.backups import BACKUP_DIRECTORY
from tests.support import edit_las, write_las
from tests.workflows.labelling import CLASSES, QUICK_SETTINGS, LabelledStreet, fixed_sampling  # noqa: F401

COLUMNS_OF_FIRST_RELEASE = ["scene", "x", "y", "z", "class", "group", "group_points"]


@pytest.fixture(scope="module")
def first_delivery(tmp_path_factory, fixed_sampling):  # noqa: F811
    street = LabelledStreet(tmp_path_factory.mktemp("street"), tiles=2)
    street.label().assert_success()
    street.checks = street.fill_in_truth("check.csv")
    return street


@pytest.fixture
def street(first_delivery, tmp_path):
    """A copy, so that the cache has no record of its files, as with a delivery of pixpoint 0.1."""
    street = copy.deepcopy(first_delivery)
    shutil.copytree(street.directory, tmp_path, dirs_exist_ok=True)
    street.directory, street.output_directory, street.yaml = tmp_path, tmp_path / "out", tmp_path / "dataset.yaml"
    return street


def rerun(street, checks=None, **options):
    if checks is not None:
        checks.to_csv(street.output_directory / "check.csv", index=False)
    return pixpoint.label(street.yaml, street.output_directory, settings=QUICK_SETTINGS, **options)


def read_delivered(result):
    """Return the delivered and the true ids."""
    clouds = list(map(laspy.read, result.clouds))
    return (np.concatenate([cloud[name] for cloud in clouds]) for name in ("classification", "user_data"))


def edit_description(street, **keys):
    street.yaml.write_text(yaml.safe_dump(yaml.safe_load(street.yaml.read_text()) | keys, sort_keys=False))


def assert_checks_were_replaced(street, result):
    assert result.accuracy is None and "% are right" not in (street.output_directory / "report.html").read_text()
    assert pd.read_csv(street.output_directory / "check.csv")["class"].isna().all()
    assert pd.read_csv(street.output_directory / BACKUP_DIRECTORY / "check.1.csv")["class"].tolist() == list(
        street.checks["class"]
    )


def test_edited_cloud_is_kept_and_delivered_again(street):
    path = street.output_directory / "site/0.las"
    original = path.read_bytes()
    edit_las(path, lambda cloud: setattr(cloud, "classification", np.full(len(cloud), 11)))
    edited = path.read_bytes()
    shutil.copy(path, path.with_name("copy.las"))
    truncated = street.output_directory / "site/1.las"
    complete = truncated.read_bytes()
    truncated.write_bytes(complete[:-1000])
    assert "copy.las" in street.label().assert_success().text and path.with_name("copy.las").exists()
    assert path.read_bytes() == original and truncated.read_bytes() == complete
    assert (street.output_directory / "site" / BACKUP_DIRECTORY / "0.1.las").read_bytes() == edited


def test_answers_in_another_column_are_refused(street):
    street.checks.assign(answer="ground", **{"class": ""}).to_csv(street.output_directory / "check.csv", index=False)
    street.label().assert_input_error("check.csv", "'answer'", "'class'")
    assert (pd.read_csv(street.output_directory / "check.csv").answer == "ground").all()


def test_answers_saved_during_a_run_stay_in_place(street, monkeypatch):
    initialize = SurveyPredictions.__init__

    def save_answers(*arguments):
        street.checks.to_csv(street.output_directory / "check.csv", index=False)
        initialize(*arguments)

    monkeypatch.setattr(SurveyPredictions, "__init__", save_answers)
    assert "saved during this run" in street.label().assert_success().text
    assert pd.read_csv(street.output_directory / "check.csv").equals(street.checks)


def test_interrupted_run_leaves_no_outdated_page(street, monkeypatch):
    assert rerun(street, street.checks).accuracy
    monkeypatch.setattr(SurveyPredictions, "sample_by_class", lambda *_: 1 / 0)  # after the clouds are replaced
    with pytest.raises(ZeroDivisionError):
        rerun(street, min_confidence=0.9)
    assert not (street.output_directory / "report.html").exists()


def test_renamed_tile_and_reordered_classes_keep_the_estimate(street):
    (street.directory / "in/1.las").rename(street.directory / "in/renamed.las")
    edit_description(street, classes=dict(reversed(CLASSES.items())))
    result = rerun(street, street.checks)
    assert sorted((street.output_directory / "site").glob("*.las")) == result.clouds
    assert (street.output_directory / "site" / BACKUP_DIRECTORY / "1.1.las").exists()
    delivered, truth = read_delivered(result)
    assert result.accuracy.overall[1] < 100 * np.mean(delivered == truth) < result.accuracy.overall[2]


@pytest.mark.parametrize("columns", [slice(None), COLUMNS_OF_FIRST_RELEASE], ids=["current", "first release"])
@pytest.mark.parametrize("change", ["swap tile", "add tile", "split class"])
def test_changed_survey_gets_new_check_points(street, change, columns, monkeypatch):
    monkeypatch.setitem(QUICK_SETTINGS, "steps", 2)
    if change == "split class":
        edit_description(street, classes=CLASSES | {"road": [11]})
    else:
        name = "1.las" if change == "swap tile" else "2.las"
        write_las(street.directory / "in" / name, street.xyz[street.tile == 1] + (0, 40, 0))
    assert_checks_were_replaced(street, rerun(street, street.checks.loc[:, columns]))


def test_patches_centred_on_check_points_invalidate_the_sample(street):
    centres = street.checks[["x", "y", "z"]].to_numpy()[:25]
    is_near = np.linalg.norm(street.xyz[:, None] - centres, axis=2).min(axis=1) < 0.5
    patches = pd.DataFrame(street.xyz[is_near], columns=list("xyz")).assign(label=street.truth[is_near])
    patches.to_csv(street.directory / "patches.csv", index=False)
    street.write_description(name="site", cloud="in", labels="patches.csv")
    assert_checks_were_replaced(street, rerun(street, street.checks))


def test_large_patch_only_removes_its_check_points(street):
    def label_tile(cloud):
        cloud.classification = cloud.user_data

    edit_las(street.directory / "in/1.las", label_tile)
    result = rerun(street, street.checks)
    assert result.accuracy.points == np.count_nonzero(street.checks.x <= street.xyz[street.tile == 0, 0].max() + 1e-4)


def test_only_a_prefix_of_the_sample_order_is_used(street):
    checks = street.checks
    assert rerun(street, checks[COLUMNS_OF_FIRST_RELEASE]).accuracy.points == len(checks)
    is_answered = (checks.number <= 60) | (checks.number > 100)
    assert rerun(street, checks.assign(**{"class": checks["class"].where(is_answered)})).accuracy.points == 60
    assert rerun(street, checks[is_answered]).accuracy.points == 60
    western_half = checks.sort_values("x")
    western_half["class"] = western_half["class"].where(western_half.x < western_half.x.median())
    result = rerun(street, western_half)
    assert result.accuracy is None and "answers are not used" in result.summary


def test_estimate_counts_other_answers_and_unclassified_points(street):
    is_outside_classes = street.xyz[:, 0] < np.quantile(street.xyz[:, 0], 0.3)
    is_other = street.checks.x <= street.xyz[is_outside_classes, 0].max()
    result = rerun(street, street.checks.assign(**{"class": street.checks["class"].mask(is_other, 255)}))
    order = np.argsort(street.tile, kind="stable")
    delivered, truth = read_delivered(result)
    _, low, high = result.accuracy.overall
    assert low < 100 * np.mean((delivered == truth) & ~is_outside_classes[order]) < high < 85

    threshold = float(np.median(laspy.read(result.clouds[0]).confidence))
    result = rerun(street, street.checks, min_confidence=max(threshold, 0.97))
    delivered, truth = read_delivered(result)
    _, low, high = result.accuracy.overall
    assert low < 100 * np.mean(delivered == truth) < high < 85
    _, low, high = result.accuracy.of_classified
    assert low < 100 * np.mean((delivered == truth)[delivered != 1]) <= high


def test_points_that_keep_an_ignored_id_are_not_checked(street):
    def mark_as_water(cloud):
        cloud.classification[(cloud.user_data == 2) & (cloud.classification == 1)] = 9

    edit_las(street.directory / "in/0.las", mark_as_water)
    edit_description(street, ignore=[9])
    delivered, _ = read_delivered(rerun(street))
    checks = street.fill_in_truth("check.csv")
    assert checks.groupby("group").group_points.first().sum() == np.sum(delivered != 9) - street.is_labelled.sum()
    assert not ((checks["class"] == 2) & (checks.x < street.xyz[street.tile == 0, 0].max())).any()


def edit_delivered_cloud(street, name, edit):
    """Also reverse the points and drop the last, as an editor might."""
    cloud = laspy.read(street.output_directory / name)
    edit(cloud)
    cloud.points = cloud.points[np.arange(len(cloud) - 1)[::-1]]
    cloud.write(street.output_directory / name)


@pytest.mark.slow
def test_corrections_in_a_delivered_cloud_become_labels(street):
    is_wire = (street.truth == 6) & (street.xyz[:, 2] > np.quantile(street.xyz[:, 2], 0.9))
    is_corrected = (is_wire & (street.xyz[:, 0] < np.quantile(street.xyz[:, 0], 0.4)))[street.tile == 0]
    is_corrected[-1] = False

    def correct(cloud):
        cloud.classification[is_corrected] = 14
        cloud.classification[np.flatnonzero(~is_corrected)[:3]] = 9

    edit_delivered_cloud(street, "site/0.las", correct)
    text = street.label().assert_success().text
    assert f"{is_corrected.sum():,} corrected points" in text and "3 points were given codes that no class has" in text
    for _ in range(2):  # the labels outlive the edited file
        first, second = (laspy.read(street.output_directory / f"site/{index}.las") for index in range(2))
        assert (first.classification[is_corrected] == 14).all() and (first.confidence[is_corrected] == 1).all()
        assert (second.classification[is_wire[street.tile == 1]] == 14).any()  # the model has learnt the class
        text = street.label().assert_success().text
        assert "corrected" not in text and text.count("already done") == 2

    edit_delivered_cloud(street, "site/0.las", lambda cloud: cloud.classification.__setitem__(is_corrected, 5))
    street.label("--set", "steps=2").assert_success()
    assert (laspy.read(street.output_directory / "site/0.las").classification[is_corrected] == 5).all()


def save_review(street, checks, name="review.json", locations=()):
    rows = pd.read_csv(street.output_directory / "check.csv", dtype=str).assign(
        **{"class": checks["class"].astype("Int64")}
    )
    document = {"checks": json.loads(rows.to_json(orient="records")), "locations": locations}
    (street.output_directory / name).write_text(json.dumps(document))


def test_reviews_are_merged_with_the_answers_in_check_csv(street):
    checks = street.checks

    def keep_answers(low, high):
        return checks.assign(**{"class": checks["class"].where(checks.number.between(low, high))})

    save_review(street, keep_answers(31, 60))
    save_review(street, keep_answers(61, 90), "review (1).json")
    assert rerun(street, keep_answers(1, 30)).accuracy.points == 90
    assert pd.read_csv(street.output_directory / "check.csv")["class"].equals(keep_answers(1, 90)["class"])
    assert len(list((street.output_directory / BACKUP_DIRECTORY).glob("review*.json"))) == 2 and not list(
        street.output_directory.glob("review*.json")
    )


def test_invalid_review_is_refused_and_kept(street):
    location = {"scene": "other site", "x": "0.0", "y": "0.0", "z": "0.0", "radius": 1, "reason": "", "class": 2}
    path = street.output_directory / "review.json"
    save_review(street, street.checks, locations=[location])
    street.label().assert_input_error("review.json", "'other site'")
    path.write_text(path.read_text().replace('"0.0"', '"=1+1"'))
    street.label().assert_input_error("review.json", "locations.0.x")
    path.write_text(path.read_text()[:100])
    street.label().assert_input_error("review.json", "Invalid JSON")
    assert path.exists() and pd.read_csv(street.output_directory / "check.csv")["class"].isna().all()


def test_delivery_of_an_earlier_release_predicts_and_keeps_its_answers(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("delivery-0c0398d"), tmp_path / "survey")
    delivered = laspy.read(directory / "out/site.laz")
    predicted = pixpoint.predict(directory / "out", "geometry-mlp", directory / "cloud.laz", tmp_path / "again.laz")
    assert (predicted.label == delivered.classification)[delivered.confidence < 1].all()
    result = pixpoint.label(directory / "dataset.yaml", directory / "out")
    assert result.accuracy.points == len(pd.read_csv(directory / "out/check.csv"))


def test_reruns_leave_no_backups_and_do_not_grow_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(QUICK_SETTINGS, "steps", 2)
    street = LabelledStreet(tmp_path, tiles=2, length=12)

    def add_label(cloud):
        index = np.flatnonzero(cloud.classification == 1)[0]
        cloud.classification[index] = cloud.user_data[index]

    entry_counts = []
    for seed, is_edited in enumerate([False, True, False, True]):
        if is_edited:
            edit_las(tmp_path / "in/0.las", add_label)
        rerun(street, seed=seed, min_confidence=seed / 10)
        entry_counts.append(len(list((tmp_path / "cache").rglob("*"))))
    assert len(set(entry_counts)) == 1 and not list(street.output_directory.rglob(BACKUP_DIRECTORY))
