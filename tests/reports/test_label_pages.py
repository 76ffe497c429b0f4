"""The review page and the client's page of `label`, in a browser."""

import base64
import io
import json
import re

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
from PIL import Image

import pixpoint
from pixpoint.formats.clouds.frames import WorkingFrame
from pixpoint.reports.client import review
from pixpoint.reports.client.maps import build_maps, find_north
from pixpoint.reports.client.result import SiteSample
from pixpoint.scene import Camera, ClassSet, View
from tests.workflows.labelling import QUICK_SETTINGS, LabelledStreet, fixed_sampling  # noqa: F401

KEYS = {2: "1", 5: "2", 6: "3"}
SCENE_NAME = "</script><b>site"


@pytest.fixture(scope="module")
def street(tmp_path_factory, fixed_sampling):  # noqa: F811
    street = LabelledStreet(tmp_path_factory.mktemp("street"), length=12, name=SCENE_NAME, crs="EPSG:25832")
    street.label().assert_success()
    return street


def open_review(open_report, street):
    page = open_report(street.output_directory, name="review.html")
    page.wait_for_selector("#keys button")
    return page


def test_answers_can_be_skipped_and_undone_and_survive_a_reload(open_report, street):
    page = open_review(open_report, street)
    assert page.locator("#keys button").all_inner_texts()[1:3] == ["2=plant", "3built<b>"]
    assert page.locator("b").count() == 0 and SCENE_NAME in page.locator("#list tbody").text_content()
    page.keyboard.type("1so2u")
    assert page.inner_text("#title") == "Check point 4" and "Skipped check points (1)" in page.inner_text("#hint")
    page.reload()
    page.wait_for_selector("#keys button")
    assert page.inner_text("#title") == "Check point 2" and page.inner_text("#unsaved").startswith("2 ")
    assert page.locator("#list td:nth-child(2)").all_text_contents()[:4] == ["ground", "", "other", ""]
    page.get_by_role("button", name="wire").click()
    assert page.inner_text("#title") == "Check point 4"
    page.close()


