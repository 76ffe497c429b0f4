"""For a paper: the table of methods by classes, a paragraph on the protocol, and every setting."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.glossary import BOTH, IMAGES, POINTS
from pixpoint.reports.render.blocks import Block, Collapsible, Definitions, Passage, Section, Text
from pixpoint.reports.render.table import Cell, Table
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.sections.classes import describe_averaged_classes, list_scored_classes
from pixpoint.reports.sections.comparisons import TEST_STATISTIC
from pixpoint.reports.text_formatting import format_count, format_seed_counts, join_names
from pixpoint.store.runs import Row

_MODALITY_CODES = {POINTS: "P", IMAGES: "I", BOTH: "P+I", None: "-"}  # in the table's order


def build_section(content: ReportContent) -> Section:
    blocks: list[Block] = [_build_table(scores) for scores in content.point_splits]
    if content.point_splits:
        blocks += [
            Text("Protocol", "heading"),
            Passage("protocol paragraph", describe_protocol(content)),
            Text("LaTeX tables need booktabs and graphicx. The usual figure is under Qualitative results.", "small"),
        ]
    run = content.leaderboard.run
    facts = {"dataset": run.dataset, **run.dataset_settings, **run.protocol, "data fingerprint": run.fingerprint}
    facts |= {f"{split} scenes": len(scenes) for split, scenes in run.scenes.items()} | _read_versions(content)
    blocks.append(Collapsible("Data and versions", [Definitions({name: str(value) for name, value in facts.items()})]))
    blocks.append(Collapsible("Each row's settings", list(_list_row_settings(content))))
    summary = "The table of methods by classes, the protocol as a paragraph, and every setting."
    return Section("paper", "For a paper", blocks, summary, link="Paper")


def _build_table(scores: SplitScores) -> Table:
    """Rows are grouped by modality, and sorted by ascending score within a group."""
    names = list_scored_classes(scores, "all")
    rows: list[list[Cell]] = []
    for modality, code in _MODALITY_CODES.items():
        for key in (key for key in reversed(scores.ranked) if scores.get_modality(key) == modality):
            cells = [scores.make_cell(key, "all", "iou", name) for name in names]
            means = [replace(cell, deviation=None) if cell else None for cell in cells]
            rows.append([make_row_label(scores, key), code, *means, scores.make_cell(key, "all", "miou")])
    caption = f"Percent, on all points of {scores.leaderboard.name}. P: points, I: images. Bold: the best."
    if scores.seed_counts[-1] > 1:
        caption += " Means over seeds; ± is their standard deviation."
    caption += f" {describe_averaged_classes(scores, 'all')}"
    header = ["Method", "Input", *names, "mIoU"]
    return Table(f"IoU per class and mIoU, {scores.split}", header, rows, 2, caption, by_class=True)


def describe_protocol(content: ReportContent) -> str:
    sentences = [*_describe_evaluation(content), *_describe_statistics(content), *content.leaderboard.run.notes]
    return " ".join(sentences)


def _describe_evaluation(content: ReportContent) -> Iterator[str]:
    scores, run = content.main, content.leaderboard.run
    keys = scores.sort_rows()
    rows = list(map(scores.get_row, keys))
    classes = format_count(len(run.classes), "class", "classes")
    software = f"pixpoint {_read_versions(content).get('pixpoint', '')}".strip()
    yield f"We evaluate on {content.leaderboard.name} ({classes}) with {software}."
    scenes = format_count(len(run.scenes[scores.split]), "scene")
    points = f"the {scores.get_partition('all').support.sum():,.0f} labelled points of {scenes}"
    if scores.fold_count:
        yield (
            f"We cross-validate by site in {scores.fold_count} folds: each of {points} is predicted by a model that "
            "did not train on its fold."
        )
    else:
        training_scenes = format_count(len(run.scenes.get("train", [])), "scene")
        yield f"Models train on {training_scenes}, and are scored on {points} ({scores.split})."
    yield f"Points are predicted once per {run.protocol['voxel']:g} m voxel and scored at full resolution."
    if coverage := scores.get_mean(keys[0], "seen", "coverage"):
        yield f"Cameras within {run.protocol['max_distance']:g} m see {coverage:.1f}% of them."
    if scores.find_best(IMAGES):
        yield "An image-based method labels an unseen point from the nearest seen one."
    if run.protocol["folds"] and any(row.bases and "steps" in row.settings for row in rows):
        yield "Post-hoc methods learn from out-of-fold predictions of their base models."
    yield from _describe_tuning(rows, bool(scores.fold_count))
    yield describe_averaged_classes(scores, "all")
    aggregate = "for" if scores.seed_counts == [1] else "as the mean of"
    yield f"We report the last checkpoint, {aggregate} {format_seed_counts(scores.seed_counts)}."
    if external_titles := [row.title for row in rows if not row.model]:
        yield f"The predictions of {join_names(external_titles)} were made with other tools."


def _describe_tuning(rows: list[Row], is_cross_validated: bool) -> Iterator[str]:
    methods_by_grid = defaultdict(list)
    for method, trials in {method: trials for row in rows for method, trials in row.tuning.items()}.items():
        axes = {name: dict.fromkeys(json.dumps(trial[name]) for trial in trials) for name in trials[0]}
        grid = join_names([f"{name} from {{{', '.join(values)}}}" for name, values in axes.items()])
        methods_by_grid[f"{grid} in {len(trials)} trials"].append(method)
    for grid, methods in methods_by_grid.items():
        yield f"For {join_names(methods)}, we select {grid}."
    if methods_by_grid:
        scope = ", separately within each fold" if is_cross_validated else ""
        yield f"Trials are ranked by mIoU on a held-out part of the training data{scope}, and the best is retrained."
        if untuned := [row.title for row in rows if "steps" in row.settings and row.method not in row.tuning]:
            yield f"The settings of {join_names(untuned)} were not tuned."


def _describe_statistics(content: ReportContent) -> Iterator[str]:
    scores = content.main
    partition = scores.get_partition("all")
    if not partition.has_intervals:
        return
    folds = ", widened for the folds' shared training data (Nadeau and Bengio, 2003)" if scores.fold_count else ""
    seeds = "; they omit" if scores.seed_counts == [1] else ", plus"
    yield (
        f"95% intervals come from a jackknife over {partition.region_count} {partition.region_noun}s{folds}{seeds} "
        "the variance between seeds."
    )
    if content.comparisons:
        correction = ", with Holm's correction" if len(content.comparisons) > 1 else ""
        yield f"We test {format_count(len(content.comparisons), 'declared comparison')} at the 5% level{correction}."
        yield TEST_STATISTIC.format(partition.region_noun)


def _read_versions(content: ReportContent) -> dict[str, str]:
    entry = next((entry for entry in content.leaderboard.finished if entry.row.model), None)
    return entry.read_record(entry.row.models[-1], "model.json")["versions"] if entry else {}


def _list_row_settings(content: ReportContent) -> Iterator[Block]:
    for title, row in {entry.row.title: entry.row for entry in content.leaderboard.finished}.items():
        settings = {name: json.dumps(value, ensure_ascii=False) for name, value in row.settings.items()}
        yield Collapsible(title, [Definitions(settings | {"code version": row.code or "unrecorded"})])
