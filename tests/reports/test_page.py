"""The report of a real run, in a browser."""

import laspy
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import TINY, copy_survey, run_command

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def output_directory(open_report, survey, tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    description = copy_survey(survey, directory / "survey", lambda document: document["classes"].__setitem__(0, MARKUP))
    output_options = "--out", directory / "out"
    methods = "res16unet,mean,deepchoice-mlp,early-fusion,anyview"
    run_command("run", description, "--methods", methods, "--seeds", "0,1", *output_options, *TINY).assert_success()
    labels = np.array(laspy.read(description.parent / "val-1/cloud.las").classification)
    second, most_frequent = np.argsort(np.bincount(labels))[-2:]
    for seed in (0, 1):
        np.save(directory / "theirs.npy", labels)
        run_command(
            "score",
            directory / "theirs.npy",
            "--name",
            MARKUP,
            "--seed",
            seed,
            "--benchmark",
            description,
            *output_options,
        ).assert_success()
        labels[np.argmax(labels == most_frequent)] = second  # identical predictions are not two seeds
    return directory / "out"


@pytest.fixture(scope="module")
def page(open_report, output_directory):
    page = open_report(output_directory)
    for name in ("Classes", "Head to head", "3D viewer"):
        page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".about")).to_contain_text("points of val-1", timeout=30_000)
    return page


def test_the_finding_comes_first_and_markup_is_escaped(page):
    assert page.locator(".finding").first.inner_text().startswith(f"{MARKUP} scores highest, 100.0 mIoU")
    assert "rest on one site" in page.locator(".notes").inner_text()
    for selector in (".confusion .grid", ".pairs .grid", ".pair", ".viewer .legend >> nth=0", ".layer >> nth=0"):
        assert MARKUP in page.locator(selector).text_content()
    assert not page.locator("img[src=x]").count()
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_first_screen_has_the_answers_and_both_charts(page):
    page.evaluate("scrollTo(0, 0)")
    for selector in (
        "p:has-text('Do images help')",
        "[aria-label=Differences]",
        "[aria-label='Differences by region']",
    ):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)


def test_the_leaderboard_sorts(page):
    table = page.locator(".explained").first
    for descending in (True, False):
        table.get_by_role("button", name="OA (all)").click()
        column = table.locator("th").all_inner_texts().index("OA (all)") + 1
        values = [float(text.split()[0]) for text in table.locator(f"td:nth-child({column})").all_inner_texts()]
        assert values == sorted(values, reverse=descending) and len(set(values)) > 2


def test_a_pair_shows_both_ious_and_their_difference(page):
    first = page.locator(".pair p").inner_text()
    page.locator(".pairs button").last.click()
    assert page.locator(".pair p").inner_text() != first and "Exploratory" in first
    for row in page.locator(".pair tbody tr").all():
        leader, other, difference = map(float, row.locator("td").all_inner_texts()[:3])
        assert difference == pytest.approx(leader - other, abs=0.11)


def test_confusion_follows_its_controls_also_after_going_back(open_report, output_directory):
    page = open_report(output_directory)
    page.get_by_role("link", name="Classes").click()
    cells, menu = page.locator(".confusion td"), page.locator(".confusion-method")
    cell_texts = {MARKUP: cells.all_inner_texts()}
    assert set(cell_texts[MARKUP]) == {"", "100"}
    menu.select_option("mean")
    cell_texts["mean"] = cells.all_inner_texts()
    page.locator(".confusion-scope").select_option("seen")
    assert cell_texts[MARKUP] != cell_texts["mean"] != cells.all_inner_texts()
    page.locator(".confusion-scope").select_option("all")
    page.goto("about:blank")
    page.go_back()
    expect(cells).to_have_text(cell_texts[menu.input_value()])


def hash_viewer_halves(page):
    """Return a position-dependent checksum of the pixels of each half of the canvas."""
    return page.evaluate("""() => {
        const canvas = document.querySelector("canvas"), gl = canvas.getContext("webgl"), half = canvas.width / 2;
        return [0, half + 4].map((left) => {
            const pixels = new Uint8Array(4 * (half - 4) * canvas.height);
            gl.readPixels(left, 0, half - 4, canvas.height, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
            return pixels.reduce((sum, value, n) => sum + value * (1 + (n % 977)), 0);
        });
    }""")


def test_the_viewer_shows_two_layers_under_one_camera(page):
    canvas, right = page.locator("canvas"), page.locator(".layer").last
    canvas.scroll_into_view_if_needed()
    truth, perfect = hash_viewer_halves(page)
    assert truth > 0 and perfect == pytest.approx(truth, rel=1e-3)
    canvas.hover()
    page.mouse.down()
    page.mouse.move(800, 400, steps=3)
    page.mouse.up()
    rotated = hash_viewer_halves(page)
    assert rotated[0] != truth and rotated[1] == pytest.approx(rotated[0], rel=1e-3)
    page.get_by_role("button", name="Reset").click()
    hashes = {tuple(hash_viewer_halves(page))}
    for change in (
        lambda: right.select_option("Number of views"),
        lambda: right.select_option("mean"),
        page.locator(".errors").last.check,
    ):
        change()
        hashes.add(tuple(hash_viewer_halves(page)))
    assert len(hashes) == 4 and {left for left, _ in hashes} == {truth}


def test_the_wheel_scrolls_the_page_and_zooms_only_with_control(page):
    page.locator("canvas").hover()
    before, top = hash_viewer_halves(page), page.evaluate("scrollY")
    page.mouse.wheel(0, -60)
    for _ in range(50):  # scrolling is not awaited
        if page.evaluate("scrollY") < top:
            break
        page.wait_for_timeout(100)
    assert page.evaluate("scrollY") < top and hash_viewer_halves(page) == before
    page.locator("canvas").dispatch_event("wheel", {"deltaY": -100, "ctrlKey": True})
    assert hash_viewer_halves(page) != before
    page.get_by_role("button", name="Reset").click()


@pytest.mark.parametrize("method", ["deepchoice-mlp", "early-fusion"])
def test_a_click_shows_a_points_views_with_weights_that_sum_to_one(method, page):
    page.locator(".layer").last.select_option(method)
    for step in range(40):
        page.locator("canvas").click(position={"x": 180 + 30 * (step % 8), "y": 220 + 25 * (step // 8)})
        if len(captions := page.locator(".views figcaption").all_inner_texts()) > 1:
            break
    text = page.locator(".picked").inner_text()
    assert len(captions) > 1 and f"Seen in {len(captions)}" in text
    assert sum(float(caption.split()[-1]) for caption in captions) == pytest.approx(1, abs=0.04)
    assert ("gate" in text) == (method == "early-fusion")


def test_the_keyboard_focuses_the_viewer_and_selects_a_point(open_report, output_directory):
    page = open_report(output_directory)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".about")).to_contain_text("points of", timeout=30_000)
    for _ in range(6):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.tagName") == "CANVAS":
            break
    page.keyboard.press("Enter")
    assert page.locator(".picked").inner_text().startswith("Truth: ")
