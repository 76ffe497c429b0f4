"""A table per swept setting, and the label-efficiency chart of a sweep of `label_fraction`."""

from pixpoint.reports.content import ReportContent
from pixpoint.reports.glossary import describe_row
from pixpoint.reports.render import charts
from pixpoint.reports.render.blocks import Block, Chart, Section
from pixpoint.reports.render.table import Cell, Label, Number, Table
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.reports.text_formatting import clip_interval, join_names
from pixpoint.store.runs import format_row_title

_HEADER = ["Method", "Variant", "Against", "mIoU (all)", "mIoU (seen)", "OA (seen)", "Change (all)", "95% interval"]


def build_section(content: ReportContent) -> Section | None:
    sweeps = [(scores, *sweep) for scores in content.point_splits for sweep in _group_variants(scores).items()]
    if not sweeps:
        return None
    blocks: list[Block] = [*_draw_label_efficiency(content), *(_build_table(*sweep) for sweep in sweeps)]
    settings = join_names(list(dict.fromkeys(names for _, names, _ in sweeps)), max_count=5)
    return Section("ablations", "Ablations", blocks, f"What changes with {settings}.")


def _group_variants(scores: SplitScores) -> dict[str, list[RowKey]]:
    """Group the variants by the names of the settings that they change."""
    groups: dict[str, list[RowKey]] = {}
    for key in scores.entries:
        if key[1] and scores.get_values(key):
            names = [assignment.partition("=")[0] for assignment in key[1].split(", ") if "=" in assignment]
            groups.setdefault(", ".join(names), []).append(key)
    return groups


def _build_table(scores: SplitScores, setting_names: str, keys: list[RowKey]) -> Table:
    rows: list[list[Cell]] = []
    for key in sorted(keys, key=lambda key: key[0]):
        method, variant = key
        reference = next(other for other in [(method, ""), *keys] if other[0] == method and scores.get_values(other))
        cells = [scores.make_cell(key, *metric) for metric in (("all", "miou"), ("seen", "miou"), ("seen", "oa"))]
        label = Label(method, describe_row(scores.get_row(key)))
        if key == reference:
            rows.append([label, variant, None, *cells, None, None])
        else:
            change = scores.estimate_difference(key, reference)
            numbers = Number(change.value, "+z.1f"), clip_interval(change)
            rows.append([label, variant, reference[1] or "the recipe", *cells, *numbers])
    caption = "Percent. The change is in the test statistic of the comparisons, and its interval is exploratory."
    return Table(f"Ablation of {setting_names}, {scores.split}", _HEADER, rows, 3, caption, name_width=2)


def _draw_label_efficiency(content: ReportContent) -> list[Chart]:
    scores = content.main
    series: dict[str, dict[float, float]] = {}  # by row title without the fraction: mIoU by percentage of labels
    for key in scores.ranked:
        if fraction := scores.get_row(key).settings.get("label_fraction"):
            variant = ", ".join(part for part in key[1].split(", ") if not part.startswith("label_fraction="))
            series.setdefault(format_row_title(key[0], variant), {})[100 * fraction] = scores.get_mean(key)
    curves = [
        charts.Curve(title, sorted(values), [values[x] for x in sorted(values)])
        for title, values in series.items()
        if len(values) > 1
    ]
    if not curves:
        return []
    panels = [charts.Panel("training labels (%)", curves, logarithmic=True)]
    styles = charts.make_styles(curve.name for curve in curves)
    caption = "On all points, as means over seeds. The tables below have the intervals."
    return [
        content.render_chart(
            "label-efficiency", "Label efficiency", caption, lambda: charts.draw_panels(panels, styles, "mIoU (%)")
        )
    ]
