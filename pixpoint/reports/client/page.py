"""report.html of `label`: the page that goes to the client with the classified clouds."""

from collections.abc import Iterator

import numpy as np

from pixpoint.reports.client.maps import build_maps, build_site_viewer
from pixpoint.reports.client.result import LabelResult
from pixpoint.reports.render.blocks import (
    Article,
    Block,
    Columns,
    Definitions,
    KeyFigure,
    KeyFigures,
    Notes,
    Section,
    Text,
)
from pixpoint.reports.render.colours import build_palette, to_hex
from pixpoint.reports.render.page import render_page
from pixpoint.reports.render.table import Cell, Interval, Label, Number, Table
from pixpoint.reports.text_formatting import format_count, join_names
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.estimate import SiteAccuracy

# The standard classes of LAS 1.4, for the codes that are delivered and belong to none of the user's classes.
_LAS_CODES = {
    0: "never classified", 1: "unclassified", 2: "ground", 3: "low vegetation", 4: "medium vegetation",
    5: "high vegetation", 6: "building", 7: "low noise", 9: "water", 10: "rail", 11: "road surface", 13: "guard wire",
    14: "conductor", 15: "transmission tower", 16: "wire connector", 17: "bridge deck", 18: "high noise",
    NO_LABEL: "withheld",
}  # fmt: skip
_FIELDS = {
    "classification": "The code of the point's class.",
    "confidence": "The estimated probability, from 0 to 1, that the class is right. It is 1 for a given label.",
    "views": "The number of images that show the point.",
    "delivered_class": "A copy of the code, from which later corrections can be told.",
}
_HEIGHT_FIELD = {"HeightAboveGround": "The height above the estimated ground surface, in the unit of z."}


def render_client_page(result: LabelResult) -> str:
    largest_site = max(result.sites, key=lambda site: len(site.xyz))
    maps = [Columns(build_maps(site, result.classes)) for site in result.sites]
    sections = [
        Section("summary", "Summary", [_build_facts(result), _build_notes(result), *maps]),
        Section("accuracy", "Accuracy", list(_build_accuracy_blocks(result))),
        Section("codes", "Codes and files", list(_build_code_blocks(result)), link="Codes"),
        Section("viewer", "Viewer", [build_site_viewer(largest_site, result.classes)]),
        Section("method", "How it was made", list(_build_method_blocks(result)), summary=result.method, link="Method"),
    ]
    headline = f"{result.total_code_counts.sum():,} points in {format_count(len(result.classes), 'class', 'classes')}"
    return render_page(result.name, [Article(result.name, headline, f"Classification of {result.name}", sections)])


def describe_accuracy(result: LabelResult) -> str:
    if result.accuracy is None:
        return "The accuracy is not estimated."
    value, low, high = result.accuracy.overall
    text = (
        f"Of the points that had no label, {value:.1f}% are right (95% interval: {low:.1f} to {high:.1f}), "
        f"by {result.accuracy.points} points that were drawn at random and checked."
    )
    value, low, high = result.accuracy.of_classified
    if result.min_confidence:
        text += " Unclassified points count as not right."
        if not np.isnan(value):
            text += f" Of the classified ones alone, {value:.1f}% are right (95% interval: {low:.1f} to {high:.1f})."
    return text


def _build_facts(result: LabelResult) -> KeyFigures:
    accuracy = KeyFigure("Accuracy", "Not checked")
    if result.accuracy is not None:
        value, low, high = result.accuracy.overall
        remark = "; unclassified points count as not right" if result.min_confidence else ""
        accuracy = KeyFigure("Accuracy", f"{value:.0f}%", f"95% interval: {low:.0f} to {high:.0f}%{remark}")
    given_count = int(result.given_counts.sum())
    given_percent = np.format_float_positional(100 * given_count / result.total_code_counts.sum(), 2, False, False, "-")
    confidence = np.concatenate([site.confidence for site in result.sites])
    return KeyFigures(
        [
            accuracy,
            KeyFigure("Given labels", f"{given_count:,}", f"{given_percent}% of the points; all are kept"),
            KeyFigure("Confident", f"{np.mean(confidence >= 0.7):.0%}", "have a confidence of 70% or more"),
            KeyFigure("Files", f"{len(result.code_counts):,}"),
        ]
    )


