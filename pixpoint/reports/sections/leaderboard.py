"""The ranking of each split, on points and on pixels."""

from pixpoint.reports.confounders import BASELINE, find_undertrained_rows
from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import METRICS, PARADIGMS, format_metric_name
from pixpoint.reports.render.blocks import Block, Collapsible, Definitions, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.text_formatting import clip_interval, join_names


def build_section(content: ReportContent) -> Section | None:
    if not content.splits:
        return None
    point_tables = [_build_point_table(scores) for scores in content.point_splits]
    pixel_tables = [_build_pixel_table(scores) for scores in content.splits if scores.sort_rows("pixels")]
    blocks: list[Block] = []
    if point_tables:
        used = {entry.row.paradigm for entry in content.leaderboard.finished}
        paradigms = {name: definition for name, definition in PARADIGMS.items() if name in used}
        blocks += [*point_tables, Definitions(_define_metrics(point_tables) | paradigms)]
    if pixel_tables:
        pixel_blocks: list[Block] = [*pixel_tables, Definitions(_define_metrics(pixel_tables))]
        blocks += [Collapsible("The 2D methods on pixels", pixel_blocks)] if point_tables else pixel_blocks
    return Section("leaderboard", "Leaderboard", blocks)


def _define_metrics(tables: list[Table]) -> dict[str, str]:
    headings = " ".join(heading for table in tables for heading in table.header).replace("(seen)", "all, seen")
    return {name: definition for name, definition in METRICS.items() if name in headings}


def _build_point_table(scores: SplitScores) -> Table:
    keys = scores.sort_rows()

    def build_columns(scope: str, *metrics: str) -> dict[str, list[Cell]]:
        return {
            f"{format_metric_name(m)} ({scope})": [scores.make_cell(key, scope, m) for key in keys] for m in metrics
        }

    columns = build_columns("all", "miou")
    caption = f"Percent. Cameras see {scores.get_mean(keys[0], 'seen', 'coverage'):.1f}% of the points."
    if scores.seed_counts[-1] > 1:
        caption += " ± is the standard deviation over seeds."
    if scores.get_partition("all").has_intervals:
        columns["95% interval"] = [clip_interval(scores.estimate_score(key), minimum=0) for key in keys]
        caption += " Overlapping intervals do not show that two rows are equal."
    columns |= build_columns("all", *(m for m in ("miou_unweighted", "miou_fixed") if m in scores.list_metrics("all")))
    columns |= build_columns("all", "mf1", "oa") | build_columns("seen", "miou", "oa")
    if len(scores.ranked) < len(keys):
        caption += " Rows without a rank are oracles, or are not scored on every point."
    if titles := list(map(scores.get_title, find_undertrained_rows(scores))):
        caption += f" Below {BASELINE}, so likely undertrained: {join_names(titles)}."
    return _build_table(scores, "all", columns, caption)


def _build_pixel_table(scores: SplitScores) -> Table:
    columns: dict[str, list[Cell]] = {
        format_metric_name(metric): [scores.make_cell(key, "pixels", metric) for key in scores.sort_rows("pixels")]
        for metric in scores.list_metrics("pixels")
        if metric not in ("miou_fixed", "category_miou")
    }
    caption = "Percent. Pixels and points have different labels, so their scores cannot be compared."
    return _build_table(scores, "pixels", columns, caption)


def _build_table(scores: SplitScores, scope: str, columns: dict[str, list[Cell]], caption: str) -> Table:
    undertrained = find_undertrained_rows(scores) if scope == "all" else {}
    rows: list[list[Cell]] = []
    for index, key in enumerate(scores.sort_rows(scope)):
        rank = Number(index + 1, ".0f") if scores.is_ranked(key) else ""
        label = make_row_label(scores, key, "likely undertrained" if key in undertrained else "")
        cells = [column[index] for column in columns.values()]
        rows.append([rank, label, scores.get_row(key).paradigm, *cells, Number(len(scores.entries[key]), ".0f")])
    title = f"{'Points' if scope == 'all' else 'Pixels'}, {scores.split}"
    return Table(title, ["#", "Method", "Paradigm", *columns, "Seeds"], rows, 3, caption, shows_descriptions=True)
