"""Tables as CSV and LaTeX, colours, fonts and images."""

import csv
import io
import re
import shutil
import subprocess

import numpy as np
import pytest

from pixpoint.reports.check_output import write_check_results
from pixpoint.reports.render import charts, figures, fonts, rasterization
from pixpoint.reports.render.blocks import Article, Gallery, Section
from pixpoint.reports.render.colours import build_palette
from pixpoint.reports.render.latex import render_latex_table
from pixpoint.reports.render.page import render_page
from pixpoint.reports.render.table import Interval, Number, Table
from pixpoint.reports.writer import write_report
from pixpoint.runners.evaluation.previews import select_preview_view
from pixpoint.scoring.check_results import CheckResults, Overlay
from tests.reports.synthetic_runs import make_full_study

TABLE = Table(
    "Scores",
    ["Method", "mIoU", "Lead", "Seconds"],
    [
        ["-a", Number(83.24, deviation=0.5, better=1), Interval(-1.3, 8), Number(1234.5, ",.1f", better=-1)],
        ["b", Number(70, better=1), None, Number(20, ",.1f", better=-1)],
        ["oracle", Number(99), None, None],
    ],
)


def test_csv_cells_are_numbers():
    assert list(csv.reader(io.StringIO(TABLE.to_csv()))) == [
        ["Method", "mIoU", "mIoU sd", "Lead low", "Lead high", "Seconds"],
        ["'-a", "83.24", "0.5", "-1.3", "8", "1234.5"],
        ["b", "70", "", "", "", "20"],
        ["oracle", "99", "", "", "", ""],
    ]


def test_latex_has_a_caption_a_label_and_the_best_in_bold():
    latex = render_latex_table(TABLE, "scores")
    assert re.findall(r"\\textbf{(.*?)}", latex) == ["83.2", "20.0"]
    assert r"\caption{Scores.}" in latex and r"\label{tab:scores}" in latex and "$-$1.3 to 8.0" in latex


def test_latex_escapes_special_characters():
    latex = render_latex_table(Table("50%", ["a_b", "c"], [["\\input{x} $&#~^", "1.0 ± 0.1"]]), "x")
    assert r"\textbackslash{}input\{x\} \$\&\#\textasciitilde{}\textasciicircum{} & 1.0 $\pm$ 0.1 \\" in latex
    assert r"\caption{50\%.}" in latex and r"\begin{tabular}{lr}" in latex


def test_a_large_table_is_continued_and_loses_no_cell():
    rows = [[f"row {row}", *(Number(100 * row + column) for column in range(30))] for row in range(50)]
    latex = render_latex_table(Table("Large", ["Method", *map(str, range(30))], rows), "large")
    labels = re.findall(r"\\label{(.*)}", latex)
    assert len(set(labels)) == len(labels) > 3
    assert sorted(map(float, re.findall(r"& (\d+\.0)", latex))) == [cell.value for row in rows for cell in row[1:]]


@pytest.mark.slow
def test_every_table_fits_a_page_of_latex(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    write_report(make_full_study(tmp_path, [f"a long class_name {n}" for n in range(19)]), tmp_path / "out")
    inputs = [rf"\input{{{path.relative_to(tmp_path)}}}\clearpage" for path in sorted(tmp_path.rglob("*.tex"))]
    for columns in ("onecolumn", "twocolumn"):
        start = rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\sloppy\begin{{document}}"
        (tmp_path / "paper.tex").write_text("\n".join([start, *inputs, r"\end{document}"]))
        result = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, errors="replace"
        )
        assert result.returncode == 0, result.stdout[-2000:]
        assert len(inputs) > 30 and not re.findall("Overfull.*|Float too large.*|multiply.defined", result.stdout)


def test_downloads_beyond_the_size_limit_are_linked():
    gallery = Gallery("Large", [], name="large", images={"jpg": bytes(5_000_000)})
    html = render_page("t", [Article("a", "h", "c", [Section("s", "S", [gallery, TABLE])])])
    assert 'href="figures/large.jpg"' in html and 'href="data:text/csv' in html and len(html) < 200_000


