"""A page with every optional section, in a browser: merged runs, one seed, a sweep, stress, a failure and a paper."""

import re

import pytest
from playwright.sync_api import expect

from pixpoint.reports.writer import write_report
from tests.reports.synthetic_runs import CLASSES, make_full_study

# The lowest contrast of any text with the colours behind it, by WCAG's formula.
MIN_CONTRAST_SCRIPT = """() => {
    const rgba = (text) => [...text.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
    const behind = (node) => {
        if (!node) return [255, 255, 255];
        const [red, green, blue, alpha] = rgba(getComputedStyle(node).backgroundColor);
        const below = alpha < 1 ? behind(node.parentElement) : [0, 0, 0];
        return [red, green, blue].map((value, n) => alpha * value + (1 - alpha) * below[n]);
    };
    const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    const light = ([red, green, blue]) => 0.05 + 0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue);
    const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    return Math.min(...[...document.querySelectorAll("article *:not(script)")].filter(hasText).map((node) => {
        const style = getComputedStyle(node);
        const ratio = light(rgba(node.matches("text") ? style.fill : style.color)) / light(behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
}"""
MIN_LABEL_SIZE_SCRIPT = """Math.min(...[...document.querySelectorAll("svg text")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


@pytest.fixture(scope="module")
def output_directory(open_report, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_report(make_full_study(directory, [*CLASSES, *(f"class number {n}" for n in range(12))]), directory / "out")
    return directory / "out"


def expand_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    return page


@pytest.fixture(scope="module")
def page(open_report, output_directory):
    return open_report(output_directory, width=800)


def test_details_are_collapsed_and_the_navigation_is_sticky(page):
    assert "2 benchmarks" in page.title() and "Failed: dino-fusion" in page.locator(".notes").first.inner_text()
    for link, text in {
        "Published": "54.2",
        "Ablations": "Ablation of encoder",
        "Robustness": "Share of mIoU kept",
    }.items():
        target = page.locator("#article-2 details.card").get_by_text(text).first
        expect(target).to_be_hidden()
        page.locator("#article-2 nav").get_by_role("link", name=link).click()
        expect(target).to_be_in_viewport()
        expect(page.locator("#article-2 nav")).to_be_in_viewport()
    assert page.locator("#leaderboard-2 tr", has_text="res16unet").locator("mark").inner_text() == "likely undertrained"


def wait_for_frame(page):
    """Waits until the page has handled its scroll events, which fire in the next frame."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def test_a_clicked_navigation_link_does_not_move(open_report, output_directory):
    page = open_report(output_directory, width=800)
    link = page.locator("#article-2 nav").get_by_role("link", name="Published")
    link.scroll_into_view_if_needed()
    wait_for_frame(page)
    before = link.bounding_box()["x"]
    link.click()
    wait_for_frame(page)
    assert link.get_attribute("aria-current") == "true" and link.bounding_box()["x"] == before


def test_focusing_the_navigation_does_not_scroll_the_page(open_report, output_directory):
    page = open_report(output_directory, width=800)
    nav = page.locator("#article-2 nav")
    nav.get_by_role("link", name="Published").click()
    wait_for_frame(page)
    assert page.locator("#published-2").bounding_box()["y"] >= nav.bounding_box()["height"]
    before = page.evaluate("scrollY")
    nav.get_by_role("link").last.focus()
    wait_for_frame(page)
    assert page.evaluate("scrollY") == before


def test_the_navigation_marks_the_current_section(open_report, output_directory):
    page = expand_all(open_report(output_directory, width=390))
    for section in ("#stress-2", "#leaderboard-2"):
        page.locator(section).evaluate("(section) => section.scrollIntoView()")
        expect(page.locator(f"nav a[href='{section}'][aria-current]")).to_be_in_viewport(ratio=0.95)


def test_the_command_is_copied_whole(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button = page.locator("#recommendation-2 .copy")
    button.click()
    expect(button).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("pixpoint predict ") and copied.endswith(" --out next-labelled.laz")


def test_a_caption_describes_only_the_plotted_elements(page):
    three_seeds, one_seed = (page.locator(f"#summary-{number} figcaption").last.inner_text() for number in (2, 3))
    assert (
        "regions and seeds" in three_seeds
        and "Ticks" in three_seeds
        and "over regions." in one_seed
        and "Ticks" not in one_seed
    )


@pytest.mark.parametrize(("width", "scheme"), [(800, "light"), (390, "dark")])
def test_text_has_sufficient_size_and_contrast(width, scheme, open_report, output_directory):
    page = expand_all(open_report(output_directory, width, scheme))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(MIN_LABEL_SIZE_SCRIPT) >= 11 and page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 50) == (scheme == "dark")


def test_row_headers_are_sticky_in_horizontal_scrolling(page):
    for table in ("#classes-2 .scroll", "#leaderboard-2 .scroll"):
        frame = expand_all(page).locator(table).first
        assert frame.evaluate("(frame) => { frame.scrollLeft = 9999; return frame.scrollLeft }") > 50
        assert frame.locator("tbody th").first.bounding_box()["x"] == pytest.approx(frame.bounding_box()["x"], abs=1)


def test_tables_and_comparison_charts_fit_a_phone(open_report, output_directory):
    page = expand_all(open_report(output_directory, width=390))
    frames = page.locator(".scroll:has(table:not(.grid)), .scroll[aria-label^=Differences]")
    overflows = frames.evaluate_all("(frames) => frames.map((frame) => frame.scrollWidth - frame.clientWidth)")
    assert len(overflows) > 30 and max(overflows) <= 0
    assert page.locator("#leaderboard-2 td[data-heading=Seeds]").first.inner_text() == "3"


def test_print_keeps_colours_and_every_column(open_report, output_directory):
    page = expand_all(open_report(output_directory, width=718))  # A4 within its margins
    page.emulate_media(media="print")
    assert page.locator(".swatch").first.evaluate("(swatch) => getComputedStyle(swatch).printColorAdjust") == "exact"
    overflows = page.locator(".scroll > *").evaluate_all(
        "(all) => all.map((item) => item.getBoundingClientRect().width - item.parentElement.clientWidth)"
    )
    assert len(overflows) > 30 and max(overflows) < 1


def test_every_curve_has_its_own_colour(page):
    strokes = page.locator("#stress-2 svg path[clip-path]").evaluate_all("(paths) => paths.map((p) => p.style.stroke)")
    assert len({stroke for stroke in strokes if stroke.startswith("rgb")}) == 7


def test_every_table_and_chart_has_its_downloads(page, output_directory):
    expand_all(page)
    counts = page.locator("figure.table, figure.chart").evaluate_all(
        "(all) => all.map((f) => f.querySelectorAll('a').length)"
    )
    assert len(counts) > 40 and min(counts) >= 2
    for directory, link in (("tables", "#paper-2 a:text('LaTeX')"), ("figures", "#summary-2 a:text('PDF')")):
        with page.expect_download() as download:
            page.locator(link).first.click()
        assert (
            download.value.path().read_bytes()
            == (output_directory / directory / download.value.suggested_filename).read_bytes()
        )
