"""Figures from the papers, beside this run's and never ranked with them."""

import pandas as pd

from pixpoint.reports.content import ReportContent
from pixpoint.reports.glossary import format_metric_name
from pixpoint.reports.render.blocks import Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import SplitScores
from pixpoint.store.runs import format_row_title

_COLUMNS = ["source", "split", "scope", "method", "variant", "metric", "class", "value"]


def build_section(content: ReportContent) -> Section | None:
    figures = pd.DataFrame(content.leaderboard.run.published, columns=_COLUMNS)
    by_split = {scores.split: scores for scores in content.splits}
    tables = []
    for (source, split), rows in figures.groupby(["source", "split"], sort=False):
        caption = f"Published in {source}."
        tables.append(_build_mean_table(rows[rows["class"] == ""], by_split.get(split), split, caption))
        tables.append(_build_class_table(rows[rows["class"] != ""], split, caption))
    if not tables:
        return None
    summary = "What the papers report for this protocol, beside this run."
    return Section("published", "Published figures", tables, summary, link="Published")


def _build_mean_table(figures: pd.DataFrame, scores: SplitScores | None, split: str, caption: str) -> Table:
    rows: list[list[Cell]] = []
    for figure in figures.itertuples():
        key = figure.method, figure.variant
        cell = scores.make_cell(key, figure.scope, figure.metric) if scores else None
        # A column mixes metrics, so no cell is marked as the best.
        unranked = Number(cell.value, deviation=cell.deviation) if cell else None
        rows.append(
            [
                format_row_title(*key),
                figure.scope,
                format_metric_name(figure.metric),
                Number(figure.value, "g"),
                unranked,
            ]
        )
    return Table(
        f"Published figures, {split}", ["Method", "Scope", "Metric", "Published", "This run"], rows, 3, caption
    )


def _build_class_table(figures: pd.DataFrame, split: str, caption: str) -> Table:
    classes = list(dict.fromkeys(figures["class"]))
    rows: list[list[Cell]] = []
    for (method, variant, scope), group in figures.groupby(["method", "variant", "scope"], sort=False):
        values = dict(zip(group["class"], group["value"], strict=True))
        cells = [Number(values[name]) if name in values else None for name in classes]
        rows.append([format_row_title(method, variant), scope, *cells])
    return Table(f"Published IoU per class, {split}", ["Method", "Scope", *classes], rows, 2, caption, by_class=True)
