"""The difference of every pair of rows, and the interval of every mean. Undeclared pairs are exploratory."""

from itertools import combinations

import numpy as np

from pixpoint.benchmarks.comparisons import DEFAULT_MARGIN
from pixpoint.reports.comparisons import ComparisonResult
from pixpoint.reports.confounders import describe_confounders
from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import METRICS, SCOPE_LABELS, format_metric_name
from pixpoint.reports.render.blocks import Block, Collapsible, Definitions, Section, Text, Widget
from pixpoint.reports.render.colours import to_hex
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.sections.comparisons import make_row_labels, make_test_cells
from pixpoint.reports.text_formatting import clip_interval, format_count
from pixpoint.scoring.pairwise_tests import PairwiseTestResult

_MEANS = ("miou", "mf1", "mprecision", "mrecall", "oa")
_CAVEAT = "An exploratory pair has no multiplicity correction: of 20 pairs of equal rows, expect one to differ."


def build_section(content: ReportContent) -> Section | None:
    blocks: list[Block] = []
    summary = "An interval for every mean."
    if content.point_splits and len(content.main.ranked) > 1:
        pairs = {scores: _compare_pairs(content, scores) for scores in content.point_splits}
        summary = f"Exploratory: {format_count(len(pairs[content.main]), 'pair')} of rows, class by class."
        blocks += [
            Text(
                f"The row minus the column; bold if better or worse. Select a pair for its classes. {_CAVEAT}", "small"
            ),
            _build_grid(content, pairs[content.main]),
            Collapsible("Every pair, as a table", [_build_pair_table(*item) for item in pairs.items()]),
        ]
    tables = [
        _build_interval_table(scores, scope)
        for scores in content.splits
        for scope in SCOPE_LABELS
        if scores.sort_rows(scope) and scores.get_partition(scope).has_intervals
    ]
    if tables:
        definitions = Definitions({name: METRICS[name] for name in map(format_metric_name, _MEANS)})
        blocks.append(Collapsible("Intervals of every mean", [*tables, definitions]))
    return Section("pairs", "Head to head", blocks, summary) if blocks else None


def _compare_pairs(content: ReportContent, scores: SplitScores) -> list[ComparisonResult]:
    """Return a result per pair of ranked rows. A declared pair keeps its corrected result and its order."""
    declared = {
        frozenset((r.first, r.second)): r for r in content.comparisons if r.scores is scores and r.scope == "all"
    }
    results = []
    for pair in combinations(scores.ranked, 2):
        estimate = scores.estimate_difference(*pair)
        test = PairwiseTestResult(estimate, DEFAULT_MARGIN, estimate.p_value)
        results.append(declared.get(frozenset(pair), ComparisonResult(scores, "", *pair, "all", test)))
    return results


def _build_grid(content: ReportContent, results: list[ComparisonResult]) -> Widget:
    scores, class_indices = content.main, results[0].class_indices
    pairs = [
        {
            "first": scores.ranked.index(result.first),
            "second": scores.ranked.index(result.second),
            "difference": round(result.test.estimate.value, 2),
            "isSignificant": result.test.verdict in ("better", "worse"),
            "text": f"{'Declared' if result.name else 'Exploratory'}: {result.question} {result.describe()} "
            + describe_confounders(scores.get_row(result.first), scores.get_row(result.second)),
        }
        for result in results
    ]
    ious = [scores.get_test_counts(key, "all").compute_class_ious()[class_indices] for key in scores.ranked]
    data = {
        "methods": [scores.get_title(key) for key in scores.ranked],
        "classes": [[content.classes[index], to_hex(content.colours[index])] for index in class_indices],
        "ious": np.round(ious, 3).tolist(),
        "pairs": pairs,
    }
    return Widget("pairs", data)


def _build_pair_table(scores: SplitScores, results: list[ComparisonResult]) -> Table:
    rows = [[*make_row_labels(r), r.test.verdict, r.name or "exploratory", *make_test_cells(r)] for r in results]
    header = ["Leader", "Other", "Verdict", "Declared as", "Lead (mIoU)", "95% interval", "p"]
    caption = f"On all points, in the test statistic of the comparisons. A declared pair keeps its order. {_CAVEAT}"
    return Table(f"Head to head, {scores.split}", header, rows, 4, caption, name_width=2)


def _build_interval_table(scores: SplitScores, scope: str) -> Table:
    rows: list[list[Cell]] = []
    for key in scores.sort_rows(scope):
        estimates = [scores.estimate_score(key, scope, metric) for metric in _MEANS]
        cells = [
            Number(e.value, interval=clip_interval(e, minimum=0), better=int(scores.is_ranked(key))) for e in estimates
        ]
        rows.append([make_row_label(scores, key), *cells])
    caption = "95% intervals over the evaluation area, and over seeds where a row has several."
    header = ["Method", *map(format_metric_name, _MEANS)]
    return Table(f"Intervals on {SCOPE_LABELS[scope]}, {scores.split}", header, rows, 1, caption)
