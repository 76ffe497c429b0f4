"""Calibration, the gap to the oracle, and learned view weights against the view quality features."""

import numpy as np

from pixpoint.geometry.views.view_features import CUES
from pixpoint.reports.content import Arrays, ReportContent, make_row_label
from pixpoint.reports.glossary import IMAGES
from pixpoint.reports.render import charts
from pixpoint.reports.render.blocks import Block, Chart, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.store.runs import ORACLE

_CONFIDENCE_BINS = 16
_FEATURE_BINS = 10
_MAX_CURVES = 6


def build_section(content: ReportContent) -> Section | None:
    scores = content.main
    if not scores.ranked:
        return None
    best = scores.ranked[0]
    summary = "The gap to the oracle, and calibration."
    if error := _make_calibration_cell(scores, best):
        summary = f"The calibration error of {scores.get_title(best)} is {error.short} percentage points."
    blocks: list[Block] = [_build_table(scores), *_draw_view_weights(content)]
    return Section("views", "Confidence and views", blocks, summary, link="Confidence")


def compute_calibration_error(counts: np.ndarray) -> float:
    """Return the expected calibration error in percent. `counts` is (wrong or correct, 256 confidence levels)."""
    gaps = counts[1] - counts.sum(axis=0) * np.arange(256) / 255
    return float(100 * np.abs(gaps.reshape(_CONFIDENCE_BINS, -1).sum(axis=1)).sum() / max(counts.sum(), 1))


def _make_calibration_cell(scores: SplitScores, key: RowKey) -> Number | None:
    errors = [compute_calibration_error(a["calibration"]) for a in scores.get_analyses(key) if "calibration" in a]
    return Number(float(np.mean(errors)), better=-1) if errors else None


def _build_table(scores: SplitScores) -> Table:
    oracle = next((key for key in scores.sort_rows("seen") if scores.get_row(key).paradigm == ORACLE), None)
    scopes = ("all", "seen") if oracle else ()
    rows: list[list[Cell]] = []
    for key in scores.ranked:
        gaps: list[Cell] = [None] * len(scopes)
        if oracle and scores.get_modality(key) == IMAGES:
            gaps = [Number(scores.get_mean(oracle, scope) - scores.get_mean(key, scope), better=-1) for scope in scopes]
        rows.append([make_row_label(scores, key), *gaps, _make_calibration_cell(scores, key)])
    caption = f"Calibration error: the mean gap between confidence and accuracy in {_CONFIDENCE_BINS} bins, in percent."
    if oracle:
        caption += " The oracle, anyview, is right wherever some view is; it bounds view weighting, and not geometry."
    header = ["Method", *(f"mIoU below the oracle ({scope})" for scope in scopes), "Calibration error"]
    return Table(f"Gap to the oracle, and calibration, {scores.split}", header, rows, 1, caption)


def _draw_view_weights(content: ReportContent) -> list[Chart]:
    rows = [
        (content.main.get_title(key), binned)
        for key, analysis in content.row_previews.items()
        if key[0].startswith("deepchoice") and "view_weights" in analysis
        if (binned := _bin_view_weights(content.preview, analysis["view_weights"].astype(float)))
    ][:_MAX_CURVES]
    if not rows:
        return []
    axis_scales = {  # a feature is stored as a fraction of its range
        "angle": ("angle to the normal (°)", 90),
        "distance": ("distance (m)", content.leaderboard.run.protocol["max_distance"]),
        "snr": ("signal to noise (dB)", 50),
    }
    panels = []
    for feature in CUES:
        label, scale = axis_scales.get(feature, (f"{feature} (0 to 1)", 1))
        curves = [charts.Curve(title, (scale * b[feature][0]).tolist(), b[feature][1].tolist()) for title, b in rows]
        panels.append(charts.Panel(label, curves))
    caption = "A view's weight as a multiple of the uniform weight, by decile. Points with two views or more."
    return [
        content.render_chart(
            "weights", "View weights", caption, lambda: charts.draw_panels(panels, content.styles, "relative weight", 1)
        )
    ]


def _bin_view_weights(preview: Arrays, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return (2, deciles) per feature: its mean, and the mean relative weight. Points with one view are left out."""
    point_index = preview["pair_point"]
    view_counts = np.bincount(point_index, weights > 0, len(preview["xyz"]))[point_index]
    is_counted = (weights > 0) & (view_counts > 1)
    relative_weights = (weights * view_counts)[is_counted]
    if len(relative_weights) < _FEATURE_BINS:
        return {}
    binned = {}
    for name, values in zip(CUES, preview["pair_cues"][is_counted].astype(float).T, strict=True):
        deciles = np.array_split(np.argsort(values, kind="stable"), _FEATURE_BINS)
        binned[name] = np.transpose([(values[rows].mean(), relative_weights[rows].mean()) for rows in deciles])
    return binned
