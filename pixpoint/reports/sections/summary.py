"""The first screen: the answers to the declared questions, the ranking, and the limits of both."""

from collections.abc import Iterator

import numpy as np

from pixpoint.reports.comparisons import ANSWERS, describe_untested_comparisons
from pixpoint.reports.confounders import BASELINE, find_baseline, find_undertrained_rows
from pixpoint.reports.content import ReportContent
from pixpoint.reports.glossary import BOTH, IMAGES, POINTS, is_transductive
from pixpoint.reports.render import charts, fonts
from pixpoint.reports.render.blocks import Block, Chart, Columns, Notes, Section, Text
from pixpoint.reports.render.charts import SeriesStyle
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.sections.qualitative import build_prediction_gallery
from pixpoint.reports.text_formatting import (
    clip_interval,
    format_count,
    format_interval,
    format_seed_counts,
    join_names,
)
from pixpoint.scoring.regions import BLOCKS_PER_REGION, MIN_REGIONS

_MODALITY_STYLES = {
    POINTS: SeriesStyle("#0072b2", "s"),
    IMAGES: SeriesStyle("#e69f00", "D"),
    BOTH: SeriesStyle("#009e73", "o"),
    "other": SeriesStyle("#cc79a7", "^"),
    "no rank": SeriesStyle("#7f8791", "X"),
}
_VERDICT_STYLES = {
    "better": SeriesStyle("#0072b2", "o"),
    "worse": SeriesStyle("#d55e00", "s"),
    "equivalent": SeriesStyle("#009e73", "D"),
    "inconclusive": SeriesStyle("#7f8791", "X"),
}


def build_section(content: ReportContent) -> Section:
    blocks: list[Block] = [Text(result.describe(), label=result.question) for result in content.comparisons]
    if content.comparisons:
        blocks.append(Columns([_draw_differences(content), *_draw_region_differences(content)]))
    blocks.append(Text(_describe_best_row(content), "finding"))
    if content.point_splits:
        blocks.append(Columns([_draw_ranking(content), *build_prediction_gallery(content)]))
    return Section("summary", "Summary", [*blocks, Notes(list(dict.fromkeys(_list_notes(content))))])


def format_headline(content: ReportContent) -> str:
    if content.comparisons:
        return f"{content.comparisons[0].question} {ANSWERS[content.comparisons[0].test.verdict]}"
    if not content.point_splits or not content.main.ranked:
        return "No method could be ranked"
    best, *others = content.main.ranked
    score = "highest" if others else f"{content.main.get_mean(best):.1f} mIoU"
    return f"{content.main.get_title(best)} scores {score}"


def format_context(content: ReportContent) -> str:
    parts = [content.leaderboard.name, format_count(len(content.classes), "class", "classes")]
    if content.point_splits:
        scores = content.main
        scenes = format_count(len(scores.run.scenes[scores.split]), "scene")
        split = f", cross-validated in {scores.fold_count} folds" if scores.fold_count else f" of {scores.split}"
        parts.insert(1, format_count(len(scores.sort_rows()), "method"))
        parts.append(f"{scores.get_partition('all').support.sum():,.0f} labelled points in {scenes}{split}")
        parts.append(format_seed_counts(scores.seed_counts))
    return " · ".join(parts)


def _describe_best_row(content: ReportContent) -> str:
    if not content.point_splits or not content.main.ranked:
        return "No ranked method has a score on points."
    scores = content.main
    best, *others = scores.ranked
    estimate = scores.estimate_score(best)
    return (
        f"{scores.get_title(best)} scores {'highest, ' if others else ''}{estimate.value:.1f} mIoU on all points of "
        f"{scores.split}{format_interval(estimate, 0)}."
    )


def _draw_differences(content: ReportContent) -> Chart:
    rows = []
    for result in content.comparisons:
        test = result.test
        interval = clip_interval(test.estimate, test.alpha)
        rows.append(charts.IntervalRow(result.name, test.estimate.value, interval, test.verdict, margin=test.margin))
    caption = "The shaded band is the margin of equivalence."
    if any(row.interval for row in rows):
        caption += " Bars are 95% intervals" + (", widened for the number of comparisons." if len(rows) > 1 else ".")
    return content.render_chart(
        "comparisons", "Differences", caption, lambda: charts.draw_differences(rows, _VERDICT_STYLES)
    )


def _draw_region_differences(content: ReportContent) -> list[Chart]:
    results = [result for result in content.comparisons if result.partition.has_intervals]
    if not results:
        return []
    rows = {r.name: dict(zip(r.partition.region_names, r.region_differences.tolist(), strict=True)) for r in results}
    noun = results[0].partition.region_noun
    caption = f"A marker per {noun}: the mean IoU difference over the tested classes that occur there."
    return [
        content.render_chart("comparisons-by-site", f"Differences by {noun}", caption, lambda: charts.draw_strips(rows))
    ]


