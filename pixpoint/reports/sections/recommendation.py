"""The row to use: the best one, unless a row that predicts faster is shown to be within the margin of it."""

import shlex
from pathlib import Path

from pixpoint.benchmarks.comparisons import DEFAULT_MARGIN
from pixpoint.reports.content import ReportContent
from pixpoint.reports.glossary import COLOURED, POINTS, describe_row
from pixpoint.reports.render.blocks import Block, Command, KeyFigure, KeyFigures, Section, Text
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.reports.text_formatting import format_duration, format_interval
from pixpoint.scoring.selection_bias import cross_validate_selection

_MAX_COST_RATIO = 0.8  # a smaller saving is within the noise of a timing


def build_section(content: ReportContent) -> Section | None:
    scores = content.main
    methods = [method for method, _ in scores.ranked]
    # Recommending one of several variants would select settings on the reported split.
    candidates = [key for key in scores.ranked if not key[1] or methods.count(key[0]) == 1]
    models = [key for key in candidates if key in content.costs]
    blocks: list[Block] = []
    if candidates and candidates[0] not in models:
        title = scores.get_title(candidates[0])
        rank = _describe_rank(scores, candidates[0])
        blocks.append(Text(f"Use {title}. {rank}. It is external, so its cost is not known.", "finding"))
    if models:
        selected, reason = _select_model(content, models)
        opening = "Without that tool, use" if blocks else "Use"
        blocks += [
            Text(f"{opening} {scores.get_title(selected)}. {reason}", "finding"),
            _build_key_figures(content, selected, models),
            Command(format_predict_command(scores, selected)),
        ]
        points_only = next((key for key in models if scores.get_modality(key) == POINTS), None)
        if points_only and scores.get_modality(selected) != POINTS:
            title, score = scores.get_title(points_only), scores.get_mean(points_only)
            blocks.append(Text(f"For a survey without images, use {title} ({score:.1f} mIoU)."))
    if len(candidates) < len(scores.ranked):
        text = (
            f"Variants of a method are no candidates, because that would select settings on {scores.split}. "
            "The recipe key 'tune' selects them on held-out training data."
        )
        blocks.append(Text(text, "finding"))
    return Section("recommendation", "What to use", blocks) if blocks else None


def _select_model(content: ReportContent, models: list[RowKey]) -> tuple[RowKey, str]:
    """Return the recommended row of `models`, which are sorted by score, and the reason."""
    scores, (best, *others) = content.main, models
    if not others:
        return best, "It is the only candidate model."
    seconds = {key: content.costs[key].seconds_per_million for key in models}
    faster = [key for key in others if seconds[key] < _MAX_COST_RATIO * seconds[best]]
    if not faster:
        return best, f"{_describe_rank(scores, best)}, and no model predicts much faster."
    non_inferior = [key for key in faster if _is_non_inferior(content, key, best)]
    other = min(non_inferior, key=seconds.__getitem__, default=faster[0])
    difference, margin = scores.estimate_difference(other, best), _get_margin(content, other, best)
    evidence = (
        f"{scores.get_title(other)} minus {scores.get_title(best)} is {difference.value:+z.1f} mIoU"
        f"{format_interval(difference)}"
    )
    if non_inferior:
        return other, (
            f"It predicts in {seconds[other] / seconds[best]:.0%} of the time of {scores.get_title(best)}, and loses "
            f"less than {margin:g} mIoU: {evidence}."
        )
    caveat = " on one seed" if difference.has_single_seed else ""
    return best, (
        f"{_describe_rank(scores, best)}, and no faster one is shown to lose less than {margin:g} mIoU{caveat}: "
        f"{evidence}."
    )


def _describe_rank(scores: SplitScores, best: RowKey) -> str:
    return "It scores highest" + ("" if best == scores.ranked[0] else " among the remaining rows")


def _get_margin(content: ReportContent, first: RowKey, second: RowKey) -> float:
    declared = [r.test.margin for r in content.comparisons if {r.first, r.second} == {first, second}]
    return min(declared, default=DEFAULT_MARGIN)


def _is_non_inferior(content: ReportContent, key: RowKey, best: RowKey) -> bool:
    """The leaderboard's scores must be within the margin too, since they also cover the classes too rare to test."""
    scores, margin = content.main, _get_margin(content, key, best)
    difference = scores.estimate_difference(key, best)
    if difference.has_single_seed:  # its interval omits the training variance
        return False
    low, _ = difference.compute_interval()
    return low > -margin and scores.get_mean(key) - scores.get_mean(best) > -margin


def estimate_expected_score(scores: SplitScores, selected: RowKey, candidates: list[RowKey]) -> float:
    """Return the score of `selected`, or the cross-validated score of selecting among `candidates` if that is lower."""
    return min(scores.get_mean(selected), cross_validate_selection([scores.get_counts(k, "all") for k in candidates]))


def _build_key_figures(content: ReportContent, selected: RowKey, candidates: list[RowKey]) -> KeyFigures:
    scores, cost = content.main, content.costs[selected]
    row, measured = scores.get_row(selected), scores.get_mean(selected)
    score = KeyFigure("Measured here", f"{measured:.1f} mIoU", "likely less on a new area")
    if scores.get_partition("all").has_intervals:
        expected = estimate_expected_score(scores, selected, candidates)
        remark = f"{measured:.1f} before the correction for selection" if expected < measured - 0.05 else "as measured"
        score = KeyFigure("Expected on a similar area", f"{expected:.1f} mIoU", remark)
    memory = f"{cost.peak_bytes / 1e9:.1f} GB at the peak" if cost.peak_bytes else ""
    return KeyFigures(
        [
            KeyFigure("Reads", (scores.get_modality(selected) or row.paradigm).capitalize(), describe_row(row)),
            score,
            KeyFigure("A million new points", format_duration(cost.seconds_per_million), f"on {cost.device}"),
            KeyFigure("Training, already done", format_duration(cost.training_seconds), memory),
        ]
    )


def format_predict_command(scores: SplitScores, key: RowKey) -> str:
    entry = scores.entries[key][0]
    row, directory = entry.row, entry.directory
    if directory.is_relative_to(Path.cwd()):  # a shared report should not reveal absolute paths
        directory = directory.relative_to(Path.cwd())
    arguments = ["pixpoint", "predict", str(directory), "--method", row.method]
    if entry.stored_variant:
        arguments += ["--variant", entry.stored_variant]
    if row.seed:
        arguments += ["--seed", str(row.seed)]
    arguments += ["--cloud", "next.laz"]
    if scores.get_modality(key) != POINTS and row.paradigm != COLOURED:
        arguments += ["--cameras", "sparse", "--images", "images"]
    if row.reads_external_files:
        arguments += ["--probabilities", "softmax"]
    return shlex.join([*arguments, "--out", "next-labelled.laz"])
