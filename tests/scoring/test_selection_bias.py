import numpy as np
import pytest

from pixpoint.scoring.selection_bias import cross_validate_selection
from pixpoint.scoring.statistics import RegionCounts, estimate_score


def simulate_row(rng, expected_iou, seed_count, seed_noise):
    """Ten regions without false positives, so IoU equals recall."""
    correct = expected_iou + rng.normal(0, 6, (1, 10, 1)) + rng.normal(0, seed_noise, (seed_count, 1, 1))
    return RegionCounts(np.stack([correct, np.full_like(correct, 100), correct], axis=2), np.ones(1, bool))


@pytest.mark.parametrize(("seed_count", "seed_noise"), [(1, 0), (3, 3)])
def test_selection_among_equal_rows_is_unbiased(seed_count, seed_noise):
    rng = np.random.default_rng(0)
    trials = [[simulate_row(rng, 60, seed_count, seed_noise) for _ in range(10)] for _ in range(300)]
    highest = np.mean([max(estimate_score(row).value for row in rows) for rows in trials])
    corrected = np.mean([cross_validate_selection(rows) for rows in trials])
    print(f"\n{seed_count} seeds: highest score {highest:.1f}, corrected {corrected:.1f}, truth 60")
    assert highest > 62.5 and corrected == pytest.approx(60, abs=0.5)


def test_dominant_row_keeps_its_score_with_unequal_seed_counts():
    rng = np.random.default_rng(0)
    rows = [simulate_row(rng, 40, 1, 1), simulate_row(rng, 80, 3, 1), simulate_row(rng, 50, 2, 1)]
    assert cross_validate_selection(rows) == pytest.approx(estimate_score(rows[1]).value)