def _draw_ranking(content: ReportContent) -> Chart:
    scores = content.main
    rows = []
    for key in scores.sort_rows():
        estimate = scores.estimate_score(key)
        group = (scores.get_modality(key) or "other") if scores.is_ranked(key) else "no rank"
        interval = clip_interval(estimate, minimum=0)
        rows.append(charts.IntervalRow(scores.get_title(key), estimate.value, interval, group, scores.get_values(key)))
    caption = "mIoU: the overlap of prediction and truth, averaged over classes; 100 is perfect."
    partition, has_several_seeds = scores.get_partition("all"), scores.seed_counts[-1] > 1
    if partition.has_intervals:
        caption += f" Bars are 95% intervals over {partition.region_noun}s{' and seeds' if has_several_seeds else ''}."
    if has_several_seeds:
        caption += " Ticks are single seeds."
    if baseline := find_baseline(scores):
        caption += " The dashed line is the baseline."
    baseline_score = scores.get_mean(baseline) if baseline else None
    return content.render_chart(
        "leaderboard", "Ranking", caption, lambda: charts.draw_ranking(rows, _MODALITY_STYLES, baseline_score)
    )


def _list_notes(content: ReportContent) -> Iterator[str]:
    leaderboard, run = content.leaderboard, content.leaderboard.run
    for row in (entry.row for entry in leaderboard.entries if entry.row.failure):
        yield f"Failed: {row.title}, seed {row.seed} ({row.failure})."
    yield from run.notes
    for row in (entry.row for entry in leaderboard.finished if is_transductive(entry.row)):
        yield f"{row.title} is transductive: it adapts to the scored scenes, without their labels."
    for split in run.protocol["splits"]:
        if leaderboard.finished and split not in [scores.split for scores in content.splits]:
            yield f"The {split} split has no labels: it is predicted and not scored."
    for scores in content.point_splits:
        yield from _describe_statistical_limits(scores)
    if content.point_splits:
        yield from describe_untested_comparisons(content.main)
        yield from _describe_untrained_classes(content)
        if titles := list(map(content.main.get_title, find_undertrained_rows(content.main))):
            yield f"Likely undertrained, since the baseline {BASELINE} scores higher: {join_names(titles)}."
    if not run.protocol["folds"] and any(entry.row.bases for entry in leaderboard.finished):
        yield "Post-hoc methods learn from the base model's own training data, not from held-out folds."
    if run.official and run.official["weighted"]:
        for scope, metrics in leaderboard.frame.groupby("scope")["metric"]:
            if "miou_unweighted" not in set(metrics):
                yield f"Label confidences are missing, so scores on '{scope}' are unweighted and not official."
    yield from fonts.describe_missing_fonts(content.classes)


def _describe_untrained_classes(content: ReportContent) -> Iterator[str]:
    """Runs of release 0.1 have no class_counts."""
    counts = [scene["class_counts"] for scene in content.main.run.scenes.get("train", []) if scene.get("class_counts")]
    is_scored = content.main.get_partition("all").support.any(axis=0)
    if counts and (names := [content.classes[index] for index in np.flatnonzero(is_scored & ~np.any(counts, axis=0))]):
        yield f"The train split has no point of {join_names(names, 'or')}, so no model could learn it there."


def _describe_statistical_limits(scores: SplitScores) -> Iterator[str]:
    if titles := [scores.get_title(key) for key in scores.ranked if len(scores.entries[key]) == 1]:
        rows = "every row" if len(titles) == len(scores.ranked) else join_names(titles, max_count=5)
        yield (
            f"One seed of {rows}: intervals omit the variance of training, so a comparison with such a row is "
            "inconclusive. Add --seeds 0,1,2."
        )
    if titles := list(dict.fromkeys(row.title for row in scores.duplicate_rows)):
        yield f"Seeds of {join_names(titles)} that have identical predictions count once."
    partition = scores.get_partition("all")
    if not partition.has_intervals:
        yield (
            f"The {scores.split} split has too few blocks for intervals or verdicts. They need {MIN_REGIONS} sites, or "
            f"{BLOCKS_PER_REGION * MIN_REGIONS} blocks of {scores.run.protocol['block']:g} m; see the setting 'block'."
        )
    elif not partition.are_sites:
        yield (
            f"Results on {scores.split} rest on {format_count(len(partition.site_names), 'site')}, divided into "
            f"{partition.region_count} regions. They hold for more of that area, and say nothing about other sites."
        )
