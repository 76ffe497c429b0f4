"""Classifiers that learn from the sites of the other folds. Run with -s to print the documented figures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from pixpoint.scoring.statistics import RegionCounts, estimate_difference, estimate_score
from tests.scoring.test_power import compute_coverage

SITE_COUNT, CLASS_COUNT, SEED_COUNT, TRIAL_COUNT = 10, 4, 3, 600
# The standard deviation of a class's features between sites, the feature count, and whether sites are adjacent.
SCENARIOS = {"similar sites": (0.3, 4, False), "dissimilar sites": (0.9, 12, False), "one street": (0.6, 8, True)}


def simulate_row(rng, scenario, fold_count):
    """Cross-validate a nearest-mean classifier. Each call samples equally good features, so all rows are equal."""
    deviation, feature_count, are_adjacent = SCENARIOS[scenario]
    shifts = rng.normal(size=(SITE_COUNT, CLASS_COUNT, feature_count))
    if are_adjacent:
        shifts = 1.25 * gaussian_filter1d(shifts, 0.5, axis=0, mode="wrap")
    centres = np.eye(CLASS_COUNT, feature_count) + deviation * shifts
    fold = np.arange(SITE_COUNT) * fold_count // SITE_COUNT
    learned = np.array([centres[fold != index].mean(axis=0) for index in fold])
    learned = learned + 0.03 * rng.normal(size=(SEED_COUNT, fold_count, CLASS_COUNT, feature_count))[:, fold]
    distances = ((centres[:, :, None] - learned[:, :, None]) ** 2).sum(axis=-1)  # (seeds, sites, true, predicted)
    counts = 1000 * softmax(-2 * distances, axis=-1)
    sums = np.stack([np.diagonal(counts, 0, 2, 3), counts.sum(axis=3), counts.sum(axis=2)], axis=2)
    return RegionCounts(sums, np.ones(CLASS_COUNT, bool), are_adjacent=are_adjacent, fold_count=fold_count)


@pytest.mark.parametrize("fold_count", [2, 5])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_coverage_when_folds_share_training_data(scenario, fold_count):
    rng = np.random.default_rng(0)
    pairs = [[simulate_row(rng, scenario, fold_count) for _ in range(2)] for _ in range(TRIAL_COUNT)]
    uncorrected = [[replace(row, fold_count=0) for row in pair] for pair in pairs]
    coverages = [compute_coverage([estimate_score(a) for a, _ in trials]) for trials in (pairs, uncorrected)]
    rates = [
        np.mean([estimate_difference(*pair).p_value <= 0.05 for pair in trials]) for trials in (pairs, uncorrected)
    ]
    print(f"\n{scenario}, {fold_count} folds: coverage {coverages[0]:.1%}, false positives {rates[0]:.1%}; ", end="")
    print(f"uncorrected {coverages[1]:.1%}, {rates[1]:.1%}")
    assert coverages[0] >= 0.93 and rates[0] <= 0.05 and coverages[0] > coverages[1]