@pytest.mark.slow
def test_point_is_marked_among_its_surroundings_and_its_class_is_not_shown(open_report, street):
    page = open_review(open_report, street)
    for selector, centre_x in (("#cloud canvas", 0.25), ("#section canvas", 0.5)):
        pixels = np.asarray(Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB")).astype(int)
        red, green, blue = pixels[len(pixels) // 2, round(centre_x * pixels.shape[1]) - 1]
        assert min(red, green) > 200 and blue < 100
        assert np.count_nonzero(np.ptp(pixels, axis=2) > 60) > 150
    data = json.loads(page.text_content("#data"))
    assert {key for item in data["items"] for key in item} == {"row", "crops", "radius", "unit", "xyz"}
    item = data["items"][0]
    offsets = np.frombuffer(base64.b64decode(item["xyz"]), "<i2").reshape(-1, 3) * item["radius"] / 2048
    xyz = pd.read_csv(street.output_directory / "check.csv")[["x", "y", "z"]].to_numpy()[0] + offsets
    assert np.linalg.norm(xyz[:, None] - street.xyz, axis=2).min(axis=1).max() < item["radius"] / 2048
    page.close()


@pytest.mark.slow
def test_saved_review_gives_labels_and_an_accuracy(open_report, street):
    checks, locations = (street.fill_in_truth(name) for name in ("check.csv", "next.csv"))
    assert checks.merge(locations, on=["x", "y", "z"]).empty
    page = open_review(open_report, street)
    page.add_style_tag(content="#panes { display: none }")  # software rendering of every point would take long
    page.keyboard.type("".join(KEYS[code] for code in (*checks["class"], *locations["class"])))
    assert page.inner_text("#title") == "All points are answered"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(street.output_directory / download.value.suggested_filename)
    assert page.inner_text("#unsaved") == ""
    page.close()

    result = pixpoint.label(street.yaml, street.output_directory, settings=QUICK_SETTINGS)
    cloud = laspy.read(result.clouds[0])
    rows = np.linalg.norm(locations[["x", "y", "z"]].to_numpy()[:, None] - street.xyz, axis=2).argmin(axis=1)
    assert (cloud.classification[rows] == street.truth[rows]).all() and (cloud.confidence[rows] == 1).all()
    _, low, high = result.accuracy.overall
    assert low < 100 * np.mean(cloud.classification == street.truth) < high
    assert pd.read_csv(street.output_directory / "check.csv")["class"].tolist() == checks["class"].tolist()
    page = open_review(open_report, street)
    assert page.inner_text("#title").startswith("Location") and page.inner_text("#progress").startswith("0 of 0 check")
    page.close()


@pytest.mark.slow
def test_client_page_has_codes_and_units_and_no_instructions(open_report, street):
    page = open_report(street.output_directory, width=375)
    page.wait_for_selector(".about:not(:empty)")
    text = page.inner_text("body")
    assert "EPSG:25832" in text and "metre" in text and re.search(r"built<b>\s+6\s", text)
    assert not re.search(r"next\.csv|check\.csv|label next|errors", text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.close()


def make_site(xyz, crs, metres):
    labels = np.zeros(len(xyz), np.uint8)
    return SiteSample("site", crs and pyproj.CRS(crs), WorkingFrame(metres), xyz, labels, labels, np.ones(len(xyz)))


@pytest.mark.parametrize(
    ("crs", "centre", "expected"),
    [
        ("EPSG:25832", (500_000, 5_600_000), (0, 1)),  # on the central meridian
        ("EPSG:3413", (1_000_000, 0), (-1, 0)),  # the pole is at the origin
    ],
)
def test_north_follows_the_projection(crs, centre, expected):
    north = find_north(make_site(np.array([[*centre, 0.0]]), crs, 1.0))[:2]
    assert north / np.linalg.norm(north) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("size", "is_rotated"), [((100, 40), False), ((40, 100), True)])
def test_scale_bar_and_arrow_match_the_map(size, is_rotated):
    xyz = np.random.default_rng(0).random((40_000, 3)) * (*size, 0)
    source = build_maps(make_site(xyz, None, 1.0), ClassSet.of({"ground": [2]}))[0].items[0].source
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))))
    map_width = np.count_nonzero(pixels[:-76, :, 3].any(axis=0))
    is_black = pixels[-76:, :, :3].max(axis=2) < 100
    bar_width = np.argmin(is_black[33, 20:])
    assert bar_width / map_width == pytest.approx(20 / 100, abs=0.01)
    arrow = is_black[:, -85:]
    base, tip = (arrow[:, :25], arrow[:, 45:]) if is_rotated else (arrow[48:], arrow[:28])
    assert base.sum() > 1.5 * tip.sum() > 0


def test_crop_marks_the_projected_point_and_respects_its_size_limit():
    pixels = np.random.default_rng(0).integers(0, 200, (600, 800, 3), np.uint8)
    pixels[88:112, 688:712] = 255
    view = View("noise.png", Camera(1600, 1200, 1000, 1000, 800, 600), np.eye(3), np.zeros(3))
    scene = type("Scene", (), {"summary": {"voxel": 0.1}})
    item = review.ReviewItem(None, scene, 0, np.array([6.0, -4.0, 10.0]), ("m", 1.0))
    crop = review._crop_around(item, view, Image.fromarray(pixels))
    content = base64.b64decode(crop["jpeg"])
    image = Image.open(io.BytesIO(content))
    assert min(image.getpixel((crop["x"] * image.width, crop["y"] * image.height))) > 230
    item_bytes = 4 / 3 * (9 * 6000 + 2 * len(content)) + 1000
    assert (review.MAX_CHECK_ITEMS + 50) * item_bytes < 50e6