def _build_notes(result: LabelResult) -> Notes:
    missing = [name for name, count in zip(result.classes.names, result.given_counts, strict=True) if not count]
    lines = [f"No label was given for {join_names(missing)}, so no point is classified as such."] if missing else []
    if result.min_confidence:
        lines.append(f"Points with a confidence under {result.min_confidence:.0%} are left unclassified.")
    return Notes(lines)


def _build_class_cells(result: LabelResult) -> list[Label]:
    palette = build_palette(result.classes.names)
    return [Label(name, colour=to_hex(palette[index])) for index, name in enumerate(result.classes.names)]


def _build_accuracy_blocks(result: LabelResult) -> Iterator[Block]:
    yield Text(describe_accuracy(result), "finding")
    if result.accuracy is None:
        yield Text("An estimate needs a random sample of the classified points to be checked by a person.")
    else:
        yield _build_accuracy_table(result.accuracy, result)


def _build_accuracy_table(accuracy: SiteAccuracy, result: LabelResult) -> Table:
    def build_cell(values: np.ndarray) -> Cell:
        return None if np.isnan(values[0]) else Number(values[0], interval=Interval(values[1], values[2]))

    columns = zip(_build_class_cells(result), accuracy.precision, accuracy.recall, accuracy.iou, strict=True)
    rows: list[list[Cell]] = [[name, *map(build_cell, values)] for name, *values in columns]
    rows.append(["Mean", None, None, build_cell(accuracy.miou)])
    caption = (
        "Percent, with 95% intervals. Precision: of the points given this class, those that are of it. Recall: of the "
        "points of this class, those given it. IoU counts both kinds of error. A point that belongs to none of the "
        "classes counts as wrong. No model was trained on the checked points or selected by them."
    )
    if result.min_confidence:
        caption += " A point that is left unclassified lowers the recall."
    return Table("Estimated accuracy", ["Class", "Precision", "Recall", "IoU"], rows, caption=caption)


def _build_code_blocks(result: LabelResult) -> Iterator[Block]:
    """A row per code that a class is delivered with, or that occurs in a file."""
    totals = result.total_code_counts
    percents = 100 * totals / totals.sum()
    class_ids = list(zip(_build_class_cells(result), result.classes.raw_ids, strict=True))
    class_by_code = {code: name for name, ids in class_ids for code in ids}
    codes = sorted({*np.flatnonzero(totals).tolist(), *(ids[0] for _, ids in class_ids)})
    names = [class_by_code.get(code) or Label(_LAS_CODES.get(code, "as in the input")) for code in codes]
    rows: list[list[Cell]] = [
        [name, "as in the input" if code == NO_LABEL else str(code), Number(count, ",.0f"), Number(percent)]
        for name, code, count, percent in zip(names, codes, totals[codes], percents[codes], strict=True)
    ]
    is_one_file = len(result.code_counts) == 1
    caption = f"In {next(iter(result.code_counts))}." if is_one_file else "In all files together."
    yield Table("LAS codes", ["Class", "Code", "Points", "Percent"], rows, text_columns=2, caption=caption)
    if not is_one_file:
        rows = [
            [file, *(Number(counts[code], ",.0f") for code in codes)] for file, counts in result.code_counts.items()
        ]
        yield Table("Points per class and file", ["File", *map(str, names)], rows, by_class=True)
    yield Text("Fields of each point", "heading")
    yield Definitions(_FIELDS | _HEIGHT_FIELD if result.has_heights else _FIELDS)


def _build_method_blocks(result: LabelResult) -> Iterator[Block]:
    yield Text(f"The method {result.method} was trained on the given labels, and classified the other points.")
    rows: list[list[Cell]] = [
        [method, Number(held_out.miou(), better=1)]
        for method, held_out in result.held_out.items()
        if len(held_out.truth)
    ]
    if not rows:
        yield Text("The labels lie in too few places to hold any out, so only checked points calibrate the confidence.")
    caption = (
        "The labels of each region were predicted by a model of the other regions, with equal class weights. "
        "These scores selected the method and calibrated the confidence. They are no estimate for the survey: "
        "given labels are not a random sample, and the better of two scores is biased upward."
    )
    yield Table("Cross-validation on the given labels", ["Method", "mIoU"], rows, caption=caption)
