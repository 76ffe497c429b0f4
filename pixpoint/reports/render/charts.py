"""The chart types: intervals by row, markers by row, and panels of curves."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pixpoint.reports.render.figures import BACKGROUND_COLOUR, GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from pixpoint.reports.render.table import Interval, to_printable

_PHONE_WIDTH, _HALF_WIDTH, _FULL_WIDTH, _LINE_HEIGHT = 3.6, 5.4, 7.2, 0.155  # inches
_MIN_SCORE_RANGE = 20  # percent; a narrower axis would exaggerate small differences
_MAX_LEGEND_ENTRIES = 16
_DIFFERENCE_LABEL = "difference in mIoU"
# Mid-tones, for light and dark backgrounds. The first six are Okabe and Ito's.
_SERIES_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31", "#8e5fd6", "#8fae1b", "#e0335a",
    "#17becf", "#7f8791", "#b8479d", "#3f8f29", "#f08a75", "#5f6fe0", "#c2a800", "#2a7f84", "#b5651d", "#b39ddb",
)  # fmt: skip
_MARKERS = "osD^vPX"


@dataclass(frozen=True)
class SeriesStyle:
    colour: str
    marker: str = "o"


Styles = Mapping[str, SeriesStyle]


@dataclass(frozen=True)
class IntervalRow:
    name: str
    value: float
    interval: Interval | None
    group: str  # selects the style
    seed_values: Sequence[float] = ()
    margin: float = 0  # half the width of a shaded band around 0


@dataclass(frozen=True)
class Curve:
    name: str  # selects the style
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]


@dataclass(frozen=True)
class Panel:
    x_label: str
    curves: Sequence[Curve]
    title: str = ""
    logarithmic: bool = False


def make_styles(names: Iterable[str]) -> dict[str, SeriesStyle]:
    """The first 140 styles are distinct."""
    return {
        name: SeriesStyle(_SERIES_COLOURS[index % len(_SERIES_COLOURS)], _MARKERS[index % len(_MARKERS)])
        for index, name in enumerate(names)
    }


def draw_ranking(rows: Sequence[IntervalRow], styles: Styles, baseline: float | None = None) -> Figure:
    width = _HALF_WIDTH if any(len(row.name) > 24 for row in rows) else _PHONE_WIDTH
    figure, axes = _create_row_axes([row.name for row in rows], "mIoU on all points (%)", baseline, width)
    _draw_intervals(figure, axes, rows, styles, ".1f")
    low, high = axes.get_xlim()
    padding = max(0, _MIN_SCORE_RANGE - (high - low)) / 2
    axes.set_xlim(max(low - padding, -1), min(high + padding, 101))
    return figure


def draw_differences(rows: Sequence[IntervalRow], styles: Styles) -> Figure:
    figure, axes = _create_row_axes([row.name for row in rows], _DIFFERENCE_LABEL, 0, _PHONE_WIDTH)
    _draw_intervals(figure, axes, rows, styles, "+z.1f")
    axes.use_sticky_edges = False
    margins = np.array([row.margin for row in rows])
    axes.barh(range(len(rows)), 2 * margins, 0.8, -margins, color=GRID_COLOUR, zorder=0)
    return figure


def draw_strips(rows: Mapping[str, Mapping[str, float]]) -> Figure:
    """Draw the differences of each row as a marker per series name."""
    styles = make_styles(dict.fromkeys(name for values in rows.values() for name in values))
    has_legend = len(styles) <= _MAX_LEGEND_ENTRIES
    figure, axes = _create_row_axes(list(rows), _DIFFERENCE_LABEL, 0, _PHONE_WIDTH)
    for offset, (name, style) in zip(np.linspace(-0.22, 0.22, len(styles)), styles.items(), strict=True):
        style = style if has_legend else SeriesStyle(_SERIES_COLOURS[0])
        x = [values.get(name, np.nan) for values in rows.values()]
        axes.plot(x, np.arange(len(rows)) + offset, style.marker, color=style.colour)
    if has_legend:
        _add_legend(figure, styles, "none")
    return figure


def draw_panels(panels: Sequence[Panel], styles: Styles, y_label: str, reference: float | None = None) -> Figure:
    """Panels with titles have separate y axes and no legend. `reference` is a horizontal dashed line."""
    has_titles = any(panel.title for panel in panels)
    column_count = 2 if len(panels) == 4 else min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((_FULL_WIDTH, row_count * (1.6 if has_titles else 2.3) + 0.3), layout="constrained")
    grid = list(figure.subplots(row_count, column_count, squeeze=False, sharey=not has_titles).flat)
    for unused in grid[len(panels) :]:
        unused.remove()
    for axes, panel in zip(grid, panels, strict=False):
        _draw_panel(axes, panel, styles, has_markers=not has_titles)
        if reference is not None:
            axes.axhline(reference, color=MUTED_COLOUR, linewidth=0.8, linestyle=(0, (3, 3)))
    for axes in grid[: len(panels) : column_count]:
        axes.set_ylabel(y_label)
    if not has_titles:
        curves = {curve.name: curve for panel in panels for curve in panel.curves}
        line_style: Literal["-", "none"] = "-" if any(len(curve.x) > 1 for curve in curves.values()) else "none"
        _add_legend(figure, {name: style for name, style in styles.items() if name in curves}, line_style)
    return figure


def _draw_panel(axes: Axes, panel: Panel, styles: Styles, has_markers: bool) -> None:
    for curve in panel.curves:
        style = styles[curve.name]
        size = 4.5 if len(curve.x) > 1 else 7.5
        axes.plot(curve.x, curve.y, color=style.colour, marker=style.marker if has_markers else "", markersize=size)
    axes.set_xlabel(textwrap.fill(panel.x_label, 35))
    axes.set_title(_wrap_label(panel.title, 28))
    axes.grid(axis="y")
    axes.locator_params(axis="y", nbins=4)
    categories = [value for value in panel.curves[0].x if isinstance(value, str)]
    if panel.logarithmic:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = [step * 10.0**power for power in range(-4, 9) for step in ((1, 2, 5) if high < 100 * low else (1,))]
        axes.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
        axes.set_xlim(low / 1.6, high * 1.6)
        axes.minorticks_off()
    elif categories:
        axes.tick_params(axis="x", labelrotation=35 if len(categories) * max(map(len, categories)) > 20 else 0)
    else:
        axes.locator_params(axis="x", nbins=4)


def _draw_intervals(figure: Figure, axes: Axes, rows: Sequence[IntervalRow], styles: Styles, value_format: str) -> None:
    axes.tick_params(axis="y", pad=36)  # for the values
    for y, row in enumerate(rows):
        colour, marker = styles[row.group].colour, styles[row.group].marker
        if row.interval:
            axes.hlines(y, row.interval.low, row.interval.high, colour, linewidth=6, alpha=0.4)
        if len(row.seed_values) > 1:
            axes.plot(row.seed_values, [y] * len(row.seed_values), "|", color=colour, markersize=10)
        axes.plot(row.value, y, marker, color=colour, markersize=6.5, markeredgecolor=BACKGROUND_COLOUR, clip_on=False)
        value = format(row.value, value_format)
        axes.annotate(value, (0, y), (-5, 0), ("axes fraction", "data"), "offset points", ha="right", va="center")
    groups = {row.group for row in rows}
    _add_legend(figure, {group: style for group, style in styles.items() if group in groups}, "none")


def _create_row_axes(names: Sequence[str], x_label: str, reference: float | None, width: float) -> tuple[Figure, Axes]:
    """Return axes with a row per name, and a vertical dashed line at `reference`."""
    labels = [_wrap_label(name, round(8 * width - 13)) for name in names]
    line_count = max(label.count("\n") + 1 for label in labels)
    row_height = max(_LINE_HEIGHT * line_count + 0.04, min(0.32, 2.6 / len(names)))
    figure = Figure((width, 0.55 + row_height * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), labels, color=TEXT_COLOUR)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=x_label)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    if reference is not None:
        axes.axvline(reference, color=MUTED_COLOUR, linewidth=0.8, linestyle=(0, (3, 3)), zorder=1)
    return figure, axes


def _wrap_label(name: str, width: int) -> str:
    return textwrap.fill(to_printable(name), width, max_lines=3, placeholder="…", break_on_hyphens=width < 20)


def _add_legend(figure: Figure, styles: Styles, line_style: Literal["-", "none"]) -> None:
    """Add a legend below the axes, and increase the figure's height by the legend's."""
    labels = [_wrap_label(name, 44) for name in styles]
    widths = [0.068 * min(len(name), 44) + 0.45 for name in styles]  # inches
    fits_one_line = sum(widths) <= figure.get_figwidth()
    column_count = len(labels) if fits_one_line else max(1, int(figure.get_figwidth() // max(widths)))
    row_height = _LINE_HEIGHT * max(label.count("\n") + 1 for label in labels) + 0.05
    figure.set_figheight(figure.get_figheight() + row_height * math.ceil(len(labels) / column_count))
    handles = [Line2D([], [], color=s.colour, marker=s.marker, linestyle=line_style) for s in styles.values()]
    spacing = {"handletextpad": 0.4, "columnspacing": 1.2, "handlelength": 1.8 if line_style == "-" else 0.8}
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count, markerscale=1.2, **spacing)
