"""A run's declared comparisons: their test results, as sentences and as the rows of comparisons.csv."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pixpoint.benchmarks.comparisons import Comparison, select_default_comparisons
from pixpoint.reports.glossary import SCOPE_LABELS
from pixpoint.reports.scores import RegionPartition, RowKey, SplitScores
from pixpoint.reports.text_formatting import clip_interval, join_names
from pixpoint.scoring.pairwise_tests import (
    MAX_REGION_COUNT,
    PairwiseTestResult,
    SampleSize,
    find_class_occurrences,
    run_holm_tests,
)

COLUMNS = [
    *("name", "first", "second", "scope", "difference", "low", "high", "p", "verdict"),
    *("margin", "classes", "needs", "benchmark", "split"),
]
ANSWERS = {"better": "Yes", "worse": "No", "equivalent": "No", "inconclusive": "Inconclusive"}


@dataclass(frozen=True)
class ComparisonResult:
    scores: SplitScores
    name: str  # empty for an exploratory pair
    first: RowKey
    second: RowKey
    scope: str
    test: PairwiseTestResult
    custom_question: str = ""

    @property
    def titles(self) -> tuple[str, str]:
        return self.scores.get_title(self.first), self.scores.get_title(self.second)

    @property
    def question(self) -> str:
        return self.custom_question or "Is {} better than {}?".format(*self.titles)

    @property
    def partition(self) -> RegionPartition:
        return self.scores.get_partition(self.scope)

    @property
    def class_indices(self) -> list[int]:
        return np.flatnonzero(self.partition.test_weights.any(axis=0)).tolist()

    @cached_property
    def region_differences(self) -> np.ndarray:
        """Per region, the mean IoU difference over the tested classes that occur there. NaN if none does."""
        first, second = (self.scores.get_counts(key, self.scope) for key in (self.first, self.second))
        is_counted = find_class_occurrences(self.partition.support) & (self.partition.test_weights > 0)
        differences = np.ma.array(first.compute_region_ious() - second.compute_region_ious(), mask=~is_counted)
        return differences.mean(axis=1).filled(np.nan)

    @cached_property
    def required_sample_size(self) -> str:
        """What would give an inconclusive comparison a verdict. Empty for any other."""
        if self.test.verdict != "inconclusive":
            return ""
        sizes = self.test.find_sample_sizes(self.partition.region_count)
        if not sizes:
            return f"more than {MAX_REGION_COUNT:,} {self.partition.region_noun}s"
        return ", or ".join(map(self._format_sample_size, sizes))

    def _format_sample_size(self, size: SampleSize) -> str:
        estimate, partition = self.test.estimate, self.partition
        parts = []
        if size.region_count and not estimate.has_interval:
            parts.append(f"at least {size.region_count} sites or regions")
        elif size.region_count and partition.are_sites:
            parts.append(f"about {size.region_count} sites")
        elif size.region_count:
            parts.append(f"about {size.region_count / partition.region_count:.1f} times the evaluation area")
        if size.seed_count:
            parts.append(f"{'at least' if estimate.has_single_seed else 'about'} {size.seed_count} seeds")
        return " and ".join(parts)

    def describe(self) -> str:
        """Return the answer to `question`, with its evidence."""
        (first, second), test = self.titles, self.test
        interval = clip_interval(test.estimate, test.alpha)
        evidence = [f"interval {interval}"] if interval else []
        evidence.append(f"{len(self.class_indices)} of {self.partition.support.any(axis=0).sum()} classes")
        text = (
            f"{ANSWERS[test.verdict]}. Compared with {second}, {first} scores {test.estimate.value:+z.1f} mIoU on "
            f"{SCOPE_LABELS[self.scope]} ({'; '.join(evidence)})"
        )
        if test.verdict == "equivalent":
            return f"{text}, so the rows are equivalent within {test.margin:g} mIoU."
        if interval:
            differences, noun = self.region_differences, self.partition.region_noun
            text += f", and is ahead at {(differences > 0).sum()} of {np.isfinite(differences).sum()} {noun}s"
        return f"{text}. A verdict needs {self.required_sample_size}." if self.required_sample_size else f"{text}."

    def to_record(self) -> tuple[object, ...]:
        """Return the values of COLUMNS."""
        test, class_names = self.test, list(self.scores.run.classes)
        return (
            *(self.name, *self.titles, self.scope),
            *(test.estimate.value, *np.clip(test.interval, -100, 100), test.p_value, test.verdict, test.margin),
            "; ".join(class_names[index] for index in self.class_indices),
            *(self.required_sample_size, self.scores.leaderboard.name, self.scores.split),
        )


def evaluate_comparisons(scores: SplitScores) -> list[ComparisonResult]:
    """Test the declared comparisons whose rows have scores or, if there are none, those of the default list."""
    family = _resolve_comparisons(scores, _parse_declared(scores))
    family = family or _resolve_comparisons(scores, select_default_comparisons(scores.entries))
    estimates = [scores.estimate_difference(*keys, comparison.scope) for _, comparison, keys in family]
    tests = run_holm_tests(estimates, [comparison.margin for _, comparison, _ in family])
    return [
        ComparisonResult(scores, name, *keys, comparison.scope, test, comparison.question)
        for (name, comparison, keys), test in zip(family, tests, strict=True)
    ]


def describe_untested_comparisons(scores: SplitScores) -> list[str]:
    untested = []
    for name, comparison in _parse_declared(scores).items():
        titles = (comparison.first, comparison.second)
        if missing := [f"'{title}'" for title in titles if not _find_row(scores, title, comparison.scope)]:
            untested.append(f"{name} (no row {join_names(missing, 'or')} on {SCOPE_LABELS[comparison.scope]})")
    return [f"Declared but not tested: {'; '.join(untested)}."] if untested else []


def _parse_declared(scores: SplitScores) -> dict[str, Comparison]:
    source = scores.leaderboard.directory / "run.json"
    return {name: Comparison.parse(fields, f"{source}, {name}") for name, fields in scores.run.comparisons.items()}


def _resolve_comparisons(
    scores: SplitScores, comparisons: dict[str, Comparison]
) -> list[tuple[str, Comparison, tuple[RowKey, RowKey]]]:
    resolved = []
    for name, comparison in comparisons.items():
        first, second = (_find_row(scores, title, comparison.scope) for title in (comparison.first, comparison.second))
        if first and second:
            resolved.append((name, comparison, (first, second)))
    return resolved


def _find_row(scores: SplitScores, title: str, scope: str) -> RowKey | None:
    """Match `title` to a row's title in any case, or else to a method that has a single row."""
    keys = scores.sort_rows(scope)
    for matches in (
        [key for key in keys if scores.get_title(key) == title],
        [key for key in keys if scores.get_title(key).casefold() == title.casefold()],
        [key for key in keys if key[0].casefold() == title.casefold()],
    ):
        if len(matches) == 1:
            return matches[0]
    return None