def test_classes_have_their_official_or_conventional_colours():
    road, marking, trees, water = build_palette(["Road", "road-marking", "Street trees", "water"])[:4].astype(int)
    assert np.ptp(road) < 20 and marking.min() > 150 and trees.argmax() == 1 and water.argmax() == 2
    assert build_palette(["car", "road"], "kitti360")[:2].tolist() == [[0, 0, 142], [128, 64, 128]]
    assert build_palette(["traffic-sign"], "semantickitti")[0].tolist() == [255, 0, 0]
    names = ["road", "street", "地面", *(f"class {n}" for n in range(200))]
    assert len(np.unique(build_palette(names)[: len(names) + 1], axis=0)) == len(names) + 1


@pytest.fixture
def only_default_font(monkeypatch):
    monkeypatch.setattr(fonts, "_list_system_fonts", list)
    fonts.find_font.cache_clear()
    yield
    fonts.find_font.cache_clear()


def test_names_without_glyphs_get_numbered_placeholders(only_default_font, tmp_path):
    def render_names(names):
        overlay = Overlay("a", np.zeros((30, 40, 3), np.uint8), np.array([[0.2, 0.5], [0.7, 0.5]]), np.arange(2))
        output = write_check_results(CheckResults(names, overlays=[overlay]), tmp_path)
        rows, styles = [charts.IntervalRow(name, 1, None, "m") for name in names], charts.make_styles(["m"])
        images = figures.export_figure(lambda: charts.draw_ranking(rows, styles), fonts.build_placeholders(names))
        return output, (tmp_path / "a.png").read_bytes(), images

    output, png, images = render_names(["地面", "汽车"])
    _, numbered_png, numbered = render_names(["class 1", "class 2"])
    assert "class 2 is 汽车" in output and "font" in output and png == numbered_png
    assert "汽车" in images["svg"].decode() and re.findall(rb"/FontName /\w+\+(\S+)", images["pdf"])
    assert b"LastResort" not in images["pdf"] + numbered["pdf"]
    assert fonts.to_renderable_text("a地") == "a[U+5730]" and not fonts.build_placeholders(["земля", "façade"])


def test_a_name_uses_a_font_that_has_its_glyphs(only_default_font, monkeypatch):
    other = fonts._DEFAULT_FONT.replace("DejaVuSans", "STIXGeneral")
    name = "\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}"
    monkeypatch.setattr(fonts, "_list_system_fonts", lambda: [other])
    assert fonts.load_font(name, 12).path == other and fonts.register_font_families([name]) == [
        "DejaVu Sans",
        "STIXGeneral",
    ]


def test_top_view_has_north_up_shows_the_highest_point_and_shades_edges():
    ground = np.column_stack([np.indices((120, 100)).reshape(2, -1).T / 10, np.zeros(12_000)])
    roof = ground[(ground[:, 0] > 9) & (ground[:, 1] > 7)] + (0, 0, 3)
    colours = np.repeat([[200, 200, 200], [255, 0, 0]], [len(ground), len(roof)], axis=0)
    view = rasterization.CloudRenderer(np.vstack([ground, roof]) + (5e5, 5e6, 0), 240)
    image = view.draw(colours)
    column, row = view.pixels(np.array([[5e5 + 11, 5e6 + 9, 0]]))[0].astype(int)
    assert column > 180 and row < 50 and image[row, column].tolist() == [255, 0, 0, 255]
    assert len({*image[row, 20:160, 0]}) == 1 and image[row, 160:190, 0].min() < 190


def test_preview_takes_the_sharpest_view_with_many_classes():
    counts = np.array([[50, 50, 50], [45, 45, 45], [99, 0, 0], [0, 0, 0]])
    assert select_preview_view(counts, np.array([0, 1, 2]), np.array([0.9, 0.3, 0.1])) == 1
