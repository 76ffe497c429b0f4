"""The settings in which rows differ besides their paradigm."""

from itertools import combinations

from pixpoint.reports import confounders
from pixpoint.reports.confounders import SETTING_CATEGORIES
from pixpoint.reports.content import ReportContent
from pixpoint.reports.render.blocks import Block, Section, Text
from pixpoint.reports.render.table import Table
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.text_formatting import join_names
from pixpoint.store.runs import Row


def build_section(content: ReportContent) -> Section | None:
    scores = content.main
    rows = [row for row in map(scores.get_row, scores.ranked) if row.model]
    if len(rows) < 2:
        return None
    categories = {d.category for pair in combinations(rows, 2) for d in confounders.find_setting_differences(*pair)}
    differing = [category for category in SETTING_CATEGORIES if category in categories]
    shared = [category for category in SETTING_CATEGORIES if category not in categories]
    text = "A comparison of paradigms should change only the paradigm."
    if shared:
        text += f" No two rows differ in {join_names(shared, 'or')}."
    blocks: list[Block] = [Text(text), _build_table(scores, rows[0], rows[1:]), Text(_describe_baseline(scores))]
    summary = f"Rows also differ in {join_names(differing)}." if differing else f"Rows share {join_names(shared)}."
    return Section("confounders", "Confounders", blocks, summary)


def _build_table(scores: SplitScores, best: Row, others: list[Row]) -> Table:
    """Return a table row per value that differs from the best row's, with the rows that have it."""
    titles: dict[confounders.SettingDifference, list[str]] = {}
    for other in others:
        for difference in confounders.find_setting_differences(best, other):
            titles.setdefault(difference, []).append(other.title)
    rows = [[d.setting, d.category, d.first, d.second, ", ".join(titles[d])] for d in sorted(titles)]
    header = ["Setting", "Category", f"In {best.title}", "Other value", "Rows with the other value"]
    caption = "Against the best row. Head to head lists the differences of any pair."
    return Table(f"What else differs, {scores.split}", header, rows, len(header), caption)


def _describe_baseline(scores: SplitScores) -> str:
    baseline = confounders.find_baseline(scores)
    if baseline is None:
        return f"There is no baseline. Add {confounders.BASELINE} to the methods to detect undertrained rows."
    rows = [
        f"{scores.get_title(key)} ({scores.get_mean(key, scope):.1f} against {scores.get_mean(reference, scope):.1f} "
        f"on {scope} points)"
        for key, scope in confounders.find_undertrained_rows(scores).items()
        if (reference := confounders.find_baseline(scores, key))
    ]
    result = f"Likely undertrained: {join_names(rows)}." if rows else "No trained row scores below it."
    if any(confounders.find_baseline(scores, key) != baseline for key in scores.ranked):
        result += " A row is compared only with a baseline of at most its label_fraction."
    return f"The baseline is {scores.get_title(baseline)}; image-only rows are compared on seen points. {result}"
