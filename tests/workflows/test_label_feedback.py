"""The import of answers and labels by `label`, and what it writes, without training a model."""

import json
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
import shapefile

from pixpoint.datasets.survey.labels import label_nearest_points
from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource
from pixpoint.formats.vectors import read_layers
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.preparation.terrain import Terrain
from pixpoint.reports.client.page import _build_code_blocks
from pixpoint.reports.client.point_lists import CheckRow, LocationRow, Review
from pixpoint.runners.labelling.check_file import UNANSWERED, CheckFile, get_class_set_key
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.workflows.delivery import ClassifiedCloudWriter
from pixpoint.workflows.labelling import summaries
from pixpoint.workflows.labelling.directory import require_replaceable_files
from pixpoint.workflows.labelling.feedback import import_feedback

CLASSES = ClassSet.of({"ground": [2], "=plant": [5]}, (NO_LABEL,))
HEADER = "scene,x,y,z,class,group,group_points\n"


def make_check_row(number, class_id, survey_points=900):
    position = {"scene": "site", "x": f"50000{number}.1234", "y": "5100012.3456", "z": "0.0000"}
    sample = {"group": 0, "group_points": 900, "survey_points": survey_points, "class_set": get_class_set_key(CLASSES)}
    return CheckRow.model_validate(position | sample | {"number": number, "class": class_id})


def import_review(directory, class_ids, survey_points=900):
    """Return the answers in check.csv after the import of a review with `class_ids`."""
    rows = [make_check_row(number, class_id, survey_points) for number, class_id in enumerate(class_ids, 1)]
    (directory / "review.json").write_text(Review(checks=rows, locations=[]).model_dump_json())
    import_feedback(directory, [], {}, CLASSES)
    return CheckFile.read(directory / "check.csv", CLASSES, CLASSES).answers.tolist()


def test_review_of_a_first_release_sample_needs_no_survey_point_count(tmp_path):
    assert import_review(tmp_path, [2, 255, None], survey_points=None) == [0, NO_LABEL, UNANSWERED]


@pytest.mark.parametrize(
    ("row", "expected"),
    [("site,500001.1234,5100012.346,0,Ground,0,900", 0), ("site,500001.1234,5100012.3456,0,=plant,0,900", 1)],
    ids=["rounded coordinate", "name that is escaped"],
)
def test_review_keeps_an_answer_from_a_spreadsheet(tmp_path, row, expected):
    (tmp_path / "check.csv").write_text(f"{HEADER}{row}\n")
    assert import_review(tmp_path, [None, 5, None]) == [expected, 1, UNANSWERED]


@pytest.mark.parametrize(("class_ids", "expected"), [([5, None], [0, 0]), ([5, 5, 5], [1, 1, 1])])
def test_of_two_samples_the_one_with_more_answers_is_used(tmp_path, class_ids, expected):
    (tmp_path / "check.csv").write_text(f"{HEADER}site,1,2,3,2,0,900\nsite,4,5,6,2,0,900\n")
    assert import_review(tmp_path, class_ids) == expected


def test_classes_in_a_single_line_geojson_are_detected(tmp_path, monkeypatch):
    monkeypatch.setattr("pixpoint.store.labelling.is_label_directory", lambda _: True)
    (tmp_path / "run.json").touch()
    (tmp_path / "next.csv").write_text("scene,x,y,z,radius,reason,class\n")
    (tmp_path / "next.geojson").write_text(json.dumps({"features": [{"properties": {"class": "ground"}}]}))
    with pytest.raises(InputError, match=r"next\.geojson: has classes"):
        require_replaceable_files(tmp_path)


class OneSiteTile:
    voxel_of_point = np.array([0, 0, 1])


def test_no_location_lies_in_the_voxel_of_a_check_point(tmp_path, monkeypatch):
    tile = OneSiteTile()
    locations = [
        (LocationRow(scene="site", x=f"{point}.0", y="0.0", z="0.0", radius=1, reason=""), tile, point)
        for point in (1, 2)
    ]
    monkeypatch.setattr(summaries, "_make_review_item", lambda *_: None)
    monkeypatch.setattr(summaries, "render_review_page", lambda *_: "")
    instance = SimpleNamespace(
        _workspace=SimpleNamespace(
            tiles=[tile], recipe=SimpleNamespace(name=""), dataset=SimpleNamespace(classes=CLASSES)
        ),
        _crs_by_site={"site": None},
        _list_check_rows=lambda _: [make_check_row(1, None)],
        _suggest_locations=lambda: locations,
    )
    checks = SimpleNamespace(tile=[0], point=[0], is_pending=[True])
    summaries.SurveySummaries.write_review_files(instance, tmp_path, checks)
    assert (tmp_path / "next.csv").read_text().splitlines()[1:] == ["site,2.0,0.0,0.0,1.0,,"]


@pytest.mark.parametrize("first_row", [0, 10], ids=["row per point of the file", "row per usable point"])
def test_noise_codes_are_written_for_a_text_cloud_with_missing_returns(tmp_path, first_row):
    xyz = np.vstack([np.zeros((10, 3)), np.random.default_rng(0).uniform(5, 25, (20, 3))])
    np.savetxt(tmp_path / "cloud.xyz", xyz, "%.3f")
    raw_ids = np.repeat(np.uint8([NO_LABEL, 2]), [10, 20])[first_row:]
    terrain = Terrain(np.zeros(30, np.float32), np.int8([0] * 28 + [-1, 1]))
    ones = np.ones(len(raw_ids), np.float32)
    writer = ClassifiedCloudWriter(CLASSES, writes_noise=True)
    writer.write(CloudSource(tmp_path / "cloud.xyz"), tmp_path / "out.las", raw_ids, ones, ones, terrain=terrain)
    assert list(laspy.read(tmp_path / "out.las").classification) == [0] * 10 + [2] * 18 + [7, 18]


def test_client_page_lists_no_code_255_for_withheld_points():
    counts = np.bincount([2, 2, 2, NO_LABEL])
    result = SimpleNamespace(total_code_counts=counts, code_counts={"site.laz": counts}, classes=CLASSES)
    last_row = next(_build_code_blocks(result)).rows[-1]
    assert list(map(str, last_row)) == ["withheld", "as in the input", "1", "25.0"]


def test_shapefile_code_page_may_be_a_windows_number(tmp_path):
    with shapefile.Writer(tmp_path / "a") as writer:
        writer.field("class", "C")
        writer.point(1, 2)
        writer.record("cœur")
    (tmp_path / "a.cpg").write_text("65001")
    assert read_layers(tmp_path / "a.shp")[0].features[0][1] == {"class": "cœur"}


@pytest.mark.parametrize(("query_count", "expected"), [(2, [1, 1, NO_LABEL]), (0, [NO_LABEL] * 3)])
def test_label_reaches_the_duplicates_of_its_nearest_point_only(query_count, expected):
    tree = build_tree(np.array([(0.0, 0, 0), (0, 0, 0), (0.5, 0, 0)]))
    labels, xyz = np.full(3, NO_LABEL, np.uint8), np.array([(0.1, 0, 0), (9, 9, 9)])[:query_count]
    assert label_nearest_points(tree, labels, xyz, np.uint8([1, 0])[:query_count], 1.0) == query_count // 2
    assert labels.tolist() == expected
