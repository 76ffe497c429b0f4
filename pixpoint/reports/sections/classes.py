"""IoU per class, and the confusion matrices."""

import numpy as np

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import METRICS, SCOPE_LABELS
from pixpoint.reports.render.blocks import Block, Collapsible, Definitions, Section, Text, Widget
from pixpoint.reports.render.table import Cell, Number, Table, escape_formula
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.text_formatting import join_names
from pixpoint.scoring.metrics import MIN_SUPPORT

_MAX_CONFUSION_CELLS = 300_000  # per page


def build_section(content: ReportContent) -> Section | None:
    tables = [_build_iou_table(s, scope) for s in content.splits for scope in SCOPE_LABELS if s.sort_rows(scope)]
    if not tables:
        return None
    blocks: list[Block] = [
        tables[0],
        Definitions({"IoU": METRICS["IoU"]}),
        Collapsible("Other scopes and splits", tables[1:]),
    ]
    if not content.point_splits:
        return Section("classes", "Classes", blocks, "IoU per class.")
    blocks += [
        Text("Confusion", "heading"),
        _build_confusion_widget(content),
        Text("Rows are the truth, and columns the prediction. Percent of each row, over all seeds.", "small"),
        Collapsible("The best row's matrix, for a paper", [_build_confusion_table(content)]),
    ]
    return Section("classes", "Classes", blocks, _describe_hardest_class(content))


def list_scored_classes(scores: SplitScores, scope: str) -> list[str]:
    """Return the classes that are true or predicted somewhere."""
    keys = scores.sort_rows(scope)
    return [name for name in scores.run.pixel_classes if any(scores.get_values(k, scope, "iou", name) for k in keys)]


def describe_averaged_classes(scores: SplitScores, scope: str) -> str:
    """Return a sentence on which of the scored classes the mIoU covers."""
    if scores.run.official:
        classes = "every class" if scores.run.official.get("every_class") else "the classes that are true or predicted"
        return f"mIoU follows the dataset's official scorer, and is the mean over {classes}."
    is_fixed = dict(zip(scores.run.pixel_classes, scores.get_partition(scope).fixed_classes, strict=False))
    names = list_scored_classes(scores, scope)
    excluded = [name for name in names if not is_fixed[name]]
    if not excluded:
        return f"mIoU is the mean over the {len(names)} classes that occur."
    return (
        f"mIoU is the mean over {len(names) - len(excluded)} of the {len(names)} classes that occur: it excludes "
        f"{join_names(excluded)}, with fewer than {MIN_SUPPORT} true points."
    )


def _describe_hardest_class(content: ReportContent) -> str:
    scores = content.main
    best = scores.sort_rows()[0]
    ious = np.where(
        scores.get_partition("all").fixed_classes, scores.get_counts(best, "all").compute_class_ious(), np.nan
    )
    hardest = int(np.nanargmin(ious))
    errors = scores.sum_confusions(best, "all")[hardest]
    errors[hardest] = 0
    text = f"The hardest class for {scores.get_title(best)} is {content.classes[hardest]} (IoU {ious[hardest]:.0f})"
    return (
        f"{text}, mostly confused with {[*content.classes, 'no class'][errors.argmax()]}."
        if errors.any()
        else f"{text}."
    )


def _build_iou_table(scores: SplitScores, scope: str) -> Table:
    names = list_scored_classes(scores, scope)
    rows = [
        [make_row_label(scores, key), *(scores.make_cell(key, scope, "iou", name) for name in names)]
        for key in scores.sort_rows(scope)
    ]
    title = f"IoU per class on {SCOPE_LABELS[scope]}, {scores.split}"
    caption = f"Percent; the best of each class is in bold. {describe_averaged_classes(scores, scope)}"
    return Table(title, ["Method", *names], rows, 1, caption, heat=True, by_class=True)


def _build_confusion_table(content: ReportContent) -> Table:
    scores = content.main
    best = scores.sort_rows()[0]
    matrix = scores.sum_confusions(best, "all")
    is_true = np.append(matrix.any(axis=1), False)
    columns = np.flatnonzero(is_true | matrix.any(axis=0))
    percentages = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    rows: list[list[Cell]] = [
        [content.make_class_label(index), *map(Number, percentages[index, columns])]
        for index in np.flatnonzero(is_true).tolist()
    ]
    names = [*content.classes, "no class"]
    caption = f"Of {scores.get_title(best)}, on all points. Columns are the prediction, in percent of each row."
    header = ["Truth", *(names[index] for index in columns)]
    return Table(f"Confusion, {scores.split}", header, rows, 1, caption, heat=True, by_class=True)


def _build_confusion_widget(content: ReportContent) -> Widget:
    """A matrix row is a list of percentages, or None for a class without true points."""
    scores = content.main
    max_row_count = max(1, _MAX_CONFUSION_CELLS // (2 * content.leaderboard_count * len(content.classes) ** 2))
    methods = []
    for key in scores.sort_rows()[:max_row_count]:
        method: dict[str, object] = {"title": scores.get_title(key)}
        for scope in ("all", "seen"):
            matrix = scores.sum_confusions(key, scope)
            method[scope] = [(100 * row / row.sum()).round(1).tolist() if row.any() else None for row in matrix]
        methods.append(method)
    names = [*content.classes, "no class"]
    return Widget("confusion", {"methods": methods, "classes": names, "csvNames": list(map(escape_formula, names))})
