"""The sections of a report, a module each. A module's `build_section` returns None if it has nothing to show."""

from pixpoint.reports.content import ReportContent
from pixpoint.reports.render.blocks import Article
from pixpoint.reports.sections import (
    ablations,
    calibration,
    classes,
    comparisons,
    confounders,
    cost,
    diagnosis,
    head_to_head,
    leaderboard,
    paper,
    published,
    qualitative,
    recommendation,
    robustness,
    summary,
    viewer,
)

_PAGE_ORDER = (
    *(summary, recommendation, comparisons, leaderboard, published, viewer, qualitative, classes, head_to_head),
    *(confounders, diagnosis, calibration, ablations, robustness, cost, paper),
)
_WITHOUT_POINT_SCORES = (summary, leaderboard, published, classes, head_to_head, paper)


def build_article(content: ReportContent) -> Article:
    modules = _PAGE_ORDER if content.point_splits else _WITHOUT_POINT_SCORES
    sections = [section for module in modules if (section := module.build_section(content))]
    headline, context = summary.format_headline(content), summary.format_context(content)
    return Article(content.leaderboard.name, headline, context, sections)
