"""The data that the sections of a report share. Each item is computed on first use."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pixpoint.reports.comparisons import ComparisonResult, evaluate_comparisons
from pixpoint.reports.costs import Cost, compute_costs
from pixpoint.reports.glossary import describe_row, is_transductive
from pixpoint.reports.render import figures, fonts
from pixpoint.reports.render.blocks import Chart
from pixpoint.reports.render.charts import Panel, SeriesStyle, draw_panels, make_styles
from pixpoint.reports.render.colours import build_palette, to_hex
from pixpoint.reports.render.table import Label
from pixpoint.reports.results import Leaderboard
from pixpoint.reports.scores import RowKey, SplitScores, load_split_scores
from pixpoint.store.arrays import read_arrays
from pixpoint.store.files import is_complete
from pixpoint.store.runs import choose_main_split

Arrays = dict[str, np.ndarray]
_MAX_PREVIEW_ROWS = 24  # per page


@dataclass
class ReportContent:
    leaderboard: Leaderboard
    leaderboard_count: int = 1  # on the page, whose size limit they share

    @cached_property
    def splits(self) -> list[SplitScores]:
        return load_split_scores(self.leaderboard)

    @cached_property
    def point_splits(self) -> list[SplitScores]:
        """The splits that have scores on points."""
        return [scores for scores in self.splits if scores.sort_rows()]

    @cached_property
    def main(self) -> SplitScores:
        """The split of the comparisons, the previews and the diagnosis. `point_splits` must not be empty."""
        by_name = {scores.split: scores for scores in self.point_splits}
        return by_name[choose_main_split(list(by_name))]

    @cached_property
    def comparisons(self) -> list[ComparisonResult]:
        return evaluate_comparisons(self.main) if self.point_splits else []

    @property
    def classes(self) -> list[str]:
        return list(self.leaderboard.run.classes)

    @cached_property
    def colours(self) -> np.ndarray:
        return build_palette(self.classes, self.leaderboard.run.dataset)

    @cached_property
    def costs(self) -> dict[RowKey, Cost]:
        return compute_costs(self.main)

    @cached_property
    def styles(self) -> dict[str, SeriesStyle]:
        """By row title, so that a row has one style in all charts."""
        return make_styles(map(self.main.get_title, self.main.sort_rows()))

    @cached_property
    def preview(self) -> Arrays:
        """The point sample of one scene, or an empty dict if the run has none."""
        directory = self.leaderboard.directory / self.leaderboard.run.previews.get(self.main.split, "previews")
        path = directory / "preview.h5"
        return read_arrays(path) if is_complete(directory) and path.exists() else {}

    @cached_property
    def preview_image(self) -> np.ndarray | None:
        if "photograph" not in self.preview:
            return None
        return np.array(Image.open(io.BytesIO(self.preview["photograph"].tobytes()), formats=["JPEG"]))

    @cached_property
    def row_previews(self) -> dict[RowKey, Arrays]:
        """The first seed's analysis of the best rows. Rows of a merged run with another point sample are left out."""
        if not self.preview:
            return {}
        analyses = {key: self.main.get_analyses(key)[0] for key in self.main.sort_rows()}
        keys = [
            key for key in analyses if np.array_equal(analyses[key].get("raw_index", []), self.preview["raw_index"])
        ]
        return {key: analyses[key] for key in keys[: max(4, _MAX_PREVIEW_ROWS // self.leaderboard_count)]}

    def make_class_label(self, class_index: int) -> Label:
        return Label(self.classes[class_index], colour=to_hex(self.colours[class_index]))

    def render_chart(self, name: str, title: str, caption: str, draw: Callable[[], Figure]) -> Chart:
        return Chart(name, title, caption, figures.export_figure(draw, fonts.build_placeholders(self.classes)))

    def render_panels(
        self, name: str, title: str, caption: str, panels: Sequence[Panel], y_label: str = "mIoU (%)"
    ) -> list[Chart]:
        """Return a chart whose curves are named by row titles, or nothing if `panels` is empty."""
        draw = partial(draw_panels, panels, self.styles, y_label)
        return [self.render_chart(name, title, caption, draw)] if panels else []


def make_row_label(scores: SplitScores, key: RowKey, flag: str = "") -> Label:
    row = scores.get_row(key)
    flags = flag, "transductive" if is_transductive(row) else ""
    return Label(row.title, describe_row(row), ", ".join(filter(None, flags)))
