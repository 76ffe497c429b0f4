"""Time, memory, parameter counts and training curves."""

import numpy as np

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.render import charts
from pixpoint.reports.render.blocks import Block, Chart, Collapsible, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.text_formatting import format_duration, join_names

_MAX_PANELS = 21
_CURVE_POINTS = 50


def build_section(content: ReportContent) -> Section | None:
    if not content.costs:
        return None
    blocks: list[Block] = [
        *_draw_cost(content),
        _build_table(content),
        Collapsible("Training curves", _draw_losses(content)),
    ]
    totals = [cost.total_seconds for cost in content.costs.values()]
    durations = " to ".join(dict.fromkeys(map(format_duration, (min(totals), max(totals)))))
    return Section("cost", "Training and cost", blocks, f"A row takes {durations}, with all the work it needs.", "Cost")


def _build_table(content: ReportContent) -> Table:
    scores = content.main
    devices = list(dict.fromkeys(cost.device for cost in content.costs.values()))
    text_column_count = 3 if len(devices) > 1 else 2
    rows: list[list[Cell]] = []
    for key, cost in content.costs.items():
        texts: list[Cell] = [make_row_label(scores, key), cost.pretraining, cost.device]
        seconds = cost.total_seconds, cost.training_seconds, cost.prediction_seconds, cost.seconds_per_million
        times = [Number(value, ",.1f", better=-int(scores.is_ranked(key))) for value in seconds]
        peak = Number(cost.peak_bytes / 1e9) if cost.peak_bytes else None
        rows.append([*texts[:text_column_count], Number(cost.parameter_count, ",.0f"), *times, peak])
    header = ["Method", "Pretraining", "Device"][:text_column_count]
    header += ["Parameters", "Whole (s)", "Training (s)", "Predicting (s)", "s per million points", "Peak (GB)"]
    preparation = format_duration(next(iter(content.costs.values())).preparation_seconds)
    caption = (
        f"On {join_names(devices)}. A row is charged with all that it needs, shared or cached: features, folds, base "
        f"models and initial models. The whole includes {preparation} of preparing the scenes, and the time per "
        "million points its part of that. Peak memory is the GPU's, or on a CPU the whole process's."
    )
    return Table(f"Cost, {scores.split}", header, rows, text_column_count, caption)


def _draw_cost(content: ReportContent) -> list[Chart]:
    scores = content.main
    rows = [(scores.get_title(k), content.costs[k], scores.get_mean(k)) for k in scores.ranked if k in content.costs]
    if len(rows) < 2:
        return []
    total = [charts.Curve(title, [cost.total_seconds], [miou]) for title, cost, miou in rows]
    inference = [charts.Curve(title, [cost.seconds_per_million], [miou]) for title, cost, miou in rows]
    panels = [
        charts.Panel("whole cost (s)", total, logarithmic=True),
        charts.Panel("a million new points (s)", inference, logarithmic=True),
    ]
    caption = "On all points. Up and to the left is better. The time axes are logarithmic."
    return content.render_panels("cost", "Accuracy against cost", caption, panels)


def _draw_losses(content: ReportContent) -> list[Chart]:
    scores = content.main
    panels: list[charts.Panel] = []
    for key in content.costs:
        title = scores.get_title(key)
        seed_losses = [entry.read_record(entry.row.models[-1], "model.json")["losses"] for entry in scores.entries[key]]
        curves = [_smooth_losses(title, np.array(losses)) for losses in seed_losses if losses]
        if curves and len(panels) < _MAX_PANELS:
            panels.append(charts.Panel("step", curves, title))
    caption = "Smoothed, with a line per seed. Losses differ between methods."
    return content.render_panels("training", "Training loss", caption, panels, "loss")


def _smooth_losses(title: str, losses: np.ndarray) -> charts.Curve:
    groups = np.array_split(np.arange(len(losses)), min(len(losses), _CURVE_POINTS))
    return charts.Curve(title, [int(steps[-1]) + 1 for steps in groups], [losses[steps].mean() for steps in groups])
