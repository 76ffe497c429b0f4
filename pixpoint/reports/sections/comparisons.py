"""The declared comparisons in detail: by class and by site."""

import math

from pixpoint.reports.comparisons import ComparisonResult
from pixpoint.reports.confounders import describe_confounders
from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import SCOPE_LABELS
from pixpoint.reports.render.blocks import Block, Collapsible, Columns, Section, Text
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.text_formatting import clip_interval, join_names
from pixpoint.scoring.statistics import estimate_difference

TEST_STATISTIC = (
    "A difference is in mIoU over the classes that occur in half of the {0}s or in five, with each {0}'s count of a "
    "class capped at the median {0}'s."
)


def build_section(content: ReportContent) -> Section | None:
    if not content.comparisons:
        return None
    scores = content.main
    rows: list[list[Cell]] = [
        [r.name, *make_row_labels(r), r.scope, r.test.verdict, *make_test_cells(r), Number(r.test.margin, "g")]
        for r in content.comparisons
    ]
    header = ["Comparison", "First", "Second", "Scope", "Verdict", "Difference", "Interval", "p", "Margin"]
    caption = (
        f"{TEST_STATISTIC.format(scores.get_partition('all').region_noun)} So it is not the difference of the "
        "leaderboard's scores. Intervals and p-values have Holm's correction for the comparisons in this table."
    )
    blocks: list[Block] = [Table(f"Comparisons, {scores.split}", header, rows, 5, caption)]
    for result in content.comparisons:
        confounders = describe_confounders(scores.get_row(result.first), scores.get_row(result.second))
        tables = Columns([_build_class_table(content, result), _build_region_table(result)])
        blocks.append(Collapsible(f"{result.name}: {result.question}", [tables, Text(confounders, "small")]))
    return Section("comparisons", "Comparisons", blocks)


def make_row_labels(result: ComparisonResult) -> list[Cell]:
    return [make_row_label(result.scores, key) for key in (result.first, result.second)]


def make_test_cells(result: ComparisonResult) -> list[Cell]:
    """Return the difference, its interval and the p-value."""
    test = result.test
    p_value = Number(test.p_value, ".2g") if test.estimate.has_interval else None
    return [Number(test.estimate.value, "+z.1f"), clip_interval(test.estimate, test.alpha), p_value]


def _build_class_table(content: ReportContent, result: ComparisonResult) -> Table:
    first, second = (content.main.get_test_counts(key, result.scope) for key in (result.first, result.second))
    first_ious, second_ious = first.compute_class_ious(), second.compute_class_ious()
    rows: list[list[Cell]] = []
    for index in sorted(result.class_indices, key=lambda index: second_ious[index] - first_ious[index]):
        difference = estimate_difference(first.select_class(index), second.select_class(index))
        numbers = Number(first_ious[index]), Number(second_ious[index]), Number(difference.value, "+z.1f")
        rows.append([content.make_class_label(index), *numbers, clip_interval(difference)])
    caption = f"IoU on {SCOPE_LABELS[result.scope]}, with capped counts. These intervals are exploratory."
    is_present = result.partition.support.any(axis=0)
    if untested := [name for i, name in enumerate(content.classes) if is_present[i] and i not in result.class_indices]:
        caption += f" Too rare to test: {join_names(untested)}."
    header = ["Class", *result.titles, "Difference", "95% interval"]
    return Table(f"Comparison {result.name} by class, {content.main.split}", header, rows, 1, caption)


def _build_region_table(result: ComparisonResult) -> Table:
    partition = result.partition
    differences = zip(partition.region_names, result.region_differences.tolist(), strict=True)
    rows: list[list[Cell]] = [[name, Number(value, "+z.1f")] for name, value in differences if math.isfinite(value)]
    title = f"Comparison {result.name} by {partition.region_noun}, {result.scores.split}"
    return Table(title, [partition.region_noun.capitalize(), "Difference"], rows if partition.has_intervals else [])
