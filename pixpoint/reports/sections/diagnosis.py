"""Where each paradigm wins: by distance, view count and density, and point by point."""

from dataclasses import dataclass

import numpy as np

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import BOTH, IMAGES, POINTS
from pixpoint.reports.render import charts
from pixpoint.reports.render.blocks import Block, Chart, Collapsible, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.scoring.metrics import MIN_SUPPORT, compute_class_miou, select_fixed_classes

_QUANTITIES = {"distance": "distance to the nearest camera (m)", "views": "number of views", "density": "points per m²"}
_OUTCOMES = ["Both", "Only images", "Only geometry", "Neither"]


@dataclass(frozen=True)
class BinnedScores:
    quantity: str
    bin_names: list[str]
    point_fractions: np.ndarray
    mious: dict[RowKey, np.ndarray]


def build_section(content: ReportContent) -> Section | None:
    scores = content.main
    binnings = [binned for quantity in _QUANTITIES if len((binned := _score_bins(scores, quantity)).bin_names) > 1]
    blocks: list[Block] = [*_draw_bins(content, binnings)] if scores.ranked else []
    if binnings:
        blocks.append(Collapsible("Every method, as tables", [_build_bin_table(scores, binned) for binned in binnings]))
    summary = "Scores by distance, views and density."
    if tables := build_complementarity_tables(scores):
        only_images, only_geometry = tables[0].rows[0][2:4]
        summary = f"Only the images get {only_images}% of the points right, and only geometry {only_geometry}%."
    return Section("where", "Where each wins", [*blocks, *tables], summary, "Where") if blocks or tables else None


def _score_bins(scores: SplitScores, quantity: str) -> BinnedScores:
    """A bin's mIoU covers the fixed classes that have MIN_SUPPORT points in it."""
    reference = scores.get_analyses(scores.sort_rows()[0])[0]
    matrices = reference[f"by_{quantity}"]  # (bins, classes, classes + 1)
    fixed = scores.get_partition("all").fixed_classes
    bins = np.flatnonzero((matrices.sum(axis=2) >= MIN_SUPPORT)[:, fixed].any(axis=1)).tolist()

    def compute_mious(analysis: dict[str, np.ndarray]) -> list[float]:
        return [
            compute_class_miou(analysis[f"by_{quantity}"][i], fixed & select_fixed_classes(matrices[i])) for i in bins
        ]

    mious = {key: np.mean(list(map(compute_mious, scores.get_analyses(key))), axis=0) for key in scores.sort_rows()}
    names = [_format_bin(reference[f"edges_{quantity}"], index, is_integer=quantity == "views") for index in bins]
    fractions = matrices[bins].sum(axis=(1, 2)) / reference["by_views"].sum()
    return BinnedScores(_QUANTITIES[quantity], names, fractions, mious)


def _format_bin(edges: np.ndarray, index: int, is_integer: bool) -> str:
    """A bin of integers ends one below the next edge."""
    ends = [edges[index], *(edges[index + 1 : index + 2] - is_integer)]
    texts = [f"{float(f'{end:.3g}'):g}" for end in ends]
    return f"{texts[0]}+" if len(ends) == 1 else " to ".join(dict.fromkeys(texts))


def _draw_bins(content: ReportContent, binnings: list[BinnedScores]) -> list[Chart]:
    scores = content.main
    best_by_paradigm = {scores.get_row(key).paradigm: key for key in reversed(scores.ranked)}
    panels = []
    for binned in binnings:
        x = [name.replace(" to ", "–") for name in binned.bin_names]
        curves = [charts.Curve(scores.get_title(k), x, binned.mious[k].tolist()) for k in best_by_paradigm.values()]
        panels.append(charts.Panel(binned.quantity, curves))
    caption = "The best method of each paradigm. Bins hold different classes, so compare within a bin."
    return content.render_panels("bands", "By distance, views and density", caption, panels)


def _build_bin_table(scores: SplitScores, binned: BinnedScores) -> Table:
    header = [
        f"{name} ({fraction:.0%})" for name, fraction in zip(binned.bin_names, binned.point_fractions, strict=True)
    ]
    rows: list[list[Cell]] = [
        [make_row_label(scores, key), *(Number(value, better=int(scores.is_ranked(key))) for value in values)]
        for key, values in binned.mious.items()
    ]
    caption = "In brackets: the share of all points. Bins hold different classes, so compare within a column."
    return Table(f"mIoU by {binned.quantity}, {scores.split}", ["Method", *header], rows, 1, caption, heat=True)


def build_complementarity_tables(scores: SplitScores) -> list[Table]:
    """Return the shares of points that the best 2D and 3D rows get right, and the fusion rows' accuracy on each."""
    images, geometry = scores.find_best(IMAGES), scores.find_best(POINTS)
    is_correct = {key: scores.get_analyses(key)[0]["sample_right"] for key in scores.ranked}
    if not (images and geometry) or len(is_correct[images]) != len(is_correct[geometry]):
        return []
    outcome = np.where(is_correct[images], 0, 2) + np.where(is_correct[geometry], 0, 1)  # indices into _OUTCOMES
    is_seen = scores.get_analyses(images)[0]["sample_seen"]
    share_rows: list[list[Cell]] = [
        [scope, *_make_percentages(np.bincount(outcomes, minlength=4), np.full(4, len(outcomes)))]
        for scope, outcomes in (("All points", outcome), ("Seen points", outcome[is_seen]))
    ]
    totals = np.bincount(outcome[is_seen], minlength=4)
    fusion_rows: list[list[Cell]] = [
        [make_row_label(scores, key), *_make_percentages(np.bincount(outcome[is_seen], correct[is_seen], 4), totals, 1)]
        for key, correct in is_correct.items()
        if scores.get_modality(key) == BOTH and len(correct) == len(outcome)
    ]
    share_caption = (
        f"Percent of {len(outcome):,} evenly sampled points, at each method's first seed. "
        f"Images: {scores.get_title(images)}. Geometry: {scores.get_title(geometry)}."
    )
    fusion_caption = "Each fusion row's accuracy on the seen points of each column above, in percent."
    return [
        Table(f"Who gets a point right, {scores.split}", ["Share of", *_OUTCOMES], share_rows, 1, share_caption, True),
        Table(
            f"What fusion makes of them, {scores.split}", ["Method", *_OUTCOMES], fusion_rows, 1, fusion_caption, True
        ),
    ]


def _make_percentages(counts: np.ndarray, totals: np.ndarray, better: int = 0) -> list[Number | None]:
    pairs = zip(counts.tolist(), totals.tolist(), strict=True)
    return [Number(100 * count / total, better=better) if total else None for count, total in pairs]
