"""A run's leaderboard as a DataFrame, and as HTML for notebooks."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from pixpoint.reports.comparisons import evaluate_comparisons
from pixpoint.reports.confounders import find_undertrained_rows
from pixpoint.reports.results import load_leaderboards
from pixpoint.reports.scores import SplitScores, load_split_scores

COLUMNS = [
    *("benchmark", "split", "rank", "method", "variant", "paradigm", "miou", "miou_std", "miou_low", "miou_high"),
    *("mf1", "oa", "miou_seen", "oa_seen", "seeds", "undertrained"),
]


def load_leaderboard(directories: Sequence[Path]) -> pd.DataFrame:
    """Return a row per method and variant, the best of each benchmark and split first. Scores are means over seeds."""
    records = [record for scores in _load_splits(directories) for record in _build_records(scores)]
    return pd.DataFrame(records, columns=COLUMNS).astype({"rank": "Int64"})


def render_summary_html(directories: Sequence[Path]) -> str:
    """Return the comparisons and a short leaderboard, without scripts or styles."""
    parts = []
    for scores in _load_splits(directories):
        parts.append(f"<p><b>{escape(scores.leaderboard.name)}, {escape(scores.split)}</b></p>")
        parts += [f"<p>{escape(f'{r.question} {r.describe()}')}</p>" for r in evaluate_comparisons(scores)]
        frame = pd.DataFrame(_build_records(scores), columns=COLUMNS)
        frame["method"] = [scores.get_title(key) for key in scores.sort_rows()]
        frame = frame[["method", "paradigm", "miou", "miou_low", "miou_high", "miou_seen", "oa", "seeds"]]
        parts.append(frame.to_html(index=False, float_format="{:.1f}".format, na_rep="-", border=0))
    return "\n".join(parts) or "<p>No method has a score on points.</p>"


def _load_splits(directories: Sequence[Path]) -> list[SplitScores]:
    leaderboards = load_leaderboards(directories)
    return [scores for leaderboard in leaderboards for scores in load_split_scores(leaderboard) if scores.sort_rows()]


def _build_records(scores: SplitScores) -> Iterator[tuple[object, ...]]:
    undertrained = find_undertrained_rows(scores)
    for rank, key in enumerate(scores.sort_rows(), 1):
        values = scores.get_values(key)
        yield (
            *(scores.leaderboard.name, scores.split, rank if scores.is_ranked(key) else None, *key),
            *(scores.get_row(key).paradigm, scores.get_mean(key), pd.Series(values).std()),
            *np.clip(scores.estimate_score(key).compute_interval(), 0, 100),
            *(scores.get_mean(key, "all", metric) for metric in ("mf1", "oa")),
            *(scores.get_mean(key, "seen", metric) for metric in ("miou", "oa")),
            *(len(values), key in undertrained),
        )
