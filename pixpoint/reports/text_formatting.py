"""Lists, counts, durations and intervals as text."""

from collections.abc import Sequence

import numpy as np

from pixpoint.reports.render.table import Interval
from pixpoint.scoring.statistics import ALPHA, Estimate


def join_names(names: Sequence[str], conjunction: str = "and", max_count: int | None = None) -> str:
    """Return "a, b and c". Beyond `max_count` names, the rest is only counted."""
    if max_count and len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def format_seed_counts(counts: Sequence[int]) -> str:
    """`counts` are distinct and ascending."""
    return format_count(counts[0], "seed") if len(counts) == 1 else f"{counts[0]} to {counts[-1]} seeds"


def format_duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 100:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def clip_interval(estimate: Estimate, alpha: float = ALPHA, minimum: float = -100) -> Interval | None:
    """Return the interval within `minimum` and 100, or None if there is none. The minimum of a score is 0."""
    return (
        Interval(*np.clip(estimate.compute_interval(alpha), minimum, 100).tolist()) if estimate.has_interval else None
    )


def format_interval(estimate: Estimate, minimum: float = -100) -> str:
    """Return the 95% interval in brackets after a space, or an empty string if there is none."""
    return f" (95% interval {clip_interval(estimate, minimum=minimum)})" if estimate.has_interval else ""
